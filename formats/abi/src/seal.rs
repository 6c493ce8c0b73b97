//! A seal: bytes that have left Linux's reach, under the monitor's stamp.
//!
//! The staging ring, a segment's plain text and the emergency dump are all runs of seals: a
//! [`SealHeader`], its bytes, and zeros up to a multiple of [`ALIGN`].

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::coded;

pub const ALIGN: usize = 8;

/// The most bytes under one header. The monitor cuts nothing: it refuses a longer seal.
pub const MAX_BYTES: usize = 256 * 1024;

coded! {
    /// Who wrote a seal's bytes. Linux's are records; the others' are one [`crate::note`] each.
    pub enum Origin: u8 {
        Linux = 1 => "linux",
        Monitor = 2 => "monitor",
        Daemon = 3 => "daemon",
    }
}

coded! {
    /// How the bytes were taken.
    pub enum Method: u8 {
        Flip = 1 => "flip",
        FlipStrict = 2 => "flip-strict",
        Copy = 3 => "copy",
        /// A copy of the open pages that the monitor took unasked. It starts on a record, may end
        /// inside one, and later seals of the lane may cover the same positions again: a reader
        /// keeps the first whole copy of each record.
        Snapshot = 4 => "snapshot",
        /// Sent to an external recorder in time.
        Sent = 5 => "sent",
        /// Sent to an external recorder late. Until then root could have changed the bytes.
        Spooled = 6 => "spooled",
    }
}

coded! {
    /// The `kind` of a record.
    pub enum Kind: u8 {
        Syscall = 0 => "syscall",
        App = 1 => "app",
        Net = 2 => "net",
        Auth = 3 => "auth",
        System = 4 => "system",
        Violation = 5 => "violation",
        Gap = 6 => "gap",
        Attest = 7 => "attest",
    }
}

impl Kind {
    /// This kind's bit in [`SealHeader::kinds`].
    pub const fn bit(self) -> u16 {
        1 << self as u8
    }
}

/// A process's bit in [`SealHeader::pids`].
pub const fn pid_bit(pid: u32) -> u64 {
    1 << (pid % 64)
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout,
)]
#[repr(C)]
pub struct SealHeader {
    pub len: u32,
    /// An [`Origin`].
    pub origin: u8,
    /// A [`Method`].
    pub method: u8,
    /// The CPU whose part of the pool held the bytes; zero for a note.
    pub lane: u16,
    /// Counts the seals of a boot from 1, with no holes.
    pub sequence: u64,
    /// When the bytes left Linux's reach. An honest record is no later.
    pub sealed: u64,
    /// When the lane was sealed before. An honest record is no earlier.
    pub opened: u64,
    /// Where the bytes start in the lane's stream.
    pub position: u64,
    /// The generation, which never falls within a boot. Its seals decode without any other.
    pub generation: u32,
    /// The [`Kind`]s inside, as their writer claims. A snapshot has every bit set.
    pub kinds: u16,
    pub reserved: u16,
    /// The [`pid_bit`]s inside, as their writer claims. A snapshot has every bit set.
    pub pids: u64,
    /// Linux's latest claim of Unix time less boot time, in nanoseconds; zero before the first.
    pub wall_offset: i64,
}

pub const HEADER_BYTES: usize = size_of::<SealHeader>();

/// The room that a seal of `len` bytes takes in a run.
pub const fn stored_bytes(len: usize) -> usize {
    HEADER_BYTES + len.next_multiple_of(ALIGN)
}

impl SealHeader {
    /// Whether the writer said that it holds a record of this kind. A snapshot says nothing.
    pub fn declares(&self, kind: Kind) -> bool {
        self.method != Method::Snapshot as u8 && self.kinds & kind.bit() != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seal<'a> {
    pub header: SealHeader,
    pub bytes: &'a [u8],
}

/// Walks a run of seals. It stops before one that is cut short or too long.
#[derive(Clone, Debug)]
pub struct Seals<'a> {
    rest: &'a [u8],
}

impl<'a> Seals<'a> {
    pub fn new(run: &'a [u8]) -> Self {
        Self { rest: run }
    }

    /// What has not been walked; empty at the end of a well-formed run.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }
}

impl<'a> Iterator for Seals<'a> {
    type Item = Seal<'a>;

    fn next(&mut self) -> Option<Seal<'a>> {
        let (header, body) = SealHeader::read_from_prefix(self.rest).ok()?;
        let len = Some(header.len as usize).filter(|&len| len <= MAX_BYTES)?;
        let bytes = body.get(..len)?;
        self.rest = self.rest.get(stored_bytes(len)..)?;
        Some(Seal { header, bytes })
    }
}
