//! The machines that QEMU plays. Each says what it is made of and where its devices plug in, and
//! [`crate::qemu`] adds the software and the disks, which are the same on all of them.

mod pcie;
pub(crate) mod rme;
pub(crate) mod sbsa;
mod soc;
pub mod tree;
mod trusted_firmware;
mod uefi;
mod virt;
mod vm;

use std::process::Command;

use anyhow::Result;

pub use self::pcie::LogPlace;
use self::soc::Soc;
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
    /// QEMU's `sbsa-ref` server, under TF-A and U-Boot's UEFI, with ACPI. The same goes for it.
    Sbsa,
    /// `virt` with the Realm extension, under TF-A. It has its own CPU, monitor and way to boot.
    Rme,
    /// A cloud's virtual machine, with no EL2, SMMU or log disk. An external recorder keeps its log.
    Vm,
    /// QEMU's models of real boards, which have their own CPUs and keep the log on an SD card.
    Raspi4b,
    Imx8mp,
    Versal,
}

impl Board {
    pub(crate) fn is_uefi(self) -> bool {
        matches!(self, Self::VirtUefi | Self::Sbsa)
    }

    pub(crate) fn model(&self) -> &dyn Model {
        match self {
            Self::Virt => &virt::Virt,
            Self::VirtPcie(place) => place,
            Self::VirtUefi => &uefi::VirtUefi,
            Self::Sbsa => &sbsa::Sbsa,
            Self::Rme => &rme::Rme,
            Self::Vm => &vm::Vm,
            Self::Raspi4b => &soc::RASPI4B,
            Self::Imx8mp => &soc::IMX8MP,
            Self::Versal => &soc::VERSAL,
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

    /// The settings without which the monitor would not start on it.
    fn settings(&self) -> Option<&'static str> {
        None
    }

    /// Itself, if it is the model of a real board.
    fn soc(&self) -> Option<&Soc> {
        None
    }

    /// What QEMU's own device tree needs in order to describe this machine.
    fn tree_edits(&self, machine: &Machine) -> Vec<TreeEdit>;
}

/// A change to the device tree that the machine starts with.
pub type TreeEdit = fn(&mut DeviceTree) -> Result<()>;
