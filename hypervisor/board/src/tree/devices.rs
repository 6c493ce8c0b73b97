//! What each device's node says about its use, its needs and the harm that it could do.

use alloc::vec::Vec;

use super::node::{self, Node, Phandles};
use super::{chips, iommu, pins, rockchip, supplies};
use crate::{Device, Dma, Reason, Role, Span, Supplier};

/// The kinds of node that never write to memory by themselves.
const PASSIVE: &[&str] = &[
    "adc",
    "clock-controller",
    "clocking",
    "efuse",
    "gpio",
    "interrupt-controller",
    "mailbox",
    "mdio",
    "mhu",
    "phy",
    "pinctrl",
    "pinmux",
    "power-controller",
    "pwm",
    "reset-controller",
    "rng",
    "rtc",
    "serial",
    "sram",
    "thermal-sensor",
    "timer",
    "tmu",
    "tsadc",
    "uart",
    "wakeup-controller",
];

/// The same, for nodes whose name says nothing or whose kind can have a DMA engine inside.
const PASSIVE_MODELS: &[&str] = &[
    "arm,gic-v2m-frame",
    "arm,pl011",
    "arm,pl022",
    "arm,pl031",
    "arm,pl050",
    "arm,pl061",
    "arm,pl180",
    "arm,sp810",
    "cdns,i2c-r1p14",
    "fsl,ls1021a-v1.0-dspi",
    "fsl,ls2085a-dspi",
    "fsl,lx2160ar1-flexcan",
    "fsl,vf610-i2c",
    "mmio-sram",
    "register-bit-led",
    "rockchip,rk3399-i2c",
    "rockchip,rk3588-dfi",
    "smsc,lan9115",
    "snps,designware-i2c",
    "syscon",
];

/// Whatever a node is called, it has one of these only if it reaches memory.
const SIGNS_OF_DMA: [&str; 5] =
    ["#dma-cells", "dma-coherent", "dma-noncoherent", "iommus", "memory-region"];

const FLASH_CONTROLLERS: &[&str] = &["nand-controller", "ospi", "qspi"];

/// Reads `devices`, which are among `nodes` and come parents first.
pub fn read<'a>(
    nodes: &'a [Node<'a>],
    devices: impl Iterator<Item = &'a Node<'a>>,
    iommus: &[&Node<'_>],
) -> Vec<Device> {
    let switches =
        nodes.iter().filter(|node| node.is_compatible(&["gpio-restart", "gpio-poweroff"]));
    let power_gpios: Vec<u32> = switches.filter_map(|node| node::cell(node.raw, "gpios")).collect();
    let phandles = Phandles::new(nodes);
    let devices: Vec<&Node<'_>> = devices.collect();
    let describe = |(index, &node): (usize, &&'a Node<'a>)| {
        let mut registers = node.registers.clone();
        if node.is_type("pci") {
            registers.extend(node.ranges.iter().map(|range| range.span));
        }
        let parent = devices[..index].iter().rposition(|earlier| node.is_under(&earlier.path));
        let role = role(node);
        let is_disk = role == Role::Disk;
        let emmc = rockchip::emmc(node, nodes, &phandles);
        Device {
            name: node.path.clone(),
            model: node::strings(node.raw, "compatible").next().unwrap_or_default().into(),
            parent,
            registers,
            role,
            dma: match iommu::streams(node, iommus) {
                Some(streams) => Dma::Translated(streams),
                None if is_passive(node, parent.map(|parent| devices[parent])) => Dma::Never,
                None => Dma::Direct,
            },
            hazard: hazard(node, &power_gpios),
            suppliers: suppliers(node, is_disk, &devices, &phandles),
            dma_guards: chips::dma_guards(node),
            pin_guards: if is_disk { pins::guards(node, nodes, &phandles) } else { Vec::new() },
            card_clock: emmc.as_ref().map(|emmc| emmc.card_clock),
            supply_guards: emmc.map(|emmc| emmc.guards).unwrap_or_default(),
        }
    };
    devices.iter().enumerate().map(describe).collect()
}

/// The registers of those among the nodes that may do DMA.
pub fn possible_masters(nodes: &[Node<'_>]) -> Vec<Span> {
    let masters = nodes.iter().filter(|node| !is_passive(node, None));
    masters.flat_map(|node| &node.registers).copied().collect()
}

fn role(node: &Node<'_>) -> Role {
    match node.class() {
        _ if node.is_type("pci") => Role::Bus,
        _ if node.is_compatible(&["arm,gic-v2m-frame"]) => Role::Doorbell,
        "ahci" | "mmc" | "sata" | "sdhci" | "ufs" | "ufshc" => Role::Disk,
        "usb" => Role::Bus,
        "ethernet" | "fsl-mc" => Role::Network,
        _ => Role::Other,
    }
}

fn is_passive(node: &Node<'_>, parent: Option<&Node<'_>>) -> bool {
    let is_part =
        parent.is_some_and(|parent| parent.is_compatible(&["mmio-sram", "arm,armv7-timer-mem"]));
    // A controller that borrows channels of a DMA engine has none of its own.
    let borrows_dma = ["i2c", "spi"].contains(&node.class()) && node.has("dmas");
    let is_known = PASSIVE.contains(&node.class()) || node.is_compatible(PASSIVE_MODELS);
    (is_known || is_part || borrows_dma) && !SIGNS_OF_DMA.iter().any(|sign| node.has(sign))
}

fn suppliers<'a>(
    node: &'a Node<'a>,
    is_disk: bool,
    devices: &[&Node<'_>],
    phandles: &Phandles<'a>,
) -> Vec<Supplier> {
    let mut list: Vec<Supplier> = Vec::new();
    for reference in supplies::of(node.raw, is_disk, phandles) {
        let (supply, provider) = (reference.supply, reference.provider);
        if !list.iter().any(|known| known.supply == supply && known.name == provider.path) {
            let holds = |device: &&Node<'_>| {
                core::ptr::eq(*device, provider) || provider.is_under(&device.path)
            };
            let device = devices.iter().rposition(holds);
            list.push(Supplier { supply, name: provider.path.clone(), device });
        }
    }
    list
}

fn hazard(node: &Node<'_>, power_gpios: &[u32]) -> Option<Reason> {
    let holds_flash = dtoolkit::Node::children(node.raw)
        .any(|child| node::strings(child, "compatible").any(|name| name == "jedec,spi-nor"));
    let reason = match node.class() {
        class if class == "flash" || FLASH_CONTROLLERS.contains(&class) || holds_flash => {
            Reason::Flash
        }
        "watchdog" | "wdt" | "wdog" => Reason::Watchdog,
        _ if node.is_compatible(&["cfi-flash"]) => Reason::Flash,
        _ if node.is_compatible(&["qemu,fw-cfg-mmio"]) => Reason::FirmwareConfiguration,
        _ if node.has("msi-controller") && role(node) == Role::Other => Reason::MessageInterrupts,
        _ if node::strings(node.raw, "compatible")
            .any(|name| name.starts_with("arm,coresight")) =>
        {
            Reason::Debug
        }
        _ if node.has("#iommu-cells") => Reason::Iommu,
        _ if node.phandle().is_some_and(|id| power_gpios.contains(&id)) => Reason::PowerControl,
        _ => return None,
    };
    Some(reason)
}
