//! The machines that QEMU plays. Each says what it is made of and where its devices plug in, and
//! [`crate::qemu`] adds the software and the disks, which are the same on all of them.

mod pcie;
pub mod tree;
mod uefi;
mod virt;

use std::process::Command;

use anyhow::Result;

pub use self::pcie::LogPlace;
use self::tree::DeviceTree;
use crate::Machine;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Board {
    /// QEMU's `virt`, with every device on its one root bus.
    Virt,
    /// The same with a second PCI host, and with devices behind root ports.
    VirtPcie(LogPlace),
    /// `virt` under edk2, with ACPI and Secure Boot. Every [`crate::Loader`] is that firmware.
    VirtUefi,
}

impl Board {
    pub(crate) fn is_uefi(self) -> bool {
        self.model().server_settings().is_some()
    }

    pub(crate) fn model(&self) -> &dyn Model {
        match self {
            Self::Virt => &virt::Virt,
            Self::VirtPcie(place) => place,
            Self::VirtUefi => &uefi::VirtUefi,
        }
    }
}

/// The devices that every guest has.
#[derive(Clone, Copy)]
pub(crate) enum Device {
    RootDisk,
    PayloadDisk,
    Network,
    LogController,
    ScriptPort,
}

pub(crate) trait Model {
    /// Adds the machine itself: its CPUs, memory, buses and own devices.
    fn assemble(&self, qemu: &mut Command, machine: &Machine);

    /// The options of `-device` that plug this device in.
    fn socket(&self, device: Device) -> &'static str;

    /// The value for the setting `disk.controller`, unless its default is right.
    fn log_controller(&self) -> Option<&'static str> {
        None
    }

    /// If the machine starts by UEFI, the settings that its signed image cannot do without.
    fn server_settings(&self) -> Option<&'static str> {
        None
    }

    /// What QEMU's own device tree needs in order to describe this machine.
    fn tree_edits(&self, machine: &Machine) -> Vec<TreeEdit>;
}

/// A change to the device tree that the machine starts with.
pub type TreeEdit = fn(&mut DeviceTree) -> Result<()>;
