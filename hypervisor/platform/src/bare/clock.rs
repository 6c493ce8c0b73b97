//! The CPU's counter.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use aarch64_cpu::asm::barrier::{SY, isb};

use super::registers::{CNTPCT_EL0, Readable};

/// Reads the physical counter, in order with the instructions around it.
#[inline]
pub fn counter() -> u64 {
    // Without this, the CPU could read the counter before the flip that it is meant to time.
    isb(SY);
    let ticks = CNTPCT_EL0.get();
    // The compiler must not move the memory accesses that follow ahead of the reading.
    compiler_fence(SeqCst);
    ticks
}
