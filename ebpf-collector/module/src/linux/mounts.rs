//! Mounts and their namespaces, and the host's mount through which a container's file is reached.
//! Everything here needs interrupts masked.

use core::iter::successors;

use hk_abi::MAX_CPUS;
use hk_lane::Kernel;
use hk_record::MAX_PATH_BYTES;
use hk_record::collector::setup::{ABSENT, Field};

use super::cell::Shared;
use super::layout::{Entry, FileSystem, Mount, Namespace, Path, Task};
use super::{Linux, moves, sys};
use crate::device::offset;
use crate::{Masked, users};

/// The most steps of a walk, which must end even if it races with renames and mounts.
pub const MAX_STEPS: usize = MAX_PATH_BYTES;
/// Any user can make mounts, so a search that is not remembered looks at only so many.
const FEW_MOUNTS: usize = 256;

/// Reads a word of a structure that the kernel's headers keep private.
///
/// # Safety
/// The structure is alive, and the field is one of its words.
unsafe fn word(structure: u64, field: Field) -> u64 {
    // SAFETY: the caller's promise.
    unsafe { ((structure + u64::from(offset(field))) as *const u64).read_volatile() }
}

impl Mount {
    /// A word of the private `struct mount` that this one lies in.
    fn private(self, field: Field) -> u64 {
        // SAFETY: RCU keeps a mount, and each field that is read here is a pointer in one.
        unsafe { word(self.address() - u64::from(offset(Field::MountPublic)), field) }
    }

    /// The public part of a private `struct mount`. Zero and the poison of an unlinked list are no
    /// kernel addresses.
    fn inside(private: u64) -> Option<Self> {
        let address = private.wrapping_add(offset(Field::MountPublic).into());
        // SAFETY: the public part lies inside the private one.
        (private >> 56 == 0xff).then(|| unsafe { Self::at(address) })?
    }

    /// What it is mounted on, unless it is the top of its tree.
    pub fn mount_point(self) -> Option<Path> {
        let mount =
            Self::inside(self.private(Field::MountParent)).filter(|&above| above != self)?;
        // SAFETY: RCU keeps the entry that a mount is on.
        Some(Path { mount, entry: unsafe { Entry::at(self.private(Field::MountPoint)) }? })
    }

    /// Its namespace. It has none once it is unmounted, and nor have the kernel's own mounts.
    pub fn namespace(self) -> Option<MountNamespace> {
        let address = self.private(Field::MountNamespace);
        ((1..u64::MAX - 4095).contains(&address)).then_some(MountNamespace(address))
    }

    fn covers(self, entry: Entry) -> bool {
        entry.is_at_or_below(self.root())
    }
}

impl Entry {
    fn is_at_or_below(self, top: Self) -> bool {
        let up = |entry: &Self| Some(entry.parent()).filter(|parent| parent != entry);
        top == self.file_system().root()
            || successors(Some(self), up).take(MAX_STEPS).any(|entry| entry == top)
    }
}

/// A private `struct mnt_namespace`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct MountNamespace(u64);

impl MountNamespace {
    pub fn of(task: Task) -> Option<Self> {
        Some(Self(task.namespaces()?.mounts())).filter(|namespace| namespace.0 != 0)
    }

    pub fn address(self) -> u64 {
        self.0
    }

    fn common(self) -> u64 {
        self.0 + u64::from(offset(Field::NamespaceCommon))
    }

    /// Its inode number, which a later namespace may get again.
    pub fn inode(self) -> u32 {
        // SAFETY: the common part lies inside the namespace.
        unsafe { Namespace::at(self.common()) }.map_or(0, Namespace::inode)
    }

    /// Whether it has no inode of its own, like that of what `fsmount` and `open_tree` make.
    pub fn is_anonymous(self) -> bool {
        const FIRST_DYNAMIC_INODE: u32 = 0xf000_0000;
        self.inode() < FIRST_DYNAMIC_INODE
    }

    /// A number that no other namespace of this boot has.
    pub fn serial(self) -> u64 {
        let places = [(self.common(), Field::NamespaceId), (self.0, Field::NamespaceSerial)];
        let place = places.into_iter().find(|&(_, field)| offset(field) != ABSENT);
        // SAFETY: the field is one of that structure's.
        place.map_or(0, |(structure, field)| unsafe { word(structure, field) })
    }

    /// A count that changes with each mount and unmount here.
    fn event(self) -> u64 {
        // SAFETY: the field is one of the namespace's.
        unsafe { word(self.0, Field::NamespaceEvent) }
    }
}

/// PID 1's view of the files.
#[derive(Clone, Copy)]
pub struct Host {
    pub root: Path,
    namespace: Option<MountNamespace>,
}

impl Host {
    pub fn get() -> Self {
        let root = sys::hk_host_folders().folder(true);
        Self { root, namespace: root.mount.namespace() }
    }

    pub fn has(self, mount: Mount) -> bool {
        mount.namespace() == self.namespace
    }

    /// The thread's mount namespace, unless that is the host's.
    pub fn other_namespace_of(self, task: Task) -> Option<MountNamespace> {
        MountNamespace::of(task).filter(|&namespace| Some(namespace) != self.namespace)
    }

    fn event(self) -> u64 {
        self.namespace.map_or(0, MountNamespace::event)
    }

    /// The oldest of its mounts of a file system that suits, among `most` mounts of anybody's.
    fn oldest(self, of: FileSystem, most: usize, suits: impl Fn(Mount) -> bool) -> Option<Mount> {
        let head = of.mounts();
        // SAFETY: the list's head is in the file system.
        let first = unsafe { head.read_volatile() };
        let is_wanted = |mount: &Mount| self.has(*mount) && suits(*mount);
        match offset(Field::MountInstance) {
            // Newer kernels chain them from the newest on.
            ABSENT => {
                let older = |mount: &Mount| Mount::inside(mount.private(Field::MountOlder));
                successors(Mount::inside(first), older).take(most).filter(is_wanted).last()
            }
            link => {
                let of_link = |at: u64| {
                    (at != head as u64).then(|| Mount::inside(at.wrapping_sub(link.into())))?
                };
                let newer = |mount: &Mount| of_link(mount.private(Field::MountInstance));
                successors(of_link(first), newer).take(most).find(is_wanted)
            }
        }
    }

    /// Its oldest mount of a file system. That is remembered until its mounts change.
    fn first_mount(self, of: FileSystem) -> Option<Mount> {
        type Found = Option<(FileSystem, u64, Option<Mount>)>;
        static FOUND: [Shared<Found>; 256] = [const { Shared::new(None) }; _];
        /// Each CPU's copies, so that an ordinary call takes no lock of another CPU's.
        #[repr(align(64))]
        struct Copies([Shared<Found>; 8]);
        static COPIES: [Copies; MAX_CPUS] = [const { Copies([const { Shared::new(None) }; _]) }; _];
        let event = self.event();
        // An unmount counts as a change before it is done, so what was found then may be freed.
        let is_alive = |mount: Mount| {
            let private = mount.address() - u64::from(offset(Field::MountPublic));
            let namespace = sys::peek(private + u64::from(offset(Field::MountNamespace)));
            namespace == self.namespace.map(MountNamespace::address) && mount.file_system() == of
        };
        let recall = |table: &[Shared<Found>], find: &dyn Fn() -> Option<Mount>| {
            table[of.device() as usize % table.len()].with(|found| match *found {
                Some((known, then, mount))
                    if (known, then) == (of, event) && mount.is_none_or(is_alive) =>
                {
                    mount
                }
                _ => found.insert((of, event, find())).2,
            })
        };
        let search = || self.oldest(of, 16 * MAX_STEPS, |_| true);
        recall(&COPIES[Linux::cpu() % MAX_CPUS].0, &|| recall(&FOUND, &search))
    }

    /// The mount that its other mounts of this entry are binds of.
    pub fn original_mount(self, entry: Entry) -> Option<Mount> {
        let of = entry.file_system();
        if of == self.root.mount.file_system() && entry.is_at_or_below(self.root.entry) {
            return Some(self.root.mount);
        }
        let first = Some(self.first_mount(of)?).filter(|first| first.covers(entry));
        first.or_else(|| self.oldest(of, FEW_MOUNTS, |mount| mount.covers(entry)))
    }

    /// The same file through one of its own mounts: a like one if it has that, or the original.
    pub fn view(self, path: Path) -> Option<Path> {
        if self.has(path.mount) {
            return Some(path);
        }
        let (original, root) = (self.original_mount(path.entry)?, path.mount.root());
        let like =
            || self.oldest(path.mount.file_system(), FEW_MOUNTS, |mount| mount.root() == root);
        let mount = if original.root() == root { original } else { like().unwrap_or(original) };
        Some(Path { mount, ..path })
    }
}

/// Called after each call that may have changed the mounts or a root. One that changes only the
/// caller's own namespace leaves everybody else's descriptions alone.
pub fn note_change() {
    static SEEN: Shared<(u64, Option<Path>)> = Shared::new((0, None));
    let (_masked, task, host) = (Masked::begin(), Task::current(), Host::get());
    let now = (host.event(), Some(host.root));
    if SEEN.with(|seen| core::mem::replace(seen, now)) != now {
        users::note_touched();
        return moves::note([moves::EVERYTHING]);
    }
    let namespace = host.other_namespace_of(task).map(MountNamespace::address);
    moves::note([namespace, task.folders().map(|folders| folders.address())].into_iter().flatten());
}
