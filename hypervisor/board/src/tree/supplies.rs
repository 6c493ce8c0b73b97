//! The clocks, resets, power and pins that a node takes from others.

use alloc::vec::Vec;

use dtoolkit::model::DeviceTreeNode;
use dtoolkit::{Node as _, Property as _};

use super::node::{self, Node, Phandles};
use crate::Supply;

/// Each list of references, and the property by which a provider says how long its entries are.
const LISTS: [(Supply, &str, &str); 5] = [
    (Supply::Clock, "clocks", "#clock-cells"),
    (Supply::Reset, "resets", "#reset-cells"),
    (Supply::PowerDomain, "power-domains", "#power-domain-cells"),
    (Supply::Phy, "phys", "#phy-cells"),
    (Supply::Pins, "pinctrl-0", ""),
];

/// One entry of such a list.
pub struct Reference<'a> {
    pub supply: Supply,
    pub provider: &'a Node<'a>,
    /// The phandle and its arguments.
    pub entry: &'a [u8],
}

/// The node's supplies that software can switch. With `ports`, those of its children too.
pub fn of<'a>(raw: &'a DeviceTreeNode, ports: bool, phandles: &Phandles<'a>) -> Vec<Reference<'a>> {
    let mut found = Vec::new();
    for raw in core::iter::once(raw).chain(raw.children().filter(|_| ports)) {
        let mut read = |supply, name: &str, count: &str| {
            let mut list = node::bytes(raw, name).unwrap_or_default();
            while let Some(provider) =
                list.get(..4).and_then(|to| phandles.get(node::number(to) as u32))
            {
                let arguments = node::cell(provider.raw, count).unwrap_or(0) as usize;
                let Some(entry) = list.split_off(..4 + 4 * arguments) else { break };
                if !is_fixed(provider) {
                    found.push(Reference { supply, provider, entry });
                }
            }
        };
        for (supply, name, count) in LISTS {
            read(supply, name, count);
        }
        for property in raw.properties().filter(|property| property.name().ends_with("-supply")) {
            read(Supply::Regulator, property.name(), "");
        }
    }
    found
}

fn is_fixed(provider: &Node<'_>) -> bool {
    let has_switch = ["gpio", "gpios", "vin-supply"].iter().any(|name| provider.has(name));
    provider.is_compatible(&["fixed-clock", "regulator-fixed"]) && !has_switch
}
