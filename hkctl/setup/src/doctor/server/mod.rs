//! A running server, which UEFI has started and ACPI describes.

mod inventory;
mod limits;
mod obstacles;
mod secure_boot;
mod tpm;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_abi::inventory::{MAX_RANGES, Range};
use hk_abi::linux::ACPI_SIGNATURE;
use hk_board::acpi::{Acpi, MAX_BYTES, WITHHELD_TABLES};
use hk_board::tree::DeviceTree;
use hk_settings::Settings;

use self::inventory::Inventory;
pub use self::secure_boot::SecureBoot;
pub use self::tpm::Tpm;
use crate::doctor::examine::{UNDER_THE_MONITOR, examine};
use crate::doctor::host::{ACPI_TABLES, Host, entries, read_start};
use crate::doctor::tree::Tree;
use crate::doctor::{Report, Server, Verdict, Withheld};

const NOT_LISTED: &str = "server.registers does not list it";

/// Whether the machine whose `/sys` is under `root` is an Arm machine that has booted with ACPI.
pub fn is_server(root: &Path) -> bool {
    root.join(ACPI_TABLES).join("GTDT").exists()
}

/// Examines the server whose `/sys` and `/proc` are under `root`: for these settings, or else for
/// any that would work.
pub fn examine_server(root: &Path, settings: Option<&Settings>) -> Result<Report> {
    let acpi = read_tables(root)?;
    ensure!(acpi.table(&ACPI_SIGNATURE).is_none(), UNDER_THE_MONITOR);
    let (inventory, host) = (Inventory::read(root)?, Host::read(root)?);
    let listed =
        settings.map_or_else(|| inventory.ranges(), |settings| settings.server.inventory());
    let mut board = acpi.board(&listed)?;
    let (secure_boot, other_keys) = SecureBoot::read(root);
    let (tpm, tpm_call) = Tpm::read(root);
    board.probed.entropy = (tpm != Tpm::None).then_some(true);
    board.memory.clone_from(&inventory.memory);
    board.probed.locked_loader = secure_boot.is_open().then_some(false);

    let (no_tree, locked) = (Tree(DeviceTree::new()), settings.map(Settings::locked));
    let mut report = examine(board, &no_tree, Some(&host), locked.as_ref());
    name_losses(&mut report, &inventory, &listed);
    report.obstacles.extend(obstacles::of(&report, root, &inventory, &listed, &host));
    if !report.obstacles.is_empty() {
        report.verdict = Verdict::Unsuitable;
    }

    let is_kept =
        |range: &&Range| report.withheld.iter().all(|lost| range.bus_master() != Some(&lost.path));
    let (windows, registers): (Vec<&Range>, _) =
        listed.iter().filter(is_kept).partition(|range| range.is_window());
    ensure!(
        windows.len().max(registers.len()) <= MAX_RANGES,
        "this server has more than the {MAX_RANGES} PCI windows or ranges of registers that the settings can list"
    );
    let lost = WITHHELD_TABLES.iter().filter(|(table, _)| acpi.table(&table.0).is_some());
    report.vendor_calls.extend(tpm_call.map(|id| format!("{id:#x}")));
    let server = Server {
        tpm,
        secure_boot,
        other_keys,
        pci_windows: windows.iter().map(ToString::to_string).collect(),
        registers: registers.iter().map(ToString::to_string).collect(),
        lost_features: lost.map(|&(_, feature)| feature).collect(),
    };
    let own = limits::of(&server, |name| report.limits.iter().any(|limit| limit.name == name));
    report.limits.retain(|limit| !limits::REPLACED.contains(&limit.name));
    report.limits.splice(..0, own);
    Ok(Report { server: Some(server), ..report })
}

fn read_tables(root: &Path) -> Result<Acpi> {
    let table = |path: PathBuf| {
        let table = read_start(&path, MAX_BYTES as u64 + 1);
        table.with_context(|| format!("cannot read {}, which takes root", path.display()))
    };
    let files = entries(&root.join(ACPI_TABLES)).filter(|path| path.is_file());
    Ok(Acpi::new(files.map(table).collect::<Result<_>>()?)?)
}

/// Adds the devices that the settings do not list to those withheld, and gives each its id. The
/// plan knows neither.
fn name_losses(report: &mut Report, inventory: &Inventory, listed: &[Range]) {
    for device in &inventory.devices {
        let is_listed = listed.iter().any(|range| range.start == device.registers[0].start);
        match report.withheld.iter_mut().find(|lost| lost.path == device.path) {
            Some(lost) => lost.compatible.clone_from(&device.id),
            None if is_listed => {}
            None => report.withheld.push(Withheld {
                path: device.path.clone(),
                compatible: device.id.clone(),
                reason: device.hazard.unwrap_or(NOT_LISTED),
                role: None,
            }),
        }
    }
}
