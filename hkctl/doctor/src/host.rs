//! What a running host knows beyond its device tree.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_abi::controller::PciPath;

use crate::tree::Tree;

pub struct Host {
    pub tree: Tree,
    /// Of the first CPU, as `/proc/cpuinfo` names them.
    features: Vec<String>,
    pub pci: Vec<PciFunction>,
    /// If so, the firmware has given Linux EL2.
    pub has_kvm: bool,
}

pub struct PciFunction {
    /// From its root bus.
    pub path: PciPath,
    /// Class, subclass and programming interface.
    pub class: u32,
    pub vendor: u32,
    pub device: u32,
}

impl Host {
    pub fn read(root: &Path) -> Result<Self> {
        let fdt = root.join("sys/firmware/fdt");
        ensure!(
            fdt.exists(),
            "this machine did not boot with a device tree, which the monitor needs; \
             to examine another board, name its tree with --device-tree"
        );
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
            tree: Tree::read(&fdt)?,
            features: features.split_whitespace().map(String::from).collect(),
            pci: folders.iter().filter_map(|folder| pci_function(folder)).collect(),
            has_kvm: root.join("sys/class/misc/kvm").exists(),
        })
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|present| present == feature)
    }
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
    })
}
