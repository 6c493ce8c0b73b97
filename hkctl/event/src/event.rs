//! The event and the descriptions that events share.

use std::borrow::Cow;
use std::net::SocketAddr;
use std::sync::Arc;

use hk_record::syscalls::{Abi, Syscall};

use crate::{Bytes, Cursor, Field, Key, Kind, Name, Origin, Value};

/// The kernel cuts a process's name to this length.
pub(crate) const COMM_BYTES: usize = 15;
const S_IFMT: u32 = 0o17_0000;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Host {
    pub name: String,
    /// The fingerprint of its public key.
    pub id: String,
}

/// A process at one moment. An exec or a change of ids or directory makes a new description.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub ppid: u32,
    /// When it was forked, by the kernel's clock. With the boot and the pid, this is its identity.
    pub started: u64,
    pub uid: u32,
    pub euid: u32,
    pub suid: u32,
    pub fsuid: u32,
    pub gid: u32,
    pub egid: u32,
    pub sgid: u32,
    pub fsgid: u32,
    /// The id of the user who logged in.
    pub auid: Option<u32>,
    pub session: Option<u32>,
    pub comm: Bytes,
    /// The executable, which a kernel thread lacks.
    pub exe: Option<Arc<File>>,
    pub cwd: Option<Bytes>,
    /// The root folder, if it is not the host's.
    pub root: Option<Bytes>,
    pub tty: Option<Bytes>,
    /// The effective capabilities, a bit each.
    pub capabilities: u64,
    /// The inode of the mount namespace, if it is not the host's.
    pub mount_namespace: Option<u32>,
    pub cgroup: Option<Bytes>,
    /// The systemd unit.
    pub unit: Option<Bytes>,
    /// The container's id. The container runtime gives the next four fields.
    pub container: Option<Bytes>,
    pub container_name: Option<Bytes>,
    pub image: Option<Bytes>,
    pub pod: Option<Bytes>,
    pub namespace: Option<Bytes>,
    /// The name of `uid` at the time.
    pub user: Option<Bytes>,
    /// In a container, the host's name for `uid`, if it differs.
    pub host_user: Option<Bytes>,
    /// The name of `auid` at the time.
    pub login_user: Option<Bytes>,
}

impl Process {
    pub fn exe_path(&self) -> Option<&[u8]> {
        self.exe.as_ref().map(|exe| &*exe.path)
    }
}

/// A file, or just a name where a call found no file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct File {
    /// The path from the host's root, or else a name such as `pipe:[81]`.
    pub path: Bytes,
    /// The device: the major number above the 20 bits of the minor.
    pub device: u32,
    /// The inode, which is zero when only the name is known.
    pub inode: u64,
    /// Type and permissions, as in `st_mode`.
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    /// Whether the path has lost its start.
    pub truncated: bool,
    /// Whether it has been unlinked.
    pub deleted: bool,
    /// Whether `memfd_create` made it, so that it was never in a folder.
    pub in_memory: bool,
    /// The path of the file that a bind mount or an overlay shows here. An event has it as `resolved`.
    pub origin: Option<Bytes>,
    pub is_in_lower_layer: bool,
}

impl File {
    pub fn named(path: &[u8]) -> Arc<Self> {
        Arc::new(Self { path: path.into(), ..Self::default() })
    }

    /// Whether it is a regular file. This and the next two are false if only the name is known.
    pub fn is_regular(&self) -> bool {
        self.mode & S_IFMT == 0o10_0000
    }

    pub fn is_folder(&self) -> bool {
        self.mode & S_IFMT == 0o4_0000
    }

    pub fn is_socket(&self) -> bool {
        self.mode & S_IFMT == 0o14_0000
    }
}

hk_abi::coded! {
    pub enum Protocol: u8 {
        Icmp = 1 => "icmp",
        Tcp = 6 => "tcp",
        Udp = 17 => "udp",
        Icmpv6 = 58 => "icmpv6",
        Sctp = 132 => "sctp",
        Packet = 253 => "packet",
        Vsock = 254 => "vsock",
        Raw = 255 => "raw",
    }
}

/// A network socket. A Unix socket is a [`File`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Socket {
    pub proto: Option<Protocol>,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    /// A vsock socket's local and remote addresses, as `CID:PORT`.
    pub vsock: [Option<Bytes>; 2],
    pub inode: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub abi: Abi,
    pub number: u32,
    /// The argument registers. [`Call::args`] gives those that the call uses.
    pub registers: [u64; 6],
    /// How many registers were recorded: none when the call's entry was lost or pruned.
    pub arg_count: u8,
    /// The result: a negative errno on failure. It is absent if the call never returned, or was
    /// denied with no error.
    pub ret: Option<i64>,
    /// An id that is unique together with the boot and the thread.
    pub id: u64,
    /// Whether it has yet to return. It then comes again when it does.
    pub pending: bool,
    /// The flags of an open that passed them in memory, as `openat2` and io_uring do.
    pub open_flags: Option<u32>,
    /// The flags of a `clone3`, which passes them in memory.
    pub clone_flags: Option<u64>,
    /// The process as it was when the call returned, if the call changed it.
    pub after: Option<Arc<Process>>,
}

impl Call {
    #[inline]
    pub fn syscall(&self) -> Option<&'static Syscall> {
        hk_record::syscalls::by_number(self.abi, self.number)
    }

    /// The call's name, or `syscall_N` for an unknown number.
    pub fn name(&self) -> Cow<'static, str> {
        match self.syscall() {
            Some(syscall) => syscall.name.into(),
            None => format!("syscall_{}", self.number).into(),
        }
    }

    #[inline]
    pub fn args(&self) -> &[u64] {
        &self.registers[..usize::from(self.arg_count).min(6)]
    }

    #[inline]
    pub fn errno(&self) -> Option<u16> {
        self.ret.filter(|ret| (-4095..0).contains(ret)).map(|ret| -ret as u16)
    }

    pub fn succeeded(&self) -> bool {
        self.ret.is_some() && self.errno().is_none()
    }
}

/// What is known of a system call before it is made an [`Event`].
#[derive(Clone, Copy, Debug)]
pub struct Outline<'a> {
    pub abi: Abi,
    pub number: u32,
    pub process: Option<&'a Process>,
    /// The path of the file behind its first descriptor.
    pub path: Option<&'a [u8]>,
    /// The socket behind its first descriptor.
    pub socket: Option<&'a Socket>,
    /// Whether its event may have further paths or addresses.
    pub names_more: bool,
}

/// One thing that happened on a host. `docs/records.md` says which fields each kind has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub host: Arc<Host>,
    pub boot: u64,
    /// Nanoseconds since the boot. A call has the time of its entry.
    pub mono: u64,
    /// Unix time in nanoseconds, by the host's clock.
    pub time: i64,
    pub origin: Origin,
    pub verified: bool,
    pub cursor: Cursor,
    pub kind: Kind,
    pub name: Name,
    pub process: Option<Arc<Process>>,
    /// The thread's id, or zero if no thread caused the event.
    pub tid: u32,
    pub call: Option<Call>,
    /// The name of the operation, if it was submitted through io_uring.
    pub op: Option<&'static str>,
    /// The `path` field: what a path or a descriptor led to. For an exec, the new program.
    pub file: Option<Arc<File>>,
    /// The `path2` field: a rename's or link's new name, or where a copy's data went.
    pub file2: Option<Arc<File>>,
    pub socket: Option<Arc<Socket>>,
    pub argv: Option<Arc<[Bytes]>>,
    pub message: Option<Bytes>,
    pub truncated: bool,
    /// Whether it is incomplete. It then comes again when it is complete.
    pub pending: bool,
    /// Whether Linux gave a time outside its seal's window. `mono` is then clamped to that window.
    pub time_suspect: bool,
    /// Whether it reached an external recorder late, so that root could have changed it until then.
    pub spooled: bool,
    /// Whether Linux wrote it after the time from which the monitor doubts the collector.
    pub in_doubt: bool,
    /// Everything else, such as `lost`, `sha256` and `key`.
    pub fields: Vec<(Key, Value)>,
}

impl Event {
    /// A verified event of Linux's at the start of the first boot, with nothing else set.
    #[inline]
    pub fn new(host: Arc<Host>, kind: Kind) -> Self {
        Self {
            host,
            boot: 1,
            mono: 0,
            time: 0,
            origin: Origin::Linux,
            verified: true,
            cursor: Cursor::default(),
            kind,
            name: Name::None,
            process: None,
            tid: 0,
            call: None,
            op: None,
            file: None,
            file2: None,
            socket: None,
            argv: None,
            message: None,
            truncated: false,
            pending: false,
            time_suspect: false,
            spooled: false,
            in_doubt: false,
            fields: Vec::new(),
        }
    }

    /// Loads what these events point to into this core's cache. Another core has just written it,
    /// and independent loads wait for it in parallel.
    pub fn prefetch(events: &[Self]) {
        let touch = |event: &Self| {
            let socket = event.socket.as_ref().map(|socket| socket.inode);
            let last =
                |text: Option<&[u8]>| text.and_then(<[u8]>::last).map_or(0, |&byte| byte.into());
            socket.unwrap_or(0) ^ last(event.path()) ^ last(event.message.as_deref())
        };
        std::hint::black_box(events.iter().fold(0, |all, event| all ^ touch(event)));
    }

    #[inline]
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(|process| process.pid)
    }

    #[inline]
    pub fn path(&self) -> Option<&[u8]> {
        self.file.as_ref().map(|file| &*file.path)
    }

    /// Where `path` led, if a symbolic link made that another place; otherwise `path`.
    pub fn resolved_path(&self) -> Option<&[u8]> {
        self.text(Field::Resolved).or(self.path())
    }

    #[inline]
    pub fn path2(&self) -> Option<&[u8]> {
        self.file2.as_ref().map(|file| &*file.path)
    }

    /// Where `path2` led, if a symbolic link made that another place; otherwise `path2`.
    pub fn resolved_path2(&self) -> Option<&[u8]> {
        self.text(Field::Resolved2).or(self.path2())
    }

    /// The process as it was when its call returned.
    pub fn process_after(&self) -> Option<&Arc<Process>> {
        self.call.as_ref().and_then(|call| call.after.as_ref()).or(self.process.as_ref())
    }

    /// The flags of an open.
    #[inline]
    pub fn open_flags(&self) -> Option<u64> {
        const WRITE_CREATE_TRUNCATE: u32 = 0o1101;
        let call = self.call.as_ref()?;
        let in_registers = || match call.syscall().filter(|_| self.op.is_none())?.name {
            "creat" => Some(WRITE_CREATE_TRUNCATE),
            "open" => Some(*call.args().get(1)? as u32),
            "openat" | "open_by_handle_at" => Some(*call.args().get(2)? as u32),
            _ => None,
        };
        call.open_flags.or_else(in_registers).map(u64::from)
    }

    /// The flags of an open, of a mount, or of a call that makes a process or a namespace.
    #[inline]
    pub fn flags(&self) -> Option<(u64, crate::value::BitNames)> {
        if let Some(flags) = self.open_flags() {
            return Some((flags, crate::names::open_flags));
        }
        let call = self.call.as_ref()?;
        let register = |index: usize| call.args().get(index).copied();
        match call.syscall()?.name {
            // The lowest byte is the signal that the child's end sends.
            "clone" => Some((register(0)? & 0xffff_ff00, crate::names::clone_flags)),
            "clone3" => Some((call.clone_flags?, crate::names::clone_flags)),
            "unshare" => Some((register(0)?, crate::names::clone_flags)),
            "mount" => Some((register(3)?, crate::names::mount_flags)),
            _ => None,
        }
    }

    /// The call's name, if this is a known call.
    #[inline]
    pub fn syscall(&self) -> Option<&'static str> {
        Some(self.call.as_ref()?.syscall()?.name)
    }

    /// What kept the call from running: `seccomp` or `ptrace`.
    #[inline]
    pub fn denied_by(&self) -> Option<&[u8]> {
        self.text(Field::DeniedBy)
    }

    /// Whether the call succeeded, if this is a call and the record says.
    pub fn call_succeeded(&self) -> Option<bool> {
        let call = self.call.as_ref()?;
        (call.ret.is_some() || self.denied_by().is_some()).then(|| call.succeeded())
    }

    /// One of [`Self::fields`]. [`Self::get`] gives any field.
    #[inline]
    pub fn field(&self, field: Field) -> Option<&Value> {
        self.fields.iter().find(|(key, _)| *key == Key::Listed(field)).map(|(_, value)| value)
    }

    pub fn number(&self, field: Field) -> Option<u64> {
        match self.field(field)? {
            &Value::Number(number) | &Value::Address(number) => Some(number),
            _ => None,
        }
    }

    #[inline]
    pub fn text(&self, field: Field) -> Option<&[u8]> {
        match self.field(field)? {
            Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Adds a field that the event does not have yet.
    pub fn push(&mut self, field: Field, value: Value) {
        debug_assert!(field.is_stored());
        self.fields.push((Key::Listed(field), value));
    }

    /// Adds a field, or replaces it.
    pub fn set(&mut self, field: Field, value: Value) {
        self.remove(field);
        self.push(field, value);
    }

    pub fn remove(&mut self, field: Field) {
        self.fields.retain(|(key, _)| *key != Key::Listed(field));
    }
}
