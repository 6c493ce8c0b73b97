//! The interrupt controller's nodes.

use alloc::vec;
use alloc::vec::Vec;

use super::node::{self, Node};
use crate::{Gic, GicV3, Its};

const GIC_V2: &[&str] = &["arm,gic-400", "arm,cortex-a15-gic", "arm,cortex-a7-gic"];
const FIRST_PPI: u32 = 16;
const REQUESTER_IDS: u64 = 1 << 16;

/// The GIC, and the nodes that describe it.
pub fn read<'a>(nodes: &'a [Node<'a>]) -> Option<(Gic, Vec<&'a Node<'a>>)> {
    let find = |names: &[&str]| nodes.iter().find(|node| node.is_compatible(names));
    let node = find(&["arm,gic-v3"]).or(find(GIC_V2))?;
    let (&distributor, rest) = node.registers.split_first()?;
    if node.is_compatible(GIC_V2) {
        return Some((Gic::V2 { distributor, cpu_interface: *rest.first()? }, vec![node]));
    }
    let regions = node::cell(node.raw, "#redistributor-regions").unwrap_or(1) as usize;
    let cells = node::cell(node.raw, "#interrupt-cells").unwrap_or(3) as usize;
    let private = |node: &Node<'_>, index: usize| {
        let number = node::cells(node.raw, "interrupts").nth(index * cells + 1)?;
        (number < 16).then(|| FIRST_PPI + number)
    };
    // Socionext's takes messages at an address of its own, which the monitor does not open to DMA.
    let is_its = |its: &&Node<'_>| {
        its.is_compatible(&["arm,gic-v3-its"])
            && its.has_registers()
            && !its.has("socionext,synquacer-pre-its")
    };
    let mut named: Vec<&Node<'_>> = nodes.iter().filter(is_its).collect();
    let its =
        |its: &&Node<'_>| Its { registers: its.registers[0], device_ids: device_ids(nodes, its) };
    let gic = GicV3 {
        distributor,
        redistributors: rest.get(..regions)?.to_vec(),
        stride: node::bytes(node.raw, "redistributor-stride")
            .map(node::number)
            .filter(|&it| it > 0),
        // The binding's order is secure, non-secure, virtual, hypervisor.
        timer: find(&["arm,armv8-timer"]).and_then(|timer| private(timer, 3)),
        maintenance: private(node, 0),
        its: named.iter().map(its).collect(),
    };
    named.push(node);
    Some((Gic::V3(gic), named))
}

fn device_ids(nodes: &[Node<'_>], its: &Node<'_>) -> u64 {
    let is_its = |phandle: u64| its.phandle().map(u64::from) == Some(phandle);
    let ends = nodes.iter().flat_map(|node| {
        let mapped = node::numbers(node.raw, "msi-map");
        let mapped = mapped.filter_map(|[_, to, first, count]| is_its(to).then_some(first + count));
        let named = node::numbers(node.raw, "msi-parent");
        mapped.chain(named.filter_map(|[to, id]| is_its(to).then_some(id + 1)))
    });
    // A PCI host with no map passes its requester ids on as they are.
    ends.fold(REQUESTER_IDS, u64::max)
}
