//! Device trees: reads a [`Board`] out of one, and makes the one that Linux gets.

mod chips;
mod chosen;
mod devices;
mod flat;
mod gic;
mod iommu;
mod keepers;
mod linux;
mod node;
mod pci;
mod supplies;

use alloc::vec::Vec;

pub use dtoolkit::model::DeviceTree;
use hk_platform::gic::affinity;
use hk_platform::setup::{Console, UartKind};

pub use self::chosen::Chosen;
pub use self::flat::parse;
pub use self::linux::LinuxTree;
use self::node::Node;
use crate::{Board, Cpu, Probed, Span};

const PSCI: &[&str] = &["arm,psci-0.2", "arm,psci-1.0"];
const UART_16550: &[&str] = &["ns16550", "ns16550a", "snps,dw-apb-uart"];

/// What is missing stays missing: judging comes later.
pub fn read(tree: &DeviceTree) -> Board {
    let [nodes, disabled] = &node::by_status(tree);
    let iommus: Vec<&Node<'_>> = nodes.iter().filter(|node| iommu::kind(node).is_some()).collect();
    let (firmware_memory, driver_memory) = reserved_memory(tree, nodes);
    let memory =
        nodes.iter().filter(|node| node.is_type("memory")).flat_map(|node| &node.registers);
    let psci = nodes.iter().find(|node| node.is_compatible(PSCI));
    let console = console_path(tree).and_then(|path| nodes.iter().find(|node| node.path == path));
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
        cpus: nodes.iter().filter(|node| node.is_type("cpu")).map(cpu).collect(),
        psci_by_smc: psci.is_some_and(|node| node::strings(node.raw, "method").eq(["smc"])),
        console: console.and_then(uart),
        gic,
        iommus: iommu::read(nodes, &iommus),
        pci_hosts,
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

fn cpu(node: &Node<'_>) -> Cpu {
    let method = node::strings(node.raw, "enable-method").next();
    Cpu {
        affinity: affinity(node::bytes(node.raw, "reg").map_or(0, node::number)),
        other_start: method.filter(|&method| method != "psci").map(Into::into),
    }
}

fn console_path(tree: &DeviceTree) -> Option<&str> {
    let chosen = tree.find_node("/chosen");
    let named = chosen.and_then(|chosen| node::strings(chosen, "stdout-path").next());
    match named.unwrap_or("serial0").split(':').next()? {
        path if path.starts_with('/') => Some(path),
        alias => node::strings(tree.find_node("/aliases")?, alias).next(),
    }
}

fn uart(node: &Node<'_>) -> Option<Console> {
    let (kind, stride, width) = if node.is_compatible(&["arm,pl011", "arm,sbsa-uart"]) {
        (UartKind::Pl011, 4, 4)
    } else if node.is_compatible(&["brcm,bcm2835-aux-uart"]) {
        (UartKind::Ns16550, 4, 4)
    } else if node.is_compatible(UART_16550) {
        let stride = 1 << node::cell(node.raw, "reg-shift").unwrap_or(0).min(4);
        let width = if node::cell(node.raw, "reg-io-width") == Some(4) { 4 } else { 1 };
        (UartKind::Ns16550, stride, width)
    } else {
        return None;
    };
    Some(Console { base: node.registers.first()?.start, kind: kind as u32, stride, width })
}
