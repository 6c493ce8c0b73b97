//! The device tree that Linux gets. It only keeps an honest kernel from trying what stage 2
//! would refuse.

use alloc::format;
use alloc::vec::Vec;

use dtoolkit::model::{DeviceTree, DeviceTreeNode};

use super::node::{self, Range, set};
use super::{Chosen, always_on, pci};
use crate::{Plan, Span, Window};

const IOMMU_PROPERTIES: [&str; 3] = ["iommus", "iommu-map", "iommu-map-mask"];

pub struct LinuxTree {
    tree: DeviceTree,
    keeps_bus_numbers: bool,
    has_keepers: bool,
    /// More properties of `/chosen`.
    uefi: Vec<(&'static str, u64)>,
}

impl LinuxTree {
    /// The firmware's tree, less what the plan withholds and every reference to that.
    pub fn new(mut tree: DeviceTree, plan: &Plan) -> Self {
        let has_keepers = always_on::add(&mut tree, plan);
        for withheld in &plan.withheld {
            let (parent, name) = withheld.name.rsplit_once('/').unwrap_or_default();
            if let Some(parent) = tree.find_node_mut(if parent.is_empty() { "/" } else { parent }) {
                parent.remove_child(name);
            }
        }
        let nodes = node::flatten(&tree);
        let providers =
            nodes.iter().filter(|node| node.has("msi-controller") || node.has("#dma-cells"));
        let providers: Vec<u32> = providers.filter_map(|node| node.phandle()).collect();
        drop_dangling(&mut tree.root, &providers);
        let mut linux = Self { tree, keeps_bus_numbers: false, has_keepers, uefi: Vec::new() };
        linux.reserve("hitchhiker-memory", plan.layout.memory);
        linux.announce_monitor(plan.layout.handoff);
        linux
    }

    /// A tree with nothing but `/chosen`, which sends Linux to UEFI's tables and on to ACPI's.
    pub fn for_uefi(properties: Vec<(&'static str, u64)>) -> Self {
        let mut tree = DeviceTree::default();
        set(&mut tree.root, "#address-cells", 2u32);
        set(&mut tree.root, "#size-cells", 2u32);
        Self { tree, keeps_bus_numbers: false, has_keepers: false, uefi: properties }
    }

    /// Gives one entry of a PCI host's `ranges` the length of `window`.
    pub fn shorten_window(&mut self, path: &str, window: &Window) {
        let Some(host) = self.tree.find_node(path) else { return };
        let parent = path.rsplit_once('/').and_then(|(parent, _)| self.tree.find_node(parent));
        let [parent_cells, _] = node::cell_counts(parent.unwrap_or(&self.tree.root));
        let [child_cells, size_cells] = node::cell_counts(host);
        let mut ranges: Vec<u8> = Vec::new();
        for [child, parent, len] in
            node::entries(host, "ranges", [child_cells, parent_cells, size_cells])
        {
            let entry = pci::window(&Range::new(child, Span::new(0, node::number(len))));
            let is_same = entry.is_low_memory && entry.bus_address == window.bus_address;
            ranges.extend(child.iter().chain(parent));
            ranges.extend(encode(
                if is_same { window.span.len() } else { entry.span.len() },
                size_cells,
            ));
        }
        if let Some(host) = self.tree.find_node_mut(path) {
            set(host, "ranges", ranges);
        }
    }

    /// Replaces the spin-table with the monitor's PSCI.
    pub fn offer_psci(&mut self) {
        let cpus =
            self.tree.find_node_mut("/cpus").into_iter().flat_map(|cpus| cpus.children_mut());
        for cpu in cpus {
            if cpu.remove_property("cpu-release-addr").is_some() {
                set(cpu, "enable-method", "psci");
            }
        }
        let mut psci = DeviceTreeNode::new_unchecked("psci");
        set(&mut psci, "compatible", "arm,psci-1.0");
        set(&mut psci, "method", "smc");
        self.tree.root.add_child(psci);
    }

    /// Tells Linux to leave the PCI buses as they are numbered. It still places BARs and windows.
    pub fn keep_bus_numbers(&mut self) {
        self.keeps_bus_numbers = true;
    }

    /// Keeps Linux from using or even mapping `span`.
    fn reserve(&mut self, name: &str, span: Span) {
        let root = &mut self.tree.root;
        let cells = node::cell_counts(root);
        let mut all = root.remove_child("reserved-memory").unwrap_or_else(|| {
            let mut all = DeviceTreeNode::new_unchecked("reserved-memory");
            set(&mut all, "#address-cells", cells[0] as u32);
            set(&mut all, "#size-cells", cells[1] as u32);
            set(&mut all, "ranges", Vec::<u8>::new());
            all
        });
        let mut reserved = addressed(name, span, cells);
        set(&mut reserved, "no-map", Vec::<u8>::new());
        all.add_child(reserved);
        root.add_child(all);
    }

    /// Tells the module that there is a monitor, and where its handoff pages are.
    fn announce_monitor(&mut self, handoff: Span) {
        let mut monitor = addressed("hitchhiker", handoff, node::cell_counts(&self.tree.root));
        set(&mut monitor, "compatible", hk_abi::linux::COMPATIBLE);
        self.tree.root.add_child(monitor);
    }

    /// Adds `/chosen` as Linux reads it, and flattens the tree.
    pub fn finish(mut self, from_loader: &Chosen) -> Vec<u8> {
        let mut chosen = DeviceTreeNode::new_unchecked("chosen");
        let added = if self.has_keepers { always_on::COMMAND_LINE } else { "" };
        set(&mut chosen, "bootargs", format!("{added}{}", from_loader.command_line).as_str());
        if let Some(console) = &from_loader.console {
            set(&mut chosen, "stdout-path", console.as_str());
        }
        if let Some(initramfs) = from_loader.initramfs {
            set(&mut chosen, "linux,initrd-start", initramfs.start);
            set(&mut chosen, "linux,initrd-end", initramfs.end);
        }
        if from_loader.on_trial {
            set(&mut chosen, hk_abi::image::TRIAL_PROPERTY, Vec::<u8>::new());
        }
        for (name, value) in self.uefi {
            set(&mut chosen, name, value);
        }
        if self.keeps_bus_numbers {
            set(&mut chosen, "linux,pci-probe-only", 1u32);
        }
        for (name, seed) in
            [("rng-seed", &from_loader.rng_seed), ("kaslr-seed", &from_loader.kaslr_seed)]
        {
            if !seed.is_empty() {
                set(&mut chosen, name, seed.as_slice());
            }
        }
        self.tree.root.add_child(chosen);
        self.tree.to_dtb()
    }
}

/// Removes references to an IOMMU, an MSI controller or a DMA engine that is gone. Linux would wait
/// for it for ever.
fn drop_dangling(raw: &mut DeviceTreeNode, providers: &[u32]) {
    let dangles = |&(name, cell): &(&str, usize)| {
        node::cells(raw, name).nth(cell).is_some_and(|to| !providers.contains(&to))
    };
    let dangling: Vec<_> =
        [("msi-parent", 0), ("msi-map", 1), ("dmas", 0)].into_iter().filter(dangles).collect();
    for name in dangling.into_iter().map(|(name, _)| name).chain(IOMMU_PROPERTIES) {
        raw.remove_property(name);
    }
    raw.children_mut().for_each(|child| drop_dangling(child, providers));
}

fn addressed(name: &str, span: Span, [address_cells, size_cells]: [usize; 2]) -> DeviceTreeNode {
    let mut node = DeviceTreeNode::new_unchecked(format!("{name}@{:x}", span.start));
    let reg = encode(span.start, address_cells).chain(encode(span.len(), size_cells));
    set(&mut node, "reg", reg.collect::<Vec<u8>>());
    node
}

fn encode(number: u64, cells: usize) -> impl Iterator<Item = u8> {
    u128::from(number).to_be_bytes().into_iter().skip(16 - 4 * cells)
}
