//! Says whether a board can run Hitchhiker, and which promises would hold on it.
//!
//! The board is read and planned by the loader's own code, `hk-board`, so the two cannot disagree.

mod choice;
mod disks;
mod host;
mod limits;
mod server;
mod suggest;
mod text;
mod tree;

use std::path::Path;

use anyhow::{Result, ensure};
use hk_abi::controller::Controller;
use hk_abi::locked::Locked;
use hk_board::{Board, Gic, IommuKind, Plan, Promise, Role, Supply};
use hk_platform::setup::UartKind;
use serde::{Serialize, Serializer};

use crate::doctor::host::Host;
pub use crate::doctor::server::{SecureBoot, Server, Tpm, examine_server, is_server};
use crate::doctor::tree::Tree;

/// What an unsuitable machine can do instead.
pub const EXTERNAL_RECORDER: &str =
    "An external recorder needs no EL2, SMMU or log disk on this machine: see docs/recorder.md.";

const UNDER_THE_MONITOR: &str =
    "this host runs under the monitor, which hides part of the board: ask `hkctl status`";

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
    pub promises: [(&'static str, Promise); 5],
    pub cpus: usize,
    /// `None` in a tree that firmware has yet to complete.
    pub memory_bytes: Option<u64>,
    /// How much of it the monitor takes.
    pub set_aside_bytes: u64,
    pub gic_version: Option<u8>,
    /// The kind of UART on which the monitor would print.
    pub console: Option<&'static str>,
    /// Whether there is an enabled SMMU of a kind that the monitor drives, and the first one's version.
    pub smmu: bool,
    pub smmu_version: Option<u8>,
    /// The first of `pci_hosts`.
    pub pci_host: Option<String>,
    /// The PCI hosts on which a log controller can be.
    pub pci_hosts: Vec<String>,
    pub log_controllers: Vec<LogController>,
    /// The one that the rest of the report assumes.
    pub log_controller: Option<String>,
    /// What can switch it off or take its pins, and stays under Linux's control.
    pub log_suppliers: Vec<Supplier>,
    /// For the setting `boot.vendor_calls`.
    pub vendor_calls: Vec<String>,
    pub withheld: Vec<Withheld>,
    pub limits: Vec<Limit>,
    /// `None` for a board with a device tree.
    pub server: Option<Server>,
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
    /// Whether the running host has a disk of its own on it.
    pub in_use: bool,
    /// The size of the largest disk that the running host finds on it.
    pub disk_bytes: Option<u64>,
    #[serde(skip)]
    pub place: Controller,
}

impl LogController {
    fn new(driver: &'static str, place: Controller, model: String) -> Self {
        Self {
            driver,
            controller: place.to_string(),
            model,
            in_use: false,
            disk_bytes: None,
            place,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Supplier {
    pub supply: &'static str,
    pub path: String,
}

/// A device that Linux would lose.
#[derive(Debug, Serialize)]
pub struct Withheld {
    pub path: String,
    pub compatible: String,
    pub reason: &'static str,
    /// `disk`, `bus` or `network`, if it is one of those.
    pub role: Option<&'static str>,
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
    let tree = Tree::read(file)?;
    Ok(examine(hk_board::tree::read(&tree.0), &tree, None, settings))
}

/// Examines the host whose `/sys` and `/proc` are under `root`.
pub fn examine_host(root: &Path, settings: Option<&Locked>) -> Result<Report> {
    let fdt = root.join("sys/firmware/fdt");
    ensure!(
        fdt.exists(),
        "this is no Arm machine with a device tree or ACPI; \
         to examine another board, name its tree with --device-tree"
    );
    let (tree, host) = (Tree::read(&fdt)?, Host::read(root)?);
    ensure!(!tree.has_monitor(), UNDER_THE_MONITOR);
    Ok(examine(hk_board::tree::read(&tree.0), &tree, Some(&host), settings))
}

/// A server's `tree` is empty.
fn examine(
    mut board: Board,
    tree: &Tree,
    host: Option<&Host>,
    settings: Option<&Locked>,
) -> Report {
    // Linux wipes the seed that it was given, but leaves the property.
    let has_seed = tree.property("/chosen", "rng-seed").is_some();
    let has_rndr = host.is_some_and(|host| host.has("rng"));
    board.probed.entropy = board.probed.entropy.or((has_seed || has_rndr).then_some(true));
    let board = &board;
    let mut log_controllers = disks::candidates(tree, board, host);
    for found in &mut log_controllers {
        found.in_use = host.is_some_and(|host| host.uses(found.place));
        found.disk_bytes = host.and_then(|host| host.largest_disk(found.place));
    }
    let (plan, place) = &match settings {
        Some(settings) => (Plan::new(board, settings), Some(settings.controller())),
        None => {
            let (plan, found) = choice::best(board, &log_controllers);
            (plan, found.map(|found| found.place))
        }
    };

    let refusals =
        plan.refusals.iter().filter(|why| settings.is_some() || !why.depends_on_settings());
    let mut obstacles: Vec<_> = refusals.map(ToString::to_string).collect();
    // Only a running host shows what is on PCI.
    let is_absent = |place: &Controller| {
        let is_listed = log_controllers.iter().any(|found| found.place == *place);
        host.is_some() && matches!(place, Controller::Pci(_)) && !is_listed
    };
    if plan.log_controller.is_none() || place.as_ref().is_some_and(is_absent) {
        obstacles.push(match place {
            Some(place) => format!("there is no log controller at {place}"),
            None => "no controller here has a driver that could carry the log".into(),
        });
    }
    if tree.firmware_keeps_el2() && !host.is_some_and(|host| host.has_kvm) {
        obstacles.push("Qualcomm's stock firmware keeps EL2 for a hypervisor of its own".into());
    }
    let role = |name: &String| match board.devices.iter().find(|device| device.name == *name) {
        Some(device) => role_name(device.role),
        None => role_name(Role::Bus),
    };
    let supplier = |found: &hk_board::Supplier| Supplier {
        supply: supply_name(found.supply),
        path: found.name.clone(),
    };
    let withheld = plan.withheld.iter().map(|device| Withheld {
        path: device.name.clone(),
        compatible: device.model.clone(),
        reason: device.reason.text(),
        role: role(&device.name),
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
            ("log_disk", choice::log_disk(board, plan)),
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
        smmu_version: board.iommus.first().map(|iommu| match iommu.kind {
            IommuKind::SmmuV1 => 1,
            IommuKind::SmmuV2 | IommuKind::Mmu500 => 2,
            IommuKind::SmmuV3 => 3,
        }),
        pci_host: pci_hosts.first().cloned(),
        pci_hosts,
        log_controller: place.map(|place| place.to_string()),
        log_controllers,
        log_suppliers: plan.log_suppliers.iter().map(supplier).collect(),
        vendor_calls: tree.scmi_calls().iter().map(|id| format!("{id:#x}")).collect(),
        withheld: withheld.collect(),
        limits: limits::of(tree, board, plan, host, settings),
        server: None,
    }
}

fn role_name(role: Role) -> Option<&'static str> {
    match role {
        Role::Disk => Some("disk"),
        Role::Bus => Some("bus"),
        Role::Network => Some("network"),
        Role::Doorbell | Role::Other => None,
    }
}

fn supply_name(supply: Supply) -> &'static str {
    match supply {
        Supply::Clock => "clock",
        Supply::Reset => "reset",
        Supply::PowerDomain => "power domain",
        Supply::Regulator => "regulator",
        Supply::Phy => "PHY",
        Supply::Pins => "pins",
    }
}
