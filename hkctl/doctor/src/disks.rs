//! Which controllers could carry the log disk.

use hk_board::{Board, Device};

use crate::LogController;
use crate::host::{Host, PciFunction};
use crate::tree::Tree;

/// Parts of the `compatible` strings of controllers that have a standard class's registers.
/// Freescale's eSDHC and Synopsys's older `dw-mshc` look alike by name, and do not.
const DRIVERS: [(&str, &str); 4] =
    [("ahci", "ahci"), ("sdhci", "sdhci"), ("dwcmshc", "sdhci"), ("bcm2711-emmc2", "sdhci")];

pub fn candidates(tree: &Tree, board: &Board, host: Option<&Host>) -> Vec<LogController> {
    let functions = host.filter(|_| board.pci.is_some()).map_or(&[][..], |host| &host.root_bus);
    let platform = board.devices.iter().filter_map(|device| on_platform(tree, device));
    functions.iter().filter_map(on_pci).chain(platform).collect()
}

fn on_pci(function: &PciFunction) -> Option<LogController> {
    let driver = match function.class {
        0x01_0802 => "nvme",
        0x01_0601 => "ahci",
        0x08_0501 => "sdhci",
        _ => return None,
    };
    let model = format!("{:04x}:{:04x}", function.vendor, function.device);
    Some(LogController { driver, controller: function.address.clone(), model })
}

fn on_platform(tree: &Tree, device: &Device) -> Option<LogController> {
    let names = tree.compatible(&device.path);
    let is_named =
        |part: &str| names.iter().any(|name| name.contains(part) && !name.contains("phy"));
    let &(_, driver) = DRIVERS.iter().find(|(part, _)| is_named(part))?;
    // The SDHCI template speaks to SD cards, not to eMMC or to a soldered radio.
    if ["non-removable", "no-sd"].iter().any(|flag| tree.property(&device.path, flag).is_some()) {
        return None;
    }
    let controller = format!("{:#x}", device.registers.first()?.start);
    Some(LogController { driver, controller, model: device.compatible.clone() })
}
