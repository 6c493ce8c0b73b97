//! What each device's node says about the harm that it could do.

use alloc::vec::Vec;

use super::node::{self, Node};
use crate::{Device, Dma, Reason, Span, Streams};

/// The kinds of node that never write to memory by themselves.
const PASSIVE: &[&str] = &[
    "adc",
    "clock-controller",
    "efuse",
    "gpio",
    "i2c",
    "interrupt-controller",
    "mailbox",
    "mdio",
    "phy",
    "pinctrl",
    "pl011",
    "pl031",
    "pl061",
    "pwm",
    "rng",
    "rtc",
    "serial",
    "spi",
    "sram",
    "thermal-sensor",
    "timer",
    "tmu",
    "uart",
];

const FLASH_CONTROLLERS: &[&str] = &["nand-controller", "ospi", "qspi"];

/// `devices` are among `nodes`, and come parents first.
pub fn read<'a>(
    nodes: &[Node<'_>],
    devices: impl Iterator<Item = &'a Node<'a>>,
    iommus: &[&Node<'_>],
) -> Vec<Device> {
    let switches =
        nodes.iter().filter(|node| node.is_compatible(&["gpio-restart", "gpio-poweroff"]));
    let power_gpios: Vec<u32> = switches.filter_map(|node| node::cell(node.raw, "gpios")).collect();
    let mut list: Vec<Device> = Vec::new();
    for node in devices {
        let mut registers = node.registers.clone();
        if node.is_type("pci") {
            registers.extend(node.ranges.iter().map(|range| range.span));
        }
        list.push(Device {
            name: node.path.clone(),
            model: node::strings(node.raw, "compatible").next().unwrap_or_default().into(),
            parent: list.iter().rposition(|earlier| node.is_under(&earlier.name)),
            registers,
            dma: dma(node, iommus),
            hazard: hazard(node, &power_gpios),
        });
    }
    list
}

fn dma(node: &Node<'_>, iommus: &[&Node<'_>]) -> Dma {
    let stream = |[to, id]: [u64; 2]| {
        Some(Streams { iommu: node::position(iommus, to)?, ids: Span::new(id, 1) })
    };
    match node::numbers(node.raw, "iommus").map(stream).collect::<Option<Vec<_>>>() {
        Some(streams) if !streams.is_empty() => Dma::Translated(streams),
        _ if PASSIVE.contains(&node.class()) => Dma::Never,
        _ => Dma::Direct,
    }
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
        _ if node.has("msi-controller") && !node.is_type("pci") => Reason::MessageInterrupts,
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
