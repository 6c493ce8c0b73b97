//! Puts a record's bytes into a lane's pages.
//!
//! The monitor may copy the pages at any moment, so a record's tag is stored last.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::Release;

use hk_record::Sink;

#[derive(Clone, Copy)]
pub(crate) struct Ring {
    pub start: *mut u8,
    /// One less than the size, which is a power of two.
    pub mask: u64,
}

impl Ring {
    #[inline(always)]
    pub fn at(self, position: u64) -> *mut u8 {
        self.start.wrapping_add((position & self.mask) as usize)
    }

    /// Where the fields of the record at `position` go, whatever their length.
    pub fn wrapping(self, position: u64) -> Wrapping {
        Wrapping { ring: self, position: position.wrapping_add(1) }
    }

    /// Like [`Self::wrapping`] but faster, or `None` if the ring's end is near.
    ///
    /// # Safety
    ///
    /// The record must be at most `most_bytes` long.
    #[inline(always)]
    pub unsafe fn straight(self, position: u64, most_bytes: usize) -> Option<Straight> {
        let fits = (position & self.mask).wrapping_add(most_bytes as u64) <= self.mask;
        // SAFETY: the record ends before the ring does.
        fits.then(|| unsafe { Straight::new(self.at(position)) })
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

    fn bytes(&mut self, bytes: &[u8]) {
        bytes.iter().for_each(|&byte| self.byte(byte));
    }
}

pub(crate) struct Straight {
    tag: *mut u8,
    next: *mut u8,
}

impl Straight {
    /// # Safety
    /// `tag` is in a ring, and the record ends before the ring does.
    #[inline(always)]
    pub unsafe fn new(tag: *mut u8) -> Self {
        Self { tag, next: tag.wrapping_add(1) }
    }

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
        // SAFETY: the record ends before the ring does.
        unsafe { place.write(byte) };
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        let place = self.reserve();
        self.fill(place, byte);
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) {
        if !bytes.is_empty() {
            // SAFETY: as above, and no record is made from the ring.
            unsafe { self.next.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
            self.next = self.next.wrapping_add(bytes.len());
        }
    }
}
