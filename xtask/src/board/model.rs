//! What each board must say about itself.

use std::process::Command;

use super::tree::TreeEdit;
use crate::Machine;

/// The devices that every guest has.
#[derive(Clone, Copy)]
pub(crate) enum Device {
    RootDisk,
    PayloadDisk,
    Network,
    LogController,
    ScriptPort,
}

/// How QEMU plays one board.
pub(crate) trait Model {
    /// Adds the machine itself: its CPUs, memory, buses and own devices.
    fn assemble(&self, qemu: &mut Command, machine: &Machine);

    /// The options of `-device` that plug this device in.
    fn socket(&self, device: Device) -> &'static str;

    /// The value for the setting `disk.controller`, unless its default is right.
    fn log_controller(&self) -> Option<&'static str> {
        None
    }

    /// The settings without which the monitor would not start on it.
    fn settings(&self) -> Option<&'static str> {
        None
    }

    /// What QEMU's own device tree needs in order to describe this machine.
    fn tree_edits(&self, _machine: &Machine) -> Vec<TreeEdit> {
        Vec::new()
    }
}
