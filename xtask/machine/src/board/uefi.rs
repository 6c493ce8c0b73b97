//! `virt` as a server starts: by edk2, with ACPI. The log disk and the network are behind root ports.

use std::process::Command;

use super::virt::Virt;
use super::{Device, Model, TreeEdit};
use crate::Machine;

/// The ranges are those in the AML: the PCI host's windows, and the registers of the power button
/// and the TPM.
const SETTINGS: &str = r#"
store.when_full = "block"
boot.host_id = "any"

[server]
pci_windows = [
    "0000:00-ff 0x10000000-0x3efeffff",
    "0000:00-ff 0x3eff0000-0x3effffff",
    "0000:00-ff 0x8000000000-0xffffffffff",
]
registers = ["0x9080000-0x9080fff", "0xc000000-0xc004fff"]
"#;

pub struct VirtUefi;

impl Model for VirtUefi {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        Virt.assemble(qemu, machine);
        qemu.args(["-machine", "acpi=on"]);
        for device in [
            "pcie-root-port,id=net-port,bus=pcie.0,addr=3,chassis=9,slot=0",
            "pcie-root-port,id=log-port,bus=pcie.0,addr=4,chassis=9,slot=1",
        ] {
            qemu.args(["-device", device]);
        }
    }

    fn socket(&self, device: Device) -> &'static str {
        match device {
            Device::Network => "bus=net-port",
            Device::LogController => "bus=log-port",
            _ => Virt.socket(device),
        }
    }

    fn log_controller(&self) -> Option<&'static str> {
        Some("00:04.0/00.0")
    }

    fn settings(&self) -> Option<&'static str> {
        Some(SETTINGS)
    }

    fn tree_edits(&self, _: &Machine) -> Vec<TreeEdit> {
        Vec::new()
    }
}
