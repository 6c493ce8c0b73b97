//! What is known of one system call.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Abi {
    #[default]
    Arm64,
    Arm32,
}

/// The operations of io_uring, by opcode.
#[rustfmt::skip]
pub const URING_OPERATIONS: [&str; 58] = [
    "nop", "readv", "writev", "fsync", "read_fixed", "write_fixed", "poll_add", "poll_remove",
    "sync_file_range", "sendmsg", "recvmsg", "timeout", "timeout_remove", "accept", "async_cancel",
    "link_timeout", "connect", "fallocate", "openat", "close", "files_update", "statx", "read",
    "write", "fadvise", "madvise", "send", "recv", "openat2", "epoll_ctl", "splice",
    "provide_buffers", "remove_buffers", "tee", "shutdown", "renameat", "unlinkat", "mkdirat",
    "symlinkat", "linkat", "msg_ring", "fsetxattr", "setxattr", "fgetxattr", "getxattr", "socket",
    "uring_cmd", "send_zc", "sendmsg_zc", "read_multishot", "waitid", "futex_wait", "futex_wake",
    "futex_waitv", "fixed_fd_install", "ftruncate", "bind", "listen",
];

/// What an argument means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Int,
    Long,
    Size,
    Pointer,
    /// 32 bits that have no names here.
    Flags,
    /// A whole register whose meaning depends on the other arguments.
    Word,
    Fd,
    /// The directory that the next [`Arg::Path`] starts from, or `AT_FDCWD`.
    DirFd,
    /// A string that the kernel looks up.
    Path,
    /// Any other string, such as a symbolic link's content.
    Text,
    OpenFlags,
    Mode,
    Signal,
    Pid,
    /// A user or a group.
    Id,
    Protection,
    MapFlags,
    CloneFlags,
    AtFlags,
    Family,
    SocketType,
    /// A socket address that the kernel reads.
    Address,
    Access,
}

impl Arg {
    /// Whether the kernel ignores the register's upper half.
    pub const fn is_32_bits(self) -> bool {
        use Arg::*;
        !matches!(self, Long | Size | Pointer | Word | Path | Text | CloneFlags | Address)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Changes nothing, so a record at its exit is enough. A read is no query: it takes the data.
    Query,
    Change,
    /// A change that is sealed before it takes effect, unless the settings name other calls.
    Critical,
}

/// What a successful call's result is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Returns {
    Number,
    Fd,
    Address,
    Pid,
    Never,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Syscall {
    pub name: &'static str,
    pub args: &'static [Arg],
    pub effect: Effect,
    pub returns: Returns,
    pub(super) numbers: [u32; 2],
}

/// In place of a number, where an ABI lacks the call.
pub(super) const NONE: u32 = u32::MAX;

pub(super) const fn call(
    name: &'static str,
    arm64: u32,
    arm32: u32,
    effect: Effect,
    args: &'static [Arg],
) -> Syscall {
    Syscall { name, args, effect, returns: Returns::Number, numbers: [arm64, arm32] }
}

impl Syscall {
    pub(super) const fn returning(self, returns: Returns) -> Self {
        Self { returns, ..self }
    }

    pub fn number(&self, abi: Abi) -> Option<u32> {
        Some(self.numbers[abi as usize]).filter(|&number| number != NONE)
    }

    /// The positions of the arguments that have this role.
    pub fn positions(&self, role: Arg) -> impl Iterator<Item = usize> {
        (0..self.args.len()).filter(move |&index| self.args[index] == role)
    }
}
