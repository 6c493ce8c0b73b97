//! What keeps Linux from making a disk's pins into GPIOs, through which it could talk to the disk
//! itself. Each kind of pin controller lists a group's pins in its own way.

use alloc::vec::Vec;

use hk_platform::setup::Guard;

use super::node::{self, Node, Phandles};
use super::rockchip;
use crate::Span;

/// Their entries start with the offsets of a pad's function, its configuration and its input's choice.
const IMX_CONTROLLERS: &[&str] = &[
    "fsl,imx8mm-iomuxc",
    "fsl,imx8mn-iomuxc",
    "fsl,imx8mp-iomuxc",
    "fsl,imx8mq-iomuxc",
    "fsl,imx91-iomuxc",
    "fsl,imx93-iomuxc",
];
/// Four bits for each pin of banks 1 to 4, and 32 pins to a bank.
const RK3588_PIN_FUNCTIONS: u64 = 0x8000;

/// The guards of a disk's pins, or none unless they cover every pin.
pub fn guards(disk: &Node<'_>, nodes: &[Node<'_>], phandles: &Phandles<'_>) -> Vec<Guard> {
    let of_group = |group| {
        let group = phandles.get(group)?;
        let mut above = nodes.iter().rev().filter(|node| group.is_under(&node.path));
        let controller = above.find(|node| node.has("compatible"))?;
        rk3588(group, controller, phandles).or_else(|| whole_registers(group, controller))
    };
    let groups: Option<Vec<_>> = node::cells(disk.raw, "pinctrl-0").map(of_group).collect();
    groups.unwrap_or_default().concat()
}

fn rk3588(group: &Node<'_>, controller: &Node<'_>, phandles: &Phandles<'_>) -> Option<Vec<Guard>> {
    if !controller.is_compatible(&["rockchip,rk3588-pinctrl"]) || !group.has("rockchip,pins") {
        return None;
    }
    let registers =
        *phandles.get(node::cell(controller.raw, "rockchip,grf")?)?.registers.first()?;
    let of_pin = |[bank, pin, ..]: [u64; 4]| {
        let offset = (bank > 0).then_some(RK3588_PIN_FUNCTIONS + 32 * bank + pin / 4 * 4)?;
        Some(rockchip::hold(registers, offset, 0xf << (4 * (pin % 4))))
    };
    // A pin that is a GPIO anyway, such as a slot's power switch, carries no data.
    let pins =
        node::numbers(group.raw, "rockchip,pins").filter(|&[_, _, function, _]| function != 0);
    pins.map(of_pin).collect()
}

/// For the controllers that have registers for each pin, whose offsets are in the tree.
fn whole_registers(group: &Node<'_>, controller: &Node<'_>) -> Option<Vec<Guard>> {
    let offsets: Vec<u64> = if controller.is_compatible(IMX_CONTROLLERS) {
        let of_pad = |[function, configuration, input, ..]: [u64; 6]| {
            [function, configuration].into_iter().chain((input != 0).then_some(input))
        };
        node::numbers(group.raw, "fsl,pins").flat_map(of_pad).collect()
    } else {
        node::cell(controller.raw, "pinctrl-single,register-width").filter(|&bits| bits == 32)?;
        let cells = node::cell(controller.raw, "#pinctrl-cells")?.min(2) as usize;
        let pins = node::entries(group.raw, "pinctrl-single,pins", [1, cells]);
        pins.map(|[offset, _]| node::number(offset)).collect()
    };
    let base = controller.registers.first().filter(|_| !offsets.is_empty())?.start;
    let word = |offset| Guard::read_only(Span::new(base.saturating_add(offset), 4));
    Some(offsets.into_iter().map(word).collect())
}
