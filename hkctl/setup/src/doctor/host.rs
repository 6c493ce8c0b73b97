//! What a running host knows beyond its firmware's description.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use hk_abi::controller::{Controller, PciPath};

/// Where Linux shows ACPI's tables.
pub const ACPI_TABLES: &str = "sys/firmware/acpi/tables";

/// What `/proc` and `/sys` show of a running host.
pub struct Host {
    /// The first CPU's features, as `/proc/cpuinfo` names them.
    features: Vec<String>,
    pub pci: Vec<PciFunction>,
    /// Whether Linux has KVM, which shows that the firmware has given it EL2.
    pub has_kvm: bool,
    /// The folders in `/sys/devices` of the disks that Linux is using.
    busy: Vec<PathBuf>,
    /// The folders of all disks and partitions.
    disks: Vec<PathBuf>,
}

pub struct PciFunction {
    /// Its path from its root bus.
    pub path: PciPath,
    folder: PathBuf,
    /// Class, subclass and programming interface.
    pub class: u32,
    pub vendor: u32,
    pub device: u32,
}

impl Host {
    pub fn read(root: &Path) -> Result<Self> {
        let cpuinfo = root.join("proc/cpuinfo");
        let cpus = fs::read_to_string(&cpuinfo);
        let cpus = cpus.with_context(|| format!("cannot read {}", cpuinfo.display()))?;
        let features =
            cpus.lines().find_map(|line| line.strip_prefix("Features")).unwrap_or_default();

        let functions =
            fs::read_dir(root.join("sys/bus/pci/devices")).into_iter().flatten().flatten();
        let mut folders: Vec<_> = functions.map(|entry| entry.path()).collect();
        folders.sort();
        Ok(Self {
            features: features.split_whitespace().map(String::from).collect(),
            pci: folders.iter().filter_map(|folder| pci_function(folder)).collect(),
            has_kvm: root.join("sys/class/misc/kvm").exists(),
            busy: busy_disks(root),
            disks: entries(&root.join("sys/class/block")).collect(),
        })
    }

    /// Whether Linux is using a disk on this controller.
    pub fn uses(&self, controller: Controller) -> bool {
        self.busy.iter().any(|disk| self.is_on(disk, controller))
    }

    /// Whether Linux is using a disk below this folder of `/sys/devices`.
    pub fn uses_a_disk_in(&self, folder: &Path) -> bool {
        self.busy.iter().any(|disk| disk.starts_with(folder))
    }

    /// The size in bytes of the largest disk on this controller.
    pub fn largest_disk(&self, controller: Controller) -> Option<u64> {
        let bytes = |disk: &PathBuf| {
            fs::read_to_string(disk.join("size")).ok()?.trim().parse::<u64>().ok()?.checked_mul(512)
        };
        self.disks.iter().filter(|disk| self.is_on(disk, controller)).filter_map(bytes).max()
    }

    fn is_on(&self, disk: &Path, controller: Controller) -> bool {
        match controller {
            Controller::Pci(path) => self
                .pci
                .iter()
                .any(|function| function.path == path && disk.starts_with(&function.folder)),
            // A platform device's folder is named by its address.
            Controller::Platform(address) => {
                disk.to_string_lossy().contains(&format!("/{address:x}."))
            }
        }
    }

    /// Whether the CPUs have this feature.
    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|present| present == feature)
    }
}

/// The first `len` bytes of a file, or all of a shorter one.
pub fn read_start(path: &Path, len: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(len).read_to_end(&mut bytes).map(|_| bytes)
}

/// The real paths of a folder's entries.
pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.ok()?.path().canonicalize().ok())
}

/// The disks that are mounted, swapped to, or part of a mapped or RAID device.
fn busy_disks(root: &Path) -> Vec<PathBuf> {
    let read = |file: PathBuf| fs::read_to_string(file).unwrap_or_default();
    let uses = read(root.join("proc/self/mountinfo")) + &read(root.join("proc/swaps"));
    let is_busy = |disk: &PathBuf| {
        let name = format!("/dev/{}", disk.file_name().unwrap_or_default().display());
        let number = read(disk.join("dev"));
        uses.split_whitespace().any(|word| word == name || word == number.trim())
            || entries(&disk.join("holders")).next().is_some()
    };
    let mut busy: Vec<_> = entries(&root.join("sys/class/block")).filter(is_busy).collect();
    // An NVMe disk that could have several paths lies in a subsystem, which links to its controllers.
    let is_subsystem =
        |folder: &&Path| folder.parent().is_some_and(|all| all.ends_with("nvme-subsystem"));
    let subsystems = busy.iter().filter_map(|disk| disk.ancestors().find(is_subsystem));
    busy.extend(Vec::from_iter(subsystems.flat_map(entries)));
    busy
}

fn pci_function(folder: &Path) -> Option<PciFunction> {
    // Each function's real folder lies in that of the bridge above it.
    let folder = folder.canonicalize().ok()?;
    let names = folder.iter().filter_map(|name| name.to_str());
    let mut steps = names.filter(|name| PciPath::parse(name).is_some());
    let first = steps.next()?.to_owned();
    let path =
        steps.try_fold(first, |path, step| Some(format!("{path}/{}", step.rsplit(':').next()?)))?;
    let number = |name| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
    };
    Some(PciFunction {
        path: PciPath::parse(&path)?,
        class: number("class")?,
        vendor: number("vendor")?,
        device: number("device")?,
        folder,
    })
}
