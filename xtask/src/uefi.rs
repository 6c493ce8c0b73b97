//! Debian's edk2 as a machine's firmware, with its variables and its EFI system partition.
//!
//! Both are files in the machine's state, and last from boot to boot.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::command::{Run, tool};
use crate::debian::{self, Suite};
use crate::qemu::{self, quote};
use crate::{Machine, cache, hkctl, tools, tpm};

const TOOLS: &[tools::Package] = &[
    ("fdisk", "sfdisk"),
    ("mtools", "mcopy"),
    ("python3-cryptography", "/usr/lib/python3/dist-packages/cryptography/__init__.py"),
    (
        "python3-importlib-resources",
        "/usr/lib/python3/dist-packages/importlib_resources/__init__.py",
    ),
    ("python3-pefile", "/usr/lib/python3/dist-packages/pefile.py"),
];

const FOLDER: &str = "::/EFI/hitchhiker";
/// The boot entry's program.
pub const IMAGE: &str = "hitchhiker.efi";
/// A label on enrolled keys, which means nothing to the firmware.
pub const KEY_OWNER: &str = "68697463-6868-696b-6572-000000000000";

fn package(path: &str) -> Result<PathBuf> {
    tools::install(TOOLS)?;
    Ok(debian::unpack(Suite::Trixie, &["qemu-efi-aarch64", "python3-virt-firmware"])?.join(path))
}

/// The owner's Secure Boot keys, which all emulated machines share.
pub fn keys() -> Result<PathBuf> {
    let make = |folder: &Path| {
        hkctl()?.args(["secure-boot", "keys"]).arg(folder.join("keys")).read().map(drop)
    };
    Ok(cache::entry("secure-boot", make)?.join("keys"))
}

/// The flash that holds the firmware's variables. At first Secure Boot is on, with the owner's
/// [`keys`] alone, and the only boot entry of ours is for [`IMAGE`].
pub fn variables(machine: &Machine) -> Result<PathBuf> {
    let file = machine.state.join("variables.fd");
    if !file.exists() {
        let mut edit = virt_fw_vars()?;
        edit.arg("--input").arg(package("usr/share/AAVMF/AAVMF_VARS.fd")?);
        // Without the monitor, the firmware starts the kernel, which the owner has not signed.
        if machine.mode.has_monitor() {
            for (option, key) in [("--set-pk", "PK"), ("--add-kek", "KEK"), ("--add-db", "db")] {
                edit.args([option, KEY_OWNER]).arg(keys()?.join(format!("{key}.crt")));
            }
            edit.args(["--secure-boot", "--append-boot-filepath"]);
            edit.arg(format!(r"\EFI\hitchhiker\{IMAGE}"));
        }
        edit.arg("--output").arg(&file).read()?;
    }
    Ok(file)
}

/// The editor of such flash files.
pub fn virt_fw_vars() -> Result<Command> {
    let mut python = tool("/usr/bin/python3");
    python.env("PYTHONPATH", package("usr/lib/python3/dist-packages")?);
    python.args(["-m", "virt.firmware.vars"]);
    Ok(python)
}

/// One of the mtools, on the machine's EFI system partition. Linux knows that as `/dev/vdc1`.
pub fn mtool(machine: &Machine, program: &str) -> Result<Command> {
    tools::install(TOOLS)?;
    let file = partition(machine);
    let on_it = |program| {
        let mut command = tool(program);
        command.arg("-i").arg(format!("{}@@1M", file.display()));
        command
    };
    if !file.exists() {
        File::create(&file)?.set_len(256 << 20)?;
        let table = "printf 'label: gpt\\n1M,254M,uefi\\n' | sfdisk \"$0\"";
        tool("sh").args(["-c", table]).arg(&file).read()?;
        on_it("mformat").args(["-F", "-T", &(254 * 2048).to_string()]).read()?;
        on_it("mmd").args(["::/EFI", FOLDER]).read()?;
    }
    Ok(on_it(program))
}

pub(crate) fn partition(machine: &Machine) -> PathBuf {
    machine.state.join("esp.img")
}

/// Copies a file into the loader's folder.
pub fn put(machine: &Machine, file: &Path, name: &str) -> Result<()> {
    mtool(machine, "mcopy")?.arg("-o").arg(file).arg(format!("{FOLDER}/{name}")).read().map(drop)
}

/// Puts in the loader's folder all that a boot needs.
pub(crate) fn install(
    machine: &Machine,
    [image, kernel, initramfs]: [&Path; 3],
    arguments: &str,
) -> Result<()> {
    let line = initramfs.with_file_name("bootargs.env");
    fs::write(&line, format!("bootargs={arguments}\n"))?;
    [(image, IMAGE), (kernel, "vmlinuz"), (initramfs, "initrd.img"), (&line, "bootargs.env")]
        .into_iter()
        .try_for_each(|(file, name)| put(machine, file, name))
}

pub(crate) fn add_firmware(qemu: &mut Command, machine: &Machine) -> Result<()> {
    let code = quote(&package("usr/share/AAVMF/AAVMF_CODE.secboot.strictnx.fd")?);
    qemu.args(["-drive", &format!("if=pflash,format=raw,readonly=on,file={code}")]);
    let variables = quote(&variables(machine)?);
    qemu.args(["-drive", &format!("if=pflash,format=raw,cache=unsafe,file={variables}")]);
    qemu.args(["-boot", "menu=on,splash-time=0"]);
    tpm::attach(qemu, machine)?;
    if partition(machine).exists() {
        let file = quote(&partition(machine));
        qemu.args(["-drive", &format!("if=none,id=esp,format=raw,cache=unsafe,file={file}")]);
        let socket = "bus=pcie.0,addr=11";
        qemu.args(["-device", &format!("virtio-blk-pci,drive=esp,{socket},{}", qemu::BEHIND_SMMU)]);
    }
    Ok(())
}
