//! The CPUs' nodes, and how they are started.

use alloc::vec::Vec;

use hk_platform::gic::affinity;

use super::node::{self, Node};
use crate::{Cpu, SpinTable};

pub fn read(nodes: &[Node<'_>]) -> (Vec<Cpu>, Option<SpinTable>) {
    let cpus = || nodes.iter().filter(|node| node.is_type("cpu"));
    let method =
        |node: &'_ Node<'_>| node::strings(node.raw, "enable-method").next().map(Into::into);
    let release = |node: &Node<'_>| {
        let address = node::bytes(node.raw, "cpu-release-addr").map(node::number)?;
        let spins = node::strings(node.raw, "enable-method").eq(["spin-table"]);
        // A zero is left for the boot loader to fill in.
        (spins && address != 0 && address.is_multiple_of(8)).then_some(address)
    };
    let releases: Vec<u64> = cpus().filter_map(release).collect();
    let cpu = |node: &Node<'_>| Cpu {
        affinity: affinity(node::bytes(node.raw, "reg").map_or(0, node::number)),
        other_start: method(node).filter(|method| match releases.is_empty() {
            true => method != "psci",
            false => release(node).is_none(),
        }),
    };
    let cpus = cpus().map(cpu).collect();
    let watchdog = nodes.iter().find(|node| node.is_compatible(&["brcm,bcm2835-pm-wdt"]));
    let watchdog = watchdog.and_then(|node| node.registers.first().copied());
    (cpus, (!releases.is_empty()).then_some(SpinTable { releases, watchdog }))
}
