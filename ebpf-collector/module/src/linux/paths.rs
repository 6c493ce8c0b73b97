//! Paths as the host sees them. The kernel's `d_path` will not do: it stops at the caller's root,
//! which an intruder chooses. Everything here needs interrupts masked.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::fence;

use hk_lane::Buffer;
use hk_record::{MAX_PATH_BYTES, file_flags};

use super::layout::{Entry, FileSystem, Folders, Inode, Mount, Path, constant};
use super::mounts::{Host, MAX_STEPS, MountNamespace};
use super::moves::{EVERYTHING, Since};
use super::sys;

/// How often a path is read again when it changes meanwhile. A writer may have been preempted on
/// this very CPU, so no reader waits for one.
const TRIES: u32 = 3;
const FOLDER_TRIES: u32 = 1000;
const OVERLAYFS_SUPER_MAGIC: u64 = 0x794c_7630;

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

/// Where a walk up from a file ends.
#[derive(Clone, Copy)]
enum Top {
    Host,
    /// The file is on a mount that only this namespace has.
    Namespace(MountNamespace),
    /// No namespace's root leads to the file.
    Detached(FileSystem),
    /// The walk gave up.
    Cut,
}

/// Gives `step` each entry on the way up, for as long as it returns true.
#[inline(always)]
fn walk(host: Host, mut here: Path, mut step: impl FnMut(Entry) -> bool) -> Top {
    for _ in 0..MAX_STEPS {
        let Path { mount, entry } = here;
        if here == host.root {
            return Top::Host;
        }
        here = match (entry == mount.root()).then(|| mount.mount_point()) {
            Some(Some(below)) => below,
            Some(None) if host.has(mount) => return Top::Host,
            Some(None) => {
                let namespace = mount.namespace().filter(|namespace| !namespace.is_anonymous());
                return namespace.map_or(Top::Detached(mount.file_system()), Top::Namespace);
            }
            None if entry.parent() == entry => return Top::Detached(mount.file_system()),
            None if step(entry) => Path { mount, entry: entry.parent() },
            None => break,
        };
    }
    Top::Cut
}

/// Text that is written from its end.
struct Backwards<'a> {
    buffer: &'a mut [u8],
    start: usize,
}

impl Backwards<'_> {
    /// Returns whether all of the parts fit. If not, none is written.
    fn prepend(&mut self, parts: &[&[u8]]) -> bool {
        let len = parts.iter().map(|part| part.len()).sum();
        let Some(start) = self.start.checked_sub(len) else { return false };
        let mut rest = self.buffer.get_mut(start..).unwrap_or_default();
        for part in parts {
            let Some(place) = rest.split_off_mut(..part.len()) else { return false };
            place.iter_mut().zip(*part).for_each(|(to, &byte)| *to = byte);
        }
        self.start = start;
        true
    }
}

fn decimal(number: u32, digits: &mut [u8; 10]) -> &[u8] {
    let (mut rest, mut start) = (number, digits.len());
    for (index, digit) in digits.iter_mut().enumerate().rev() {
        *digit = b'0' + (rest % 10) as u8;
        (rest, start) = (rest / 10, index);
        if rest == 0 {
            break;
        }
    }
    digits.get(start..).unwrap_or_default()
}

/// Writes the path at the buffer's end. Returns its start, and whether it is whole.
fn spell(host: Host, path: Path, buffer: &mut [u8]) -> (usize, bool) {
    let mut tries = 0;
    loop {
        let renames = sys::rename_lock.load(Acquire) & !1;
        let end = buffer.len();
        let mut text = Backwards { buffer, start: end };
        let top = walk(host, path, |entry| text.prepend(&[b"/", entry.text()]));
        let [one, other] = &mut [[0; _]; 2];
        let is_whole = (text.start != end || text.prepend(&[b"/"]))
            && match top {
                Top::Host => true,
                Top::Namespace(own) => text.prepend(&[b"mnt:[", decimal(own.inode(), one), b"]"]),
                Top::Detached(of) => {
                    let (major, minor) = (of.device() >> 20, of.device() & 0xf_ffff);
                    let (major, minor) = (decimal(major, one), decimal(minor, other));
                    text.prepend(&[b"detached:[", major, b":", minor, b"]"])
                }
                Top::Cut => false,
            };
        fence(Acquire);
        tries += 1;
        if sys::rename_lock.load(Relaxed) == renames || tries == TRIES {
            return (text.start, is_whole);
        }
    }
}

impl Inode {
    /// An overlay's private inode has its entry in the upper layer right behind the public part.
    /// No header says so, and so the word counts only if it proves to be an entry.
    fn upper_entry(self) -> Option<Entry> {
        let address = sys::peek(self.address() + u64::from(constant!(INODE_BYTES)))?;
        // SAFETY: only the addresses of its members are used until it has proved to be an entry.
        let entry = unsafe { Entry::at(address) }?;
        // SAFETY: as above.
        let inode = unsafe { Inode::at(sys::peek(entry.inode_member() as u64)?) }?;
        let of_entry = sys::peek(entry.file_system_member() as u64).filter(|&word| word != 0)?;
        (sys::peek(inode.file_system_member() as u64) == Some(of_entry)).then_some(entry)
    }
}

impl Mount {
    /// A host that runs from an overlay knows its files by their names in that.
    fn is_overlay(self, host: Host) -> bool {
        let of = self.file_system();
        of.magic() == OVERLAYFS_SUPER_MAGIC && of != host.root.mount.file_system()
    }
}

impl Path {
    /// The file that a bind mount or an overlay shows here, and whether that is in a lower layer.
    /// The caller has a reference to the entry.
    fn origin(self, host: Host) -> Option<(Self, bool)> {
        let (mut entry, mut is_lower) = (self.entry, false);
        if self.mount.is_overlay(host) {
            let inode = entry.inode()?;
            let upper = inode.upper_entry();
            is_lower = upper.is_none() && inode.is_regular();
            entry = if is_lower { sys::hk_real_entry(entry) } else { upper.unwrap_or(entry) };
        }
        Some((Self { mount: host.original_mount(entry)?, entry }, is_lower))
    }

    /// Whether a lookup that follows no link is spelled as the file's only path.
    pub fn is_plain(self) -> bool {
        let host = Host::get();
        self.mount == host.root.mount
            || (!self.mount.is_overlay(host) && host.original_mount(self.entry) == Some(self.mount))
    }

    /// Whether [`host_path`] gives what it gave before those revisions.
    pub fn is_unmoved(self, since: Since) -> bool {
        let host = Host::get();
        !since.has_moved(EVERYTHING) && is_unmoved(host, host.view(self).unwrap_or(self), since)
    }

    /// Whether [`names`] gives what it gave before those revisions.
    pub fn is_origin_unmoved(self, since: Since) -> bool {
        let host = Host::get();
        self.mount == host.root.mount
            || self.origin(host).is_none_or(|(origin, _)| is_unmoved(host, origin, since))
    }
}

fn is_unmoved(host: Host, path: Path, since: Since) -> bool {
    let is_still = |entry: Entry| !since.has_moved(entry.address());
    let is_own_name = path.entry.parent() == path.entry && path.entry != path.mount.root();
    is_still(path.entry)
        && match walk(host, path, is_still) {
            Top::Host => true,
            Top::Namespace(own) => !since.has_moved(own.address()),
            Top::Detached(_) => is_own_name,
            Top::Cut => false,
        }
}

/// A file's path, its [`file_flags`], and the path of its origin if that is another.
pub struct Names<'a> {
    pub path: &'a [u8],
    pub flags: u8,
    pub origin: &'a [u8],
}

/// A file's path as the host sees it, and its [`file_flags`].
pub fn host_path(path: Path, buffer: &mut Buffer) -> (&[u8], u8) {
    let Names { path, flags, .. } = names(path, false, buffer);
    (path, flags)
}

/// A file's names. With `finds_origin`, the caller must have a reference to the entry.
pub fn names(path: Path, finds_origin: bool, buffer: &mut Buffer) -> Names<'_> {
    // Pipes, anonymous inodes and files in memory are in no folder, and name themselves.
    let own_name = sys::hk_own_name(&path, buffer);
    if !own_name.is_null() {
        // SAFETY: it is a string in the buffer, or a constant.
        let (path, flags) = match unsafe { sys::string(own_name, MAX_PATH_BYTES) } {
            [] => (&[][..], file_flags::TRUNCATED),
            name @ [b'/', ..] => {
                (name.strip_suffix(b" (deleted)").unwrap_or(name), file_flags::MEMORY)
            }
            name => (name, 0),
        };
        return Names { path, flags, origin: &[] };
    }
    let host = Host::get();
    let view = host.view(path).unwrap_or(path);
    let is_deleted = path.entry.is_unhashed() && path.entry.parent() != path.entry;
    let (start, is_whole) = spell(host, view, buffer);
    let mut flags = if is_deleted { file_flags::DELETED } else { 0 };
    flags |= if is_whole { 0 } else { file_flags::TRUNCATED };
    let (rest, text) = buffer.split_at_mut_checked(start).unwrap_or_default();
    let mut origin: &[u8] = &[];
    if finds_origin
        && path.mount != host.root.mount
        && let Some((found, is_lower)) = path.origin(host).filter(|&(found, _)| found != view)
        && let (start, true) = spell(host, found, rest)
        && let Some(other) = rest.get(start..).filter(|&other| other != text)
    {
        origin = other;
        flags |= file_flags::MORE | if is_lower { file_flags::LOWER_LAYER } else { 0 };
    }
    Names { path: text, flags, origin }
}
