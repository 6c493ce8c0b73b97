//! The SMMUs' nodes, and the streams by which other nodes refer to them.

use alloc::vec::Vec;

use hk_platform::pci::requesters;

use super::node::{self, Node};
use super::{chips, designware};
use crate::{Iommu, IommuKind, Span, Streams};

/// An SMMUv2 matches 15 bits of a stream id at most.
const BEYOND_SMR: u64 = !0x7fff;

/// The kind of SMMU, if the monitor can drive it. A vendor's own `compatible` on an SMMUv1 or v2
/// stands for quirks, or for firmware that shares it.
pub fn kind(node: &Node<'_>) -> Option<IommuKind> {
    match node::strings(node.raw, "compatible").next().filter(|_| node.has_registers())? {
        _ if node.is_compatible(&["arm,smmu-v3"]) => Some(IommuKind::SmmuV3),
        "arm,mmu-500" => Some(IommuKind::Mmu500),
        "arm,smmu-v2" => Some(IommuKind::SmmuV2),
        "arm,mmu-400" | "arm,mmu-401" | "arm,smmu-v1" => Some(IommuKind::SmmuV1),
        _ => None,
    }
}

pub fn read(nodes: &[Node<'_>], iommus: &[&Node<'_>]) -> Vec<Iommu> {
    let has_manager = nodes.iter().any(chips::is_system_manager);
    let describe = |node: &&Node<'_>| {
        let kind = kind(node).unwrap_or_default();
        let mask = node::cell(node.raw, "stream-match-mask").map_or(0, u64::from);
        Iommu {
            registers: node.registers[0],
            kind,
            ignored_bits: if kind == IommuKind::SmmuV3 { 0 } else { mask | BEYOND_SMR },
            is_exposed: has_manager || node.has("resets") || node.has("power-domains"),
            address_size: None,
        }
    };
    let mut list: Vec<Iommu> = iommus.iter().map(describe).collect();
    // A mask's scattered bits are ignored for all streams, which can only make more of them alike.
    for (iommu, _, mask) in nodes.iter().filter_map(|node| specifiers(node, iommus)).flatten() {
        list[iommu].ignored_bits |= mask & !low_run(mask);
    }
    list
}

/// The streams of a device, if all its DMA goes through `iommus`.
pub fn streams(node: &Node<'_>, iommus: &[&Node<'_>]) -> Option<Vec<Streams>> {
    if node.is_type("pci") {
        return of_designware_host(node, iommus);
    }
    let run = |(iommu, id, mask): (usize, u64, u64)| Streams {
        iommu,
        ids: Span::new(id & !low_run(mask), low_run(mask) + 1),
    };
    Some(specifiers(node, iommus)?.into_iter().map(run).collect())
}

/// Each entry of `iommus`: the IOMMU, the id and the mask.
fn specifiers(node: &Node<'_>, iommus: &[&Node<'_>]) -> Option<Vec<(usize, u64, u64)>> {
    let (mut cells, mut list) = (node::cells(node.raw, "iommus").map(u64::from), Vec::new());
    while let Some(phandle) = cells.next() {
        let iommu = node::position(iommus, phandle)?;
        let has_mask = node::cell(iommus[iommu].raw, "#iommu-cells") == Some(2);
        list.push((iommu, cells.next()?, if has_mask { cells.next()? } else { 0 }));
    }
    Some(list).filter(|list| !list.is_empty())
}

fn low_run(mask: u64) -> u64 {
    mask & !(mask + 1)
}

/// Any other host that is not plain ECAM may have registers that choose its streams or bypass them.
fn of_designware_host(node: &Node<'_>, iommus: &[&Node<'_>]) -> Option<Vec<Streams>> {
    let entries = node::numbers(node.raw, "iommu-map").map(|[_, to, stream, count]| {
        Some(Streams { iommu: node::position(iommus, to)?, ids: Span::new(stream, count) })
    });
    let mut streams: Vec<Streams> = entries.collect::<Option<_>>()?;
    let others = if designware::host(node, 0)?.stream_table_is_fixed {
        // U-Boot lists each device that it finds, and any other requester gets the id zero.
        Span::new(0, 1)
    } else {
        // The filter confines the bus numbers, but the vendor's own registers may open a way round it.
        requesters(0, 255)
    };
    streams.push(Streams { iommu: streams.first()?.iommu, ids: others });
    Some(streams)
}
