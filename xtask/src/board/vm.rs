//! QEMU's `virt` machine as a cloud gives it out: with no EL2 and no SMMU.

use std::process::Command;

use super::virt::Virt;
use super::{Device, Model};
use crate::Machine;

pub struct Vm;

impl Model for Vm {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        let Machine { gic_version, cpu_model, memory_mib, .. } = machine;
        qemu.args([
            "-machine",
            &format!("virt,virtualization=off,acpi=off,gic-version={gic_version}"),
        ]);
        qemu.args(["-cpu", cpu_model, "-m", &memory_mib.to_string()]);
    }

    fn socket(&self, device: Device) -> &'static str {
        Virt.socket(device)
    }
}
