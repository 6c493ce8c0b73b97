//! Device trees: reads a [`Board`] out of one, and makes the one that Linux gets.

mod always_on;
mod chips;
mod chosen;
mod console;
mod cpus;
mod designware;
mod devices;
mod flat;
mod gic;
mod iommu;
mod linux;
mod node;
mod pci;
mod pins;
mod rockchip;
mod supplies;

use alloc::vec::Vec;

pub use dtoolkit::model::DeviceTree;

pub use self::chosen::Chosen;
pub use self::flat::parse;
pub use self::linux::LinuxTree;
use self::node::Node;
use crate::{Board, Probed, Span};

const PSCI: &[&str] = &["arm,psci-0.2", "arm,psci-1.0"];

/// Reads a board. What the tree lacks stays missing, for the plan to decide on.
pub fn read(tree: &DeviceTree) -> Board {
    let [nodes, disabled] = &node::by_status(tree);
    let iommus: Vec<&Node<'_>> = nodes.iter().filter(|node| iommu::kind(node).is_some()).collect();
    let (mut firmware_memory, driver_memory) = reserved_memory(tree, nodes);
    let memory =
        nodes.iter().filter(|node| node.is_type("memory")).flat_map(|node| &node.registers);
    let psci = nodes.iter().find(|node| node.is_compatible(PSCI));
    let (cpus, spin_table) = cpus::read(nodes);
    let releases = spin_table.iter().flat_map(|table| &table.releases);
    firmware_memory.extend(releases.map(|&word| Span::new(word, 8)));
    let (gic, gic_nodes) = gic::read(nodes).unzip();
    let pci_hosts = pci::read(nodes, &iommus);

    let is_device = |node: &&Node<'_>| {
        let is_memory =
            node.is_type("memory") || node.is_under("/reserved-memory") || node.is_under("/chosen");
        let is_gic = gic_nodes.iter().flatten().any(|named| named.path == node.path);
        let is_pci = pci_hosts.iter().any(|host| host.name == node.path);
        node.has_registers() && !(is_memory || is_gic || is_pci)
    };
    let devices = devices::read(nodes, nodes.iter().filter(is_device), &iommus);
    Board {
        model: node::strings(&tree.root, "model").next().unwrap_or_default().into(),
        memory: memory.copied().filter(|span| !span.is_empty()).collect(),
        firmware_memory,
        driver_memory,
        stream_memory: Vec::new(),
        cpus,
        psci_by_smc: psci.is_some_and(|node| node::strings(node.raw, "method").eq(["smc"])),
        spin_table,
        console: console::read(tree, nodes),
        gic,
        iommus: iommu::read(nodes, &iommus),
        pci_hosts,
        designware: designware::read(nodes),
        devices,
        disabled_masters: devices::possible_masters(disabled),
        probed: Probed::default(),
    }
}

/// The firmware's own regions, and those for Linux's drivers. A region is a driver's if Linux may
/// reuse it, if a driver can match it by its `compatible`, or if a device points at it.
fn reserved_memory(tree: &DeviceTree, nodes: &[Node<'_>]) -> (Vec<Span>, Vec<Span>) {
    let pointed_at: Vec<u32> = nodes
        .iter()
        .flat_map(|node| ["memory-region", "shmem"].map(|name| node::cells(node.raw, name)))
        .flatten()
        .collect();
    let entries = tree.memory_reservations.iter();
    let mut firmware: Vec<Span> =
        entries.map(|entry| Span::new(entry.address(), entry.size())).collect();
    let mut drivers = Vec::new();
    for node in nodes.iter().filter(|node| node.is_under("/reserved-memory")) {
        let is_used = node.has("compatible")
            || node.has("reusable")
            || node.phandle().is_some_and(|phandle| pointed_at.contains(&phandle));
        if is_used { &mut drivers } else { &mut firmware }.extend(&node.registers);
    }
    for spans in [&mut firmware, &mut drivers] {
        spans.retain(|span| !span.is_empty());
    }
    (firmware, drivers)
}
