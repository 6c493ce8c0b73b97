//! The nodes of PCI hosts with plain ECAM.

use alloc::vec::Vec;

use hk_platform::PAGE;
use hk_platform::pci::requesters;

use super::node::{self, Node, Range};
use crate::{PciHost, Span, Streams, Window};

const LAST_BUS: u64 = 255;
/// In the first cell of a PCI address.
const MEMORY_SPACE: u32 = 0x0200_0000;
const PREFETCHABLE: u32 = 0x4000_0000;

pub fn read(nodes: &[Node<'_>], iommus: &[&Node<'_>]) -> Vec<PciHost> {
    let hosts = nodes.iter().filter(|node| node.is_compatible(&["pci-host-ecam-generic"]));
    hosts.zip(0..).filter_map(|(node, index)| host(node, index, iommus)).collect()
}

fn host(node: &Node<'_>, index: u16, iommus: &[&Node<'_>]) -> Option<PciHost> {
    let ecam = *node.registers.first()?;
    let [first, last] = node::numbers(node.raw, "bus-range").next().unwrap_or([0, LAST_BUS]);
    // As in Linux, the buses end where the configuration space does.
    let room = ecam.len() / (requesters(0, 0).len() * PAGE);
    let last = last.min(LAST_BUS).min((first + room).checked_sub(1)?);
    let requesters = (first <= last).then(|| requesters(first, last))?;

    // One entry has to cover every requester, or Linux could number a bus out of it.
    let keys = match node::cell(node.raw, "iommu-map-mask") {
        None => Some(requesters),
        Some(0) => Some(Span::new(0, 1)),
        Some(_) => None,
    };
    let streams = node::numbers(node.raw, "iommu-map").find_map(|[from, to, stream, count]| {
        let keys = keys.filter(|&keys| Span::new(from, count).covers(keys))?;
        let ids = Span::new(stream + keys.start - from, keys.len());
        Some(Streams { iommu: node::position(iommus, to)?, ids })
    });
    Some(PciHost {
        name: node.path.clone(),
        segment: node::cell(node.raw, "linux,pci-domain").map_or(index, |domain| domain as u16),
        configuration: Span::new(ecam.start, requesters.len() * PAGE),
        requesters,
        windows: node.ranges.iter().map(window).collect(),
        streams,
    })
}

pub fn window(range: &Range) -> Window {
    let is_low = Span::new(0, 1 << 32).covers(Span::new(range.bus_address, range.span.len()));
    Window {
        is_low_memory: is_low && range.space & (MEMORY_SPACE | PREFETCHABLE) == MEMORY_SPACE,
        bus_address: range.bus_address,
        span: range.span,
    }
}
