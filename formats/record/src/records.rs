//! What each record says.

use hk_abi::coded;

use crate::Address;

/// Names the file or socket that this lane last described under this number. Resolve it at once:
/// the next description may reuse it.
pub type Slot = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// Nanoseconds since the monitor started.
    pub mono: u64,
    /// The thread of the lane's last [`Body::Thread`] or [`Body::Switch`]; zero after a start.
    pub tid: u32,
    pub body: Body<'a>,
}

/// A call is an `Enter`, its subjects and an `Exit`; a query is its subjects and then a `Query`.
/// They may lie in different lanes, and are joined by thread in order of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Body<'a> {
    /// Opens every seal. It sets the time, and forgets the thread and the calls' last arguments.
    Start,
    /// Describes a thread, anew whenever any of it changes. The records that follow are its own.
    Thread(Thread<'a>),
    /// The records that follow are this thread's. Zero is no thread.
    Switch {
        tid: u32,
    },
    File(File<'a>),
    Socket(Socket<'a>),

    /// `file` is behind the first argument that is a descriptor. Unused `args` are zero.
    Enter {
        call: Call,
        args: [u64; 6],
        file: Option<Slot>,
    },
    /// `file` is the descriptor that the call returned. The number is [`crate::UNSET`] after an
    /// exec or a return from a signal. In version 1, a call that was denied is an `Exit` alone.
    Exit {
        call: Call,
        ret: i64,
        file: Option<Slot>,
    },
    Query {
        call: Call,
        args: [u64; 6],
        file: Option<Slot>,
        ret: i64,
    },
    /// A call that the kernel never ran. Like a query, it follows its subjects. `answer` is what
    /// the caller was given as the result, if that is known.
    Denied {
        call: Call,
        args: [u64; 6],
        file: Option<Slot>,
        by: Denier,
        answer: Option<i64>,
    },

    /// Subject: the kernel's copy of string argument `arg`. A path is below `base`, even if it
    /// starts with a slash; without a base it is absolute on the host, or no path at all. Only
    /// the first for an argument counts: a failed call repeats its paths from user memory.
    Name {
        arg: u8,
        base: Option<Slot>,
        name: &'a [u8],
    },
    /// Subject: where the lookup of argument `arg` led. That is `file` itself, or else the entry
    /// `name` of that folder. The last for an argument counts. A Unix socket's name is
    /// [`ADDRESS_ARG`].
    Reached {
        arg: u8,
        file: Slot,
        name: &'a [u8],
    },
    /// Subject: the open made its file.
    Created,
    /// Subject: the start of a structure that decides what the call does.
    Structure {
        kind: Structure,
        bytes: &'a [u8],
    },
    /// Subject: an option for a file system. A flag has no value, and neither has a password.
    MountOption {
        key: &'a [u8],
        value: &'a [u8],
    },
    /// Subject: one of an exec's environment variables, as `NAME=VALUE`.
    Variable(Text<'a>),
    /// Subject: what is behind argument `arg`, a call's second descriptor.
    Descriptor {
        arg: u8,
        file: Slot,
    },
    /// Subject: the kernel's copy of the address to bind, connect or send to.
    Address(Address<'a>),
    /// Subject: the thread that is signalled, traced or forked, as the host numbers it.
    Target {
        pid: u32,
        tid: u32,
    },
    /// Subject: the kernel module that is loaded or removed.
    Module {
        name: &'a [u8],
    },
    /// Subject: the new supplementary groups, as little-endian `u32`s.
    Groups(Pieces<'a>),
    /// Subject: an exec's arguments, each ending in a zero unless it is cut.
    Argv(Text<'a>),
    /// Subject: code that is about to run. A script's exec has one more for each interpreter.
    Code(Code<'a>),
    /// In place of a subject: the settings exclude it, and with it the call, unless a
    /// `Reached` shows that it led somewhere else.
    Excluded,
    /// In place of an `Enter`: the kernel starts a program. An `Exit` follows if that succeeds.
    KernelExec {
        name: &'a [u8],
    },
    /// The hash of the part of a file that is mapped to be executed.
    Mapping {
        file: Slot,
        offset: u64,
        len: u64,
        sha256: Option<&'a [u8; 32]>,
    },
    /// An exec gave this thread its leader's id. The call under way is `old_tid`'s.
    Renumbered {
        old_tid: u32,
    },
    /// The thread is gone, with this `wait` status. Its call under way never returns.
    Ended {
        status: u32,
    },

    /// An io_uring operation is submitted. `request` names it until it completes.
    Submit {
        request: u32,
        opcode: u8,
        file: Option<Slot>,
    },
    /// Like `Name`, for an operation's first (0) or second (1) path. It follows the `Submit`.
    SubmitName {
        request: u32,
        index: u8,
        base: Option<Slot>,
        name: &'a [u8],
    },
    /// Gives a number to the lookup of that path, which another thread may carry out.
    Lookup {
        request: u32,
        index: u8,
        lookup: u32,
    },
    /// The lane's next subject belongs to the operation that has this lookup.
    OfLookup {
        lookup: u32,
    },
    /// An io_uring operation has completed. It belongs to no thread. With `more`, further
    /// completions follow.
    Complete {
        request: u32,
        result: i32,
        more: bool,
    },

    /// A write to a log file, or to the socket of syslog or journald.
    Message {
        file: Slot,
        text: Text<'a>,
    },
    Net(Net<'a>),
    /// A bind, listen or connect whose result is the socket's next `Outcome`.
    Attempt {
        event: NetEvent,
        socket: Slot,
        address: Address<'a>,
    },
    /// The result of a socket's `Attempt`, if it has one under way. It belongs to no thread.
    Outcome {
        socket: Slot,
        result: i32,
    },
    /// What was sent to a DNS server's port or came from there, whatever it is.
    Dns {
        socket: Slot,
        server: Address<'a>,
        /// On a stream, a length comes before each message.
        is_stream: bool,
        is_received: bool,
        data: Text<'a>,
    },
    /// What version 1 has in place of `Dns`: a question, with its name in dotted form.
    Question {
        socket: Slot,
        server: Address<'a>,
        record_type: u16,
        name: &'a [u8],
    },
    /// A message from user space to the kernel's audit, such as `USER_LOGIN` (1112).
    Auth {
        message_type: u16,
        text: &'a [u8],
    },
    System {
        event: SystemEvent,
        value: i64,
        text: &'a [u8],
    },
    /// A branch of a traced thread.
    Edge(Edge),
    /// The next edge starts in this library, and not in the program.
    InLibrary {
        file: Slot,
    },
    /// The trace of `pid` now has this granularity, and `count` probes. It belongs to no thread.
    Granularity {
        granularity: Granularity,
        cause: TraceTurn,
        pid: u32,
        count: u64,
    },
    /// A trace starts, changes or ends. `count` is the probes set at a start, and the edges
    /// recorded at an end. It belongs to no thread.
    Trace {
        turn: TraceTurn,
        pid: u32,
        count: u64,
    },
    /// Records were lost. `lost` counts calls and other events, not their fragments. It belongs to
    /// no thread.
    Gap {
        cause: GapCause,
        lost: u64,
    },
}

/// In place of an argument's index, for the name in a socket address.
pub const ADDRESS_ARG: u8 = 6;

coded! {
    /// The kinds of structure that are recorded. Each is the kernel's own copy, unless it is said
    /// to be from user memory.
    pub enum Structure: u8 {
        /// The 32 bits that an open acts on. They lack `O_CLOEXEC`.
        OpenFlags = 0 => "open_flags",
        /// A `struct open_how`. A system call's is from user memory.
        OpenHow = 1 => "open_how",
        /// The 64 bits of flags of a `clone3`.
        CloneFlags = 2 => "clone_flags",
        /// Two `struct timespec64`s, or nothing for the present time.
        FileTimes = 3 => "file_times",
        /// A `struct timespec64`.
        ClockTime = 4 => "clock_time",
        /// A `struct mount_attr`, from user memory.
        MountAttributes = 5 => "mount_attributes",
        /// A `union bpf_attr`.
        Bpf = 6 => "bpf",
        /// The effective, inheritable and permitted sets, of 64 bits each.
        Capabilities = 7 => "capabilities",
        /// A `struct rlimit`.
        Limit = 8 => "limit",
    }
}

coded! {
    /// What kept a call from running.
    pub enum Denier: u8 {
        Seccomp = 0 => "seccomp",
        /// A tracer skipped it.
        Ptrace = 1 => "ptrace",
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub number: u32,
    pub arm32: bool,
}

/// A thread's description. Ids and paths are as the host sees them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Thread<'a> {
    pub tid: u32,
    pub pid: u32,
    pub ppid: u32,
    /// When the process started, by Linux's clock. With `pid`, it names one process in a boot.
    pub started: u64,
    pub uid: u32,
    pub gid: u32,
    pub suid: u32,
    pub sgid: u32,
    pub euid: u32,
    pub egid: u32,
    pub fsuid: u32,
    pub fsgid: u32,
    /// The login id, or [`crate::UNSET`].
    pub auid: u32,
    /// The login session, or [`crate::UNSET`].
    pub session: u32,
    /// The effective set of capabilities.
    pub capabilities: u64,
    /// The namespace's inode, or zero for the host's.
    pub pid_namespace: u32,
    /// The namespace's inode, or zero for the host's.
    pub mount_namespace: u32,
    /// [`file_flags`].
    pub exe_flags: u8,
    pub comm: &'a [u8],
    /// Such as `pts0`; empty for none.
    pub tty: &'a [u8],
    /// The name of `uid` in the host's `/etc/passwd`; empty for none.
    pub user: &'a [u8],
    /// The name of `auid`, as for `user`. The record has it only if that is set.
    pub login_user: &'a [u8],
    /// Its path in the unified hierarchy, then a line for each other one that cgroup v1 gives it.
    pub cgroup: &'a [u8],
    /// The path of its executable. Like `cwd` and `root`, it is empty once the thread is exiting:
    /// an earlier description then holds.
    pub exe: &'a [u8],
    pub cwd: &'a [u8],
    pub root: &'a [u8],
    /// `KEY=VALUE` strings, each ending in a zero: `id`, `name`, `image`, `pod` and `namespace` as
    /// its runtime has them, and `user` if the container has accounts of its own.
    pub container: &'a [u8],
}

pub mod file_flags {
    /// The file had been unlinked.
    pub const DELETED: u8 = 1;
    /// The file never had a name in any folder, and its path is like `/memfd:name`.
    pub const MEMORY: u8 = 2;
    /// The path has lost its start.
    pub const TRUNCATED: u8 = 4;
    /// The origin is in an overlay's lower layer, so a change is made to a copy of it.
    pub const LOWER_LAYER: u8 = 8;
    /// The record has its last field: a file's `origin`, or a thread's `container`.
    pub const MORE: u8 = 128;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct File<'a> {
    pub slot: Slot,
    /// [`file_flags`].
    pub flags: u8,
    /// `st_mode`.
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    /// `major << 20 | minor`.
    pub device: u32,
    pub inode: u64,
    /// Absolute, or like `pipe:[7]`, `mnt:[4026532]/tmp/a` or `detached:[0:31]/a`.
    pub path: &'a [u8],
    /// The path of the file that a bind mount or an overlay shows at `path`.
    pub origin: &'a [u8],
}

/// A socket's description, which is written anew when its addresses change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Socket<'a> {
    pub slot: Slot,
    pub family: u16,
    /// Such as `SOCK_STREAM`.
    pub socket_type: u16,
    pub protocol: u16,
    pub inode: u64,
    pub local: Address<'a>,
    pub remote: Address<'a>,
}

coded! {
    pub enum CodeRole: u8 {
        Program = 0 => "program",
        /// The interpreter of a script.
        Interpreter = 1 => "interpreter",
        /// A file that is mapped to be executed.
        Library = 2 => "library",
        Module = 3 => "module",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code<'a> {
    pub role: CodeRole,
    /// None for a module that is loaded from memory.
    pub file: Option<Slot>,
    /// The hash was computed just now: the file is new to this boot, or may have changed.
    pub fresh: bool,
    /// None if hashes are off, or the file could not be read.
    pub sha256: Option<&'a [u8; 32]>,
}

pub mod text_flags {
    /// The text is not whole.
    pub const TRUNCATED: u8 = 1;
    /// The settings leave the text out.
    pub const OMITTED: u8 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Text<'a> {
    pub pieces: Pieces<'a>,
    /// [`text_flags`].
    pub flags: u8,
}

/// Bytes of any value and length. Join the pieces: their boundaries mean nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pieces<'a> {
    pub(crate) next: &'a [u8],
    /// Further pieces, each behind its length.
    pub(crate) rest: &'a [u8],
}

impl<'a> From<&'a [u8]> for Pieces<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self { next: bytes, rest: &[] }
    }
}

coded! {
    pub enum NetEvent: u8 {
        Bind = 0 => "bind",
        Listen = 1 => "listen",
        Connect = 2 => "connect",
        Accept = 3 => "accept",
        Close = 4 => "close",
        /// A datagram that names another peer than the one before.
        Send = 5 => "send",
        /// On an unconnected socket, a datagram from another peer than the one before.
        Receive = 6 => "receive",
    }
}

/// An event of a network socket, however it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Net<'a> {
    pub event: NetEvent,
    pub socket: Slot,
    /// The peer, or the address asked of a bind, where the socket's description lacks it.
    pub address: Address<'a>,
    /// Zero or a negative errno.
    pub result: i32,
    /// Bytes: of the socket's whole life at a close, and of one datagram otherwise.
    pub sent: u64,
    pub received: u64,
}

coded! {
    pub enum SystemEvent: u8 {
        /// Recording has begun. The text is the kernel's release. It belongs to no thread.
        CollectorStarted = 0 => "collector_started",
        /// The thread's process was there before the collector.
        ProcessFound = 1 => "process_found",
        /// The wall clock has stepped, by the value in nanoseconds. It belongs to no thread if the
        /// kernel did that.
        ClockStep = 2 => "clock_step",
        /// The machine is stopping. The text is `reboot`, `halt` or `power_off`.
        Shutdown = 3 => "shutdown",
        /// The kernel has panicked, and the text is its message. It belongs to no thread.
        Panic = 4 => "panic",
        /// The text names what was tried or found, as `docs/capture.md` lists it. The value is one
        /// more than the code of the [`Hook`] that it concerns, or zero.
        Tamper = 5 => "tamper",
        /// A policy is in force. The text is its SHA-256, and the value how many programs it has.
        /// It belongs to no thread.
        PolicyInstalled = 6 => "policy_installed",
        /// The text is a message of the kernel's log, as `syslog(2)` gives it. It belongs to no
        /// thread.
        KernelLog = 7 => "kernel_log",
        /// The thread's account is over its share of the disk. The value is the user's id, or -1
        /// for a container.
        Slowed = 20 => "slowed",
    }
}

coded! {
    /// The ways in which the kernel calls the collector.
    pub enum Hook: u8 {
        SysEnter = 0 => "sys_enter",
        SysExit = 1 => "sys_exit",
        RawTracepoint = 2 => "raw_tracepoint",
        Fentry = 3 => "fentry",
        Fexit = 4 => "fexit",
        Lsm = 5 => "lsm",
    }
}

coded! {
    pub enum GapCause: u8 {
        PoolFull = 0 => "pool_full",
        DiskFull = 1 => "disk_full",
        ProbeSkipped = 2 => "probe_skipped",
        SpoolFull = 3 => "spool_full",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Edge {
    pub jump: Jump,
    pub place: Place,
    /// The library that the branch is in. The vDSO has no file.
    pub file: Option<Slot>,
    /// The instruction's offset in its file.
    pub from: u64,
    /// An offset in the file of that `place`, or an address where it has none.
    pub to: u64,
}

coded! {
    pub enum Jump: u8 {
        Call = 0 => "call",
        Return = 1 => "return",
        /// With no condition, to an address that is given or in a register.
        Jump = 2 => "jump",
        /// A conditional branch.
        Taken = 3 => "taken",
        NotTaken = 4 => "not_taken",
    }
}

coded! {
    /// What a trace records. Each takes in those before it.
    pub enum Granularity: u8 {
        /// Calls and returns.
        Calls = 0 => "calls",
        /// Jumps through a register.
        Indirect = 1 => "indirect",
        /// All other jumps, with or without a condition.
        Branches = 2 => "branches",
    }
}

coded! {
    /// Where an edge leads.
    pub enum Place: u8 {
        Program = 0 => "program",
        Library = 1 => "library",
        Anonymous = 2 => "anonymous",
    }
}

coded! {
    /// Why a trace started, grew, changed its granularity, ended, or left something out.
    pub enum TraceTurn: u8 {
        ByPolicy = 0 => "policy",
        ByOrder = 1 => "order",
        Time = 2 => "time",
        Volume = 3 => "volume",
        NoProcess = 4 => "no_process",
        Busy = 5 => "busy",
        /// The program is too large, not arm64's, or has no section headers.
        Unsuitable = 6 => "unsuitable",
        /// The agent, which finds the branches, is gone or did not answer.
        NoAgent = 7 => "no_agent",
        /// All of its processes have ended.
        Exit = 8 => "exit",
        Departure = 9 => "departure",
        Calm = 10 => "calm",
        Child = 11 => "child",
        /// A process has mapped a program or a library that is new to the trace.
        Mapped = 12 => "mapped",
    }
}
