//! What an administrator tells the collector: which programs to watch, or which process to trace.
//!
//! A directive is the body of a signed order and stays in the ledger, so unlike the rest of this
//! crate its layout is kept from release to release. It is a [`Directive`] and then its programs.

use hk_abi::coded;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::setup::CALLS;

pub const VERSION: u8 = 1;
pub const MAX_PROGRAMS: usize = 16;
pub const MAX_STEPS: usize = 256;
pub const MAX_SECONDS: u32 = 600;
pub const MAX_EDGES: u32 = 10_000_000;
pub const MAX_BYTES: usize = size_of::<Directive>() + MAX_PROGRAMS * size_of::<Program>();

/// A bit for each of arm64's calls.
pub type Calls = [u64; CALLS / 64];

coded! {
    pub enum Purpose: u8 {
        /// Replaces the policy. A process that departs from it is traced.
        Watch = 1 => "watch",
        Trace = 2 => "trace",
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Directive {
    pub version: u8,
    /// A [`Purpose`].
    pub purpose: u8,
    pub program_count: u16,
    /// The process to trace.
    pub pid: u32,
    /// A trace ends at whichever of these two comes first.
    pub seconds: u32,
    pub edges: u32,
    /// Of the policy that the programs come from.
    pub policy_sha256: [u8; 32],
    /// The calls whose order is checked.
    pub ordered: Calls,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Program {
    pub sha256: [u8; 32],
    pub calls: Calls,
    pub step_count: u64,
    /// Rising: `earlier << 16 | later`, for each pair of ordered calls that a thread may make.
    pub steps: [u32; MAX_STEPS],
}

/// The [`Purpose`] of a directive that this version knows.
pub fn purpose(bytes: &[u8]) -> Option<Purpose> {
    let (directive, programs) = Directive::read_from_prefix(bytes).ok()?;
    let whole = programs.len() == usize::from(directive.program_count) * size_of::<Program>();
    let known = directive.version == VERSION && whole && bytes.len() <= MAX_BYTES;
    Purpose::from_code(directive.purpose).filter(|_| known)
}
