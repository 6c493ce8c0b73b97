//! Puts a record's bytes into a lane's pages.
//!
//! The monitor may copy the pages at any moment, so a record's tag is stored last.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Release;

use hk_record::Sink;

/// No call's record is longer, and no other record that has only a few numbers.
pub(crate) const SHORT_BYTES: u64 = 128;

#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub start: *mut u8,
    /// One less than the size, which is a power of two.
    pub mask: u64,
}

impl Ring {
    #[inline(always)]
    fn at(self, position: u64) -> *mut u8 {
        self.start.wrapping_add((position & self.mask) as usize)
    }

    /// Where the fields of the record at `position` go, whatever their length.
    pub fn wrapping(self, position: u64) -> Wrapping {
        Wrapping { ring: self, position: position.wrapping_add(1) }
    }

    /// The same but faster, unless the ring's end is near.
    ///
    /// # Safety
    /// The record must be at most [`SHORT_BYTES`] long.
    #[inline(always)]
    pub unsafe fn straight(self, position: u64) -> Option<Straight> {
        let fits = (position & self.mask).wrapping_add(SHORT_BYTES) <= self.mask;
        let tag = self.at(position);
        fits.then(|| Straight { tag, next: tag.wrapping_add(1) })
    }
}

pub(crate) struct Wrapping {
    ring: Ring,
    position: u64,
}

impl Wrapping {
    /// Completes the record that began at `start`, and returns its end.
    pub fn commit(self, start: u64, tag: u8) -> u64 {
        // SAFETY: a masked position is inside the ring.
        unsafe { AtomicU8::from_ptr(self.ring.at(start)) }.store(tag, Release);
        self.position
    }
}

impl Sink for Wrapping {
    type Place = *mut u8;

    #[inline(always)]
    fn reserve(&mut self) -> *mut u8 {
        let place = self.ring.at(self.position);
        self.position = self.position.wrapping_add(1);
        place
    }

    #[inline(always)]
    fn fill(&mut self, place: *mut u8, byte: u8) {
        // SAFETY: a masked position is inside the ring.
        unsafe { place.write(byte) };
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        let place = self.reserve();
        self.fill(place, byte);
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        let left_after_first = !self.position & self.ring.mask;
        if bytes.len() as u64 <= left_after_first {
            // SAFETY: the bytes end before the ring does, and no record is made from the ring.
            unsafe {
                self.ring.at(self.position).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
            };
        } else {
            copy_round_the_end(self.ring, self.position, bytes);
        }
        self.position = self.position.wrapping_add(bytes.len() as u64);
    }
}

#[cold]
#[inline(never)]
fn copy_round_the_end(ring: Ring, position: u64, bytes: &[u8]) {
    let mut sink = Wrapping { ring, position };
    bytes.iter().for_each(|&byte| sink.byte(byte));
}

pub(crate) struct Straight {
    tag: *mut u8,
    next: *mut u8,
}

impl Straight {
    /// Completes the record, and returns its length.
    #[inline(always)]
    pub fn commit(self, tag: u8) -> u64 {
        // SAFETY: a masked position is inside the ring.
        unsafe { AtomicU8::from_ptr(self.tag) }.store(tag, Release);
        self.next.addr().wrapping_sub(self.tag.addr()) as u64
    }
}

impl Sink for Straight {
    type Place = *mut u8;

    #[inline(always)]
    fn reserve(&mut self) -> *mut u8 {
        let place = self.next;
        self.next = place.wrapping_add(1);
        place
    }

    #[inline(always)]
    fn fill(&mut self, place: *mut u8, byte: u8) {
        // SAFETY: the record is short, and a short record ends before the ring does.
        unsafe { place.write(byte) };
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        let place = self.reserve();
        self.fill(place, byte);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.byte(byte));
    }
}
