//! Plans a boot on the board, and turns the plan into a report.

use std::path::Path;

use anyhow::{Result, ensure};
use hk_abi::controller::Controller;
use hk_abi::locked::Locked;
use hk_board::{Board, Gic, IommuKind, Plan, Promise, Role, Supply};
use hk_platform::setup::UartKind;

use super::host::Host;
use super::report::{Report, Supplier, Verdict, Withheld};
use super::tree::Tree;
use super::{choice, disks, limits};

pub(super) const UNDER_THE_MONITOR: &str =
    "this host runs under the monitor, which hides part of the board: ask `hkctl status`";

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

/// Examines any board. For a server, `tree` is empty.
pub(super) fn examine(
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
