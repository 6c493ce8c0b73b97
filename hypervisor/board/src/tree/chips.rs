//! What a device tree does not say about particular chips: which bits of a clock, reset, power or
//! pin controller would undo the monitor's protection.
//!
//! The offsets are those of Linux's and U-Boot's drivers. None has been tried on a chip.

use alloc::vec;
use alloc::vec::Vec;

use hk_platform::setup::Guard;
use hk_platform::subtract;

use super::node::{self, Node, Phandles};
use crate::Span;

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

/// The RK3588's reset lines, each as a register's offset and its bits.
const RK3588_RESETS: [(u64, u32); 8] = [
    // The GIC, and its bridge to the CPUs.
    (0xa00 + 4 * 10, 0b11 << 3),
    (0xa00 + 4 * 17, 1 << 11),
    // The ITS, both SMMUs, and their buses. An SMMU that has been reset passes all DMA.
    (0xa00 + 4 * 32, 1 << 5 | 1 << 9),
    (0xa00 + 4 * 34, 0b1111 << 6),
    // The three Cortex-M0 processors, which no SMMU sees.
    (0xa00 + 4 * 30, 0b111 << 2),
    (0xa00 + 4 * 69, 1 << 14),
    (0xa00 + 4 * 70, 1 << 3),
    (0x3_0a00, 0b111 << 12),
];
const RK3588_CHIP_RESETS: Span = Span::new(0xc08, 8);
/// The power unit's idle requests, power switches and memory switches, two registers of each.
const RK3588_POWER_CONTROLS: [u64; 3] = [0x10c, 0x14c, 0x1a0];
/// In the second of each two: the domain that has the SMMUs.
const RK3588_PHP_DOMAIN: u32 = 1 << 5;
/// All that Linux's PHY drivers write among the SMMUs' neighbouring system registers.
const RK3588_PHY_CONTROLS: [Span; 2] = [Span::new(0, 4), Span::new(0x100, 4)];
/// Four bits for each pin of banks 1 to 4, and 32 pins to a bank.
const RK3588_PIN_FUNCTIONS: u64 = 0x8000;

pub fn is_system_manager(node: &Node<'_>) -> bool {
    node.is_compatible(SYSTEM_MANAGERS)
}

/// What Linux must not change in this device while the SMMUs are to hold.
pub fn dma_guards(node: &Node<'_>) -> Vec<Guard> {
    let Some(&own) = node.registers.first() else { return Vec::new() };
    let at = |offsets: Span| Span::new(own.start.saturating_add(offsets.start), offsets.len());
    let all_but = |open: &[Span]| {
        let open = Vec::from_iter(open.iter().copied().map(at));
        subtract([own], &open).into_iter().map(Guard::read_only)
    };
    if node.is_compatible(LAYERSCAPE_DCFG) {
        vec![Guard::read_only(own)]
    } else if node.is_compatible(&["rockchip,rk3588-cru"]) {
        let lines = RK3588_RESETS.map(|(offset, bits)| rockchip_bits(own, offset, bits));
        lines.into_iter().chain([Guard::read_only(at(RK3588_CHIP_RESETS))]).collect()
    } else if node.is_compatible(&["rockchip,rk3588-pmu"]) {
        let domain = RK3588_POWER_CONTROLS.map(|at| rockchip_bits(own, at + 4, RK3588_PHP_DOMAIN));
        all_but(&RK3588_POWER_CONTROLS.map(|at| Span::new(at, 8))).chain(domain).collect()
    } else if node.is_compatible(&["rockchip,rk3588-php-grf"]) {
        all_but(&RK3588_PHY_CONTROLS).collect()
    } else {
        Vec::new()
    }
}

/// What keeps Linux from making a device's pins into GPIOs, through which it could talk to the
/// disk itself. It is empty unless every pin is covered.
pub fn pin_guards(node: &Node<'_>, nodes: &[Node<'_>], phandles: &Phandles<'_>) -> Vec<Guard> {
    let guards = || {
        let controller = nodes.iter().find(|node| node.is_compatible(&["rockchip,rk3588-pinctrl"]));
        let registers =
            *phandles.get(node::cell(controller?.raw, "rockchip,grf")?)?.registers.first()?;
        let mut guards = Vec::new();
        for group in node::cells(node.raw, "pinctrl-0") {
            let group = phandles.get(group).filter(|group| group.has("rockchip,pins"))?;
            // A pin that is a GPIO anyway, such as a slot's power switch, carries no data.
            let pins = node::numbers(group.raw, "rockchip,pins");
            for [bank, pin, ..] in pins.filter(|&[_, _, function, _]| function != 0) {
                let offset =
                    (bank > 0).then_some(RK3588_PIN_FUNCTIONS + 32 * bank + pin / 4 * 4)?;
                guards.push(rockchip_bits(registers, offset, 0xf << (4 * (pin % 4))));
            }
        }
        Some(guards)
    };
    guards().unwrap_or_default()
}

/// Rockchip's registers change a bit only if the one 16 places higher is written as one. That one
/// reads as zero, so it is the one to hold.
fn rockchip_bits(device: Span, offset: u64, bits: u32) -> Guard {
    Guard { span: Span::new(device.start.saturating_add(offset), 4), held: bits << 16, is_blank: 0 }
}
