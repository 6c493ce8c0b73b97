//! The `TLBI` instruction.

/// Invalidates TLB entries: all that the operation covers, or those of the page at an address.
#[macro_export]
macro_rules! tlbi {
    ($operation:literal) => {
        // SAFETY: it only makes CPUs walk the tables again.
        unsafe { core::arch::asm!(concat!("tlbi ", $operation), options(nostack)) }
    };
    ($operation:literal, $address:expr) => {{
        let page = hk_platform::bare::registers::TLBI::Page.val($address / hk_platform::PAGE).value;
        // SAFETY: as above.
        unsafe { core::arch::asm!(concat!("tlbi ", $operation, ", {}"), in(reg) page, options(nostack)) }
    }};
}
