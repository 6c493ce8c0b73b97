//! A device tree node, with its addresses translated to the CPU's.

use alloc::collections::BTreeMap;
use alloc::format;
use alloc::string::String;
use alloc::vec::Vec;

use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use dtoolkit::{Node as _, Property as _, ToPropertyValue};

use crate::Span;

pub struct Node<'a> {
    pub path: String,
    pub raw: &'a DeviceTreeNode,
    /// The entries of `reg` that the CPU can address.
    pub registers: Vec<Span>,
    /// The addresses that it opens for its children.
    pub ranges: Vec<Range>,
}

/// One entry of a bus's `ranges`.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    /// On PCI, the cell that says which space this is.
    pub space: u32,
    /// Where the range starts, as the bus's devices see it.
    pub bus_address: u64,
    pub span: Span,
}

impl Range {
    pub fn new(child_address: &[u8], span: Span) -> Self {
        let space = child_address.get(..4).map_or(0, number) as u32;
        Self { space, bus_address: number(child_address), span }
    }
}

/// How the children of a node write addresses, and what those mean to the CPU.
struct Bus {
    address_cells: usize,
    size_cells: usize,
    ranges: Vec<Range>,
}

/// Lists the enabled nodes, parents first.
pub fn flatten(tree: &DeviceTree) -> Vec<Node<'_>> {
    let [enabled, _] = by_status(tree);
    enabled
}

/// The enabled nodes, and those that are disabled or lie under one that is.
pub fn by_status(tree: &DeviceTree) -> [Vec<Node<'_>>; 2] {
    let everything = Range { space: 0, bus_address: 0, span: Span::new(0, u64::MAX) };
    let mut nodes = [Vec::new(), Vec::new()];
    visit("", &tree.root, &Bus::of(&tree.root, alloc::vec![everything]), false, &mut nodes);
    nodes
}

fn visit<'a>(
    path: &str,
    parent: &'a DeviceTreeNode,
    bus: &Bus,
    is_disabled: bool,
    nodes: &mut [Vec<Node<'a>>; 2],
) {
    for raw in parent.children() {
        let is_disabled = is_disabled || !is_enabled(raw);
        let path = format!("{path}/{}", raw.name());
        let registers = entries(raw, "reg", [bus.address_cells, bus.size_cells])
            .filter_map(|[address, len]| bus.translate(number(address), number(len)))
            .collect();
        let mut inner = Bus::of(raw, Vec::new());
        inner.ranges = bus.ranges_of(raw, &inner);
        nodes[usize::from(is_disabled)].push(Node {
            path: path.clone(),
            raw,
            registers,
            ranges: inner.ranges.clone(),
        });
        visit(&path, raw, &inner, is_disabled, nodes);
    }
}

fn is_enabled(raw: &DeviceTreeNode) -> bool {
    strings(raw, "status").all(|status| matches!(status, "okay" | "ok"))
}

impl Bus {
    fn of(raw: &DeviceTreeNode, ranges: Vec<Range>) -> Self {
        let [address_cells, size_cells] = cell_counts(raw);
        Self { address_cells, size_cells, ranges }
    }

    fn translate(&self, address: u64, len: u64) -> Option<Span> {
        self.ranges.iter().find_map(|range| {
            let offset = Span::new(range.bus_address, range.span.len()).offset_of(address)?;
            Some(Span::new(range.span.start.checked_add(offset)?, len))
        })
    }

    fn ranges_of(&self, raw: &DeviceTreeNode, inner: &Bus) -> Vec<Range> {
        if bytes(raw, "ranges").is_some_and(<[u8]>::is_empty) {
            return self.ranges.clone();
        }
        entries(raw, "ranges", [inner.address_cells, self.address_cells, inner.size_cells])
            .filter_map(|[child, parent, len]| {
                Some(Range::new(child, self.translate(number(parent), number(len))?))
            })
            .collect()
    }
}

/// How many cells an address and a size take in the children of `raw`.
pub fn cell_counts(raw: &DeviceTreeNode) -> [usize; 2] {
    [("#address-cells", 2), ("#size-cells", 1)]
        .map(|(name, default)| cell(raw, name).unwrap_or(default).min(4) as usize)
}

pub fn bytes<'a>(raw: &'a DeviceTreeNode, name: &str) -> Option<&'a [u8]> {
    raw.property(name)?.value_as().ok()
}

pub fn cell(raw: &DeviceTreeNode, name: &str) -> Option<u32> {
    cells(raw, name).next()
}

pub fn cells<'a>(raw: &'a DeviceTreeNode, name: &str) -> impl Iterator<Item = u32> + use<'a> {
    bytes(raw, name).unwrap_or_default().chunks_exact(4).map(|cell| number(cell) as u32)
}

pub fn strings<'a>(raw: &'a DeviceTreeNode, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let list = bytes(raw, name).unwrap_or_default().split(|&byte| byte == 0);
    list.filter_map(|text| str::from_utf8(text).ok()).filter(|text| !text.is_empty())
}

/// Splits a property into entries, and each entry into fields of so many cells.
pub fn entries<'a, const N: usize>(
    raw: &'a DeviceTreeNode,
    name: &str,
    widths: [usize; N],
) -> impl Iterator<Item = [&'a [u8]; N]> + use<'a, N> {
    let entry_bytes = (4 * widths.iter().sum::<usize>()).max(4);
    let entries = bytes(raw, name).unwrap_or_default().chunks_exact(entry_bytes);
    entries.map(move |mut entry| widths.map(|cells| entry.split_off(..4 * cells).unwrap_or(&[])))
}

/// Splits a property into entries of `N` cells.
pub fn numbers<'a, const N: usize>(
    raw: &'a DeviceTreeNode,
    name: &str,
) -> impl Iterator<Item = [u64; N]> + use<'a, N> {
    entries(raw, name, [1; N]).map(|entry| entry.map(number))
}

/// Which of `nodes` has this phandle.
pub fn position(nodes: &[&Node<'_>], phandle: u64) -> Option<usize> {
    nodes.iter().position(|node| node.phandle().map(u64::from) == Some(phandle))
}

/// The nodes by their phandles.
pub struct Phandles<'a>(BTreeMap<u32, &'a Node<'a>>);

impl<'a> Phandles<'a> {
    pub fn new(nodes: &'a [Node<'a>]) -> Self {
        let mut map = BTreeMap::new();
        // Collecting would sort, which is much code for the loader.
        map.extend(nodes.iter().filter_map(|node| Some((node.phandle()?, node))));
        Self(map)
    }

    pub fn get(&self, phandle: u32) -> Option<&'a Node<'a>> {
        self.0.get(&phandle).copied()
    }
}

/// The low 64 bits of a big-endian number.
pub fn number(field: &[u8]) -> u64 {
    field.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

impl Node<'_> {
    pub fn has(&self, property: &str) -> bool {
        bytes(self.raw, property).is_some()
    }

    pub fn has_registers(&self) -> bool {
        !self.registers.is_empty()
    }

    pub fn phandle(&self) -> Option<u32> {
        cell(self.raw, "phandle")
    }

    pub fn is_compatible(&self, names: &[&str]) -> bool {
        strings(self.raw, "compatible").any(|compatible| names.contains(&compatible))
    }

    pub fn is_type(&self, device_type: &str) -> bool {
        strings(self.raw, "device_type").eq([device_type])
    }

    /// The name without its address, which by convention says what the device is.
    pub fn class(&self) -> &str {
        <&DeviceTreeNode>::name_without_address(&self.raw)
    }

    pub fn is_under(&self, path: &str) -> bool {
        self.path.strip_prefix(path).is_some_and(|rest| rest.starts_with('/'))
    }
}

/// Sets one of a node's properties.
pub fn set(node: &mut DeviceTreeNode, name: &str, value: impl ToPropertyValue) {
    node.add_property(DeviceTreeProperty::new_unchecked(name, value));
}
