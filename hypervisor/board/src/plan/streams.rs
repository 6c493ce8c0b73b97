//! Memory that the firmware has reserved for the DMA of certain streams.

use alloc::vec::Vec;

use hk_platform::{Span, subtract};

use crate::{Board, StreamMemory, Streams};

/// The most address spaces. Each needs a VMID, of which an SMMU may have only 256.
pub const MAX_SPACES: usize = 128;

/// One entry for each address space that is needed, in whole pages. No stream is in two of them.
///
/// Only reserved memory counts. Linux's RAM is open to all its devices anyway, and neither the
/// monitor's memory nor any device's registers may become so on the firmware's word.
pub fn spaces(board: &Board) -> Vec<StreamMemory> {
    let reserved = board.firmware_memory.iter().chain(&board.driver_memory);
    let reserved = Vec::from_iter(reserved.map(|span| span.pages()));
    let all = board.stream_memory.iter().flat_map(|region| &region.streams);
    let mut edges =
        Vec::from_iter(all.flat_map(|it| [(it.iommu, it.ids.start), (it.iommu, it.ids.end)]));
    edges.sort_unstable();
    edges.dedup();

    let mut spaces: Vec<StreamMemory> = Vec::new();
    for pair in edges.windows(2).filter(|pair| pair[0].0 == pair[1].0) {
        let run = Streams { iommu: pair[0].0, ids: Span { start: pair[0].1, end: pair[1].1 } };
        let is_own = |region: &&StreamMemory| {
            region.streams.iter().any(|it| it.iommu == run.iommu && it.ids.overlaps(run.ids))
        };
        let named = board.stream_memory.iter().filter(is_own).flat_map(|region| &region.memory);
        let named = named.map(|span| span.pages());
        let memory = subtract(named.clone(), &subtract(named, &reserved));
        match spaces.iter_mut().find(|space| space.memory == memory) {
            Some(space) => space.streams.push(run),
            None if memory.is_empty() => {}
            None => spaces.push(StreamMemory { streams: Vec::from([run]), memory }),
        }
    }
    spaces
}
