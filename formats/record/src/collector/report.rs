//! What a probe tells the module.
//!
//! A probe reads its hook's arguments, drops what is of no interest, and passes the rest as a
//! [`Report`] on its stack. An [`Address`] in one is the kernel's, and lasts while the hook runs.

pub type Address = u64;

/// A probe calls one of these helpers, and the agent turns that into a call of the kfunc.
pub const KFUNCS: [(i32, &str); 2] =
    [(REPORT, "hk_report"), (REPORT_AND_SLEEP, "hk_report_and_sleep")];
pub const REPORT: i32 = 0x4b48;
pub const REPORT_AND_SLEEP: i32 = 0x4b49;

/// A probe writes this plus a [`crate::collector::setup::Field`]'s code as a load's offset or as a constant.
/// The agent puts the field's offset there.
pub const FIELD_PLACEHOLDER: i16 = 0x7b00;

/// The module's answer is zero or, for a guard that refuses, a negative errno.
#[derive(Clone, Copy)]
#[repr(u64)]
pub enum Report {
    Forked {
        child: Address,
    },
    Execed {
        old_tid: u32,
    },
    Exiting,
    /// A BPF program is about to be verified. The probe may sleep.
    LoadingProgram,
    /// An exec raises its caller's privileges.
    Privileged,

    /// The kernel is about to look up its copy of a name, with these `LOOKUP_` flags.
    Lookup {
        name: Address,
        folder: i32,
        flags: u32,
        goal: Goal,
    },
    /// A lookup has reached `path`. `last` is the `qstr` of its last step, or zero for `.` or `..`.
    Reached {
        name: Address,
        path: Address,
        last: Address,
        links: u32,
    },
    /// The last lookup is about to make, remove or replace this entry of a folder.
    Entry {
        folder: Address,
        entry: Address,
    },
    /// A rename is about to move this entry of a folder.
    Renaming {
        folder: Address,
        entry: Address,
    },
    /// A file was made, or opened for writing.
    Opened {
        name: Address,
        folder: i32,
        file: Address,
        is_new: bool,
    },
    /// These entries have a new name, or are about to get another file behind them.
    Moved([Address; 2]),
    /// A file system's last mount is gone.
    Unmounted {
        file_system: Address,
    },
    /// The kernel's copy of a structure that decides what a call does. `kind` is a
    /// `crate::Structure`.
    Structure {
        kind: u8,
        bytes: Address,
        len: u32,
    },
    /// A file system is given an option. `value` is zero unless it is a string.
    MountOption {
        key: Address,
        value: Address,
    },
    Symlink {
        content: Address,
    },
    Mount {
        source: Address,
        file_system: Address,
    },
    /// A socket is about to be bound, connected or made to listen. `event` is an
    /// `crate::NetEvent`.
    Asking {
        socket: Address,
        event: u8,
        address: Sockaddr,
    },

    /// An exec has opened a program or an interpreter. The probe may sleep.
    Program {
        exec: Address,
    },
    /// A file is mapped to be executed. It may sleep.
    Library {
        file: Address,
    },
    /// A mapping of a file becomes executable. It has the file from this page on.
    LateLibrary {
        file: Address,
        start: u64,
        end: u64,
        page: u64,
    },
    /// A file is read for a purpose of the kernel's own. It may sleep.
    KernelRead {
        file: Address,
        purpose: u32,
    },
    KernelLoad {
        bytes: Address,
        len: u64,
        purpose: u32,
    },

    Bound {
        socket: Address,
        asked: Sockaddr,
        result: i32,
    },
    Connected {
        socket: Address,
        peer: Sockaddr,
        result: i32,
    },
    /// TCP or SCTP has begun a handshake, or could not. Nothing can answer while the hook runs.
    Connecting {
        sock: Address,
        peer: Sockaddr,
        result: i32,
    },
    /// A program asks for a socket's pending error, which clears it.
    Polled {
        socket: Address,
    },
    Listening {
        socket: Address,
        result: i32,
    },
    Accepted {
        file: Address,
    },
    /// The last descriptor is gone. The counts are TCP's.
    Released {
        socket: Address,
        sent: u64,
        received: u64,
    },
    /// A datagram was taken. `host` has four bytes or sixteen.
    Received {
        socket: Address,
        packet: Address,
        host: Address,
        port: u16,
        is_ipv6: bool,
        bytes: u32,
    },
    /// A socket is about to send `data`, an `iov_iter`. The probe may sleep.
    Sending {
        socket: Address,
        peer: Sockaddr,
        data: Address,
    },

    /// One of a program's messages to the kernel's audit.
    Audit {
        text: Address,
        len: u32,
        message_type: u16,
    },
    /// The probe stopped before the end of a batch of such messages.
    AuditUnread,

    Submitted {
        request: Address,
        opcode: u8,
        target: Target,
        names: [Name; 2],
        /// An open's `struct open_how`, or zero.
        how: Address,
    },
    /// `socket` is the file of a bind, listen or connect, and otherwise zero.
    Completed {
        request: Address,
        socket: Address,
        is_connect: bool,
        result: i32,
        more: bool,
    },
    /// io_uring is about to write to a file. `data` is an `iov_iter`.
    Writing {
        file: Address,
        data: Address,
    },

    Signal {
        target: Address,
        signal: i32,
    },
    Trace {
        target: Address,
        attaches: bool,
    },
    /// Someone detaches or replaces the BPF link behind a descriptor.
    Unlink {
        descriptor: u32,
    },
    /// Someone is about to get a descriptor of a BPF program.
    OpenProgram {
        program: Address,
    },
    /// The kernel asks whether it is locked down against something.
    Lockdown {
        reason: u32,
    },
    Reschedule {
        target: Address,
    },
    /// Someone changes a thread's CPUs or its cgroup, by its id in the caller's namespace.
    Confine {
        tid: i32,
    },
    /// A write to a file of `/proc/sys` was refused as busy.
    SwitchRefused {
        file: Address,
    },
}

/// What a lookup is for.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Goal {
    File,
    /// The folder that has the last step.
    Parent,
    /// To open the file with these flags.
    Open(u32),
}

/// A `struct sockaddr`, or nothing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Sockaddr {
    pub bytes: Address,
    pub len: i32,
}

/// The file that an io_uring operation acts on.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Target {
    None,
    Descriptor(u32),
    /// An index among the ring's registered files.
    Registered(u32),
}

/// A string of an io_uring operation, or nothing.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Name {
    pub text: Address,
    pub folder: i32,
    /// Whether it is a path that starts from a folder, as a symbolic link's content is not.
    pub is_path: bool,
}
