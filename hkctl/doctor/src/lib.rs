//! Says whether a board can run Hitchhiker, and which promises would hold on it.
//!
//! The board is read by the monitor's own code, `hk-board`, so the two cannot disagree.

#![forbid(unsafe_code)]

mod disks;
mod host;
mod limits;
mod text;
mod tree;

use std::path::Path;

use anyhow::{Result, ensure};
use hk_board::{Board, Gic, Uart};
use serde::Serialize;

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
    pub cpus: usize,
    /// `None` in a tree that firmware has yet to complete.
    pub memory_bytes: Option<u64>,
    pub gic_version: Option<u8>,
    /// The kind of UART on which the monitor would print.
    pub console: Option<&'static str>,
    /// Whether an SMMUv3 is enabled.
    pub smmu: bool,
    /// The PCI host on whose root bus a log controller can be.
    pub pci_host: Option<String>,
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

/// Examines a flattened device tree.
pub fn examine_tree(file: &Path) -> Result<Report> {
    Ok(examine(&Tree::read(file)?, None))
}

/// Examines the host whose `/sys` and `/proc` are under `root`.
pub fn examine_host(root: &Path) -> Result<Report> {
    let host = Host::read(root)?;
    ensure!(
        !host.tree.has_monitor(),
        "this host runs under the monitor, which hides part of the board: ask `hkctl status`"
    );
    Ok(examine(&host.tree, Some(&host)))
}

fn examine(tree: &Tree, host: Option<&Host>) -> Report {
    let board = &Board::discover(&tree.0);
    let obstacles: Vec<_> = board.obstacles().iter().map(ToString::to_string).collect();
    let memory = board.memory.iter().map(|bank| bank.len()).reduce(u64::saturating_add);
    let withheld = board.devices.iter().filter_map(|device| {
        let (path, compatible) = (device.path.clone(), device.compatible.clone());
        Some(Withheld { path, compatible, reason: device.withheld?.text() })
    });
    Report {
        model: board.model.clone(),
        verdict: match (obstacles.is_empty(), limits::guards_dma(board)) {
            (false, _) => Verdict::Unsuitable,
            (true, false) => Verdict::WithoutDmaProtection,
            (true, true) => Verdict::Suitable,
        },
        obstacles,
        cpus: board.cpus.len(),
        memory_bytes: memory,
        gic_version: board
            .gic
            .as_ref()
            .map(|gic| if matches!(gic, Gic::V2 { .. }) { 2 } else { 3 }),
        console: board
            .console
            .map(|uart| if matches!(uart, Uart::Pl011 { .. }) { "PL011" } else { "16550" }),
        smmu: board.smmu.is_some(),
        pci_host: board.pci.as_ref().map(|host| host.path.clone()),
        log_controllers: disks::candidates(tree, board, host),
        withheld: withheld.collect(),
        limits: limits::of(tree, board, host),
    }
}
