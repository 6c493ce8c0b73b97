//! The system calls of arm64 and 32-bit Arm: their names, arguments and effects.

mod table;

use table::CALLS;

/// Every ordinary call's number is below this. 32-bit Arm has two private calls far above it.
pub const NUMBER_LIMIT: usize = 512;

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
    numbers: [u32; 2],
}

/// In place of a number, where an ABI lacks the call.
const NONE: u32 = u32::MAX;

const fn call(
    name: &'static str,
    arm64: u32,
    arm32: u32,
    effect: Effect,
    args: &'static [Arg],
) -> Syscall {
    Syscall { name, args, effect, returns: Returns::Number, numbers: [arm64, arm32] }
}

impl Syscall {
    const fn returning(self, returns: Returns) -> Self {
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

static BY_NUMBER: [[Option<&Syscall>; NUMBER_LIMIT]; 2] = [index(Abi::Arm64), index(Abi::Arm32)];

const fn index(abi: Abi) -> [Option<&'static Syscall>; NUMBER_LIMIT] {
    let mut index = [None; NUMBER_LIMIT];
    let mut rest = CALLS;
    while let [call, later @ ..] = rest {
        let number = call.numbers[abi as usize] as usize;
        if number < NUMBER_LIMIT {
            assert!(index[number].is_none(), "two calls share a number");
            index[number] = Some(call);
        }
        rest = later;
    }
    index
}

#[inline]
pub fn by_number(abi: Abi, number: u32) -> Option<&'static Syscall> {
    match BY_NUMBER[abi as usize].get(number as usize) {
        Some(&call) => call,
        None => all(abi).find(|&(other, _)| other == number).map(|(_, call)| call),
    }
}

pub fn by_name(abi: Abi, name: &str) -> Option<(u32, &'static Syscall)> {
    all(abi).find(|(_, call)| call.name == name)
}

/// Every call of an ABI, with its number.
pub fn all(abi: Abi) -> impl Iterator<Item = (u32, &'static Syscall)> {
    CALLS.iter().filter_map(move |call| Some((call.number(abi)?, call)))
}

/// Every name of either ABI. A few come twice.
pub fn names() -> impl Iterator<Item = &'static str> {
    CALLS.iter().map(|call| call.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_number_names_different_calls_in_the_two_abis() {
        assert_eq!(by_number(Abi::Arm64, 20).unwrap().name, "epoll_create1");
        assert_eq!(by_number(Abi::Arm32, 20).unwrap().name, "getpid");
        assert_eq!(by_number(Abi::Arm32, 0xf0005).unwrap().name, "set_tls");
        assert_eq!(by_number(Abi::Arm64, 0xf0005), None);
        assert_eq!(by_number(Abi::Arm64, NONE), None);
    }

    #[test]
    fn names_and_numbers_agree() {
        for abi in [Abi::Arm64, Abi::Arm32] {
            for (number, call) in all(abi) {
                assert_eq!(by_name(abi, call.name), Some((number, call)));
                assert_eq!(by_number(abi, number), Some(call));
                assert!(call.args.len() <= 6);
            }
        }
    }

    #[test]
    fn hardlogs_calls_are_critical() {
        let calls = "fork vfork clone execve execveat ptrace chmod setuid setgid setreuid \
                     setresuid setuid32 setresuid32";
        for name in calls.split(' ') {
            assert_eq!(by_name(Abi::Arm32, name).unwrap().1.effect, Effect::Critical, "{name}");
        }
    }
}
