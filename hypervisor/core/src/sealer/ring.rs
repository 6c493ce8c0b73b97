//! The staging ring: seals in order, kept until they are durable.

use hk_abi::Status;
use hk_abi::seal::{ALIGN, HEADER_BYTES, SealHeader, stored_bytes};
use hk_platform::{Bus, Span};
use zerocopy::IntoBytes;

use super::ring_buffer::RingBuffer;

/// Who wants room in the ring. Each leaves a reserve for those after it, so a flood never hides a
/// power-off.
#[derive(Clone, Copy, Debug)]
pub enum Priority {
    Linux,
    Violation,
    Note,
}

#[derive(Debug)]
pub struct Ring {
    pub bytes: RingBuffer,
    pub released: u64,
    pub staged: u64,
    /// The header of the newest seal.
    pub last: SealHeader,
}

impl Ring {
    pub fn new(span: Span) -> Self {
        Self { bytes: RingBuffer(span), released: 0, staged: 0, last: SealHeader::default() }
    }

    pub(super) fn has_room(&self, priority: Priority, len: u32) -> bool {
        let reserve = match priority {
            Priority::Linux => 256 * 1024,
            Priority::Violation => 128 * 1024,
            Priority::Note => 0,
        };
        self.staged - self.released + stored_bytes(len as usize) as u64 + reserve
            <= self.bytes.0.len()
    }

    /// Numbers and appends a seal for which there is room. `fill` writes its bytes at a position.
    pub(super) fn push(
        &mut self,
        bus: &impl Bus,
        header: SealHeader,
        fill: impl FnOnce(RingBuffer, u64),
    ) {
        self.last = SealHeader { sequence: self.last.sequence + 1, ..header };
        self.bytes.write(bus, self.staged, self.last.as_bytes());
        let body = self.staged + HEADER_BYTES as u64;
        self.staged += stored_bytes(header.len as usize) as u64;
        if header.len > 0 {
            // Zero the padding first. The seal's bytes then overwrite part of this word.
            bus.store(self.bytes.address(self.staged - ALIGN as u64), 8, 0);
        }
        fill(self.bytes, body);
    }

    pub fn release(&mut self, position: u64) -> Result<(), Status> {
        if !(self.released..=self.staged).contains(&position) {
            return Err(Status::BadArgument);
        }
        self.released = position;
        Ok(())
    }
}
