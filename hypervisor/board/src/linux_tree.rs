//! The device tree that Linux gets. It only keeps an honest kernel from trying what stage 2
//! would refuse.

use alloc::format;
use alloc::vec::Vec;

use dtoolkit::ToPropertyValue;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

use crate::{Chosen, Span, Window, node};

/// Properties that point at the IOMMUs and MSI controllers, which are gone.
const DANGLING: &[&str] =
    &["iommus", "iommu-map", "iommu-map-mask", "msi-map", "msi-map-mask", "msi-parent"];

pub struct LinuxTree(DeviceTree);

impl LinuxTree {
    pub fn new(mut tree: DeviceTree) -> Self {
        drop_dangling(&mut tree.root);
        Self(tree)
    }

    pub fn remove(&mut self, path: &str) {
        let Some((parent, name)) = path.rsplit_once('/') else { return };
        if let Some(parent) = self.0.find_node_mut(if parent.is_empty() { "/" } else { parent }) {
            parent.remove_child(name);
        }
    }

    /// Replaces a PCI host's `ranges`: each entry keeps the length of its window in `kept`, or goes.
    pub fn narrow_windows(&mut self, path: &str, kept: &[Window]) {
        let Some(host) = self.0.find_node(path) else { return };
        let parent = path.rsplit_once('/').and_then(|(parent, _)| self.0.find_node(parent));
        let [parent_cells, _] = node::cell_counts(parent.unwrap_or(&self.0.root));
        let [child_cells, size_cells] = node::cell_counts(host);
        let mut ranges = Vec::new();
        for [child, parent, _] in
            node::entries(host, "ranges", [child_cells, parent_cells, size_cells])
        {
            let is_same = |window: &&Window| {
                window.bus_address == node::number(child)
                    && child.starts_with(&window.space.to_be_bytes())
            };
            if let Some(window) = kept.iter().find(is_same) {
                ranges.extend(child.iter().chain(parent));
                ranges.extend(encode(window.span.len(), size_cells));
            }
        }
        if let Some(host) = self.0.find_node_mut(path) {
            set(host, "ranges", ranges);
        }
    }

    /// Keeps Linux from using or even mapping `span`.
    pub fn reserve(&mut self, name: &str, span: Span) {
        let root = &mut self.0.root;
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
    pub fn announce_monitor(&mut self, handoff: Span) {
        let mut monitor = addressed("hitchhiker", handoff, node::cell_counts(&self.0.root));
        set(&mut monitor, "compatible", hk_abi::linux::COMPATIBLE);
        self.0.root.add_child(monitor);
    }

    /// Adds `/chosen` as Linux reads it, and flattens the tree.
    pub fn finish(mut self, from_loader: &Chosen, seeds: Option<[[u8; 32]; 2]>) -> Vec<u8> {
        let mut chosen = DeviceTreeNode::new_unchecked("chosen");
        set(&mut chosen, "bootargs", from_loader.command_line.as_str());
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
        if let Some([rng_seed, kaslr_seed]) = seeds {
            set(&mut chosen, "rng-seed", rng_seed);
            set(&mut chosen, "kaslr-seed", &kaslr_seed[..8]);
        }
        self.0.root.add_child(chosen);
        self.0.to_dtb()
    }
}

fn drop_dangling(node: &mut DeviceTreeNode) {
    for name in DANGLING {
        node.remove_property(name);
    }
    node.children_mut().for_each(drop_dangling);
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

fn set(node: &mut DeviceTreeNode, name: &str, value: impl ToPropertyValue) {
    node.add_property(DeviceTreeProperty::new_unchecked(name, value));
}
