//! Where a run of seals is cut into segments.

use hk_abi::seal::{Seals, stored_bytes};

/// The most plain text in a segment, unless one seal is longer. It bounds the time of a step.
pub(crate) const SEGMENT_BYTES: usize = 128 * 1024;

/// The bytes of the first seals of `run` that make one segment.
pub(crate) fn segment_len(run: &[u8]) -> usize {
    let (mut len, mut generation) = (0, 0);
    for seal in Seals::new(run) {
        let grown = len + stored_bytes(seal.bytes.len());
        if len > 0 && (seal.header.generation != generation || grown > SEGMENT_BYTES) {
            break;
        }
        (len, generation) = (grown, seal.header.generation);
    }
    len
}
