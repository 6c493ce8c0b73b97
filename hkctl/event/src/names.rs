//! The names of errors, signals and flags on Arm Linux.

use hk_record::syscalls::Arg;

use crate::ValueRef;

#[rustfmt::skip]
const ERRORS: [&str; 134] = [
    "", "EPERM", "ENOENT", "ESRCH", "EINTR", "EIO", "ENXIO", "E2BIG", "ENOEXEC", "EBADF", "ECHILD",
    "EAGAIN", "ENOMEM", "EACCES", "EFAULT", "ENOTBLK", "EBUSY", "EEXIST", "EXDEV", "ENODEV",
    "ENOTDIR", "EISDIR", "EINVAL", "ENFILE", "EMFILE", "ENOTTY", "ETXTBSY", "EFBIG", "ENOSPC",
    "ESPIPE", "EROFS", "EMLINK", "EPIPE", "EDOM", "ERANGE", "EDEADLK", "ENAMETOOLONG", "ENOLCK",
    "ENOSYS", "ENOTEMPTY", "ELOOP", "", "ENOMSG", "EIDRM", "ECHRNG", "EL2NSYNC", "EL3HLT", "EL3RST",
    "ELNRNG", "EUNATCH", "ENOCSI", "EL2HLT", "EBADE", "EBADR", "EXFULL", "ENOANO", "EBADRQC",
    "EBADSLT", "", "EBFONT", "ENOSTR", "ENODATA", "ETIME", "ENOSR", "ENONET", "ENOPKG", "EREMOTE",
    "ENOLINK", "EADV", "ESRMNT", "ECOMM", "EPROTO", "EMULTIHOP", "EDOTDOT", "EBADMSG", "EOVERFLOW",
    "ENOTUNIQ", "EBADFD", "EREMCHG", "ELIBACC", "ELIBBAD", "ELIBSCN", "ELIBMAX", "ELIBEXEC",
    "EILSEQ", "ERESTART", "ESTRPIPE", "EUSERS", "ENOTSOCK", "EDESTADDRREQ", "EMSGSIZE",
    "EPROTOTYPE", "ENOPROTOOPT", "EPROTONOSUPPORT", "ESOCKTNOSUPPORT", "EOPNOTSUPP", "EPFNOSUPPORT",
    "EAFNOSUPPORT", "EADDRINUSE", "EADDRNOTAVAIL", "ENETDOWN", "ENETUNREACH", "ENETRESET",
    "ECONNABORTED", "ECONNRESET", "ENOBUFS", "EISCONN", "ENOTCONN", "ESHUTDOWN", "ETOOMANYREFS",
    "ETIMEDOUT", "ECONNREFUSED", "EHOSTDOWN", "EHOSTUNREACH", "EALREADY", "EINPROGRESS", "ESTALE",
    "EUCLEAN", "ENOTNAM", "ENAVAIL", "EISNAM", "EREMOTEIO", "EDQUOT", "ENOMEDIUM", "EMEDIUMTYPE",
    "ECANCELED", "ENOKEY", "EKEYEXPIRED", "EKEYREVOKED", "EKEYREJECTED", "EOWNERDEAD",
    "ENOTRECOVERABLE", "ERFKILL", "EHWPOISON",
];

/// The kernel's own codes from 512, which a call interrupted by a signal ends with.
const RESTARTS: [&str; 5] =
    ["ERESTARTSYS", "ERESTARTNOINTR", "ERESTARTNOHAND", "ENOIOCTLCMD", "ERESTART_RESTARTBLOCK"];

#[rustfmt::skip]
const SIGNALS: [&str; 32] = [
    "", "SIGHUP", "SIGINT", "SIGQUIT", "SIGILL", "SIGTRAP", "SIGABRT", "SIGBUS", "SIGFPE",
    "SIGKILL", "SIGUSR1", "SIGSEGV", "SIGUSR2", "SIGPIPE", "SIGALRM", "SIGTERM", "SIGSTKFLT",
    "SIGCHLD", "SIGCONT", "SIGSTOP", "SIGTSTP", "SIGTTIN", "SIGTTOU", "SIGURG", "SIGXCPU",
    "SIGXFSZ", "SIGVTALRM", "SIGPROF", "SIGWINCH", "SIGIO", "SIGPWR", "SIGSYS",
];

/// Flags and their names. A name that covers several bits comes before the names of its parts.
type Bits = &'static [(u64, &'static str)];

#[rustfmt::skip]
const OPEN: Bits = &[
    (0x40, "O_CREAT"), (0x80, "O_EXCL"), (0x100, "O_NOCTTY"), (0x200, "O_TRUNC"),
    (0x400, "O_APPEND"), (0x800, "O_NONBLOCK"), (0x10_1000, "O_SYNC"), (0x1000, "O_DSYNC"),
    (0x2000, "O_ASYNC"), (0x40_4000, "O_TMPFILE"), (0x4000, "O_DIRECTORY"), (0x8000, "O_NOFOLLOW"),
    (0x1_0000, "O_DIRECT"), (0x2_0000, "O_LARGEFILE"), (0x4_0000, "O_NOATIME"),
    (0x8_0000, "O_CLOEXEC"), (0x20_0000, "O_PATH"),
];

#[rustfmt::skip]
const MAP: Bits = &[
    (3, "MAP_SHARED_VALIDATE"), (1, "MAP_SHARED"), (2, "MAP_PRIVATE"), (0x10, "MAP_FIXED"),
    (0x20, "MAP_ANONYMOUS"), (0x100, "MAP_GROWSDOWN"), (0x800, "MAP_DENYWRITE"),
    (0x2000, "MAP_LOCKED"), (0x4000, "MAP_NORESERVE"), (0x8000, "MAP_POPULATE"),
    (0x2_0000, "MAP_STACK"), (0x4_0000, "MAP_HUGETLB"), (0x10_0000, "MAP_FIXED_NOREPLACE"),
];

#[rustfmt::skip]
const CLONE: Bits = &[
    (1 << 7, "CLONE_NEWTIME"), (1 << 8, "CLONE_VM"), (1 << 9, "CLONE_FS"), (1 << 10, "CLONE_FILES"),
    (1 << 11, "CLONE_SIGHAND"), (1 << 12, "CLONE_PIDFD"), (1 << 13, "CLONE_PTRACE"),
    (1 << 14, "CLONE_VFORK"), (1 << 15, "CLONE_PARENT"), (1 << 16, "CLONE_THREAD"),
    (1 << 17, "CLONE_NEWNS"), (1 << 18, "CLONE_SYSVSEM"), (1 << 19, "CLONE_SETTLS"),
    (1 << 20, "CLONE_PARENT_SETTID"), (1 << 21, "CLONE_CHILD_CLEARTID"),
    (1 << 22, "CLONE_DETACHED"), (1 << 23, "CLONE_UNTRACED"), (1 << 24, "CLONE_CHILD_SETTID"),
    (1 << 25, "CLONE_NEWCGROUP"), (1 << 26, "CLONE_NEWUTS"), (1 << 27, "CLONE_NEWIPC"),
    (1 << 28, "CLONE_NEWUSER"), (1 << 29, "CLONE_NEWPID"), (1 << 30, "CLONE_NEWNET"),
    (1 << 31, "CLONE_IO"), (1 << 32, "CLONE_CLEAR_SIGHAND"), (1 << 33, "CLONE_INTO_CGROUP"),
];

#[rustfmt::skip]
const MOUNT: Bits = &[
    (1, "MS_RDONLY"), (2, "MS_NOSUID"), (4, "MS_NODEV"), (8, "MS_NOEXEC"), (16, "MS_SYNCHRONOUS"),
    (32, "MS_REMOUNT"), (64, "MS_MANDLOCK"), (128, "MS_DIRSYNC"), (256, "MS_NOSYMFOLLOW"),
    (1 << 10, "MS_NOATIME"), (1 << 11, "MS_NODIRATIME"), (1 << 12, "MS_BIND"), (1 << 13, "MS_MOVE"),
    (1 << 14, "MS_REC"), (1 << 15, "MS_SILENT"), (1 << 17, "MS_UNBINDABLE"),
    (1 << 18, "MS_PRIVATE"), (1 << 19, "MS_SLAVE"), (1 << 20, "MS_SHARED"), (1 << 21, "MS_RELATIME"),
    (1 << 23, "MS_I_VERSION"), (1 << 24, "MS_STRICTATIME"), (1 << 25, "MS_LAZYTIME"),
];

#[rustfmt::skip]
const MOUNT_ATTRIBUTES: Bits = &[
    (1, "MOUNT_ATTR_RDONLY"), (2, "MOUNT_ATTR_NOSUID"), (4, "MOUNT_ATTR_NODEV"),
    (8, "MOUNT_ATTR_NOEXEC"), (0x70, "MOUNT_ATTR__ATIME"), (0x10, "MOUNT_ATTR_NOATIME"),
    (0x20, "MOUNT_ATTR_STRICTATIME"), (0x80, "MOUNT_ATTR_NODIRATIME"),
    (1 << 20, "MOUNT_ATTR_IDMAP"), (1 << 21, "MOUNT_ATTR_NOSYMFOLLOW"),
];

#[rustfmt::skip]
const RESOLVE: Bits = &[
    (1, "RESOLVE_NO_XDEV"), (2, "RESOLVE_NO_MAGICLINKS"), (4, "RESOLVE_NO_SYMLINKS"),
    (8, "RESOLVE_BENEATH"), (16, "RESOLVE_IN_ROOT"), (32, "RESOLVE_CACHED"),
];

#[rustfmt::skip]
const AT: Bits = &[
    (0x100, "AT_SYMLINK_NOFOLLOW"), (0x200, "AT_REMOVEDIR"), (0x400, "AT_SYMLINK_FOLLOW"),
    (0x800, "AT_NO_AUTOMOUNT"), (0x1000, "AT_EMPTY_PATH"), (0x8000, "AT_RECURSIVE"),
];

const PROTECTION: Bits =
    &[(1, "PROT_READ"), (2, "PROT_WRITE"), (4, "PROT_EXEC"), (0x10, "PROT_BTI")];
const ACCESS: Bits = &[(4, "R_OK"), (2, "W_OK"), (1, "X_OK")];
const SOCKET: Bits = &[(0x800, "SOCK_NONBLOCK"), (0x8_0000, "SOCK_CLOEXEC")];

const OPEN_MODES: [&str; 3] = ["O_RDONLY", "O_WRONLY", "O_RDWR"];
const SOCKET_TYPES: [&str; 6] =
    ["", "SOCK_STREAM", "SOCK_DGRAM", "SOCK_RAW", "SOCK_RDM", "SOCK_SEQPACKET"];

#[rustfmt::skip]
const CAPABILITIES: [&str; 41] = [
    "CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_DAC_READ_SEARCH", "CAP_FOWNER", "CAP_FSETID", "CAP_KILL",
    "CAP_SETGID", "CAP_SETUID", "CAP_SETPCAP", "CAP_LINUX_IMMUTABLE", "CAP_NET_BIND_SERVICE",
    "CAP_NET_BROADCAST", "CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_IPC_LOCK", "CAP_IPC_OWNER",
    "CAP_SYS_MODULE", "CAP_SYS_RAWIO", "CAP_SYS_CHROOT", "CAP_SYS_PTRACE", "CAP_SYS_PACCT",
    "CAP_SYS_ADMIN", "CAP_SYS_BOOT", "CAP_SYS_NICE", "CAP_SYS_RESOURCE", "CAP_SYS_TIME",
    "CAP_SYS_TTY_CONFIG", "CAP_MKNOD", "CAP_LEASE", "CAP_AUDIT_WRITE", "CAP_AUDIT_CONTROL",
    "CAP_SETFCAP", "CAP_MAC_OVERRIDE", "CAP_MAC_ADMIN", "CAP_SYSLOG", "CAP_WAKE_ALARM",
    "CAP_BLOCK_SUSPEND", "CAP_AUDIT_READ", "CAP_PERFMON", "CAP_BPF", "CAP_CHECKPOINT_RESTORE",
];

pub const AT_FDCWD: i32 = -100;

fn listed(names: &[&'static str], index: u64) -> Option<&'static str> {
    names.get(usize::try_from(index).ok()?).copied().filter(|name| !name.is_empty())
}

pub fn errno(number: u16) -> Option<&'static str> {
    match number.checked_sub(512) {
        Some(restart) => listed(&RESTARTS, restart.into()),
        None => listed(&ERRORS, number.into()),
    }
}

/// The number of an error such as `ENOENT`, in either case.
pub fn errno_number(name: &str) -> Option<u16> {
    (1..517).find(|&number| errno(number).is_some_and(|known| known.eq_ignore_ascii_case(name)))
}

pub fn signal(number: u64) -> Option<&'static str> {
    listed(&SIGNALS, number)
}

pub fn capabilities(set: u64, each: &mut dyn FnMut(&str)) {
    for bit in (0..64).filter(|bit| set >> bit & 1 != 0) {
        match listed(&CAPABILITIES, bit) {
            Some(name) => each(name),
            None => each(&format!("CAP_{bit}")),
        }
    }
}

pub fn open_flags(value: u64, each: &mut dyn FnMut(&str)) {
    each_flag(value, listed(&OPEN_MODES, value & 3).map(|mode| (3, mode)), OPEN, each);
}

pub fn resolve_flags(value: u64, each: &mut dyn FnMut(&str)) {
    each_flag(value, None, RESOLVE, each);
}

pub fn clone_flags(value: u64, each: &mut dyn FnMut(&str)) {
    each_flag(value, None, CLONE, each);
}

pub fn mount_flags(value: u64, each: &mut dyn FnMut(&str)) {
    // Old programs put a magic number in the upper half, which the kernel drops.
    let has_magic = value & 0xffff_0000 == 0xc0ed_0000;
    each_flag(if has_magic { value & 0xffff } else { value }, None, MOUNT, each);
}

pub fn mount_attributes(value: u64, each: &mut dyn FnMut(&str)) {
    each_flag(value, None, MOUNT_ATTRIBUTES, each);
}

fn family(number: u64) -> Option<&'static str> {
    Some(match number {
        1 => "AF_UNIX",
        2 => "AF_INET",
        10 => "AF_INET6",
        16 => "AF_NETLINK",
        17 => "AF_PACKET",
        38 => "AF_ALG",
        40 => "AF_VSOCK",
        _ => return None,
    })
}

/// An argument as a C programmer would write it.
pub fn write_argument(role: Arg, register: u64, out: &mut Vec<u8>) {
    let value = if role.is_32_bits() { u64::from(register as u32) } else { register };
    let low = |mask: u64, name: Option<&'static str>| name.map(|name| (mask, name));
    let word = |word: &'static str| ValueRef::Text(word.as_bytes());
    let named = |name: Option<&'static str>| name.map_or(ValueRef::Number(value), word);
    let mut flags = |low, bits| write_flags(value, low, bits, out);
    let plain = match role {
        Arg::DirFd if value as i32 == AT_FDCWD => word("AT_FDCWD"),
        Arg::Int | Arg::Fd | Arg::DirFd | Arg::Pid | Arg::Id => {
            ValueRef::Signed((value as i32).into())
        }
        Arg::Long => ValueRef::Signed(value as i64),
        Arg::Size => ValueRef::Number(value),
        Arg::Pointer | Arg::Path | Arg::Text | Arg::Address if value == 0 => word("NULL"),
        Arg::Flags | Arg::Word if value == 0 => word("0"),
        Arg::Pointer | Arg::Path | Arg::Text | Arg::Address | Arg::Flags | Arg::Word => {
            ValueRef::Address(value)
        }
        Arg::Mode => return out.extend(format!("0{:03o}", value as u16).bytes()),
        Arg::Signal => named(signal(value)),
        Arg::Family => named(family(value)),
        Arg::Protection if value == 0 => word("PROT_NONE"),
        Arg::Protection => return flags(None, PROTECTION),
        Arg::Access if value == 0 => word("F_OK"),
        Arg::Access => return flags(None, ACCESS),
        Arg::MapFlags => return flags(None, MAP),
        Arg::AtFlags => return flags(None, AT),
        Arg::OpenFlags => return flags(low(3, listed(&OPEN_MODES, value & 3)), OPEN),
        Arg::CloneFlags => return flags(low(0x7f, signal(value & 0x7f)), CLONE),
        Arg::SocketType => return flags(low(0xf, listed(&SOCKET_TYPES, value & 0xf)), SOCKET),
    };
    plain.write(out);
}

fn write_flags(value: u64, low: Option<(u64, &str)>, bits: Bits, out: &mut Vec<u8>) {
    let start = out.len();
    each_flag(value, low, bits, &mut |name| {
        out.extend((out.len() > start).then_some(b'|'));
        out.extend_from_slice(name.as_bytes());
    });
    out.extend((out.len() == start).then_some(b'0'));
}

/// Gives `each` the name of each flag. `low` is the mask and the name of a number in the same word.
fn each_flag(mut value: u64, low: Option<(u64, &str)>, bits: Bits, each: &mut dyn FnMut(&str)) {
    if let Some((mask, name)) = low {
        each(name);
        value &= !mask;
    }
    for &(mask, name) in bits {
        if value & mask == mask {
            each(name);
            value &= !mask;
        }
    }
    match value {
        0 => {}
        1..10 => each(&value.to_string()),
        _ => each(&format!("{value:#x}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_read_as_c_and_keep_unknown_bits() {
        for (role, value, text) in [
            (Arg::OpenFlags, 0x8_0241, "O_WRONLY|O_CREAT|O_TRUNC|O_CLOEXEC"),
            (Arg::OpenFlags, 0x1040_4000, "O_RDONLY|O_TMPFILE|0x10000000"),
            (Arg::DirFd, -100_i64 as u64, "AT_FDCWD"),
            (Arg::DirFd, 0xffff_ff9c, "AT_FDCWD"),
            (Arg::CloneFlags, 0x4111, "SIGCHLD|CLONE_VM|CLONE_VFORK"),
            (Arg::Mode, 0o4755, "04755"),
            (Arg::Signal, 9, "SIGKILL"),
            (Arg::Signal, 34, "34"),
            (Arg::AtFlags, 0, "0"),
        ] {
            let mut out = b"(".to_vec();
            write_argument(role, value, &mut out);
            assert_eq!(String::from_utf8_lossy(&out[1..]), text);
        }
    }

    #[test]
    fn errors_have_names_both_ways() {
        assert_eq!(errno(13), Some("EACCES"));
        assert_eq!(errno(512), Some("ERESTARTSYS"));
        assert_eq!(errno(41), None);
        assert_eq!(errno_number("econnrefused"), Some(111));
    }
}
