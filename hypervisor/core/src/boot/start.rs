//! From a plan to a monitor whose log is open.

use hk_abi::clock::Clock;
use hk_abi::daemon::{Brief, Measurements, weakness};
use hk_abi::image::Part;
use hk_abi::linux::{Handoff, SETTINGS_OFFSET};
use hk_abi::locked::{DeadlineOwner, SealMode, flags};
use hk_abi::note::Value::{Bytes, Number, Text};
use hk_board::{LinuxTree, Span};
use hk_template::Template;
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::guards::Guards;
use super::image::digest;
use super::{BootError, Plan};
use crate::daemon::Daemon;
use crate::disk::{LogDisk, Wiring, transfer_window};
use crate::entropy::Entropy;
use crate::hardware::Hardware;
use crate::log::Log;
use crate::psci::{Cpus, firmware_entropy};
use crate::sync::Lock;
use crate::watch::Watch;
use crate::{Monitor, PAGE};

impl<'a> Plan<'a> {
    pub fn carry_out(mut self, hw: &impl Hardware, clock: Clock) -> Result<Monitor<'a>, BootError> {
        #[cfg(feature = "record")]
        let recorder = self.start_recorder(hw)?;
        let owns_deadline = self.own_interrupts()?.is_some();
        let owner = if owns_deadline { DeadlineOwner::Monitor } else { DeadlineOwner::Kernel };
        self.table.locked.deadline_owner = owner as u8;
        let (layout, locked) = (self.layout, self.table.locked);
        let settings = self.image.verified(&self.table.settings, "settings")?;
        let template = self.image.verified(&self.table.template, "disk driver")?;
        let template = Template::parse(template).map_err(|_| BootError::Template)?;
        for span in [
            layout.pool,
            layout.daemon_ram,
            layout.staging,
            layout.dma,
            layout.handoff,
            layout.relay,
        ] {
            hw.zero(span);
        }
        // What the last boot left in these pages must not show through an uncached mapping.
        hw.synchronise(layout.memory);

        let guards = self.raise_guards(hw, template.bar())?;
        self.print_ranges(hw, &guards);
        let (mut entropy, has_entropy) = self.gather_entropy(hw);
        if !has_entropy && !locked.has(flags::ALLOW_NO_ENTROPY) {
            return Err(BootError::NoEntropy);
        }
        let (daemon_part, daemon_name) = self.daemon_part();
        let measured = self.measure(hw, &daemon_part);
        self.write_linux_tree(hw, &guards, has_entropy.then_some(&mut entropy))?;

        // Without a daemon or a disk there is no log, and the settings say whether Linux starts.
        let report = |error: &BootError| hw.print(format_args!("{error}"));
        let code = self.image.verified(&daemon_part, daemon_name).inspect_err(report).ok();
        let code = code.map(|_| self.image.span_of(&daemon_part));
        let registers = guards.controller.ok_or(BootError::NoController(locked.controller));
        let open = |registers| {
            LogDisk::open(hw, template, Wiring { registers, dma: layout.dma })
                .map_err(BootError::Disk)
        };
        let disk = registers.and_then(open).inspect_err(report).ok();

        let lacks = [
            (guards.smmu.is_none(), weakness::NO_SMMU),
            (!has_entropy, weakness::NO_ENTROPY),
            (!self.chosen.locked_loader, weakness::UNLOCKED_LOADER),
            (!self.processor.has_crypto, weakness::NO_CRYPTO_INSTRUCTIONS),
            (!owns_deadline, weakness::KERNEL_DEADLINE),
        ];
        let brief = Brief {
            version: hk_abi::VERSION,
            restarts: 0,
            lanes: self.affinities.len() as u32,
            weaknesses: lacks.iter().filter(|(lacking, _)| *lacking).map(|(_, bit)| bit).sum(),
            disk_blocks: disk.as_ref().map_or(0, |disk| disk.blocks),
            clock,
            locked,
            measured,
        };
        hw.write(layout.brief.start, brief.as_bytes());
        self.write_handoff(hw, clock, settings);

        let mode = SealMode::from_code(locked.seal).ok_or(BootError::Settings)?;
        let mut log = Log::new(hw, &layout, guards.linux_space, mode);
        self.note_boot(hw, &mut log, &brief, settings);
        let can_log = code.is_some() && disk.is_some();
        let code = code.unwrap_or_default();
        let monitor = Monitor {
            locked,
            lanes: self.affinities.len(),
            linux_space: guards.linux_space,
            handoff: layout.handoff.start,
            pool: layout.pool,
            log: Lock::new(log),
            daemon: Daemon::new(
                self.daemon_space(hw, code)?,
                code,
                layout.daemon_ram,
                layout.brief.start,
            ),
            disk: disk.map(Lock::new),
            cpus: Lock::new(Cpus::new(
                &self.affinities,
                self.linux_ram(),
                self.kernel.start,
                layout.linux_tree.start,
            )),
            ending: Lock::new(()),
            smmu: guards.smmu.map(Lock::new),
            gic: guards.gic,
            pci: guards.pci.map(Lock::new),
            entropy: Lock::new(entropy),
            watch: Watch::new(self.affinities.len()),
            #[cfg(feature = "record")]
            recorder,
        };
        if can_log {
            monitor.open_log(hw);
        }
        if !monitor.is_logging() {
            let has_better_image = self.chosen.on_trial || monitor.daemon.is_superseded();
            if locked.has(flags::REQUIRE_LOG) || has_better_image {
                return Err(BootError::NoLog);
            }
            hw.print(format_args!("starting Linux with no log, as the settings allow"));
            monitor.bury(hw);
        }
        Ok(monitor)
    }

    fn daemon_part(&self) -> (Part, &'static str) {
        if self.processor.has_crypto {
            (self.table.daemon, "daemon")
        } else {
            (self.table.portable_daemon, "daemon for CPUs without AES instructions")
        }
    }

    fn gather_entropy(&self, hw: &impl Hardware) -> (Entropy, bool) {
        let (cpu, firmware, loader) =
            (self.processor.random, firmware_entropy(hw), &self.chosen.seed);
        let (words, more_words, now) =
            (cpu.unwrap_or_default(), firmware.unwrap_or_default(), hw.now());
        let entropy =
            Entropy::new(&[words.as_bytes(), more_words.as_bytes(), now.as_bytes(), loader]);
        (entropy, cpu.is_some() || firmware.is_some() || loader.len() >= 16)
    }

    fn measure(&self, hw: &impl Hardware, daemon: &Part) -> Measurements {
        Measurements {
            daemon: daemon.sha256,
            settings: self.table.settings.sha256,
            kernel: digest_memory(hw, self.kernel),
            initramfs: digest_memory(hw, self.chosen.initramfs.unwrap_or_default()),
            command_line: digest(self.chosen.command_line.as_bytes()),
            device_tree: digest(&self.tree.to_dtb()),
        }
    }

    fn write_linux_tree(
        &mut self,
        hw: &impl Hardware,
        guards: &Guards,
        entropy: Option<&mut Entropy>,
    ) -> Result<(), BootError> {
        let mut tree = LinuxTree::new(core::mem::take(&mut self.tree));
        guards.withheld_paths.iter().for_each(|path| tree.remove(path));
        if let (Some(host), Some(filter)) = (&self.board.pci, &guards.pci) {
            tree.narrow_windows(&host.path, &filter.windows);
        }
        tree.reserve("hitchhiker-image", self.image.span);
        tree.reserve("hitchhiker-memory", self.layout.memory);
        tree.announce_monitor(self.layout.handoff);
        let mut chosen = self.chosen.clone();
        // The switch to the daemon does not put these features' state aside, so they stay trapped.
        if self.processor.has_sme {
            chosen.command_line.insert_str(0, "arm64.nosme ");
        }
        if self.processor.has_guarded_stack {
            chosen.command_line.insert_str(0, "arm64.nogcs ");
        }
        let blob = tree.finish(&chosen, entropy.map(|entropy| [entropy.draw(), entropy.draw()]));
        let span = Span::new(self.layout.linux_tree.start, blob.len() as u64);
        if span.end > self.layout.linux_tree.end {
            return Err(BootError::LargeTree);
        }
        hw.write(span.start, &blob);
        // Linux starts with its caches off.
        hw.synchronise(span);
        Ok(())
    }

    fn write_handoff(&self, hw: &impl Hardware, clock: Clock, settings: &[u8]) {
        let layout = self.layout;
        let handoff = Handoff {
            version: hk_abi::VERSION,
            lanes: self.affinities.len() as u32,
            pool: layout.pool.start,
            lane_bytes: layout.lane_bytes,
            relay: layout.relay.start,
            settings_len: settings.len() as u64,
            clock,
            locked: self.table.locked,
            space: 0,
            limits: [0; hk_abi::MAX_CPUS],
        };
        hw.write(layout.handoff.start, handoff.as_bytes());
        hw.write(layout.handoff.start + SETTINGS_OFFSET as u64, settings);
    }

    fn note_boot(&self, hw: &impl Hardware, log: &mut Log, brief: &Brief, settings: &[u8]) {
        let measured = &brief.measured;
        let fields = [
            ("daemon_sha256", Bytes(&measured.daemon)),
            ("settings_sha256", Bytes(&measured.settings)),
            ("kernel_sha256", Bytes(&measured.kernel)),
            ("initramfs_sha256", Bytes(&measured.initramfs)),
            ("command_line_sha256", Bytes(&measured.command_line)),
            ("device_tree_sha256", Bytes(&measured.device_tree)),
            ("command_line", Text(&self.chosen.command_line)),
            ("settings", Text(str::from_utf8(settings).unwrap_or_default())),
            ("cpus", Number(brief.lanes.into())),
            ("weaknesses", Number(brief.weaknesses.into())),
            ("image_version", Number(brief.locked.image_version)),
        ];
        log.system_note(hw, "boot", &fields);
    }

    fn print_ranges(&self, hw: &impl Hardware, guards: &Guards) {
        let layout = self.layout;
        for (name, span) in [
            ("image", Some(self.image.span)),
            ("memory", Some(layout.memory)),
            ("daemon", Some(layout.daemon_ram)),
            ("staging", Some(layout.staging)),
            ("transfer", Some(transfer_window(layout.dma))),
            ("pool", Some(layout.pool)),
            ("handoff", Some(layout.handoff)),
            ("relay", Some(layout.relay)),
            ("smmu", self.board.smmu.map(|smmu| smmu.registers)),
            ("log-controller", guards.controller),
        ] {
            span.inspect(|span| hw.print(format_args!("range {name} {span}")));
        }
    }
}

fn digest_memory(hw: &impl Hardware, span: Span) -> [u8; 32] {
    let mut hash = Sha256::new();
    let mut buffer = [0; PAGE as usize];
    for start in (span.start..span.end).step_by(buffer.len()) {
        let piece = &mut buffer[..(span.end - start).min(PAGE) as usize];
        hw.read(start, piece);
        hash.update(piece);
    }
    hash.finalize().into()
}
