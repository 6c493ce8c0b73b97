//! What a device tree does not say about particular chips: which bits of a clock, reset or
//! power controller would undo the monitor's protection.
//!
//! The offsets are those of Linux's and U-Boot's drivers. None has been tried on a chip.

use alloc::vec;
use alloc::vec::Vec;

use hk_platform::setup::Guard;

use super::node::Node;
use super::rockchip;

/// Firmware on a processor of its own that Linux needs for its clocks, and that on Linux's word
/// also starts other processors, reassigns streams or powers the SMMU down.
const SYSTEM_MANAGERS: &[&str] = &[
    "fsl,imx-scu",
    "nvidia,tegra186-bpmp",
    "ti,am654-sci",
    "ti,k2g-sci",
    "xlnx,versal-firmware",
    "xlnx,versal-net-firmware",
    "xlnx,zynqmp-firmware",
];

/// Layerscape's device configuration block, which gives each platform device its stream id.
const LAYERSCAPE_DCFG: &[&str] =
    &["fsl,ls1028a-dcfg", "fsl,ls1088a-dcfg", "fsl,ls2080a-dcfg", "fsl,lx2160a-dcfg"];

pub fn is_system_manager(node: &Node<'_>) -> bool {
    node.is_compatible(SYSTEM_MANAGERS)
}

/// What Linux must not change in this device while the SMMUs are to hold.
pub fn dma_guards(node: &Node<'_>) -> Vec<Guard> {
    match node.registers.first() {
        Some(&own) if node.is_compatible(LAYERSCAPE_DCFG) => vec![Guard::read_only(own)],
        Some(&own) => rockchip::dma_guards(node, own),
        None => Vec::new(),
    }
}
