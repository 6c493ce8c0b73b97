//! What the guest is made of: an initramfs, a root disk, and the files of one boot.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::command::{Run, progress, tool};
use crate::cpio::Archive;
use crate::debian::{Apt, Flavour, Kernel};
use crate::{Machine, Mode, Part, cache, files, root};

/// In every guest. [`Machine::packages`] adds to them.
const PACKAGES: &str = "base-files base-passwd bash bsdutils coreutils dash debianutils diffutils \
    findutils grep gzip iproute2 kexec-tools kmod libpam-modules libpam-runtime login mawk mount \
    ncurses-base netcat-openbsd passwd procps sed strace tar util-linux";

/// What it takes to reach the root disk and the network.
const DRIVERS: &[&str] = &["ext4", "virtio_blk", "virtio_net"];

/// The modules for ext4's checksums, and for hashing programs quickly. Later kernels have them
/// built in.
const HASHES: &[&str] = &["crc32c_generic", "sha2-ce"];

fn script(name: &str) -> PathBuf {
    root().join("xtask/guest").join(name)
}

/// The root disk. Guests share it, and their writes go to a snapshot that ends with the boot.
pub fn root_disk(kernel: &Kernel, extra_packages: &[String]) -> Result<PathBuf> {
    let packages = PACKAGES.split_whitespace().chain(extra_packages.iter().map(String::as_str));
    let packages = Vec::from_iter(BTreeSet::from_iter(packages));
    let maker = script("make-root.sh");
    let name = cache::name("root", (&packages, &kernel.release, files::read(&maker)?));
    let folder = cache::entry(&name, |folder| {
        progress(format_args!("Making a Debian guest of {} packages and theirs", packages.len()));
        let scratch = tempfile::tempdir_in(folder)?;
        let downloads = scratch.path().join("packages");
        Apt::open()?.download_with_dependencies(&packages, &downloads)?;
        let mut make = tool("fakeroot");
        make.arg("sh").arg(&maker).arg(downloads).arg(kernel.modules());
        make.arg(scratch.path().join("tree")).arg(folder.join("root.img")).read().map(drop)
    })?;
    Ok(folder.join("root.img"))
}

/// An initramfs with a static BusyBox as `/bin/sh` and with these modules in `/drivers/`, named
/// so that they sort in the order in which to load them. It has no `/init` yet.
pub fn bare_initramfs(kernel: &Kernel, drivers: &[&str]) -> Result<Archive> {
    let busybox =
        cache::entry("busybox", |folder| Apt::open()?.unpack(&["busybox-static"], folder))?;
    // Unpacked here, because an emulated CPU is slow at it.
    let drivers = cache::entry(&cache::name("drivers", (&kernel.release, drivers)), |folder| {
        let order = if drivers.is_empty() { Vec::new() } else { kernel.load_order(drivers)? };
        for (number, module) in order.iter().enumerate() {
            let copy = folder.join(format!("{number:02}-{}", files::name(module)));
            fs::copy(module, &copy)?;
            tool("xz").arg("--decompress").arg(copy).run()?;
        }
        Ok(())
    })?;

    let mut archive = Archive::default();
    ["dev", "proc", "root", "sys"].into_iter().try_for_each(|name| archive.folder(name))?;
    archive.copy("bin/busybox", &busybox.join("bin/busybox"))?;
    archive.link("bin/sh", "busybox")?;
    for driver in files::list(&drivers)? {
        archive.copy(&format!("drivers/{}", files::name(&driver)), &driver)?;
    }
    Ok(archive)
}

/// Adds the module, the agent and the probes, where `guest/init.sh` looks for them.
pub fn add_recorder(archive: &mut Archive) -> Result<()> {
    add_recorder_for(archive, Flavour::chosen())
}

fn add_recorder_for(archive: &mut Archive, kernel: Flavour) -> Result<()> {
    archive.copy("hitchhiker.ko", &Part::Module.get_for(kernel)?)?;
    archive.copy("usr/sbin/hk-agent", &Part::Agent.get()?)?;
    archive.copy("usr/lib/hitchhiker/probes.o", &Part::Probes.get()?)
}

/// The guest's initramfs. It holds nothing that differs between boots, because the monitor measures
/// it.
pub fn initramfs(machine: &Machine, kernel: &Kernel) -> Result<Vec<u8>> {
    let hashes = HASHES.iter().filter(|module| kernel.has_module(module));
    let of_board = machine.board.soc().map_or(&[][..], |soc| soc.drivers);
    let drivers = Vec::from_iter(hashes.chain(DRIVERS).chain(of_board).copied());
    let mut archive = bare_initramfs(kernel, &drivers)?;
    archive.file("init", &files::read(&script("init.sh"))?, 0o755)?;
    match machine.mode {
        Mode::Protected => {
            add_recorder_for(&mut archive, kernel.flavour)?;
            archive.file("module-parameters", b"\n", 0o644)?;
        }
        Mode::Unprotected => {
            add_recorder_for(&mut archive, kernel.flavour)?;
            archive.file("module-parameters", b"unprotected=1\n", 0o644)?;
            let settings = machine.settings.as_deref().map(files::read).transpose()?;
            archive.file("etc/hitchhiker/settings.toml", &settings.unwrap_or_default(), 0o644)?;
        }
        Mode::External | Mode::MonitorOnly | Mode::Native => {}
    }
    archive.finish()
}

/// The files that the initramfs lays over the root disk.
pub(crate) fn payload(machine: &Machine, interactive: bool) -> Result<Vec<u8>> {
    let mut archive = Archive::default();
    for program in files::list(&Part::Guest.get()?)? {
        archive.copy(&format!("usr/local/bin/{}", files::name(&program)), &program)?;
    }
    archive.copy("opt/hitchhiker/hostile.ko", &Part::Hostile.get_for(machine.kernel)?)?;
    if let Some(recorder) = machine.recorder.as_ref().filter(|_| machine.mode == Mode::External) {
        add_recorder_for(&mut archive, machine.kernel)?;
        archive.file("etc/guest-recorder", recorder.words().as_bytes(), 0o600)?;
    }
    let mut names = BTreeSet::new();
    for file in &machine.copies {
        let name = files::name(file);
        archive.copy(&format!("opt/in/{name}"), file)?;
        ensure!(names.insert(name.clone()), "two files to copy have the name {name}");
    }
    if interactive {
        archive.file("etc/interactive", b"", 0o644)?;
    }
    archive.finish()
}
