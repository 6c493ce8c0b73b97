//! Paths as the host sees them. The kernel's `d_path` will not do: it stops at the caller's root,
//! which an intruder chooses. Everything here needs interrupts masked.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use hk_lane::Buffer;
use hk_module::setup::{ABSENT, Field};
use hk_record::{MAX_PATH_BYTES, file_flags};

use super::layout::{Entry, Folders, Mount, Namespace, Path, Task};
use super::{sys, tasks};
use crate::device::offset;

/// A writer may have been preempted on this very CPU, so no reader waits for one.
const TRIES: u32 = 3;
const FOLDER_TRIES: u32 = 1000;
/// A walk that races with renames and mounts must end all the same.
const MAX_STEPS: usize = MAX_PATH_BYTES;

/// It grows whenever any path may have changed other than by a rename.
pub static MOUNT_CHANGES: AtomicU32 = AtomicU32::new(0);

pub fn note_mount_change() {
    MOUNT_CHANGES.fetch_add(1, Relaxed);
    tasks::forget_descriptions();
    crate::users::note_touched();
}

impl Folders {
    /// The root or the working folder.
    pub fn folder(self, is_root: bool) -> Path {
        // SAFETY: the lock's first word is its count.
        let (sequence, mut tries) = (unsafe { &*self.sequence() }, 0);
        loop {
            let before = sequence.load(Acquire);
            // SAFETY: both halves are always some living mount and entry.
            let path =
                unsafe { if is_root { self.root() } else { self.working() }.read_volatile() };
            fence(Acquire);
            tries += 1;
            if sequence.load(Relaxed) == before & !1 || tries == FOLDER_TRIES {
                return path;
            }
        }
    }
}

pub fn host_root() -> Path {
    sys::hk_host_folders().folder(true)
}

/// The kernel's private `struct mount`, whose offsets come from its BTF.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Attachment(u64);

impl Attachment {
    fn of(mount: Mount) -> Self {
        Self(mount.address() - u64::from(offset(Field::MountPublic)))
    }

    fn mount(self) -> Option<Mount> {
        // SAFETY: the public part lies inside the private one.
        unsafe { Mount::at(self.0 + u64::from(offset(Field::MountPublic))) }
    }

    fn word(self, field: Field) -> u64 {
        // SAFETY: RCU keeps a mount, and each field that is read here is a pointer in one.
        unsafe { ((self.0 + u64::from(offset(field))) as *const u64).read_volatile() }
    }

    /// The first mount that was made of the same file system, and is still there.
    fn oldest(mount: Mount) -> Option<Self> {
        let list = mount.file_system().mounts();
        // SAFETY: the list's head is in the file system, which the mount keeps.
        let first = unsafe { list.read_volatile() };
        if offset(Field::MountInstance) != ABSENT {
            return (first != list as u64)
                .then(|| Self(first - u64::from(offset(Field::MountInstance))));
        }
        // Newer kernels chain them from the newest on.
        let some = |address| (address != 0).then_some(Self(address));
        let chain =
            core::iter::successors(some(first), |mount| some(mount.word(Field::MountOlder)));
        chain.take(MAX_STEPS).last()
    }
}

fn namespace_of(mount: Mount) -> u64 {
    Attachment::of(mount).word(Field::MountNamespace)
}

/// The inode of the thread's mount namespace, or zero for the host's.
pub fn mount_namespace(task: Task) -> u32 {
    let namespace = task.namespaces().map_or(0, |all| all.mounts());
    if namespace == 0 || namespace == namespace_of(host_root().mount) {
        return 0;
    }
    // SAFETY: the common part lies inside the namespace, which the thread keeps.
    let common = unsafe { Namespace::at(namespace + u64::from(offset(Field::NamespaceCommon))) };
    common.map_or(0, Namespace::inode)
}

/// For a container's mount: the file system's first mount, if that is the host's and whole.
fn prefer_host_mount(mount: Mount, host_namespace: u64) -> Mount {
    if namespace_of(mount) == host_namespace {
        return mount;
    }
    let is_whole = |first: &Mount| first.root() == mount.file_system().root();
    let first = Attachment::oldest(mount).and_then(Attachment::mount);
    first.filter(|first| namespace_of(*first) == host_namespace && is_whole(first)).unwrap_or(mount)
}

impl Entry {
    pub fn is_unhashed(self) -> bool {
        self.hashed() == 0
    }

    /// Its own name. A rename may pair that with another's length, but it ends in a zero.
    pub fn text<'a>(self) -> &'a [u8] {
        // SAFETY: RCU keeps a name that is replaced.
        unsafe { sys::string(self.name(), (self.name_hash_and_len() >> 32) as usize) }
    }
}

/// Writes backwards from the buffer's end. Returns the start, and whether the path is whole.
fn walk(path: Path, buffer: &mut Buffer) -> (usize, bool) {
    let root = host_root();
    let host_namespace = namespace_of(root.mount);
    let mut here = Path { mount: prefer_host_mount(path.mount, host_namespace), ..path };
    let mut start = buffer.len();
    for _ in 0..MAX_STEPS {
        if here == root {
            return (start, true);
        }
        if here.entry == here.mount.root() {
            let attachment = Attachment::of(here.mount);
            let above = Attachment(attachment.word(Field::MountParent));
            // SAFETY: RCU keeps the entry that a mount is on.
            let entry = unsafe { Entry::at(attachment.word(Field::MountPoint)) };
            let Some((mount, entry)) = above.mount().zip(entry).filter(|_| above != attachment)
            else {
                return (start, true);
            };
            here = Path { mount: prefer_host_mount(mount, host_namespace), entry };
            continue;
        }
        let (parent, name) = (here.entry.parent(), here.entry.text());
        if parent == here.entry {
            return (start, true);
        }
        let place =
            start.checked_sub(name.len() + 1).and_then(|slash| buffer.get_mut(slash..start));
        let Some([slash, place @ ..]) = place else { break };
        *slash = b'/';
        place.iter_mut().zip(name).for_each(|(to, &byte)| *to = byte);
        (start, here.entry) = (start - name.len() - 1, parent);
    }
    (start, false)
}

/// Returns the path and its [`file_flags`].
pub fn host_path(path: Path, buffer: &mut Buffer) -> (&[u8], u8) {
    // Pipes, anonymous inodes and files in memory are in no folder, and name themselves.
    let own_name = sys::hk_own_name(&path, buffer);
    if !own_name.is_null() {
        // SAFETY: it is a string in the buffer, or a constant.
        return match unsafe { sys::string(own_name, MAX_PATH_BYTES) } {
            [] => (&[], file_flags::TRUNCATED),
            name @ [b'/', ..] => {
                (name.strip_suffix(b" (deleted)").unwrap_or(name), file_flags::MEMORY)
            }
            name => (name, 0),
        };
    }
    let mut tries = 0;
    loop {
        let renames = sys::rename_lock.load(Acquire) & !1;
        let is_deleted = path.entry.is_unhashed() && path.entry.parent() != path.entry;
        let (start, is_whole) = walk(path, buffer);
        fence(Acquire);
        tries += 1;
        if sys::rename_lock.load(Relaxed) == renames || tries == TRIES {
            let deleted = if is_deleted { file_flags::DELETED } else { 0 };
            let flags = deleted | if is_whole { 0 } else { file_flags::TRUNCATED };
            return (buffer.get(start..).filter(|text| !text.is_empty()).unwrap_or(b"/"), flags);
        }
    }
}
