//! Brings a host's [`Findings`] up to date from its log.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use hk_event::{Alarm, Event, Field};
use hk_evidence::{Admin, Log, Selection, files};
use hk_store::segment::Header;
use serde::{Deserialize, Serialize};

use crate::findings::{Findings, Weaknesses, is_boot};
use crate::health::Health;
use crate::noise::Noise;

const VERSION: u32 = 2;

/// The noisiest programs are those of the generations in this much of the log's end.
const SAMPLE_BYTES: u64 = 512 * 1024;

/// The file `hosts/ID/status.json` in the admin folder.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct SavedStatus {
    version: u32,
    /// The generation at which to go on, and how many disks the host had had by then.
    resume: u64,
    disks: usize,
    /// The boot, seal and offset of the last record counted.
    counted: (u64, u64, u32),
    findings: Findings,
    #[serde(default)]
    weaknesses: Weaknesses,
    /// The position up to which an archive is accepted to have missed what the host pruned.
    #[serde(default)]
    missed_until: u64,
}

impl SavedStatus {
    /// Version 1 counted only the alarms that have a field of their own, so the log is read again.
    fn upgrade(&mut self) {
        self.resume = 0;
        for &alarm in Alarm::ALL {
            let total = self.findings.own_total(alarm).copied().filter(|&total| total > 0);
            self.findings.alarms.extend(total.map(|total| (alarm.name().into(), total)));
        }
    }

    fn observe(&mut self, event: &Event, before: &Self) {
        let place = (event.cursor.boot, event.cursor.sequence, event.cursor.offset);
        let was_passed_over = before.version == 1
            && Alarm::of(event).is_some_and(|alarm| self.findings.own_total(alarm).is_none());
        if (place > before.counted || was_passed_over) && self.findings.observe(event) {
            self.counted = self.counted.max(place);
        }
        if is_boot(event) && (place > before.counted || before.version == 1) {
            self.weaknesses.observe(event.number(Field::Weaknesses).unwrap_or(0) as u32);
        }
    }
}

/// Reads a host's log for alarms, from where the last survey stopped.
pub struct Survey {
    path: PathBuf,
}

impl Survey {
    pub fn new(admin: &Admin, log: &Log) -> Self {
        Self { path: admin.host_folder(&log.host_id()).join("status.json") }
    }

    /// Reads what is new in the log, and adds the verdict to `health`. With `accept`, all that was
    /// found so far is first acknowledged.
    pub fn update(&self, log: Log, accept: bool, health: &mut Health) -> Result<Log> {
        // A folder on read-only media still works. Each survey then starts from the same place.
        let lock = match files::lock(&self.path.with_extension("lock")) {
            Err(error) if !accept && error.downcast_ref().is_some_and(is_read_only) => None,
            lock => Some(lock?),
        };
        let before = self.load()?;
        let mut status =
            SavedStatus { version: VERSION, disks: log.ledger().disks.len(), ..before.clone() };
        if before.version == 1 {
            status.upgrade();
        }
        if status.disks > before.disks {
            // What the old disk held past its last fetch is gone, and its positions are used again.
            status.resume = status.resume.min(log.ledger().disks[before.disks].start.position);
        }

        let newest = Arc::new(AtomicU64::new(status.resume));
        let seen = newest.clone();
        let wanted = Box::new(move |header: &Header| {
            seen.fetch_max(header.generation_position, Ordering::Relaxed);
            header.summary.kinds & Alarm::KINDS != 0
        });
        let selection = Selection { from: held(&log, status.resume), wanted, follow: true };
        let reader = hk_event::decode::in_store_order(log, selection, |event| {
            status.observe(&event, &before);
            Ok(())
        })?;
        status.resume = newest.load(Ordering::Relaxed);

        // The record of a running boot may have been pruned, or be closed to this key.
        health.live.iter().for_each(|live| status.weaknesses.observe(live.weaknesses));

        let faults = reader.faults();
        for fault in &faults {
            health.problem(Health::UNVERIFIED, format!("verification failed: {fault}"));
        }
        if reader.locked() > 0 {
            health.warning("locked", format!("this key cannot open {} segments", reader.locked()));
        }
        // Nothing is saved past a fault, so each survey reports it until it is dealt with.
        if faults.is_empty() {
            if accept {
                let mut found = Health::default();
                found.add_findings(status.findings.clone(), Weaknesses::default());
                for problem in found.problems {
                    health.warning("accepted", format!("accepted now: {}", problem.message));
                }
                status.findings.accept();
                status.weaknesses.accept();
                let ledger = reader.log().ledger();
                let pruned = ledger.prunes().map(|(_, it)| it.until.position);
                let pruned = pruned.chain(ledger.prefaces.iter().map(|past| past.start.position));
                status.missed_until = pruned.fold(status.missed_until, u64::max);
            }
            if lock.is_some() && status != before {
                files::replace(&self.path, &serde_json::to_vec_pretty(&status)?, files::PUBLIC)?;
            }
        }
        // A host cannot check that an archive has a copy, so any administrator can prune without
        // one.
        if reader.log().contents().missed().any(|until| until > status.missed_until) {
            health.problem("unarchived", "the host has pruned entries that this archive never got");
        }
        health.add_findings(status.findings, status.weaknesses);
        Ok(reader.into_log())
    }

    fn load(&self) -> Result<SavedStatus> {
        let Some(bytes) = files::read_optional(&self.path)? else {
            return Ok(SavedStatus::default());
        };
        let name = self.path.display();
        let status: SavedStatus = serde_json::from_slice(&bytes)
            .with_context(|| format!("cannot read {name}; without it the counts start again"))?;
        ensure!(status.version <= VERSION, "{name} is of version {}: upgrade", status.version);
        Ok(status)
    }
}

fn is_read_only(error: &std::io::Error) -> bool {
    matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem)
}

/// `position`, or the log's start if the source does not hold that.
fn held(log: &Log, position: u64) -> u64 {
    let is_held = log.contents().extents.iter().any(|extent| extent.contains(&position));
    if is_held { position } else { 0 }
}

/// Adds the programs that made the most of the newest records to `health`.
pub fn sample_noise(log: Log, health: &mut Health) -> Result<()> {
    let start = log.contents().end.saturating_sub(SAMPLE_BYTES);
    let mut boundaries = log.ledger().epochs.iter().map(|epoch| epoch.start.position);
    let from = held(&log, boundaries.rfind(|&position| position <= start).unwrap_or(0));
    let wanted = Box::new(move |header: &Header| header.end() > start);
    let mut noise = Noise::default();
    hk_event::decode::in_store_order(log, Selection { from, wanted, follow: false }, |event| {
        noise.observe(&event);
        Ok(())
    })?;
    health.noisiest = noise.noisiest();
    Ok(())
}
