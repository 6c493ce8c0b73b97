//! Says whether a board can run Hitchhiker, and which promises would hold on it.
//!
//! The board is read and planned by the loader's own code, `hk-board`, so the two cannot disagree.

#![forbid(unsafe_code)]

mod disks;
mod host;
mod limits;
mod text;
mod tree;

use std::path::Path;

use anyhow::{Result, ensure};
use hk_abi::locked::Locked;
use hk_board::{Gic, Plan, Promise};
use hk_platform::setup::UartKind;
use serde::{Serialize, Serializer};

use crate::host::Host;
use crate::tree::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Suitable,
    /// The monitor starts only with `boot.allow_no_smmu`.
    WithoutDmaProtection,
    Unsuitable,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub model: String,
    pub verdict: Verdict,
    /// Why the monitor would not start.
    pub obstacles: Vec<String>,
    #[serde(serialize_with = "by_name")]
    pub promises: [(&'static str, Promise); 4],
    pub cpus: usize,
    /// `None` in a tree that firmware has yet to complete.
    pub memory_bytes: Option<u64>,
    /// How much of it the monitor takes.
    pub set_aside_bytes: u64,
    pub gic_version: Option<u8>,
    /// The kind of UART on which the monitor would print.
    pub console: Option<&'static str>,
    /// Whether an SMMUv3 is enabled.
    pub smmu: bool,
    /// The first of `pci_hosts`.
    pub pci_host: Option<String>,
    /// The PCI hosts on which a log controller can be.
    pub pci_hosts: Vec<String>,
    pub log_controllers: Vec<LogController>,
    pub withheld: Vec<Withheld>,
    pub limits: Vec<Limit>,
}

/// A controller of a class that has a driver.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct LogController {
    /// For the setting `disk.driver`.
    pub driver: &'static str,
    /// For the setting `disk.controller`.
    pub controller: String,
    /// Its `compatible` string, or its PCI vendor and device.
    pub model: String,
}

/// A device that Linux would lose.
#[derive(Debug, Serialize)]
pub struct Withheld {
    pub path: String,
    pub compatible: String,
    pub reason: &'static str,
}

/// A promise that would not hold, or something else to know before installing.
#[derive(Debug, Serialize)]
pub struct Limit {
    /// For scripts.
    pub name: &'static str,
    pub text: &'static str,
}

fn by_name<S: Serializer>(promises: &[(&str, Promise)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(promises.iter().map(|&(name, promise)| (name, text::promise(promise))))
}

/// Examines a flattened device tree: for these settings, or else for any that would work.
pub fn examine_tree(file: &Path, settings: Option<&Locked>) -> Result<Report> {
    Ok(examine(&Tree::read(file)?, None, settings))
}

/// Examines the host whose `/sys` and `/proc` are under `root`.
pub fn examine_host(root: &Path, settings: Option<&Locked>) -> Result<Report> {
    let host = Host::read(root)?;
    ensure!(
        !host.tree.has_monitor(),
        "this host runs under the monitor, which hides part of the board: ask `hkctl status`"
    );
    Ok(examine(&host.tree, Some(&host), settings))
}

fn examine(tree: &Tree, host: Option<&Host>, settings: Option<&Locked>) -> Report {
    let mut board = hk_board::tree::read(&tree.0);
    // Linux wipes the seed that it was given, but leaves the property.
    let has_seed = tree.property("/chosen", "rng-seed").is_some();
    board.probed.entropy = (has_seed || host.is_some_and(|host| host.has("rng"))).then_some(true);
    let (board, plan) = (&board, &Plan::new(&board, settings.unwrap_or(&Locked::DEFAULT)));

    let refusals =
        plan.refusals.iter().filter(|why| settings.is_some() || !why.depends_on_settings());
    let obstacles: Vec<_> = refusals.map(ToString::to_string).collect();
    let withheld = plan.withheld.iter().map(|device| Withheld {
        path: device.name.clone(),
        compatible: device.model.clone(),
        reason: device.reason.text(),
    });
    let pci_hosts: Vec<_> = board.pci_hosts.iter().map(|host| host.name.clone()).collect();
    let promises = plan.promises;
    Report {
        model: board.model.clone(),
        verdict: match (obstacles.is_empty(), promises.dma) {
            (false, _) => Verdict::Unsuitable,
            (true, Promise::Fails) => Verdict::WithoutDmaProtection,
            (true, _) => Verdict::Suitable,
        },
        obstacles,
        promises: [
            ("dma", promises.dma),
            ("loader", promises.loader),
            ("deadline", promises.deadline),
            ("entropy", promises.entropy),
        ],
        cpus: board.cpus.len(),
        memory_bytes: board.memory.iter().map(|bank| bank.len()).reduce(u64::saturating_add),
        set_aside_bytes: plan.layout.memory.len(),
        gic_version: board
            .gic
            .as_ref()
            .map(|gic| if matches!(gic, Gic::V2 { .. }) { 2 } else { 3 }),
        console: board.console.and_then(|uart| UartKind::from_code(uart.kind)).map(UartKind::name),
        smmu: !board.iommus.is_empty(),
        pci_host: pci_hosts.first().cloned(),
        pci_hosts,
        log_controllers: disks::candidates(tree, board, host),
        withheld: withheld.collect(),
        limits: limits::of(tree, board, plan, host),
    }
}
