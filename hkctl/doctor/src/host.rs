//! What a running host knows beyond its device tree.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::tree::Tree;

pub struct Host {
    pub tree: Tree,
    /// Of the first CPU, as `/proc/cpuinfo` names them.
    features: Vec<String>,
    pub root_bus: Vec<PciFunction>,
}

pub struct PciFunction {
    /// Such as `00:04.0`.
    pub address: String,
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
        let mut root_bus: Vec<_> =
            functions.filter_map(|entry| on_root_bus(&entry.path())).collect();
        root_bus.sort_by(|a, b| a.address.cmp(&b.address));
        Ok(Self {
            tree: Tree::read(&fdt)?,
            features: features.split_whitespace().map(String::from).collect(),
            root_bus,
        })
    }

    pub fn has(&self, feature: &str) -> bool {
        self.features.iter().any(|present| present == feature)
    }
}

fn on_root_bus(folder: &Path) -> Option<PciFunction> {
    let slot = folder.file_name()?.to_str()?.strip_prefix("0000:00:")?;
    let number = |name| {
        let text = fs::read_to_string(folder.join(name)).ok()?;
        u32::from_str_radix(text.trim().strip_prefix("0x")?, 16).ok()
    };
    Some(PciFunction {
        address: format!("00:{slot}"),
        class: number("class")?,
        vendor: number("vendor")?,
        device: number("device")?,
    })
}
