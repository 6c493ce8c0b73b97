//! What the lanes and the packing have in common.

use core::sync::atomic::{AtomicBool, AtomicU32};

use hk_abi::locked::SealMode;
use hk_platform::Span;

/// The state that all lanes share. Every seal reads it, and few write it.
pub struct Shared {
    pub mode: SealMode,
    pub pool: Span,
    pub generation: AtomicU32,
    /// Whether seals are refused, as they are during a power-off: any after its drain would be
    /// lost.
    pub is_closed: AtomicBool,
    /// Whether an outbox may hold a seal that packing has not seen.
    pub has_new_seals: AtomicBool,
}
