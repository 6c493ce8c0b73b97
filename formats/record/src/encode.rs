//! Puts a [`Writer`]'s records into memory, for tests and benchmarks of what reads them.

use alloc::vec::Vec;

use crate::{Body, MAX_ARGS, Sink, Writer};

/// One lane, on a clock that ticks once a nanosecond.
#[derive(Clone, Debug, Default)]
pub struct Encoder {
    bytes: Bytes,
    mono: u64,
    writer: Writer,
}

impl Encoder {
    /// Appends a record. The first of a seal must be a [`Body::Start`].
    pub fn push(&mut self, mono: u64, body: Body<'_>) -> &mut Self {
        let elapsed = mono.wrapping_sub(core::mem::replace(&mut self.mono, mono));
        let header = self.bytes.reserve();
        let tag = match body {
            Body::Start => self.writer.start(&mut self.bytes, 1 << 32, mono),
            _ => self.writer.write(&mut self.bytes, &body, MAX_ARGS, elapsed),
        };
        self.bytes.fill(header, tag);
        self
    }

    /// The bytes pushed since the last call.
    pub fn take(&mut self) -> Vec<u8> {
        core::mem::take(&mut self.bytes.0)
    }
}

#[derive(Clone, Debug, Default)]
struct Bytes(Vec<u8>);

impl Sink for Bytes {
    type Place = usize;

    fn reserve(&mut self) -> usize {
        self.0.push(0);
        self.0.len() - 1
    }

    fn fill(&mut self, place: usize, byte: u8) {
        self.0[place] = byte;
    }

    fn byte(&mut self, byte: u8) {
        self.0.push(byte);
    }

    fn bytes(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }
}
