//! `virt` as a server starts: by edk2, with ACPI. The log disk and the network are behind root
//! ports, and a second PCI host has another network card.

use std::process::Command;

use super::virt::Virt;
use super::{Device, Model, pcie};
use crate::Machine;

/// The ranges are those in the AML: the PCI windows, and the registers of the power button and the
/// TPM. QEMU's hosts share their windows, which its AML divides by the devices that are there. So the
/// second host is given a part that is wide enough for any, and the log takes the end of the first's.
const SETTINGS: &str = r#"
store.when_full = "block"
boot.host_id = "any"

[server]
pci_windows = [
    "0000:00-7f 0x10000000-0x3efeffff",
    "0000:00-7f 0x3eff0000-0x3effffff",
    "0000:00-7f 0x8000000000-0xffffffffff",
    "0000:80-ff 0x10000000-0x1fffffff",
]
registers = ["0x9080000-0x9080fff", "0xc000000-0xc004fff"]
"#;

pub struct VirtUefi;

impl Model for VirtUefi {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        Virt.assemble(qemu, machine);
        qemu.args(["-machine", "acpi=on"]);
        pcie::add_root_ports(qemu);
        pcie::add_second_host(qemu, 0x13);
        qemu.args(["-device", "pcie-root-port,id=igb-port,bus=second,addr=1,chassis=9,slot=2"]);
        pcie::add_igb(qemu);
    }

    fn socket(&self, device: Device) -> &'static str {
        pcie::socket(device)
    }

    fn log_controller(&self) -> Option<&'static str> {
        Some(pcie::LOG_BEHIND_ROOT_PORT)
    }

    fn settings(&self) -> Option<&'static str> {
        Some(SETTINGS)
    }
}
