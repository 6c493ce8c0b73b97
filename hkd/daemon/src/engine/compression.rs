//! Lets other CPUs compress segments before the consumer gets to them.
//!
//! Linux can stop a compressor at any instruction. So nobody waits for a slot here, and the consumer
//! compresses for itself whatever is not ready.

use hk_store::compress::compress;
use hk_store::segment::max_stored_bytes;
use spin::mutex::{SpinMutex, SpinMutexGuard};

use crate::engine::segments::{SEGMENT_BYTES, segment_len};

const SLOTS: usize = 8;
const SLOT_BYTES: usize = max_stored_bytes(SEGMENT_BYTES);

/// The segments that wait for a compressor, and those that one has finished.
pub struct CompressionQueue([SpinMutex<Slot>; SLOTS]);

struct Slot {
    /// The segment's position in the staging ring, which is never repeated while the daemon runs.
    start: u64,
    /// The segment's length, or zero for a free slot.
    plain_len: usize,
    /// Its compressed length, or zero while `bytes` has the plain text.
    compressed_len: usize,
    bytes: [u8; SLOT_BYTES],
}

impl Default for CompressionQueue {
    fn default() -> Self {
        Self::new()
    }
}

impl CompressionQueue {
    pub const fn new() -> Self {
        const FREE: Slot = Slot { start: 0, plain_len: 0, compressed_len: 0, bytes: [0; _] };
        Self([const { SpinMutex::new(FREE) }; SLOTS])
    }

    fn slots(&self) -> impl Iterator<Item = SpinMutexGuard<'_, Slot>> {
        self.0.iter().filter_map(SpinMutex::try_lock)
    }

    /// Copies in the segments of `run`, which is at `start`, for as long as there are free slots.
    /// The consumer is done with all before `appended`. Returns the position after the last.
    pub(crate) fn offer(&self, mut run: &[u8], mut start: u64, appended: u64) -> u64 {
        for mut slot in self.slots().filter(|slot| slot.plain_len == 0 || slot.start < appended) {
            let (segment, rest) = run.split_at(segment_len(run));
            // The last segment may grow yet.
            if rest.is_empty() {
                break;
            }
            if segment.len() <= SEGMENT_BYTES {
                slot.bytes[..segment.len()].copy_from_slice(segment);
                (slot.start, slot.plain_len, slot.compressed_len) = (start, segment.len(), 0);
            }
            (run, start) = (rest, start + segment.len() as u64);
        }
        start
    }

    /// Compresses one segment, as a compressor's step. Returns false if none was waiting.
    pub fn compress_one(&self) -> bool {
        let waiting = self.slots().filter(|slot| slot.plain_len > 0 && slot.compressed_len == 0);
        // The consumer works from the other end, so that the two seldom meet.
        let Some(mut slot) = waiting.max_by_key(|slot| slot.start) else { return false };
        let mut out = [0; SLOT_BYTES];
        let len = compress(&slot.bytes[..slot.plain_len], &mut out);
        slot.bytes[..len].copy_from_slice(&out[..len]);
        slot.compressed_len = len;
        true
    }

    /// Frees the slot of this segment. If it is compressed, puts that in `out` and returns its length.
    pub(crate) fn take(&self, start: u64, plain_len: usize, out: &mut [u8]) -> Option<usize> {
        let mut slot =
            self.slots().find(|slot| (slot.start, slot.plain_len) == (start, plain_len))?;
        let len = slot.compressed_len;
        slot.plain_len = 0;
        out[..len].copy_from_slice(&slot.bytes[..len]);
        (len > 0).then_some(len)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use alloc::vec::Vec;

    use hk_abi::seal::{HEADER_BYTES, SealHeader};
    use zerocopy::IntoBytes;

    use super::*;

    /// A seal of a generation of its own, and so a segment.
    fn segment(number: u64) -> Vec<u8> {
        let header =
            SealHeader { len: LEN as u32, generation: number as u32, ..SealHeader::default() };
        [header.as_bytes(), &[number as u8; LEN]].concat()
    }

    const LEN: usize = 1024;
    const STEP: u64 = (HEADER_BYTES + LEN) as u64;

    fn offer(compression_queue: &CompressionQueue, from: u64, appended: u64) -> u64 {
        let run = Vec::from_iter((from..20).flat_map(segment));
        compression_queue.offer(&run, from * STEP, appended * STEP) / STEP
    }

    fn is_ready(compression_queue: &CompressionQueue, number: u64) -> bool {
        let (mut taken, mut own) = (vec![0; SLOT_BYTES], vec![0; SLOT_BYTES]);
        let Some(len) = compression_queue.take(number * STEP, STEP as usize, &mut taken) else {
            return false;
        };
        let own_len = compress(&segment(number), &mut own);
        assert_eq!(taken[..len], own[..own_len]);
        true
    }

    #[test]
    fn a_compressor_starts_at_the_far_end_and_leaves_what_the_consumer_has_reached() {
        static COMPRESSION_QUEUE: CompressionQueue = CompressionQueue::new();
        assert_eq!(offer(&COMPRESSION_QUEUE, 0, 0), 8);
        assert!(
            COMPRESSION_QUEUE.compress_one()
                && !is_ready(&COMPRESSION_QUEUE, 0)
                && is_ready(&COMPRESSION_QUEUE, 7)
        );
        assert_eq!((0..).take_while(|_| COMPRESSION_QUEUE.compress_one()).count(), 6);
        assert!((1..7).all(|number| is_ready(&COMPRESSION_QUEUE, number)));
        assert_eq!(offer(&COMPRESSION_QUEUE, 15, 15), 19, "the last may grow");
    }

    #[test]
    fn a_compressor_that_is_stopped_costs_only_its_slot_and_only_until_it_goes_on() {
        static COMPRESSION_QUEUE: CompressionQueue = CompressionQueue::new();
        offer(&COMPRESSION_QUEUE, 0, 0);
        let stopped = COMPRESSION_QUEUE.0[0].lock();
        while COMPRESSION_QUEUE.compress_one() {}
        assert!(
            !is_ready(&COMPRESSION_QUEUE, 0)
                && (1..8).all(|number| is_ready(&COMPRESSION_QUEUE, number))
        );
        assert_eq!(offer(&COMPRESSION_QUEUE, 8, 8), 15);
        drop(stopped);
        assert_eq!(offer(&COMPRESSION_QUEUE, 15, 8), 16);
    }
}
