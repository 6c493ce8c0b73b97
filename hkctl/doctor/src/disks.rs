//! Which controllers could carry the log disk.

use hk_abi::controller::Controller;
use hk_board::{Board, Device};

use crate::LogController;
use crate::host::{Host, PciFunction};
use crate::tree::Tree;

/// Parts of the `compatible` strings of controllers that have a standard class's registers.
/// Freescale's eSDHC and Synopsys's older `dw-mshc` look alike by name, and do not.
const DRIVERS: [(&str, &str); 4] =
    [("ahci", "ahci"), ("sdhci", "sdhci"), ("dwcmshc", "sdhci"), ("bcm2711-emmc2", "sdhci")];

pub fn candidates(tree: &Tree, board: &Board, host: Option<&Host>) -> Vec<LogController> {
    let is_ecam = |function: &&PciFunction| {
        board.pci_hosts.iter().any(|host| host.segment == function.path.segment)
    };
    let functions = host.iter().flat_map(|host| &host.pci).filter(is_ecam);
    let platform = board.devices.iter().filter_map(|device| on_platform(tree, device));
    functions.filter_map(on_pci).chain(platform).collect()
}

fn on_pci(function: &PciFunction) -> Option<LogController> {
    let driver = match function.class {
        0x01_0802 => "nvme",
        0x01_0601 => "ahci",
        0x08_0501 => "sdhci",
        _ => return None,
    };
    let model = format!("{:04x}:{:04x}", function.vendor, function.device);
    Some(LogController::new(driver, Controller::Pci(function.path), model))
}

fn on_platform(tree: &Tree, device: &Device) -> Option<LogController> {
    let names = tree.compatible(&device.name);
    let is_named =
        |part: &str| names.iter().any(|name| name.contains(part) && !name.contains("phy"));
    let &(_, driver) = DRIVERS.iter().find(|(part, _)| is_named(part))?;
    // The SDHCI template speaks to SD cards, not to eMMC or to a soldered radio.
    if ["non-removable", "no-sd"].iter().any(|flag| tree.property(&device.name, flag).is_some()) {
        return None;
    }
    let place = Controller::Platform(device.registers.first()?.start);
    Some(LogController::new(driver, place, device.model.clone()))
}
