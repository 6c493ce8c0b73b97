//! The bits of Rockchip's clock, reset and power controllers on which the monitor depends.
//!
//! The offsets are those of Linux's and U-Boot's drivers. None has been tried on a chip.

use alloc::vec;
use alloc::vec::Vec;

use hk_platform::setup::{CardClock, Guard};
use hk_platform::subtract;

use super::node::{self, Node, Phandles};
use crate::Span;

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

/// For each clock controller: the register and the bits that choose the eMMC's clock, and their
/// values for 375 kHz and for 24 MHz. Both come from the crystal.
const CARD_CLOCKS: [(&str, u64, u32, [u32; 2]); 3] = [
    ("rockchip,rk3568-cru", 0x100 + 4 * 28, 0x7000, [0x5000, 0]),
    ("rockchip,rk3576-cru", 0x300 + 4 * 89, 0xff00, [0xbf00, 0x8000]),
    (RK3588_CRU, 0x300 + 4 * 77, 0xff00, [0xbf00, 0x8000]),
];
/// The eMMC's other dividers, its gates and its resets, with those of the bus that it is on.
const RK3588_EMMC_CONTROLS: [(u64, u32); 4] = [
    (0x300 + 4 * 77, 0xff),
    (0x300 + 4 * 78, 0x3f),
    (0x800 + 4 * 31, 0x1ff),
    (0xa00 + 4 * 31, 0x1fc),
];
/// The eMMC's two domains, in the second register of each of [`RK3588_POWER_CONTROLS`].
const RK3588_NVM_DOMAINS: [u32; 3] = [1 << 2, 0b11 << 8, 0b11 << 8];

const RK3588_CRU: &str = "rockchip,rk3588-cru";
const RK3588_PMU: &str = "rockchip,rk3588-pmu";

/// What Linux must not change in this device, whose registers are `own`, while the SMMUs are to hold.
pub fn dma_guards(node: &Node<'_>, own: Span) -> Vec<Guard> {
    let at = |offsets: Span| Span::new(own.start.saturating_add(offsets.start), offsets.len());
    let all_but = |open: &[Span]| {
        let open = Vec::from_iter(open.iter().copied().map(at));
        subtract([own], &open).into_iter().map(Guard::read_only)
    };
    if node.is_compatible(&[RK3588_CRU]) {
        let lines = RK3588_RESETS.map(|(offset, bits)| hold(own, offset, bits));
        lines.into_iter().chain([Guard::read_only(at(RK3588_CHIP_RESETS))]).collect()
    } else if node.is_compatible(&[RK3588_PMU]) {
        let domain = RK3588_POWER_CONTROLS.map(|at| hold(own, at + 4, RK3588_PHP_DOMAIN));
        all_but(&RK3588_POWER_CONTROLS.map(|at| Span::new(at, 8))).chain(domain).collect()
    } else if node.is_compatible(&["rockchip,rk3588-php-grf"]) {
        all_but(&RK3588_PHY_CONTROLS).collect()
    } else {
        Vec::new()
    }
}

/// An eMMC controller. Its own divider does nothing, so the clock controller sets the card's clock.
pub struct Emmc {
    pub card_clock: CardClock,
    /// What Linux must not change while it carries the log.
    pub guards: Vec<Guard>,
}

pub fn emmc(node: &Node<'_>, nodes: &[Node<'_>], phandles: &Phandles<'_>) -> Option<Emmc> {
    node::strings(node.raw, "compatible").find(|name| name.ends_with("-dwcmshc"))?;
    let provider = phandles.get(node::cell(node.raw, "clocks")?)?;
    let &(name, offset, bits, values) =
        CARD_CLOCKS.iter().find(|clock| provider.is_compatible(&[clock.0]))?;
    let cru = *provider.registers.first()?;
    let mut guards = vec![hold(cru, offset, bits)];
    if name == RK3588_CRU {
        guards.extend(RK3588_EMMC_CONTROLS.map(|(offset, bits)| hold(cru, offset, bits)));
        let pmu =
            *nodes.iter().find(|node| node.is_compatible(&[RK3588_PMU]))?.registers.first()?;
        let domains = RK3588_POWER_CONTROLS.into_iter().zip(RK3588_NVM_DOMAINS);
        guards.extend(domains.map(|(offset, bits)| hold(pmu, offset + 4, bits)));
    }
    let values = values.map(|value| bits << 16 | value);
    Some(Emmc { card_clock: CardClock { register: guards[0].span.start, values }, guards })
}

/// A guard for some bits of a register. Rockchip's change a bit only if the one 16 places higher is
/// written as one. That one reads as zero, so it is the one to hold.
pub fn hold(device: Span, offset: u64, bits: u32) -> Guard {
    let span = Span::new(device.start.saturating_add(offset), 4);
    Guard { span, held: bits << 16, has_write_mask: 1, is_blank: 0 }
}
