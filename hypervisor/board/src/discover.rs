//! Reads a [`Board`] out of a device tree. What is missing stays missing: judging comes later.

use alloc::vec::Vec;

use dtoolkit::model::DeviceTree;

use crate::node::{self, Node, Window};
use crate::{Board, Cpu, Device, Gic, PciHost, Smmu, Span, Uart};

const GIC_V2: &[&str] = &["arm,gic-400", "arm,cortex-a15-gic", "arm,cortex-a7-gic"];
const PSCI: &[&str] = &["arm,psci-0.2", "arm,psci-1.0"];
const UART_16550: &[&str] = &["ns16550", "ns16550a", "snps,dw-apb-uart"];
const FIRST_PPI: u32 = 16;
const AFFINITY: u64 = 0xff_00ff_ffff;

impl Board {
    pub fn discover(tree: &DeviceTree) -> Self {
        let nodes = node::flatten(tree);
        let all = || nodes.iter().map(|(node, _)| node);
        let find = |names: &[&str]| all().find(|node| node.is_compatible(names));

        let smmu_node = find(&["arm,smmu-v3"]);
        let smmu_id = smmu_node.and_then(|node| node::cell(node.raw, "phandle"));
        let gic_node = find(&["arm,gic-v3"]).or(find(GIC_V2));
        let pci_node =
            nodes.iter().find(|(node, _)| node.is_compatible(&["pci-host-ecam-generic"]));
        let power_gpios: Vec<u32> = all()
            .filter(|node| node.is_compatible(&["gpio-restart", "gpio-poweroff"]))
            .filter_map(|node| node::cell(node.raw, "gpios"))
            .collect();

        let is_named = |node: &Node<'_>| {
            let named = [gic_node, pci_node.map(|(node, _)| node)];
            named.iter().flatten().any(|other| other.path == node.path)
        };
        let is_memory = |node: &Node<'_>| {
            node.is_type("memory") || node.is_under("/reserved-memory") || node.is_under("/chosen")
        };
        let devices = nodes
            .iter()
            .filter(|(node, _)| !node.registers.is_empty() && !is_named(node) && !is_memory(node))
            .map(|(node, windows)| {
                let mut device = Device::new(node, smmu_id, &power_gpios);
                if node.is_type("pci") {
                    device.registers.extend(windows.iter().map(|window| window.span));
                }
                device
            })
            .collect();

        let registers_of = |wanted: fn(&Node<'_>) -> bool| {
            let spans = all().filter(move |node| wanted(node)).flat_map(|node| &node.registers);
            spans.copied().filter(|span| !span.is_empty())
        };
        let reservations = tree.memory_reservations.iter();
        Self {
            model: node::strings(&tree.root, "model").next().unwrap_or_default().into(),
            memory: registers_of(|node| node.is_type("memory")).collect(),
            reserved: registers_of(|node| node.is_under("/reserved-memory"))
                .chain(reservations.map(|entry| Span::new(entry.address(), entry.size())))
                .collect(),
            cpus: all().filter(|node| node.is_type("cpu")).map(cpu).collect(),
            psci_by_smc: find(PSCI)
                .is_some_and(|node| node::strings(node.raw, "method").eq(["smc"])),
            console: console_path(tree)
                .and_then(|path| all().find(|node| node.path == path))
                .and_then(uart),
            gic: gic_node.and_then(|node| gic(node, find(&["arm,armv8-timer"]))),
            smmu: smmu_node
                .and_then(|node| node.registers.first())
                .map(|&registers| Smmu { registers }),
            pci: pci_node.and_then(|(node, windows)| pci_host(node, windows, smmu_id)),
            devices,
        }
    }
}

fn cpu(node: &Node<'_>) -> Cpu {
    Cpu {
        affinity: node::bytes(node.raw, "reg").map_or(0, node::number) & AFFINITY,
        enable_method: node::strings(node.raw, "enable-method").next().map(Into::into),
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

fn uart(node: &Node<'_>) -> Option<Uart> {
    let base = node.registers.first()?.start;
    if node.is_compatible(&["arm,pl011", "arm,sbsa-uart"]) {
        Some(Uart::Pl011 { base })
    } else if node.is_compatible(&["brcm,bcm2835-aux-uart"]) {
        Some(Uart::Ns16550 { base, shift: 2, width: 4 })
    } else {
        let shift = node::cell(node.raw, "reg-shift").unwrap_or(0).min(4) as u8;
        let width = if node::cell(node.raw, "reg-io-width") == Some(4) { 4 } else { 1 };
        node.is_compatible(UART_16550).then_some(Uart::Ns16550 { base, shift, width })
    }
}

fn gic(node: &Node<'_>, timer: Option<&Node<'_>>) -> Option<Gic> {
    let (&distributor, rest) = node.registers.split_first()?;
    if node.is_compatible(GIC_V2) {
        return Some(Gic::V2 { distributor, cpu_interface: *rest.first()? });
    }
    let regions = node::cell(node.raw, "#redistributor-regions").unwrap_or(1) as usize;
    let stride = node::cell(node.raw, "#interrupt-cells").unwrap_or(3) as usize;
    let private = |node: &Node<'_>, index: usize| {
        let number = node::cells(node.raw, "interrupts").nth(index * stride + 1)?;
        (number < 16).then(|| FIRST_PPI + number)
    };
    Some(Gic::V3 {
        distributor,
        redistributors: rest.get(..regions)?.to_vec(),
        // The binding's order: secure, non-secure, virtual, hypervisor.
        timer: timer.and_then(|timer| private(timer, 3)),
        maintenance: private(node, 0),
    })
}

fn pci_host(node: &Node<'_>, windows: &[Window], smmu: Option<u32>) -> Option<PciHost> {
    let root_bus = node::cell(node.raw, "bus-range").unwrap_or(0) as u8;
    // One entry has to cover every requester id, or Linux could number a bus out of it.
    let first_stream = node::entries(node.raw, "iommu-map", [1; 4])
        .map(|entry| entry.map(|field| node::number(field) as u32))
        .find(|&[first, iommu, _, count]| first == 0 && Some(iommu) == smmu && count > 0xffff)
        .map(|[_, _, stream, _]| stream);
    Some(PciHost {
        path: node.path.clone(),
        configuration: *node.registers.first()?,
        root_bus,
        windows: windows.to_vec(),
        first_stream: first_stream.filter(|_| !node.has("iommu-map-mask")),
    })
}
