//! The monitor's set-up: from the firmware's description of the board to a [`Setup`].
//!
//! The loader is a program of its own. It carries the board's [`Plan`] out, copies the monitor into
//! the memory set aside, wipes its own data and jumps there. The invariant: its memory then becomes
//! Linux's, so no parser and no table builder is left at EL2.
//!
//! [`Loader::new`] runs with the MMU off and checks everything. [`Loader::carry_out`] runs with it
//! on, takes the devices, builds the address spaces and measures.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod devices;
mod error;
mod firmware;
mod gic;
mod handover;
mod image;
mod iommu;
mod linux;
mod lists;
mod pci;
pub mod realm;
#[cfg(feature = "record")]
mod record;
mod seed;
mod spaces;
mod tables;
pub mod tpm;
pub mod uefi;

use alloc::vec::Vec;

use hk_abi::clock::Clock;
use hk_abi::image::Table;
use hk_abi::locked::DeadlineOwner;
use hk_board::{Plan, Probed};
use hk_platform::setup::{Layout, SPARE_TABLE_BYTES, Setup};
use hk_platform::{Bus, PAGE, Platform, Span, subtract};
use hk_replay::template::Template;
use zerocopy::{FromZeros, IntoBytes};

pub use self::error::BootError;
pub use self::firmware::{Description, Firmware, Processor};
pub use self::image::Image;
use self::lists::ListWriter;
use self::seed::Seed;
use self::tables::{Access, Arena};

pub struct Loader<'a> {
    firmware: Firmware,
    plan: Plan,
    image: Image<'a>,
    /// The image's table, with the deadline's owner resolved.
    table: Table,
    processor: Processor,
    seed: Seed,
    /// Each CPU's affinity, by index.
    affinities: Vec<u64>,
    kernel: Span,
    tables: Arena,
}

impl<'a> Loader<'a> {
    pub fn new(
        hw: &dyn Platform,
        mut firmware: Firmware,
        image: Image<'a>,
        processor: Processor,
    ) -> Result<Self, BootError> {
        let Firmware { board, chosen, .. } = &mut firmware;
        let mut table = image.table()?;
        let seed = Seed::gather(hw, &processor, chosen, board.psci_by_smc);
        board.probed = Probed {
            address_size: Some(processor.address_size),
            gic_registers: Some(processor.has_gic_registers),
            entropy: Some(seed.is_random),
            locked_loader: Some(chosen.locked_loader),
            ..board.probed
        };
        // An exposed one is never used, and may have no power.
        for iommu in board.iommus.iter_mut().filter(|iommu| !iommu.is_exposed) {
            *iommu = iommu::driver(iommu).probe(hw);
        }
        let plan = match image.is_for_realm() {
            true => realm::plan(board, &mut table.locked)?,
            #[cfg(feature = "record")]
            false => record::plan(hw, board, &mut table.locked),
            #[cfg(not(feature = "record"))]
            false => Plan::new(board, &table.locked),
        };
        if let Some(refusal) = plan.refusals.first() {
            return Err(BootError::Refused(refusal.clone()));
        }
        let owner = plan.own_interrupts.map_or(DeadlineOwner::Kernel, |_| DeadlineOwner::Monitor);
        table.locked.deadline_owner = owner as u8;

        let mut affinities: Vec<u64> = board.cpus.iter().map(|cpu| cpu.affinity).collect();
        let boot_cpu = affinities.iter().position(|&affinity| affinity == processor.affinity);
        affinities[..=boot_cpu.ok_or(BootError::UnlistedCpu)?].rotate_right(1);
        let mut free = subtract(plan.linux_ram.iter().copied(), &[plan.layout.linux_tree]);
        linux::occupy(&mut free, image.span, "monitor")?;
        let kernel = linux::check_places(hw, chosen, free)?;

        // A dirty line of the boot loader's could otherwise be evicted over a table that is written
        // past the caches.
        hw.clean_and_invalidate(plan.layout.tables);
        let tables = Arena::new(plan.layout.tables);
        Ok(Self { firmware, plan, image, table, processor, seed, affinities, kernel, tables })
    }

    pub fn layout(&self) -> &Layout {
        &self.plan.layout
    }

    /// The root of the stage 1 in which [`Self::carry_out`] runs.
    pub fn own_space(&mut self, bus: &dyn Bus) -> Result<u64, BootError> {
        spaces::loader(bus, &mut self.tables, &self.firmware.board, &self.plan, &self.image)
    }

    /// Carries the plan out, and returns what it has left at the start of [`Layout::setup`].
    pub fn carry_out(mut self, hw: &dyn Platform, clock: Clock) -> Result<Setup, BootError> {
        let (layout, locked) = (self.plan.layout, self.table.locked);
        let settings = self.image.verified(&self.table.settings, "settings")?;
        let template = self.image.verified(&self.table.template, "disk driver")?;
        let bar = Template::parse(template).map_err(|_| BootError::Template)?.bar();
        let is_realm = self.image.is_for_realm();
        if is_realm {
            realm::probe(hw, layout.pool.start)?;
        }
        // It may hold the last boot's secrets.
        subtract([layout.memory], &[layout.tables]).into_iter().for_each(|span| hw.zero(span));
        if let Some(uefi) = self.firmware.uefi() {
            uefi::memory_map::wipe_boot_services(hw, &uefi.memory_map, layout.memory);
        }
        let monitor_code = self.image.install_monitor(hw, layout.monitor)?;
        // Without a daemon or a disk there is no log, and the settings say whether Linux starts.
        let daemon = self.image.daemon(&self.table, self.processor.has_crypto);
        let code =
            daemon.code.inspect_err(|error| hw.print(format_args!("{error}"))).unwrap_or_default();
        hw.write(layout.daemon_image.start, code);
        let daemon_image = Span::new(layout.daemon_image.start, code.len() as u64);
        // Nor may the secrets show through an uncached mapping, or to the GIC.
        hw.clean_and_invalidate(layout.memory);

        let (board, plan, tables) = (&self.firmware.board, &self.plan, &mut self.tables);
        let mut lists = ListWriter::new(hw, layout.setup);
        let devices = devices::take(hw, tables, &mut lists, board, plan, bar)?;
        if devices.controller.is_empty() {
            hw.print(format_args!("there is no log controller at {}", locked.controller()));
        }
        let (own_space, linux_space, pool_descriptors, handoff, relay);
        if is_realm {
            (own_space, pool_descriptors) =
                realm::monitor_space(hw, tables, board, plan, monitor_code, &devices)?;
            // Linux can write its own hand-off, so the daemon gets a copy.
            (linux_space, handoff, relay) =
                (0, tables.reserve(layout.handoff.len(), PAGE)?, Access::Shared);
        } else {
            (linux_space, pool_descriptors) = spaces::linux(hw, tables, plan, &devices.unfiltered)?;
            own_space =
                spaces::monitor(hw, tables, board, plan, monitor_code, devices.registers())?;
            (handoff, relay) = (layout.handoff, Access::ReadWrite);
        }
        let mut setup = Setup {
            console: board.console.unwrap_or_else(FromZeros::new_zeroed),
            clock,
            locked,
            on_trial: self.firmware.chosen.on_trial.into(),
            seed: lists.list(&[self.seed.entropy.draw()])?,
            layout,
            own_space,
            address_size: plan.address_size,
            linux_space,
            daemon_space: spaces::daemon(hw, tables, plan, daemon_image, handoff, relay)?,
            pool_descriptors,
            granules: if is_realm {
                realm::granules(board, plan, &devices)
            } else {
                <_>::default()
            },
            spare_tables: tables.reserve(SPARE_TABLE_BYTES, PAGE)?,
            linux_ram: lists.list(&plan.linux_ram)?,
            kernel: self.kernel.start,
            daemon_image,
            template: lists.list(template)?,
            controller: devices.controller,
            card_clock: plan.card_clock,
            log_buffers: plan.log_buffers.start,
            boot_note: Span::default(),
            cpus: lists.list(&self.affinities)?,
            releases: lists.list(board.releases())?,
            watchdog: board.watchdog(),
            gic: devices.gic,
            smmus_v2: lists.list(&devices.smmus.v2)?,
            smmus_v3: lists.list(&devices.smmus.v3)?,
            pci_hosts: lists.list(&devices.pci_hosts)?,
            guards: lists.list(&plan.guards)?,
            designware: lists.list(&devices.designware)?,
            taps: lists.list(&devices.taps)?,
            unlisted: lists.list(&plan.unlisted)?,
        };
        handover::print_ranges(hw, &setup, &devices);

        let measured = linux::measure(
            hw,
            &self.firmware,
            self.kernel,
            daemon.sha256,
            self.table.settings.sha256,
        );
        let mut boot_info =
            handover::boot_info(&setup, plan, &self.processor, self.affinities.len(), measured);
        if let Some(uefi) = self.firmware.uefi() {
            boot_info.weaknesses |= uefi.weaknesses(&locked);
            boot_info.tpm = uefi.tpm.unwrap_or_default();
        }
        setup.boot_note = lists.list(&handover::boot_note(&boot_info, &self.firmware, settings))?.0;
        handover::write_shared_pages(hw, &layout, &boot_info, settings);
        if is_realm {
            hw.copy(layout.handoff, handoff.start);
        }
        linux::write_tree(hw, self.firmware, plan, &devices, &self.processor, &mut self.seed)?;
        hw.write(layout.setup.start, setup.as_bytes());
        // Each CPU looks there for its tables while its caches are off.
        hw.clean_and_invalidate(layout.setup);
        Ok(setup)
    }
}
