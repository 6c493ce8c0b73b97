//! Which controllers could carry the log disk.

use hk_abi::controller::Controller;
use hk_board::{Board, Device};

use crate::doctor::LogController;
use crate::doctor::host::{Host, PciFunction};
use crate::doctor::tree::Tree;

/// Parts of the `compatible` strings of controllers that a template drives. The first match counts.
/// Layerscape's eSDHC and Synopsys's older `dw-mshc` look alike by name, and have other registers.
const DRIVERS: &[(&str, &str)] = &[
    ("ahci", "ahci"),
    // One has no DMA, and the other's sees memory at addresses of its own on early chips.
    ("bcm2835-sdhci", "sdhci-pio"),
    ("bcm2711-emmc2", "sdhci-pio"),
    ("-usdhc", "usdhc"),
    ("sdhci", "sdhci"),
    ("dwcmshc", "sdhci"),
];

/// The controllers that a driver exists for. Only a running host shows those on PCI.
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
    let driver = match device.card_clock {
        Some(_) => "rockchip",
        // No template can set its card's clock, which is in a register that the loader does not know.
        None if device.model.starts_with("rockchip,") && is_named("dwcmshc") => return None,
        None => driver,
    };
    // A soldered device is an eMMC if it has eight data lines or says so. Any other is a radio.
    let has = |name| tree.property(&device.name, name).is_some();
    let is_wide = tree.property(&device.name, "bus-width") == Some(&8u32.to_be_bytes()[..]);
    let is_emmc = (is_wide || has("no-sdio")) && !has("no-mmc");
    if (has("non-removable") || has("no-sd")) && !is_emmc {
        return None;
    }
    let place = Controller::Platform(device.registers.first()?.start);
    Some(LogController::new(driver, place, device.model.clone()))
}
