//! The nodes of PCI hosts that are built on Synopsys's DesignWare core.

use alloc::vec::Vec;

use hk_platform::PAGE;
use hk_platform::pci::requesters;

use super::node::{self, Node};
use crate::{DesignWare, Span};

/// Hosts whose drivers need no more of the core than the filter allows, and whose iATU sees the
/// CPU's own addresses.
const PLAIN: &[&str] =
    &["rockchip,rk3568-pcie", "fsl,imx8mq-pcie", "fsl,imx8mm-pcie", "fsl,imx8mp-pcie"];
/// The same, with a table of stream ids among the core's registers.
const LAYERSCAPE: &[&str] = &[
    "fsl,ls1012a-pcie",
    "fsl,ls1028a-pcie",
    "fsl,ls1043a-pcie",
    "fsl,ls1046a-pcie",
    "fsl,ls1088a-pcie",
    "fsl,ls2080a-pcie",
    "fsl,ls2088a-pcie",
];

pub fn read(nodes: &[Node<'_>]) -> Vec<DesignWare> {
    let hosts = nodes.iter().filter(|node| node.is_type("pci") && node.has_registers());
    hosts.zip(0..).filter_map(|(node, index)| host(node, index)).collect()
}

/// Reads a DesignWare host, if the filter can guard it.
pub fn host(node: &Node<'_>, index: u16) -> Option<DesignWare> {
    if !node.is_compatible(PLAIN) && !node.is_compatible(LAYERSCAPE) {
        return None;
    }
    let named = |wanted: &[&str]| {
        let index = node::strings(node.raw, "reg-names").position(|name| wanted.contains(&name))?;
        let is_whole = |span: &Span| span.len() >= PAGE && *span == span.pages();
        node.registers.get(index).copied().filter(is_whole)
    };
    let [first, last] = node::numbers(node.raw, "bus-range").next().unwrap_or([0, 255]);
    // The filter looks for the iATU only where Linux does by default.
    if first > last || last > 255 || named(&["atu"]).is_some() {
        return None;
    }
    Some(DesignWare {
        name: node.path.clone(),
        segment: node::cell(node.raw, "linux,pci-domain").map_or(index, |domain| domain as u16),
        dbi: named(&["dbi", "regs"])?,
        configuration: named(&["config"])?,
        requesters: requesters(first, last),
        windows: node.ranges.iter().map(|range| range.span).collect(),
        stream_table_is_fixed: node.is_compatible(LAYERSCAPE),
    })
}
