//! The templates on controllers and cards that differ from QEMU's usual ones.

use hk_replay::Error;
use hk_replay::template::CARD_CLOCK;
use xtask::LogDevice::{Ahci, Sdhci};

use crate::replay::so_many_transfers_match_the_image;
use crate::rig::{Platform, Rig, Setup};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The one machine of QEMU 10's that has an eMMC.
const EMMC: Platform = Platform {
    machine: "ast2600-evb",
    slot: "index=2",
    registers: 0x1e75_0100,
    register_bytes: 0x100,
};
const USDHC: Platform = Platform {
    machine: "imx8mp-evk",
    slot: "bus=2",
    registers: 0x30b6_0000,
    register_bytes: 0x100,
};

const AHCI_PI: u32 = 0xc;

fn shipped(name: &str) -> String {
    hk_drivers::shipped().into_iter().find(|(shipped, _)| *shipped == name).unwrap().1
}

#[test]
fn an_emmc_by_dma_and_through_the_data_port() {
    for (driver, rounds) in [("sdhci", 16), ("sdhci-pio", 1)] {
        let template = shipped(driver);
        let setup = Setup { template: Some(&template), ..Setup::new(Sdhci, 64 * GIB) };
        so_many_transfers_match_the_image(rounds, Setup { platform: Some(EMMC), ..setup });
    }
}

/// QEMU has no Rockchip controller, so this is a standard one that ignores the vendor's registers.
#[test]
fn a_rockchip_controller_has_its_clock_set_from_outside() {
    const SEND_RELATIVE_ADDRESS: u64 = 3;
    let template = shipped("rockchip");
    let platform = Some(Platform { register_bytes: 0x1_0000, ..EMMC });
    let setup = Setup { template: Some(&template), platform, ..Setup::new(Sdhci, 64 * GIB) };
    so_many_transfers_match_the_image(2, setup);

    let (mut speed, mut is_running, mut is_identified) = (None, false, false);
    for &(register, _, value) in &Rig::opened(setup).qemu.writes {
        match register {
            0x2c => is_running = value & 4 != 0,
            CARD_CLOCK => {
                assert!(!is_running, "the clock changes while the card has it");
                speed = Some(value);
            }
            0xc if !is_identified => {
                assert_eq!(speed, Some(0), "command {}", value >> 24);
                is_identified = value >> 24 == SEND_RELATIVE_ADDRESS;
            }
            _ => {}
        }
    }
    assert!(is_identified && is_running && speed == Some(1));
}

#[test]
fn a_controller_without_adma() {
    let controller_properties = ",sd-spec-version=3,capareg=0x52134b4";
    so_many_transfers_match_the_image(1, Setup { controller_properties, ..Setup::new(Sdhci, GIB) });
}

#[test]
fn the_usdhc_of_an_imx() {
    let template = shipped("usdhc");
    let setup = Setup { template: Some(&template), ..Setup::new(Sdhci, 8 * GIB) };
    so_many_transfers_match_the_image(16, Setup { platform: Some(USDHC), ..setup });
}

#[test]
fn a_template_recorded_from_linuxs_sdhci_driver() {
    let template = Some(hk_drivers::RECORDED[2].1);
    so_many_transfers_match_the_image(4, Setup { template, ..Setup::new(Sdhci, 8 * GIB) });
}

/// QEMU's cards take any clock, so the test works it out as the specification does.
#[test]
fn a_card_gets_the_fastest_clock_within_its_limits() {
    let mut rig = Rig::new(Setup::new(Sdhci, 64 * MIB));
    rig.qemu.impatient = true;
    let given = [25, 26, 50, 52, 63].map(|mhz| (1, mhz, mhz));
    let faster = [100, 102, 103, 200, 205, 255].map(|mhz| (2, mhz, mhz));
    for (version, told_mhz, mhz) in given.into_iter().chain(faster).chain([(1, 0, 63), (2, 0, 255)])
    {
        rig.qemu.overrides = vec![(0x40, 0x0578_00b4 | told_mhz << 8), (0xfc, version << 16)];
        rig.qemu.writes.clear();
        rig.replace_driver();
        rig.open().unwrap();
        let running =
            rig.qemu.writes.iter().filter(|&&(at, _, value)| at == 0x2c && value & 4 != 0);
        let khz = running.map(|(.., value)| {
            let upper = if version == 2 { value >> 6 & 3 } else { 0 };
            mhz * 1000 / (2 * (upper << 8 | value >> 8 & 0xff)).max(1)
        });
        let khz: Vec<u64> = khz.collect();
        let is_right = matches!(khz[..], [200..=400, 12_500..=25_000]);
        assert!(is_right, "{khz:?} kHz from {mhz} MHz");
        assert!(rig.qemu.writes.iter().all(|&(_, width, _)| width == 4));
    }
}

#[test]
fn a_card_gets_a_voltage_that_the_controller_has() {
    for (voltages, power) in [(0b101, 0xf), (0b110, 0xd), (0b100, 0xb)] {
        let controller_properties = &format!(",capareg={:#x}", 0x78_34b4 | voltages << 24);
        let mut rig = Rig::opened(Setup { controller_properties, ..Setup::new(Sdhci, 64 * MIB) });
        assert_eq!(hk_replay::Controller::read(&mut rig.qemu, 0x29, 1), power);
    }
}

#[test]
fn a_sata_disk_is_found_on_any_implemented_port() {
    let setup = Setup { properties: ",bus=ahci.4", ..Setup::new(Ahci, 64 * MIB) };
    so_many_transfers_match_the_image(2, setup);

    let mut rig = Rig::new(setup);
    rig.qemu.overrides = vec![(AHCI_PI, 0b11_0000)];
    rig.open().unwrap();
    assert!(rig.qemu.writes.iter().all(|(offset, ..)| !(0x100..0x300).contains(offset)));
}

#[test]
fn a_reset_never_moves_the_log_to_another_port() {
    let mut rig = Rig::opened(Setup { properties: ",bus=ahci.4", ..Setup::new(Ahci, 64 * MIB) });
    rig.qemu.deaf = true;
    assert!(matches!(rig.write(0, &[1; 4096]), Err(Error::TimedOut(_))));
    // Port 0 now seems to have a disk too.
    (rig.qemu.deaf, rig.qemu.overrides) = (false, vec![(0x128, 3)]);
    rig.qemu.writes.clear();
    rig.write(0, &[2; 4096]).unwrap();
    assert!(rig.qemu.writes.iter().all(|(offset, ..)| !(0x100..0x300).contains(offset)));
    assert_eq!(rig.stored(0, 4096), [2; 4096]);
}
