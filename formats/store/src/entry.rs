//! The stream of entries: segments and checkpoints, end to end.

use alloc::vec::Vec;

use crate::Error;
use crate::checkpoint::{self, Checkpoint};
use crate::segment::{self, Header};

/// The most bytes that [`Entry::parse`] reads.
pub const MAX_HEAD_BYTES: usize = segment::HEADER_BYTES;

/// An entry, less a segment's body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Segment(Header),
    Checkpoint(Checkpoint),
}

impl Entry {
    pub fn parse(input: &[u8]) -> Result<Self, Error> {
        match *input.first_chunk().ok_or(Error::Short)? {
            segment::TAG => Header::parse(input).map(Self::Segment),
            checkpoint::TAG => Checkpoint::parse(input).map(Self::Checkpoint),
            _ => Err(Error::Unrecognized),
        }
    }

    /// Where it says that it is.
    pub fn position(&self) -> u64 {
        match self {
            Self::Segment(header) => header.position,
            Self::Checkpoint(checkpoint) => checkpoint.mark.position,
        }
    }

    pub fn end(&self) -> u64 {
        match self {
            Self::Segment(header) => header.end(),
            Self::Checkpoint(checkpoint) => checkpoint.end(),
        }
    }

    /// How many bytes [`Self::parse`] read.
    pub fn head_bytes(&self) -> usize {
        match self {
            Self::Segment(_) => segment::HEADER_BYTES,
            Self::Checkpoint(_) => checkpoint::BYTES,
        }
    }
}

/// Copies to `heads` the entries that start in `window`, less their bodies, and returns the
/// position at which to go on. The window starts with the entry at `position`. It stops at an entry
/// that is cut short, damaged or out of place.
pub fn skim(mut window: &[u8], mut position: u64, heads: &mut Vec<u8>) -> u64 {
    while let Some(entry) = Entry::parse(window).ok().filter(|entry| entry.position() == position) {
        heads.extend_from_slice(&window[..entry.head_bytes()]);
        window = window.get((entry.end() - position) as usize..).unwrap_or_default();
        position = entry.end();
    }
    position
}
