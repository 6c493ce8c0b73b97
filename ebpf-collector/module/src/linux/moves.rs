//! Tells which descriptions a rename, a mount or a new name has made stale.
//!
//! Each change starts a new revision, and leaves that as a mark on what it changed. A description
//! from an earlier revision still holds if nothing that it depends on has a later mark.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::cell::Shared;

/// The thing on which every description depends.
pub const EVERYTHING: u64 = 0;

static REVISION: AtomicU32 = AtomicU32::new(0);
/// Things that share a mark cause a needless description at worst.
static MARKS: [AtomicU32; 1 << MARK_BITS] = [const { AtomicU32::new(0) }; _];
const MARK_BITS: u32 = 13;

#[inline(always)]
pub fn revision() -> u32 {
    REVISION.load(Relaxed)
}

/// A thing is a kernel structure's address, or a [`user`].
fn mark(thing: u64) -> &'static AtomicU32 {
    let hash = thing.wrapping_mul(0x61c8_8646_80b5_83eb) >> (u64::BITS - MARK_BITS);
    // Only everything has the first mark.
    &MARKS[(hash as usize).max((thing != EVERYTHING).into()) % MARKS.len()]
}

pub fn user(uid: u32) -> u64 {
    u64::from(uid) + 1
}

/// Starts a revision, and marks these things with it. Call it once they have changed.
pub fn note(things: impl IntoIterator<Item = u64>) {
    static TURN: Shared<()> = Shared::new(());
    TURN.with(|()| {
        let next = REVISION.load(Relaxed).wrapping_add(1);
        things.into_iter().for_each(|thing| mark(thing).store(next, Relaxed));
        REVISION.store(next, Release);
    });
}

/// The revisions after one, up to the present.
#[derive(Clone, Copy)]
pub struct Since {
    first: u32,
    count: u32,
}

impl Since {
    pub fn new(revision: u32) -> Self {
        Self {
            first: revision.wrapping_add(1),
            count: REVISION.load(Acquire).wrapping_sub(revision),
        }
    }

    pub fn has_moved(self, thing: u64) -> bool {
        mark(thing).load(Relaxed).wrapping_sub(self.first) < self.count
    }
}
