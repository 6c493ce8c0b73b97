//! The uprobes of a trace, and the address spaces that they go in.

use core::ffi::c_void;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use hk_record::collector::parsing::Site;

use super::trace;
use crate::linux::cell::Shared;
use crate::linux::heap::Bytes;
use crate::linux::layout::{Inode, Memory, Registers};
use crate::linux::sys;

const MAX_SPACES: usize = 256;

/// One uprobe. It starts with a `struct uprobe_consumer`, whose layout `layout.c` checks.
#[repr(C)]
pub struct Probe {
    on_hit: extern "C" fn(&Probe, Registers) -> i32,
    on_return: usize,
    is_wanted: extern "C" fn(&Probe, Memory) -> bool,
    /// The kernel writes these.
    kernel_words: [AtomicU64; 3],
    uprobe: *mut c_void,
    pub site: Site,
    pub trace: u32,
    /// Which of its trace's sets it is in.
    pub set: u32,
}

/// A set of probes in one file. Dropping it removes them, and sleeps.
pub struct Probes {
    memory: Bytes,
    pub count: usize,
}

impl Probes {
    /// Puts a probe on each of up to `most` sites, but for those that the kernel refuses. It sleeps.
    pub fn register(
        trace: u32,
        set: u32,
        file: Inode,
        sites: impl Iterator<Item = Site>,
        most: usize,
    ) -> Option<Self> {
        let mut probes = Self { memory: Bytes::zeroed(most * size_of::<Probe>())?, count: 0 };
        for site in sites.take(most).take_while(|_| sys::hk_yield()) {
            let (probe, kernel_words) = (probes.place(probes.count), Default::default());
            let (on_hit, is_wanted, uprobe) =
                (trace::on_hit, trace::is_wanted, core::ptr::null_mut());
            // SAFETY: the place is free, and stays where it is until the probe is unregistered.
            let uprobe = unsafe {
                probe.write(Probe {
                    on_hit,
                    on_return: 0,
                    is_wanted,
                    kernel_words,
                    uprobe,
                    site,
                    trace,
                    set,
                });
                (*probe).uprobe = sys::uprobe_register(file, site.offset.into(), 0, probe.cast());
                (*probe).uprobe
            };
            probes.count += usize::from(!sys::is_error(uprobe as u64));
        }
        Some(probes)
    }

    fn place(&mut self, index: usize) -> *mut Probe {
        self.memory.as_mut().as_mut_ptr().cast::<Probe>().wrapping_add(index)
    }
}

impl Drop for Probes {
    fn drop(&mut self) {
        for index in 0..self.count {
            let probe = self.place(index);
            // SAFETY: it is registered, and its memory outlives the wait below.
            unsafe { sys::uprobe_unregister_nosync((*probe).uprobe, probe.cast()) };
            sys::hk_yield();
        }
        sys::uprobe_unregister_sync();
    }
}

/// The address spaces of a trace's processes. Each is held, so that no other can take its address,
/// but its pages go when its process does.
pub struct Spaces {
    all: [AtomicU64; MAX_SPACES],
    /// The lock that a writer of `all` takes. Readers need none.
    changing: Shared<()>,
}

impl Spaces {
    pub const fn new() -> Self {
        Self { all: [const { AtomicU64::new(0) }; _], changing: Shared::new(()) }
    }

    pub fn has(&self, space: Memory) -> bool {
        self.all.iter().any(|one| one.load(Acquire) == space.address())
    }

    /// Adds a space that is alive, unless its `parent` has left meanwhile. False if there is no room.
    pub fn add(&self, space: Memory, parent: Option<Memory>) -> bool {
        self.changing.with(|()| {
            if self.has(space) || parent.is_some_and(|parent| !self.has(parent)) {
                return true;
            }
            let Some(free) = self.all.iter().find(|one| one.load(Relaxed) == 0) else {
                return false;
            };
            // SAFETY: the space is alive.
            unsafe { &*space.holders() }.fetch_add(1, Relaxed);
            free.store(space.address(), Release);
            true
        })
    }

    /// Lets go of the spaces whose processes have ended, or of `all`. Returns whether any is left.
    /// It sleeps.
    pub fn release(&self, all: bool) -> bool {
        loop {
            // SAFETY: each is held until it is taken out here.
            let held = |one: &AtomicU64| unsafe { Memory::at(one.load(Relaxed)) };
            let taken = self.changing.with(|()| {
                let is_due =
                    |one: &&AtomicU64| held(one).is_some_and(|space| all || space.users() == 0);
                let due = self
                    .all
                    .iter()
                    .find(is_due)
                    .ok_or_else(|| self.all.iter().any(|one| held(one).is_some()))?;
                let space = held(due).ok_or(false);
                due.store(0, Release);
                space
            });
            match taken {
                // SAFETY: this gives up the hold that `add` took.
                Ok(space) => unsafe {
                    if (*space.holders()).fetch_sub(1, AcqRel) == 1 {
                        sys::__mmdrop(space);
                    }
                },
                Err(is_any_left) => return is_any_left,
            }
        }
    }
}
