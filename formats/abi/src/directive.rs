//! What an administrator tells the collector: which programs to watch, or which process to trace.
//!
//! A directive is the body of a signed order and stays in the ledger, so its layout is kept from
//! release to release. It is a [`Directive`], its programs and a
//! [`Scope`].

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::coded;

/// System calls are numbered below this.
pub const CALLS: usize = 512;
pub const VERSION: u8 = 2;
pub const MAX_PROGRAMS: usize = 16;
pub const MAX_STEPS: usize = 256;
pub const MAX_LIBRARIES: usize = 8;
pub const MAX_LIBRARY_BYTES: usize = 32;
pub const MAX_SECONDS: u32 = 600;
pub const MAX_EDGES: u32 = 10_000_000;
pub const MAX_BYTES: usize =
    size_of::<Directive>() + MAX_PROGRAMS * size_of::<Program>() + size_of::<Scope>();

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
    /// The digest of the policy that the programs come from.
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
    /// The pairs of ordered calls that a thread may make, each as `earlier << 16 | later`, sorted.
    pub steps: [u32; MAX_STEPS],
}

/// How far a trace reaches. Granularities are codes of `hk_record::Granularity`.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Scope {
    /// The granularity with which a trace starts, and the one up to which departures raise it.
    pub first: u8,
    pub finest: u8,
    /// Not zero if children are traced too, and the programs that they execute.
    pub children: u8,
    pub library_count: u8,
    /// The granularity falls by one after this many seconds with no departure.
    pub calm_seconds: u32,
    /// How the names of the traced libraries start. Each is padded with zeros.
    pub libraries: [[u8; MAX_LIBRARY_BYTES]; MAX_LIBRARIES],
}

impl Scope {
    pub fn names(&self, library: &[u8]) -> bool {
        self.libraries.iter().take(self.library_count.into()).any(|start| {
            let mut name = library.iter();
            start.iter().take_while(|&&byte| byte != 0).all(|byte| name.next() == Some(byte))
        })
    }
}

impl Directive {
    /// The length of the directive with all that follows it. Version 1 has no [`Scope`].
    pub fn whole_bytes(&self) -> usize {
        let scope = if self.version == 1 { 0 } else { size_of::<Scope>() };
        size_of::<Self>() + usize::from(self.program_count) * size_of::<Program>() + scope
    }
}

/// The head and the scope of a directive that this version knows.
pub fn terms(bytes: &[u8]) -> Option<(Directive, Scope)> {
    let (directive, _) = Directive::read_from_prefix(bytes).ok()?;
    Some(bytes.len()).filter(|&len| len == directive.whole_bytes() && len <= MAX_BYTES)?;
    match directive.version {
        1 => Some((directive, Scope::new_zeroed())),
        VERSION => Some((directive, Scope::read_from_suffix(bytes).ok()?.1)),
        _ => None,
    }
}

pub fn purpose(bytes: &[u8]) -> Option<Purpose> {
    Purpose::from_code(terms(bytes)?.0.purpose)
}

/// The head and the programs of a directive whose bytes are aligned.
pub fn rules(bytes: &[u8]) -> Option<(&Directive, &[Program])> {
    let (directive, rest) = Directive::ref_from_prefix(bytes).ok()?;
    let count = directive.program_count.into();
    Some((directive, <[Program]>::ref_from_prefix_with_elems(rest, count).ok()?.0))
}
