//! What a call did to a file.

use crate::{Event, Field, Outline, Value};

const O_ACCMODE: u64 = 0o3;
const O_CREAT: u64 = 0o100;
const O_EXCL: u64 = 0o200;
const O_TRUNC: u64 = 0o1000;
const O_DIRECTORY: u64 = 0o4_0000;
const O_PATH: u64 = 0o1000_0000;
const PROT_WRITE: u64 = 2;
const MAP_SHARED: u64 = 1;

hk_abi::coded! {
    pub enum Change: u8 {
        Made = 0 => "made",
        /// Opened for writing, perhaps with no write yet. In format 1, the open may also have made
        /// it.
        Opened = 1 => "opened",
        /// Opened with `O_TRUNC`, or truncated to nothing.
        Emptied = 2 => "emptied",
        Written = 3 => "written",
        /// Its mode, owner, times or extended attributes changed.
        Attributes = 4 => "attributes",
        /// It is the new name of a link.
        Linked = 5 => "linked",
        MovedIn = 6 => "moved_in",
        MovedAway = 7 => "moved_away",
        Deleted = 8 => "deleted",
    }
}

/// One of an event's two files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    First,
    Second,
}

impl Side {
    /// The path as the kernel found it.
    pub fn resolved(self, event: &Event) -> Option<&[u8]> {
        match self {
            Self::First => event.resolved_path(),
            Self::Second => event.resolved_path2(),
        }
    }

    /// Each name that the file goes by.
    pub fn paths(self, event: &Event) -> impl Iterator<Item = &[u8]> {
        let (named, others) = match self {
            Self::First => (event.path(), [Field::Resolved, Field::Mounted]),
            Self::Second => (event.path2(), [Field::Resolved2, Field::Mounted2]),
        };
        named.into_iter().chain(others.into_iter().filter_map(|field| event.text(field)))
    }
}

/// The families of calls that read, write or name a file, for both ABIs and io_uring.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Open,
    Read,
    Write,
    /// Copies from the first file or a socket to the second file or a socket.
    Copy,
    Map,
    Truncate,
    Allocate,
    Make,
    Link,
    Rename,
    Delete,
    SetAttributes,
    Exec,
    Fork,
    Exit,
}

impl Operation {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "open" | "openat" | "openat2" | "creat" | "open_by_handle_at" => Self::Open,
            "read" | "readv" | "pread64" | "preadv" | "preadv2" | "read_fixed" | "recv"
            | "recvfrom" | "recvmsg" | "recvmmsg" => Self::Read,
            "write" | "writev" | "pwrite64" | "pwritev" | "pwritev2" | "write_fixed" | "send"
            | "sendto" | "sendmsg" | "sendmmsg" | "send_zc" | "sendmsg_zc" => Self::Write,
            "copy_file_range" | "sendfile" | "sendfile64" | "splice" | "tee" => Self::Copy,
            "mmap" | "mmap2" => Self::Map,
            "truncate" | "ftruncate" | "truncate64" | "ftruncate64" => Self::Truncate,
            "fallocate" => Self::Allocate,
            "mkdir" | "mkdirat" | "mknod" | "mknodat" => Self::Make,
            "link" | "linkat" | "symlink" | "symlinkat" => Self::Link,
            "rename" | "renameat" | "renameat2" => Self::Rename,
            "unlink" | "unlinkat" | "rmdir" => Self::Delete,
            "chmod" | "fchmod" | "fchmodat" | "fchmodat2" | "chown" | "chown32" | "fchown"
            | "fchown32" | "fchownat" | "lchown" | "lchown32" | "setxattr" | "fsetxattr"
            | "lsetxattr" | "setxattrat" | "removexattr" | "fremovexattr" | "lremovexattr"
            | "removexattrat" | "utimensat" | "utimensat_time64" | "utimes" | "futimesat" => {
                Self::SetAttributes
            }
            "execve" | "execveat" => Self::Exec,
            "clone" | "clone3" | "fork" | "vfork" => Self::Fork,
            "exit_group" => Self::Exit,
            _ => return None,
        })
    }
}

impl Outline<'_> {
    pub fn operation(&self) -> Option<Operation> {
        Operation::named(hk_record::syscalls::by_number(self.abi, self.number)?.name)
    }
}

impl Event {
    /// Each name that either of its files goes by.
    pub fn paths(&self) -> impl Iterator<Item = &[u8]> {
        Side::First.paths(self).chain(Side::Second.paths(self))
    }

    /// The name of its io_uring operation, or else of its call.
    #[inline]
    pub fn call_name(&self) -> Option<&'static str> {
        self.op.or_else(|| self.syscall())
    }

    #[inline]
    pub fn operation(&self) -> Option<Operation> {
        Operation::named(self.call_name()?)
    }

    /// Whether this is a call that ran and did not fail. One that never returned, such as the one
    /// that loads a hostile module, may have worked.
    #[inline]
    pub fn may_have_worked(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.errno().is_none()) && self.denied_by().is_none()
    }

    /// Whether it opened a file whose content it can then read.
    pub fn opens_to_read(&self) -> bool {
        const O_WRONLY: u64 = 1;
        let flags = self.open_flags().unwrap_or(0);
        self.operation() == Some(Operation::Open)
            && flags & O_ACCMODE != O_WRONLY
            && flags & (O_TRUNC | O_DIRECTORY | O_PATH) == 0
    }

    /// What it did to its files. Pipes and devices count as files here.
    #[inline]
    pub fn changes(&self) -> impl Iterator<Item = (Side, Change)> + use<> {
        let [first, second] = self.changes_to_both().unwrap_or_default();
        let first = first.filter(|_| self.file.is_some()).map(|change| (Side::First, change));
        let second = second.filter(|_| self.file2.is_some()).map(|change| (Side::Second, change));
        first.into_iter().chain(second)
    }

    fn changes_to_both(&self) -> Option<[Option<Change>; 2]> {
        let operation = self.operation().filter(|_| self.may_have_worked())?;
        let call = self.call.as_ref()?;
        let has_moved_data = call.ret != Some(0);
        let argument = |index: usize| call.args().get(index).copied();
        let first = match operation {
            Operation::Open => self.change_by_open()?,
            Operation::Write if has_moved_data => Change::Written,
            Operation::Copy if has_moved_data => return Some([None, Some(Change::Written)]),
            Operation::Map if argument(2)? & PROT_WRITE != 0 && argument(3)? & MAP_SHARED != 0 => {
                Change::Written
            }
            Operation::Truncate if argument(1) == Some(0) => Change::Emptied,
            Operation::Truncate | Operation::Allocate => Change::Written,
            Operation::Make => Change::Made,
            Operation::Link => return Some([None, Some(Change::Linked)]),
            Operation::Rename => return Some([Some(Change::MovedAway), Some(Change::MovedIn)]),
            Operation::Delete => Change::Deleted,
            Operation::SetAttributes => Change::Attributes,
            _ => return None,
        };
        Some([Some(first), None])
    }

    fn change_by_open(&self) -> Option<Change> {
        if self.field(Field::Created) == Some(&Value::Flag(true)) {
            return Some(Change::Made);
        }
        match self.open_flags()? {
            flags if flags & (O_PATH | O_DIRECTORY) != 0 => None,
            flags if flags & (O_CREAT | O_EXCL) == O_CREAT | O_EXCL => Some(Change::Made),
            flags if flags & O_TRUNC != 0 => Some(Change::Emptied),
            flags if flags & (O_ACCMODE | O_CREAT) != 0 => Some(Change::Opened),
            _ => None,
        }
    }
}
