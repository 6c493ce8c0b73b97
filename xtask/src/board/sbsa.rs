//! QEMU's `sbsa-ref` server, under Trusted Firmware-A and U-Boot's UEFI, with ACPI.
//!
//! Its RAM starts at 1 TiB. The firmware has no source of randomness and no Secure Boot keys. The
//! built-in AHCI and xHCI controllers are behind no SMMU, so Linux does not get them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};

use super::soc::TEST_GUEST;
use super::{Device, Model, pcie, trusted_firmware};
use crate::command::{Run, progress, tool};
use crate::qemu::quote;
use crate::{Machine, cache, files, tools, u_boot, uefi};

/// The board's settings. The windows are those in its AML.
const SETTINGS: &str = r#"
store.when_full = "block"
boot = { host_id = "any", allow_no_entropy = true }

[server]
pci_windows = [
    "0000:00-ff 0x7fff0000-0x7fffffff",
    "0000:00-ff 0x80000000-0xefffffff",
    "0000:00-ff 0x100000000-0xffffffffff",
]
"#;

/// The files for the secure flash and for the other one.
const FLASHES: [&str; 2] = ["secure.rom", "non-secure.rom"];
const FLASH_BYTES: u64 = 256 << 20;
/// Where the first stage of Trusted Firmware looks for the others.
const PACKAGE_OFFSET: usize = 0x1_2000;

/// Changes to U-Boot's configuration: two commands, and none of what is slow to build or to start.
const CHANGES: &str = "-e CMD_FS_GENERIC -e CMD_PCI -e SYS_PCI_64BIT -e NO_NET -d NET -d VIDEO \
    -d NVME_PCI -d NVME -d TPM -d CMD_DFU -d TOOLS_LIBCRYPTO -d TOOLS_MKEFICAPSULE \
    -d TOOLS_KWBIMAGE --set-val BOOTDELAY -2";

/// Mistakes in the ACPI tables of U-Boot 2025.01: each file, its text, and what that should be.
const CORRECTIONS: [[&str; 3]; 3] = [
    // The root complex does not count its id mappings, so PCI seems to be behind no SMMU.
    [
        "lib/acpi/acpi_table.c",
        "rc = (struct acpi_iort_rc *)node->node_data;",
        "rc = (struct acpi_iort_rc *)node->node_data; node->mapping_count = num_mappings;
         node->mapping_offset = sizeof(*node) + sizeof(*rc);",
    ],
    // The IORT calls the ITS number zero.
    ["arch/arm/lib/gic-v3-its.c", "madt_its(its, dev_seq(dev),", "madt_its(its, 0,"],
    // The GIC's maintenance interrupt is a private one.
    ["arch/arm/dts/qemu-sbsa.dts", "<GIC_SPI 9 ", "<GIC_PPI 9 "],
];

/// Numbers the PCI buses, and starts the program in the loader's folder with Linux's command line.
const BOOT_COMMAND: &str = "pci enum; scsi scan; \
    load scsi 0:1 ${kernel_addr_r} EFI/hitchhiker/bootargs.env; \
    env import -t ${kernel_addr_r} ${filesize}; \
    load scsi 0:1 ${kernel_addr_r} EFI/hitchhiker/hitchhiker.efi; bootefi ${kernel_addr_r}";

pub struct Sbsa;

impl Model for Sbsa {
    fn assemble(&self, qemu: &mut Command, machine: &Machine) {
        qemu.args(["-machine", "sbsa-ref", "-cpu", &machine.cpu_model]);
        qemu.args(["-m", &machine.memory_mib.to_string()]);
        qemu.args(["-global", "bochs-display.romfile="]);
        pcie::add_root_ports(qemu);
    }

    fn socket(&self, device: Device) -> &'static str {
        match device {
            // The machine has its display in the first slot.
            Device::RootDisk => "bus=pcie.0,addr=2.0,multifunction=on",
            Device::PayloadDisk => "bus=pcie.0,addr=2.1",
            _ => pcie::socket(device),
        }
    }

    fn log_controller(&self) -> Option<&'static str> {
        Some(pcie::LOG_BEHIND_ROOT_PORT)
    }

    fn settings(&self) -> Option<&'static str> {
        Some(SETTINGS)
    }
}

/// Adds the two flashes, whose changes end with the boot, and the EFI system partition.
pub(crate) fn add_firmware(qemu: &mut Command, machine: &Machine) -> Result<()> {
    let folder = firmware()?;
    for file in FLASHES.map(|name| quote(&folder.join(name))) {
        qemu.args(["-drive", &format!("if=pflash,format=raw,snapshot=on,file={file}")]);
    }
    // The EFI system partition is on the built-in AHCI, where only the firmware sees it.
    let partition = quote(&uefi::partition(machine));
    qemu.args(["-drive", &format!("if=ide,format=raw,cache=unsafe,file={partition}")]);
    Ok(())
}

/// The machine takes no `-kernel`, so with no monitor the firmware starts Linux as the EFI program.
pub(crate) fn install_linux(
    machine: &Machine,
    kernel: &Path,
    initramfs: &Path,
    arguments: &str,
) -> Result<()> {
    let arguments = format!("initrd=/EFI/hitchhiker/initrd.img {arguments}");
    uefi::install(machine, [kernel, kernel, initramfs], &arguments)
}

fn firmware() -> Result<PathBuf> {
    let inputs = (CHANGES, CORRECTIONS, BOOT_COMMAND, TEST_GUEST);
    cache::entry(&cache::name("sbsa-firmware", inputs), |folder| {
        progress("Building the SBSA machine's firmware, once");
        let scratch = tempfile::tempdir_in(folder)?;
        let source = trusted_firmware::source(scratch.path())?;
        let secure = trusted_firmware::build(&source, "qemu_sbsa", &[], PACKAGE_OFFSET)?;
        let contents = [secure, build_u_boot(scratch.path())?];
        for (name, contents) in FLASHES.into_iter().zip(contents) {
            fs::write(folder.join(name), contents)?;
            File::options().write(true).open(folder.join(name))?.set_len(FLASH_BYTES)?;
        }
        Ok(())
    })
}

fn build_u_boot(scratch: &Path) -> Result<Vec<u8>> {
    tools::install(&[("acpica-tools", "iasl")])?;
    let source = scratch.join("u-boot");
    tool("cp").args(["--archive", "--link"]).arg(u_boot::source()?).arg(&source).run()?;
    for [file, old, new] in CORRECTIONS {
        let text = fs::read_to_string(source.join(file))?;
        ensure!(text.contains(old), "U-Boot's {file} no longer has `{old}`");
        // A new file takes its place, so that the shared source stays as it is.
        files::replace(&source.join(file), text.replace(old, new).as_bytes(), 0o644)?;
    }
    // SMBIOS gives the version to Linux.
    let version = format!("-{TEST_GUEST}");
    let mut changes = Vec::from_iter(CHANGES.split_whitespace());
    changes.extend([
        "--set-str",
        "BOOTCOMMAND",
        BOOT_COMMAND,
        "--set-str",
        "LOCALVERSION",
        &version,
    ]);
    u_boot::build(&source, "qemu-arm-sbsa_defconfig", &changes, scratch)
}
