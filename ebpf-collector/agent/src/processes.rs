//! Reads other processes and their files. Users choose those, so no name leads out of its root,
//! only regular files are opened, and only so much is read.

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::ptr::null;

/// Podman lists all its containers in one file.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// The agent's own mount of `/proc`, since the initramfs's is moved out of its sight.
pub struct Processes(File);

/// A folder that names are looked up in as if it were the root.
pub struct Root<'a>(pub File, &'a Processes);

/// # Safety
/// The result is a system call's that returns a new descriptor.
unsafe fn owned(result: libc::c_long) -> io::Result<File> {
    match result {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the caller's promise.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor as i32) }),
    }
}

fn open(folder: &File, name: &OsStr, flags: i32, resolve: u64) -> Option<File> {
    let name = CString::new(name.as_bytes()).ok()?;
    let how = [(flags | libc::O_CLOEXEC) as u64, 0, resolve];
    let (folder, size) = (folder.as_raw_fd(), size_of_val(&how));
    // SAFETY: the name and the `struct open_how` outlive the call, which returns a descriptor.
    unsafe { owned(libc::syscall(libc::SYS_openat2, folder, name.as_ptr(), how.as_ptr(), size)) }
        .ok()
}

fn contents(file: File) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES).read_to_end(&mut bytes).ok().map(|_| bytes)
}

impl Processes {
    pub fn mount() -> io::Result<Self> {
        const CLOSE_ON_EXEC: u32 = 1;
        const FSCONFIG_CMD_CREATE: u32 = 6;
        // SAFETY: the only string is a constant, and both results that are kept are descriptors.
        unsafe {
            let context = owned(libc::syscall(libc::SYS_fsopen, c"proc".as_ptr(), CLOSE_ON_EXEC))?;
            let (context, none) = (context.as_raw_fd(), null::<u8>());
            // If this fails, so does the next.
            libc::syscall(libc::SYS_fsconfig, context, FSCONFIG_CMD_CREATE, none, none, 0);
            owned(libc::syscall(libc::SYS_fsmount, context, CLOSE_ON_EXEC, 0)).map(Self)
        }
    }

    fn open(&self, name: &str, flags: i32) -> Option<File> {
        open(&self.0, name.as_ref(), flags, 0)
    }

    pub fn read(&self, pid: u32, name: &str) -> Option<Vec<u8>> {
        contents(self.open(&format!("{pid}/{name}"), libc::O_RDONLY)?)
    }

    pub fn parent(&self, pid: u32) -> Option<u32> {
        let status = self.read(pid, "stat")?;
        // The state and the parent follow the name, which may hold anything.
        let rest = status.rsplit(|&byte| byte == b')').next()?;
        str::from_utf8(rest).ok()?.split_whitespace().nth(1)?.parse().ok().filter(|&id| id != 0)
    }

    pub fn mount_namespace(&self, pid: u32) -> Option<u64> {
        Some(self.open(&format!("{pid}/ns/mnt"), libc::O_PATH)?.metadata().ok()?.ino())
    }

    pub fn root(&self, pid: u32) -> Option<Root<'_>> {
        self.open(&format!("{pid}/root"), libc::O_PATH).map(|folder| Root(folder, self))
    }

    /// The folder that has the process's working folder.
    pub fn above_working_folder(&self, pid: u32) -> Option<Root<'_>> {
        self.open(&format!("{pid}/cwd/.."), libc::O_PATH).map(|folder| Root(folder, self))
    }
}

impl Root<'_> {
    pub fn open(&self, name: impl AsRef<OsStr>) -> Option<File> {
        let found = open(&self.0, name.as_ref(), libc::O_PATH, libc::RESOLVE_IN_ROOT)?;
        // Opening a device may do something, and reading a file of /proc may block or take from it.
        found.metadata().ok().filter(|facts| facts.is_file() && facts.len() != 0)?;
        self.1.open(&format!("self/fd/{}", found.as_raw_fd()), libc::O_RDONLY | libc::O_NONBLOCK)
    }

    pub fn read(&self, name: impl AsRef<OsStr>) -> Option<Vec<u8>> {
        contents(self.open(name)?)
    }
}
