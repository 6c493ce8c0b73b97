//! What the module tells the monitor about the kernel, so that it can watch the kernel's code.
//!
//! Every address here is one in Linux's own page tables.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The first address, and the one after the last.
pub type Bounds = [u64; 2];

pub const MAX_HOOKS: usize = 128;
pub const MAX_VECTORS: usize = 8;
pub const NAME_BYTES: usize = 112;

/// The argument of [`crate::linux::Call::Watch`]. It lies within one page.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Map {
    /// The kernel's code, and its read-only data. Like the module's parts, they are whole pages.
    pub kernel: [Bounds; 2],
    /// The module's code, its read-only data, what is read-only once it has loaded, and an array
    /// of its [`Symbol`]s.
    pub module: [Bounds; 4],
    /// The kernel's and the module's arrays of `struct jump_entry`.
    pub jump_tables: [Bounds; 2],
    /// Each value that the kernel puts in `VBAR_EL1`, with `vectors` first. Values may repeat.
    pub vectors: [u64; MAX_VECTORS],
    /// The functions and the tracepoints' static keys through which the collector is called.
    pub hooks: [u64; MAX_HOOKS],
    pub kallsyms: Kallsyms,
}

/// The kernel's compressed symbol table, by its parts' own names.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Kallsyms {
    pub num_syms: u64,
    pub offsets: u64,
    /// Zero in kernels whose offsets each count from their own place.
    pub relative_base: u64,
    pub markers: u64,
    pub names: u64,
    pub token_index: u64,
    pub token_table: u64,
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Symbol {
    pub bounds: Bounds,
    /// The name, padded with zeros.
    pub name: [u8; NAME_BYTES],
}
