//! Reads a flattened device tree. `dtoolkit`'s own reader refuses names over 31 characters, which
//! many boards' trees have, and recurses without a limit.

use alloc::vec::Vec;
use core::ffi::CStr;

use dtoolkit::memreserve::MemoryReservation;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};

const MAGIC: usize = 0xd00d_feed;
const BEGIN_NODE: usize = 1;
const END_NODE: usize = 2;
const PROPERTY: usize = 3;
const NOP: usize = 4;

/// As in Linux.
const MAX_DEPTH: usize = 64;

/// Reads a tree, or returns `None` if it is malformed. Bytes after its end are ignored.
pub fn parse(blob: &[u8]) -> Option<DeviceTree> {
    word(blob, 0).filter(|&magic| magic == MAGIC)?;
    let blob = blob.get(..word(blob, 4)?)?;
    let block = |header_field| blob.get(word(blob, header_field)?..);
    let mut tree = DeviceTree::new();
    tree.root = root(block(8)?, block(12)?)?;
    let numbers =
        block(16)?.as_chunks().0.as_chunks().0.iter().map(|pair| pair.map(u64::from_be_bytes));
    let listed = numbers.take_while(|&[address, len]| (address, len) != (0, 0));
    tree.memory_reservations =
        listed.map(|[address, len]| MemoryReservation::new(address, len)).collect();
    Some(tree)
}

fn root(mut structure: &[u8], strings: &[u8]) -> Option<DeviceTreeNode> {
    let mut open: Vec<DeviceTreeNode> = Vec::new();
    loop {
        let payload = match word(structure, 0)? {
            BEGIN_NODE if open.len() < MAX_DEPTH => {
                let name = text(structure, 4)?;
                open.push(DeviceTreeNode::new_unchecked(name));
                name.len() + 1
            }
            END_NODE => {
                let node = open.pop()?;
                let Some(parent) = open.last_mut() else { return Some(node) };
                parent.add_child(node);
                0
            }
            PROPERTY => {
                let value = structure.get(12..)?.get(..word(structure, 4)?)?;
                let name = text(strings, word(structure, 8)?)?;
                open.last_mut()?.add_property(DeviceTreeProperty::new_unchecked(name, value));
                8 + value.len()
            }
            NOP => 0,
            _ => return None,
        };
        structure = structure.get(4 + payload.next_multiple_of(4)..)?;
    }
}

fn word(bytes: &[u8], offset: usize) -> Option<usize> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?) as usize)
}

fn text(bytes: &[u8], offset: usize) -> Option<&str> {
    CStr::from_bytes_until_nul(bytes.get(offset..)?).ok()?.to_str().ok()
}
