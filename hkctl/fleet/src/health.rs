//! A host's health: its problems, which should wake someone, and its warnings, which should not.

use std::time::Duration;

use hk_abi::daemon::weakness;
use hk_abi::linux::{HEARTBEAT_MILLIS, Space};
use hk_event::Alarm;
use hk_evidence::{Fault, Log};
use hk_store::{ledger, sha256};
use hk_wire::Report;
use serde::{Serialize, Serializer};

use crate::findings::{Findings, Weaknesses};
use crate::noise::Program;
use crate::remote::Address;

/// A host is silent after as many missed heartbeats as make the monitor doubt it.
const SILENT_AFTER: Duration = Duration::from_millis(10 * HEARTBEAT_MILLIS as u64);
const QUIET_AFTER: Duration = Duration::from_secs(60);
const TOLERATED_DRIFT_SECONDS: f64 = 60.0;
const SECONDS_A_DAY: f64 = 86_400.0;

/// With these root can get round the recorder, so each is a problem until it is accepted.
const GRAVE: u32 =
    weakness::NO_SMMU | weakness::NO_ENTROPY | weakness::UNLOCKED_LOADER | weakness::TPM_UNUSED;

/// Each weakness's bit, code and message.
const WEAKNESSES: &[(u32, &str, &str)] = &[
    (weakness::NO_SMMU, "no_smmu", "there is no SMMU: a device's DMA can reach sealed records"),
    (weakness::NO_ENTROPY, "no_entropy", "the board gives no entropy: never clone its log disk"),
    (
        weakness::UNLOCKED_LOADER,
        "unlocked_loader",
        "the boot loader is not locked: root can reboot without the monitor",
    ),
    (
        weakness::EXTERNAL_RECORDER,
        "external_recorder",
        "there is no monitor: root can keep records that it has not yet sent from the recorder",
    ),
    (
        weakness::GRANULE_PROTECTION,
        "granule_protection",
        "Linux has EL2: no device is filtered, and a refused access to protected memory is not logged",
    ),
    (
        weakness::KERNEL_UNWATCHED,
        "kernel_unwatched",
        "nothing watches the kernel's code: the log may not show when the kernel turned hostile",
    ),
    (weakness::SECURE_BOOT_OFF, "secure_boot_off", "Secure Boot is off"),
    (
        weakness::OTHER_BOOT_KEYS,
        "other_boot_keys",
        "Secure Boot trusts a key or a program that the boot image does not name as the owner's",
    ),
    (
        weakness::TPM_UNUSED,
        "tpm_unused",
        "the TPM does not guard the log disk: a copy of it may pose as the host, or be rolled back",
    ),
    (
        weakness::NO_CRYPTO_INSTRUCTIONS,
        "no_crypto_instructions",
        "the CPU has no AES or SHA instructions: storing records is slower",
    ),
    (
        weakness::KERNEL_DEADLINE,
        "kernel_deadline",
        "Linux keeps the deadline: a kernel that hangs on purpose keeps sealed records off the disk",
    ),
];

/// A problem or a warning.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    /// A name that stays the same across releases, for scripts.
    pub code: &'static str,
    pub message: String,
}

/// What `hkctl status` says of one host. Its fields are those of the JSON output.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Health {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Whether it has no problems. It may have warnings.
    pub healthy: bool,
    pub problems: Vec<Remark>,
    pub warnings: Vec<Remark>,
    #[serde(flatten)]
    pub live: Option<Live>,
    #[serde(flatten)]
    pub findings: Option<Findings>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub used_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub noisiest: Vec<Program>,
}

/// What the host's collector is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Recording,
    /// It sends heartbeats, and has had nothing to record for a while.
    Quiet,
    /// It has stopped sending heartbeats.
    Silent,
    /// It has sent no heartbeat in this boot.
    NotStarted,
}

impl Activity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Recording => "recording",
            Self::Quiet => "quiet",
            Self::Silent => "silent",
            Self::NotStarted => "not_started",
        }
    }
}

impl Serialize for Activity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

/// What only a running daemon can tell.
#[derive(Clone, Debug, Serialize)]
pub struct Live {
    pub activity: Activity,
    pub boot: u64,
    pub epoch: u64,
    pub uptime_seconds: f64,
    /// Since the last heartbeat, or since the boot if there was none.
    pub silence_seconds: f64,
    /// `enough`, `low`, `block` or `drop-new`.
    pub space: &'static str,
    pub when_full: &'static str,
    pub capacity_bytes: u64,
    /// The mean over the disk's time in service.
    pub bytes_per_day: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_until_full: Option<u64>,
    pub ledger_bytes: u64,
    pub ledger_capacity_bytes: u64,
    pub daemon_heap_bytes: u64,
    /// How much is sealed and not yet durable.
    pub pending_bytes: u64,
    /// The age of the oldest of that.
    pub lag_seconds: f64,
    /// How far the host's clock is ahead of ours.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drift_seconds: Option<f64>,
    pub image_version: u64,
    pub confirmed_image: u64,
    pub settings: toml::Table,
    #[serde(skip)]
    pub(crate) weaknesses: u32,
}

fn seconds(nanos: u64) -> f64 {
    Duration::from_nanos(nanos).as_secs_f64()
}

impl Live {
    /// Whether an external recorder answered, and not a daemon on the host.
    pub fn is_external(&self) -> bool {
        self.weaknesses & weakness::EXTERNAL_RECORDER != 0
    }

    /// `clock` is ours when the report was made, in Unix nanoseconds.
    fn new(Report { store, machine, settings, heap_bytes }: &Report, clock: i64) -> Self {
        let since = |moment: u64| Duration::from_nanos(store.now.saturating_sub(moment));
        let rate = store.written as f64 / seconds(store.runtime.max(1));
        let free = store.capacity.saturating_sub(store.end.saturating_sub(store.start));
        let drift = i128::from(machine.wall_offset) + i128::from(store.now) - i128::from(clock);
        Self {
            activity: match machine.last_heartbeat {
                0 => Activity::NotStarted,
                last if since(last) > SILENT_AFTER => Activity::Silent,
                _ if since(machine.last_seal) > QUIET_AFTER => Activity::Quiet,
                _ => Activity::Recording,
            },
            boot: store.boot,
            epoch: store.epoch,
            uptime_seconds: seconds(store.now),
            silence_seconds: since(machine.last_heartbeat).as_secs_f64(),
            space: store.space.name(),
            when_full: store.when_full.name(),
            capacity_bytes: store.capacity,
            bytes_per_day: (rate * SECONDS_A_DAY) as u64,
            seconds_until_full: (rate > 0.0).then(|| (free as f64 / rate) as u64),
            ledger_bytes: store.ledger_len,
            ledger_capacity_bytes: store.ledger_capacity,
            daemon_heap_bytes: *heap_bytes,
            pending_bytes: store.pending,
            lag_seconds: seconds(store.lag),
            drift_seconds: (machine.wall_offset != 0).then(|| drift as f64 / 1e9),
            image_version: store.image_version,
            confirmed_image: store.confirmed_image,
            settings: settings.parse().unwrap_or_default(),
            weaknesses: machine.weaknesses,
        }
    }
}

impl Health {
    /// The code of a log that fails verification.
    pub const UNVERIFIED: &str = "unverified";
    /// The code of a host that could not be asked.
    pub const UNREACHABLE: &str = "unreachable";

    /// The health of a host that could not be examined.
    pub fn failed(address: &Address, error: &anyhow::Error) -> Self {
        let (host, address) = (address.expected.clone(), Some(address.to_string()));
        let mut health = Self { host, address, ..Self::default() };
        let code = if error.is::<Fault>() { Self::UNVERIFIED } else { Self::UNREACHABLE };
        let hint = match crate::remote::is_outage(error) {
            true => ". If the host is up, `systemctl status hitchhiker` there may say why",
            false => "",
        };
        health.problem(code, format!("{error:#}{hint}"));
        health
    }

    /// The health of a log of which nothing bad is known yet.
    pub fn of(log: &Log) -> Self {
        let extents = log.contents().extents.iter();
        Self {
            host: Some(log.host_name().into()),
            host_id: Some(hex::encode(log.host_id())),
            healthy: true,
            used_bytes: Some(extents.map(|extent| extent.end.saturating_sub(extent.start)).sum()),
            ..Self::default()
        }
    }

    pub fn has_problem(&self, code: &str) -> bool {
        self.problems.iter().any(|problem| problem.code == code)
    }

    /// Adds a problem, which makes the host unhealthy.
    pub fn problem(&mut self, code: &'static str, message: impl Into<String>) {
        self.healthy = false;
        self.problems.push(Remark { code, message: message.into() });
    }

    pub fn warning(&mut self, code: &'static str, message: impl Into<String>) {
        self.warnings.push(Remark { code, message: message.into() });
    }

    /// Adds what a daemon's report shows. `clock` is our time when it came, in Unix nanoseconds.
    pub fn judge_report(&mut self, report: &Report, clock: i64) {
        let live = Live::new(report, clock);
        self.check_recording(report, &live);
        self.check_store(report);
        if let Some(drift) =
            live.drift_seconds.filter(|drift| drift.abs() > TOLERATED_DRIFT_SECONDS)
        {
            self.warning("drift", format!("the host's clock is {drift:+.0} s from ours"));
        }
        if (1..live.image_version).contains(&live.confirmed_image) {
            let message =
                format!("image {} is not confirmed: older ones still boot", live.image_version);
            self.warning("unconfirmed_image", message);
        }
        self.used_bytes = Some(report.store.end.saturating_sub(report.store.start));
        self.live = Some(live);
    }

    fn check_recording(&mut self, Report { machine, settings, .. }: &Report, live: &Live) {
        if live.is_external()
            && live.activity != Activity::NotStarted
            && machine.measured.settings != sha256(&[settings.as_bytes()])
        {
            self.warning(
                "settings_pending",
                "the host takes the recorder's settings at its next boot",
            );
        }
        match live.activity {
            Activity::NotStarted if live.is_external() => self.problem(
                "not_started",
                "the host has not yet connected to its recorder: `hitchhiker-enrol` there makes it",
            ),
            Activity::NotStarted => self.problem(
                "not_started",
                "recording has not started in this boot: the agent is up but its probes are not \
                 attached, and the host's kernel log says why",
            ),
            Activity::Silent => self.problem(
                "silent",
                format!("the collector has sent no heartbeat for {:.0} s", live.silence_seconds),
            ),
            _ => {}
        }
        if machine.doubt_since != 0 {
            let since = seconds(machine.doubt_since);
            self.warning(
                "in_doubt",
                format!("records after {since:.1} s of this boot are in doubt"),
            );
        }
        if machine.restarts > 0 {
            self.warning(
                "daemon_restarts",
                format!("daemon restarts in this boot: {}", machine.restarts),
            );
        }
    }

    fn check_store(&mut self, Report { store, machine, .. }: &Report) {
        match store.space {
            _ if store.disk_failed => self.problem("disk_failed", "the log disk has failed"),
            Space::Enough => {}
            Space::Low => {
                self.problem("low_space", "the log disk is nearly full: fetch, then prune")
            }
            Space::Block => {
                self.problem("full", "the log disk is full, and programs are being held")
            }
            Space::DropNew => {
                self.problem("full", "the log disk is full, and records are being lost")
            }
        }
        if ledger::is_low(store.ledger_len, store.ledger_capacity) {
            self.problem("ledger_low", "the ledger is nearly full: run `hkctl prune --ledger`");
        }
        if machine.disk_resets > 0 {
            self.warning(
                "disk_resets",
                format!("log disk resets in this boot: {}", machine.disk_resets),
            );
        }
    }

    pub(crate) fn add_findings(&mut self, findings: Findings, weaknesses: Weaknesses) {
        for &alarm in Alarm::ALL {
            let count = findings.count(alarm);
            let (code, what) = match alarm {
                _ if count == 0 => continue,
                Alarm::Gap => {
                    let lost = findings.lost;
                    self.problem("gaps", format!("new gaps: {count}, of {lost} records in all"));
                    continue;
                }
                Alarm::Slowed => {
                    let who = Vec::from_iter(findings.slowed.iter().cloned()).join(", ");
                    self.problem("slowed", format!("slowed for filling the log disk: {who}"));
                    continue;
                }
                Alarm::KernelChanged => {
                    let first = findings.first_kernel_change.as_deref().unwrap_or_default();
                    self.problem(
                        "kernel_changed",
                        format!("changes to the kernel: {count}; the first {first}"),
                    );
                    continue;
                }
                Alarm::Violation => ("violations", "new violations"),
                Alarm::Tamper => ("tamper", "attempts to tamper with the collector"),
                Alarm::Doubt => ("doubt", "times that the monitor has begun to doubt Linux"),
                Alarm::UnrecordedBoot => ("unrecorded_boots", "boots without recording"),
                Alarm::RegisteredAgain => (
                    "registered_again",
                    "times that a collector registered again, as after a kexec",
                ),
                Alarm::UncleanStop => ("unclean_stops", "unclean stops, by a power cut or a hang"),
                Alarm::DaemonFault => ("daemon_faults", "records of a daemon's death or restart"),
                Alarm::HostSilent => ("silences", "times that the host fell silent"),
                Alarm::SequenceBroken => (
                    "broken_sequences",
                    "breaks in the host's sequence, where seals are missing or came again",
                ),
                Alarm::LinkRefused => {
                    ("refused_links", "times that the recorder refused a link in this host's name")
                }
                Alarm::EraseFailed => ("erase_failed", "failures to erase pruned records"),
                Alarm::TpmCount => (
                    "tpm_count",
                    "times that the log disk did not match the TPM's count of boots, as after a rollback",
                ),
                // These are problems while they last, and what they lose is a gap.
                Alarm::DiskFailed => {
                    self.warning("disk_failures", format!("times that the disk failed: {count}"));
                    continue;
                }
                Alarm::DiskFull => {
                    self.warning("was_full", format!("times that the disk filled: {count}"));
                    continue;
                }
            };
            self.problem(code, format!("{what}: {count}"));
        }
        for &(bit, code, message) in WEAKNESSES {
            let is_current = weaknesses.latest & bit != 0;
            if weaknesses.unaccepted & GRAVE & bit != 0 {
                let when = if is_current { "" } else { "in an earlier boot, " };
                self.problem(code, format!("{when}{message}; `status --accept` accepts that"));
            } else if is_current {
                self.warning(code, message);
            }
        }
        for (part, boot) in &findings.changed {
            let part = part.replace('_', " ");
            self.problem("changed_boot", format!("boot {boot} measured a changed {part}"));
        }
        self.findings = Some(findings);
    }
}
