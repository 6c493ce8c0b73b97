//! Decodes blocks of the log, each by itself.

use anyhow::Result;
use hk_evidence::{Blocks, Encrypted, Fault, Position};

use crate::decode::fragment::Sink;
use crate::decode::merge::Merge;
use crate::parallel;

/// How many blocks to give [`map_blocks`] at once.
pub(crate) fn blocks_at_once() -> usize {
    4 * parallel::cores()
}

/// Reads these blocks, and gives each with its number to `work`, on all cores.
pub(crate) fn map_blocks<R: Send>(
    blocks: &mut Blocks,
    numbers: &[usize],
    position: &mut Position,
    work: impl Fn(usize, &[Encrypted]) -> R + Sync,
) -> Result<Vec<(usize, R)>> {
    let read = numbers.iter().map(|&number| Ok((number, blocks.read(number, position)?)));
    Ok(parallel::map(read.collect::<Result<_>>()?, |(number, segments)| {
        (number, work(number, &segments))
    }))
}

/// Gives `sink` the fragments of a block while `goes_on` holds. Returns the merge, and the faults
/// of the segments that did not open.
pub(crate) fn parse_block<S: Sink>(
    segments: &[Encrypted],
    mut merge: Merge,
    sink: &mut S,
    goes_on: impl Fn(&S) -> bool,
) -> (Merge, Vec<Fault>) {
    let mut faults = Vec::new();
    for segment in segments.iter().map(Some).chain([None]) {
        match segment.map(Encrypted::open) {
            _ if !goes_on(sink) => break,
            Some(Ok(segment)) => merge.push((&segment).into()),
            Some(Err(fault)) => faults.push(fault),
            None => merge.end(),
        }
        while goes_on(sink) && merge.advance(sink) {}
    }
    (merge, faults)
}
