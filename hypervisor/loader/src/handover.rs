//! What the loader tells the monitor, the daemon, Linux and the console.

use alloc::vec::Vec;
use core::marker::PhantomData;

use hk_abi::daemon::{Brief, Measurements, Tpm, weakness};
use hk_abi::linux::{Handoff, SETTINGS_OFFSET};
use hk_abi::note::Value::*;
use hk_abi::note::{self};
use hk_abi::seal::Kind;
use hk_board::{Plan, Promise, Promises};
use hk_platform::psci::REALM_CONDUIT;
use hk_platform::setup::{Layout, List, Setup};
use hk_platform::{Bus, Platform, Span};
use sha2::{Digest, Sha256};
use zerocopy::{Immutable, IntoBytes};

use crate::devices::Devices;
use crate::tables::Arena;
use crate::{BootError, Firmware, Processor};

/// Writes the lists that a [`Setup`] points at, in the room after it.
pub struct Handover<'a> {
    bus: &'a dyn Bus,
    room: Arena,
}

impl<'a> Handover<'a> {
    pub fn new(bus: &'a dyn Bus, setup: Span) -> Self {
        Self {
            bus,
            room: Arena::new(Span { start: setup.start + size_of::<Setup>() as u64, ..setup }),
        }
    }

    pub fn list<T: IntoBytes + Immutable>(&mut self, items: &[T]) -> Result<List<T>, BootError> {
        let span = self.room.reserve(size_of_val(items) as u64, 8)?;
        self.bus.write(span.start, items.as_bytes());
        Ok(List(span, PhantomData))
    }
}

/// The monitor adds the disk's size.
pub fn brief(
    setup: &Setup,
    plan: &Plan,
    processor: &Processor,
    cpus: usize,
    measured: Measurements,
) -> Brief {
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
    Brief {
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

pub fn boot_note(brief: &Brief, firmware: &Firmware, settings: &[u8]) -> Vec<u8> {
    let measured = &brief.measured;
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
        ("cpus", Number(brief.lanes.into())),
        ("weaknesses", Number(brief.weaknesses.into())),
        ("image_version", Number(brief.locked.image_version)),
    ];
    fields.extend(module_key.as_ref().map(|digest| ("module_key_sha256", Bytes(digest))));
    fields.extend((brief.tpm.count != 0).then_some(("tpm_count", Number(brief.tpm.count))));
    let mut bytes = Vec::new();
    note::encode(Kind::System, "boot", &fields, |piece| bytes.extend_from_slice(piece));
    bytes
}

/// The daemon's brief, and Linux's handoff.
pub fn write_shared_pages(bus: &dyn Bus, layout: &Layout, brief: &Brief, settings: &[u8]) {
    let handoff = Handoff {
        version: hk_abi::VERSION,
        lanes: brief.lanes,
        pool: layout.pool.start,
        lane_bytes: layout.lane_bytes,
        relay: layout.relay.start,
        settings_len: settings.len() as u64,
        clock: brief.clock,
        locked: brief.locked,
        space: 0,
        room: Default::default(),
        limits: [0; hk_abi::MAX_CPUS],
        conduit: if brief.weaknesses & weakness::GRANULE_PROTECTION == 0 {
            0
        } else {
            REALM_CONDUIT.into()
        },
    };
    bus.write(layout.brief.start, brief.as_bytes());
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
