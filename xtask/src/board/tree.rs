//! Edits the device tree that QEMU makes for a machine.

use std::fs;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
pub use dtoolkit::memreserve::MemoryReservation;
use dtoolkit::model::DeviceTreeProperty;
pub use dtoolkit::model::{DeviceTree, DeviceTreeNode};
use dtoolkit::{Node, Property, ToPropertyValue};

use crate::command::{Run, tool};
use crate::files;
use crate::qemu::quote;

/// A change to the device tree that the machine starts with.
pub type TreeEdit = fn(&mut DeviceTree) -> Result<()>;

/// Has the machine start with an edited tree, kept in `file`. The command line must be complete,
/// because the tree also names what QEMU loads.
pub(crate) fn edit(qemu: &mut Command, edits: &[TreeEdit], file: &Path) -> Result<()> {
    if edits.is_empty() {
        return Ok(());
    }
    let mut tree = dump(qemu, file)?;
    edits.iter().try_for_each(|edit| edit(&mut tree))?;
    fs::write(file, tree.to_dtb())?;
    qemu.arg("-dtb").arg(file);
    Ok(())
}

/// The tree that QEMU makes for this command line. It is left in `file` too.
pub(crate) fn dump(qemu: &Command, file: &Path) -> Result<DeviceTree> {
    let mut dump = tool(&qemu.get_program().to_string_lossy());
    dump.args(qemu.get_args()).args(["-machine", &format!("dumpdtb={}", quote(file))]).read()?;
    read(file)
}

pub(crate) fn read(file: &Path) -> Result<DeviceTree> {
    hk_board::tree::parse(&files::read(file)?)
        .with_context(|| format!("{file:?} is not a device tree"))
}

/// Adds a property, or replaces it.
pub fn set(node: &mut DeviceTreeNode, name: &str, value: impl ToPropertyValue) {
    node.add_property(DeviceTreeProperty::new_unchecked(name, value));
}

pub fn cells(node: &DeviceTreeNode, name: &str) -> Result<Vec<u32>> {
    let property = node.property(name).with_context(|| format!("{} has no {name}", node.name()))?;
    Ok(property.value_as()?)
}

/// The number in the first two cells.
pub fn wide(cells: &[u32]) -> u64 {
    u64::from(cells[0]) << 32 | u64::from(cells[1])
}

/// A number as two cells.
pub fn split(number: u64) -> [u32; 2] {
    [(number >> 32) as u32, number as u32]
}

/// A `reg` property, with two cells each for the address and the size.
pub fn reg(range: Range<u64>) -> Vec<u32> {
    [split(range.start), split(range.end - range.start)].concat()
}
