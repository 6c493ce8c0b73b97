//! Keeps an honest Linux from turning off what the monitor's own devices need.
//!
//! Linux counts the users of each clock, power domain and regulator, and turns it off at zero. So
//! each gets a user that never lets go: a fixed regulator that is always on.

use alloc::format;
use alloc::vec::Vec;

use dtoolkit::model::{DeviceTree, DeviceTreeNode};

use super::node::{self, Phandles, set};
use super::supplies;
use crate::{Plan, Supply};

/// What Linux's command line gets too. The fixed regulators' driver may be a module, which loads
/// after Linux has turned off what is unused.
pub const COMMAND_LINE: &str = "clk_ignore_unused pd_ignore_unused regulator_ignore_unused ";

/// Adds the regulators to the tree, and returns whether any were needed.
pub fn add(tree: &mut DeviceTree, plan: &Plan) -> bool {
    let nodes = node::flatten(tree);
    let phandles = Phandles::new(&nodes);
    let own = nodes.iter().filter(|node| plan.kept_alive.contains(&node.path));
    let (mut always_on, mut regulators) = (Vec::new(), Vec::new());
    for reference in own.flat_map(|node| supplies::of(node.raw, true, &phandles)) {
        let (compatible, property) = match reference.supply {
            Supply::Clock => ("regulator-fixed-clock", "clocks"),
            Supply::PowerDomain => ("regulator-fixed", "power-domains"),
            Supply::Regulator => {
                regulators.push(reference.provider.path.clone());
                ("regulator-fixed", "vin-supply")
            }
            // Linux leaves these as they are while no driver asks for them.
            Supply::Reset | Supply::Phy | Supply::Pins => continue,
        };
        let name = format!("hitchhiker-keeper-{}", always_on.len());
        let mut keeper = DeviceTreeNode::new_unchecked(name.as_str());
        set(&mut keeper, "compatible", compatible);
        set(&mut keeper, "regulator-name", name.as_str());
        set(&mut keeper, "regulator-always-on", Vec::<u8>::new());
        set(&mut keeper, property, reference.entry);
        always_on.push(keeper);
    }
    // A regulator's driver would otherwise start by turning it off.
    for path in regulators {
        if let Some(regulator) = tree.find_node_mut(&path) {
            set(regulator, "regulator-boot-on", Vec::<u8>::new());
        }
    }
    let has_keepers = !always_on.is_empty();
    always_on.into_iter().for_each(|keeper| tree.root.add_child(keeper));
    has_keepers
}
