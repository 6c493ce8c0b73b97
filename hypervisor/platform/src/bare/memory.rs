//! Physical memory and device registers, which the monitor maps at their own addresses.
//!
//! Every address here comes under the contract of [`Bus`]: it is mapped, and no
//! Rust object of the monitor's lives at it.

use core::arch::asm;

use aarch64_cpu::asm::barrier::{OSH, OSHLD, SY, dmb, dsb};

use super::Bare;
use super::registers::*;
use crate::{Bus, Span};

/// One access that `hk_own_exception` skips if the bus answers it with an error. A PCI host may do
/// that for a function that is not there, and Linux chooses the functions.
macro_rules! skippable {
    ($instruction:literal, $address:expr, $word:ident) => {
        // SAFETY: the contract above.
        unsafe {
            asm!(
                "adr x17, 2f",
                concat!("2: ", $instruction, ", [{address}]"),
                word = inout(reg) $word,
                address = in(reg) $address,
                out("x16") _, out("x17") _,
                options(nostack),
            )
        }
    };
}

#[inline]
fn load(address: u64, width: u8) -> u64 {
    let mut word = u64::MAX >> (u64::BITS - 8 * u32::from(width));
    match width {
        1 => skippable!("ldrb {word:w}", address, word),
        2 => skippable!("ldrh {word:w}", address, word),
        4 => skippable!("ldr {word:w}", address, word),
        _ => skippable!("ldr {word:x}", address, word),
    }
    // A device's data must not be read before the status which says that it has been written.
    dmb(OSHLD);
    word
}

#[inline]
#[expect(unused_assignments, reason = "loads and stores share one macro")]
fn store(address: u64, width: u8, mut word: u64) {
    // Earlier accesses must come first: a command before its doorbell, and the scrubbing of a page
    // before the entry that maps it.
    dmb(OSH);
    match width {
        1 => skippable!("strb {word:w}", address, word),
        2 => skippable!("strh {word:w}", address, word),
        4 => skippable!("str {word:w}", address, word),
        _ => skippable!("str {word:x}", address, word),
    }
}

fn cache_lines(span: Span) -> impl Iterator<Item = u64> {
    let line = 4 << CTR_EL0.read(CTR_EL0::DminLine);
    (span.start & !(line - 1)..span.end).step_by(line as usize)
}

fn clean_and_invalidate(span: Span) {
    for line in cache_lines(span) {
        // SAFETY: it changes no byte's value.
        unsafe { asm!("dc civac, {}", in(reg) line, options(nostack)) };
    }
    // The cleaning must end before a device or CPU that bypasses the caches reads the bytes.
    dsb(SY);
}

/// Drops the cached copies of `span`, without writing them back. Only while the caches are off.
pub fn discard(span: Span) {
    // The monitor's writes must reach memory first, or a line could be fetched again without them.
    dsb(SY);
    for line in cache_lines(span) {
        // SAFETY: with the caches off, memory has everything that the monitor wrote.
        unsafe { asm!("dc ivac, {}", in(reg) line, options(nostack)) };
    }
    // Every stale line must be gone before the MMU and the caches come on.
    dsb(SY);
}

impl<T: Bare> Bus for T {
    fn read(&self, address: u64, into: &mut [u8]) {
        self.copy(Span::new(address, into.len() as u64), into.as_mut_ptr() as u64);
    }

    fn write(&self, address: u64, bytes: &[u8]) {
        self.copy(Span::new(bytes.as_ptr() as u64, bytes.len() as u64), address);
    }

    fn load(&self, address: u64, width: u8) -> u64 {
        load(address, width)
    }

    fn store(&self, address: u64, width: u8, value: u64) {
        store(address, width, value);
    }

    /// In assembly, because Linux may be writing the source, and because the compiler's own copy
    /// goes byte by byte where the two sides are not aligned alike. It needs the MMU on.
    fn copy(&self, from: Span, to: u64) {
        // SAFETY: the contract above, or a slice of that length.
        unsafe {
            asm!(
                "    b     3f",
                "2:  ldp   {a}, {b}, [{from}], #32",
                "    ldp   {c}, {d}, [{from}, #-16]",
                "    stp   {a}, {b}, [{to}], #32",
                "    stp   {c}, {d}, [{to}, #-16]",
                "3:  subs  {len}, {len}, #32",
                "    b.hs  2b",
                "    ands  {len}, {len}, #31",
                "    b.eq  5f",
                "4:  ldrb  {a:w}, [{from}], #1",
                "    strb  {a:w}, [{to}], #1",
                "    subs  {len}, {len}, #1",
                "    b.ne  4b",
                "5:",
                from = inout(reg) from.start => _,
                to = inout(reg) to => _,
                len = inout(reg) from.len() => _,
                a = out(reg) _, b = out(reg) _, c = out(reg) _, d = out(reg) _,
                options(nostack),
            );
        }
    }

    fn zero(&self, span: Span) {
        let by_stores = |start: u64, end: u64| {
            // SAFETY: the contract above.
            unsafe { (start as *mut u8).write_bytes(0, (end - start) as usize) }
        };
        let block = 4 << DCZID_EL0.read(DCZID_EL0::BS);
        let (first, end) = (span.start.next_multiple_of(block), span.end / block * block);
        // `DC ZVA` needs the MMU on.
        if first >= end || !SCTLR_EL2.is_set(SCTLR_EL2::M) {
            return by_stores(span.start, span.end);
        }
        by_stores(span.start, first);
        for block in (first..end).step_by(block as usize) {
            // SAFETY: the contract above.
            unsafe { asm!("dc zva, {}", in(reg) block, options(nostack)) };
        }
        by_stores(end, span.end);
    }

    /// Every tick looks through 2 KiB of zeros, so they are skipped 64 bytes at a time.
    fn end_of_data(&self, span: Span) -> Option<u64> {
        let mut end = span.end;
        // SAFETY: the contract above. It is assembly because Linux may be writing.
        unsafe {
            asm!(
                "    b     3f",
                "2:  ldp   {a}, {b}, [{end}, #-16]",
                "    ldp   {c}, {d}, [{end}, #-32]",
                "    orr   {a}, {a}, {b}",
                "    orr   {c}, {c}, {d}",
                "    orr   {a}, {a}, {c}",
                "    ldp   {b}, {c}, [{end}, #-48]",
                "    orr   {a}, {a}, {b}",
                "    ldp   {b}, {d}, [{end}, #-64]",
                "    orr   {c}, {c}, {d}",
                "    orr   {a}, {a}, {b}",
                "    orr   {a}, {a}, {c}",
                "    cbnz  {a}, 4f",
                "    sub   {end}, {end}, #64",
                "3:  cmp   {end}, {last}",
                "    b.hs  2b",
                "4:",
                end = inout(reg) end,
                last = in(reg) span.start + 64,
                a = out(reg) _, b = out(reg) _, c = out(reg) _, d = out(reg) _,
                options(nostack, readonly),
            );
        }
        // SAFETY: the contract above. It is volatile for the same reason.
        let has_data = |&byte: &u64| unsafe { (byte as *const u8).read_volatile() } != 0;
        (span.start..end).rfind(has_data).map(|last| last + 1)
    }

    fn clean_and_invalidate(&self, span: Span) {
        clean_and_invalidate(span);
    }
}
