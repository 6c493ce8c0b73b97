//! What the loader tells the monitor, the daemon, Linux and the console.

use alloc::vec::Vec;

use hk_abi::daemon::{BootInfo, Measurements, Tpm, weakness};
use hk_abi::linux::{Handoff, SETTINGS_OFFSET};
use hk_abi::note;
use hk_abi::note::Value::*;
use hk_abi::seal::Kind;
use hk_board::{Plan, Promise, Promises};
use hk_platform::psci::REALM_CONDUIT;
use hk_platform::setup::{Layout, Setup};
use hk_platform::{Bus, Platform};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::devices::Devices;
use crate::{Firmware, Processor};

/// What the daemon is told of this boot. The monitor adds the disk's size.
pub fn boot_info(
    setup: &Setup,
    plan: &Plan,
    processor: &Processor,
    cpus: usize,
    measured: Measurements,
) -> BootInfo {
    let Promises { dma, loader, deadline, entropy } = plan.promises;
    let promises = [
        (Some(setup.linux_space != 0).into(), weakness::GRANULE_PROTECTION),
        (dma, weakness::NO_SMMU),
        (entropy, weakness::NO_ENTROPY),
        (loader, weakness::UNLOCKED_LOADER),
        (deadline, weakness::KERNEL_DEADLINE),
        (Some(processor.has_crypto).into(), weakness::NO_CRYPTO_INSTRUCTIONS),
        (Some(setup.linux_space != 0).into(), weakness::KERNEL_UNWATCHED),
    ];
    BootInfo {
        version: hk_abi::VERSION,
        restarts: 0,
        lanes: cpus as u32,
        weaknesses: promises
            .iter()
            .filter(|(promise, _)| *promise != Promise::Holds)
            .map(|(_, bit)| bit)
            .sum(),
        disk_blocks: 0,
        clock: setup.clock,
        locked: setup.locked,
        measured,
        tpm: Tpm::default(),
    }
}

pub fn boot_note(boot_info: &BootInfo, firmware: &Firmware, settings: &[u8]) -> Vec<u8> {
    let measured = &boot_info.measured;
    let module_key = firmware.uefi().map(|uefi| Sha256::digest(&uefi.module_key));
    let mut fields = alloc::vec![
        ("daemon_sha256", Bytes(&measured.daemon)),
        ("settings_sha256", Bytes(&measured.settings)),
        ("kernel_sha256", Bytes(&measured.kernel)),
        ("initramfs_sha256", Bytes(&measured.initramfs)),
        ("command_line_sha256", Bytes(&measured.command_line)),
        ("device_tree_sha256", Bytes(&measured.device_tree)),
        ("command_line", Text(&firmware.chosen.command_line)),
        ("settings", Text(str::from_utf8(settings).unwrap_or_default())),
        ("cpus", Number(boot_info.lanes.into())),
        ("weaknesses", Number(boot_info.weaknesses.into())),
        ("image_version", Number(boot_info.locked.image_version)),
    ];
    fields.extend(module_key.as_ref().map(|digest| ("module_key_sha256", Bytes(digest))));
    fields.extend((boot_info.tpm.count != 0).then_some(("tpm_count", Number(boot_info.tpm.count))));
    let mut bytes = Vec::new();
    note::encode(Kind::System, "boot", &fields, |piece| bytes.extend_from_slice(piece));
    bytes
}

/// Writes the daemon's [`BootInfo`], and Linux's handoff.
pub fn write_shared_pages(bus: &dyn Bus, layout: &Layout, boot_info: &BootInfo, settings: &[u8]) {
    let handoff = Handoff {
        version: hk_abi::VERSION,
        lanes: boot_info.lanes,
        pool: layout.pool.start,
        lane_bytes: layout.lane_bytes,
        relay: layout.relay.start,
        settings_len: settings.len() as u64,
        clock: boot_info.clock,
        locked: boot_info.locked,
        space: 0,
        room: Default::default(),
        limits: [0; hk_abi::MAX_CPUS],
        conduit: if boot_info.weaknesses & weakness::GRANULE_PROTECTION == 0 {
            0
        } else {
            REALM_CONDUIT.into()
        },
    };
    bus.write(layout.boot_info.start, boot_info.as_bytes());
    bus.write(layout.handoff.start, handoff.as_bytes());
    bus.write(layout.handoff.start + SETTINGS_OFFSET as u64, settings);
}

pub fn print_ranges(hw: &dyn Platform, setup: &Setup, devices: &Devices) {
    let layout = &setup.layout;
    let ranges = [
        ("memory", layout.memory),
        ("monitor", layout.monitor),
        ("daemon", layout.daemon_ram),
        ("staging", layout.staging),
        ("transfer", layout.transfer),
        ("pool", layout.pool),
        ("handoff", layout.handoff),
        ("relay", layout.relay),
        ("its", layout.gic_tables),
        ("log-controller", setup.controller),
    ];
    let smmus = devices.iommu_registers.iter().map(|&registers| ("smmu", registers));
    for (name, span) in ranges.into_iter().chain(smmus).filter(|(_, span)| !span.is_empty()) {
        hw.print(format_args!("range {name} {span}"));
    }
}
