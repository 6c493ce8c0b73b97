//! Which devices Linux may drive.

use alloc::string::String;
use alloc::vec::Vec;

use crate::Span;
use crate::node::{self, Node};

/// A node with registers, other than those that [`crate::Board`] names one by one.
#[derive(Clone, Debug)]
pub struct Device {
    pub path: String,
    /// Its most specific `compatible` string.
    pub compatible: String,
    pub registers: Vec<Span>,
    /// Its stream ids, if the SMMUv3 translates its DMA.
    pub streams: Vec<u32>,
    pub withheld: Option<Reason>,
}

/// Why Linux does not get a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Flash,
    FirmwareConfiguration,
    Watchdog,
    PowerControl,
    MessageInterrupts,
    Iommu,
    UncheckedDma,
}

impl Reason {
    pub fn text(self) -> &'static str {
        match self {
            Self::Flash => "it can hold the boot loader",
            Self::FirmwareConfiguration => "it does DMA past the SMMU, and feeds the boot loader",
            Self::Watchdog => "it resets the board without a drain",
            Self::PowerControl => "it can cut the power without a drain",
            Self::MessageInterrupts => "it writes to memory past the SMMU",
            Self::Iommu => "the monitor keeps the translation of DMA to itself",
            Self::UncheckedDma => "it may do DMA that the SMMU does not see",
        }
    }
}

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

impl Device {
    /// `smmu` is the phandle of the board's SMMUv3. Without one, withholding DMA would gain nothing
    /// but a machine with no disk and no network.
    pub(crate) fn new(node: &Node<'_>, smmu: Option<u32>, power_gpios: &[u32]) -> Self {
        let streams: Vec<u32> = node::entries(node.raw, "iommus", [1, 1])
            .filter(|[iommu, _]| Some(node::number(iommu) as u32) == smmu)
            .map(|[_, stream]| node::number(stream) as u32)
            .collect();
        let checked = smmu.is_none() || !streams.is_empty() || PASSIVE.contains(&node.class());
        Self {
            path: node.path.clone(),
            compatible: node::strings(node.raw, "compatible").next().unwrap_or_default().into(),
            registers: node.registers.clone(),
            streams,
            withheld: danger(node, power_gpios).or((!checked).then_some(Reason::UncheckedDma)),
        }
    }
}

fn danger(node: &Node<'_>, power_gpios: &[u32]) -> Option<Reason> {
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
        _ if node.has("#iommu-cells") => Reason::Iommu,
        _ if node::cell(node.raw, "phandle").is_some_and(|id| power_gpios.contains(&id)) => {
            Reason::PowerControl
        }
        _ => return None,
    };
    Some(reason)
}
