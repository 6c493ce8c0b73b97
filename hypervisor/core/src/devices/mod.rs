//! The devices through which Linux could otherwise reach past stage 2.

pub mod gic;
pub mod pci;
pub mod smmu;

use crate::hardware::Hardware;

/// Waits up to a second for the 32-bit register at `address` to satisfy `ready`.
fn await_register(hw: &impl Hardware, address: u64, ready: impl Fn(u64) -> bool) -> bool {
    let limit = hw.now() + 1_000_000_000;
    loop {
        // The time comes first, so that a CPU which stalled still gets a last look.
        let expired = hw.now() > limit;
        if ready(hw.load(address, 4)) {
            return true;
        }
        if expired {
            return false;
        }
    }
}
