//! What the plan would accept on a server, although Linux or the log would then fail.

use std::path::Path;

use hk_abi::controller::Controller;
use hk_abi::inventory::Range;
use hk_board::Span;

use super::inventory::Inventory;
use crate::doctor::Report;
use crate::doctor::host::Host;

/// A bridge forwards addresses in units of this size.
const SMALLEST_WINDOW: u64 = 1 << 20;

/// The reasons why this server is unsuitable. `listed` is the part of the `inventory` that the
/// settings list.
pub fn of(
    report: &Report,
    root: &Path,
    inventory: &Inventory,
    listed: &[Range],
    host: &Host,
) -> Vec<String> {
    let is_lost = |name: &str| report.withheld.iter().any(|lost| lost.path == name);
    let devices = inventory.devices.iter().filter(|device| is_lost(&device.path));
    let mut lost =
        Vec::from_iter(devices.map(|device| (device.path.clone(), device.folder.clone())));
    let mut obstacles = Vec::new();
    for windows in inventory.windows.chunk_by(|a, b| root_bus(a) == root_bus(b)) {
        let name = format!("pci{:04x}:{:02x}", windows[0].segment, windows[0].first_bus);
        if is_lost(&name) || !report.pci_hosts.contains(&name) {
            lost.extend(root.join("sys/devices").join(&name).canonicalize().map(|it| (name, it)));
        } else if let Some(window) = windows.iter().find(|window| !is_listed(window, listed)) {
            obstacles.push(format!("server.pci_windows lacks \"{window}\""));
        }
    }
    for (name, _) in lost.iter().filter(|(_, folder)| host.uses_a_disk_in(folder)) {
        obstacles.push(format!("Linux is using a disk on {name}, which it would lose"));
    }

    if let Some(log) = report.assumed_controller() {
        if log.in_use {
            obstacles.push(format!("Linux is using a disk on the log controller, {}", log.place));
        }
        if !listed.iter().any(|window| has_room_for(log.place, window)) {
            obstacles.push(format!("the PCI host of {} has no 32-bit window for it", log.place));
        }
    }
    obstacles
}

fn root_bus(window: &Range) -> (u16, u16) {
    (window.segment, window.first_bus)
}

fn is_listed(window: &Range, listed: &[Range]) -> bool {
    let span = |range: &Range| Span::new(range.start, range.len);
    window.len == 0
        || listed.iter().any(|range| range.is_window() && span(range).covers(span(window)))
}

fn has_room_for(controller: Controller, window: &Range) -> bool {
    let Controller::Pci(path) = controller else { return true };
    window.is_window()
        && root_bus(window) == (path.segment, path.bus.into())
        && window.len >= SMALLEST_WINDOW
        && Span::new(window.bus_address, window.len).end <= 1 << 32
}
