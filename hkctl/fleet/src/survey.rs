//! Brings a host's [`Findings`] up to date from its log.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use hk_evidence::{Admin, Log, Selection, files};
use hk_store::segment::Header;
use serde::{Deserialize, Serialize};

use crate::findings::Findings;
use crate::health::Health;
use crate::noise::Noise;

const VERSION: u32 = 1;

/// The noisiest programs are those of the generations in this much of the log's end.
const SAMPLE_BYTES: u64 = 512 * 1024;

/// `hosts/ID/status.json` in the administrator's folder.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Notebook {
    version: u32,
    /// The generation at which to go on, and how many disks the host had had by then.
    resume: u64,
    disks: usize,
    /// The boot, seal and offset of the last record counted.
    counted: (u64, u64, u32),
    findings: Findings,
}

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
        // A folder on read-only media still serves: each survey then starts from the same place.
        let lock = match files::lock(&self.path.with_extension("lock")) {
            Err(error) if !accept && error.downcast_ref().is_some_and(is_read_only) => None,
            lock => Some(lock?),
        };
        let before = self.load()?;
        let mut notebook =
            Notebook { version: VERSION, disks: log.ledger().disks.len(), ..before.clone() };
        if notebook.disks > before.disks {
            // What the old disk held past its last fetch is gone, and its positions are used again.
            notebook.resume = notebook.resume.min(log.ledger().disks[before.disks].start.position);
        }

        let newest = Arc::new(AtomicU64::new(notebook.resume));
        let seen = newest.clone();
        let wanted = Box::new(move |header: &Header| {
            seen.fetch_max(header.generation_position, Ordering::Relaxed);
            header.summary.kinds & Findings::KINDS != 0
        });
        let selection = Selection { from: held(&log, notebook.resume), wanted, follow: true };
        let reader = hk_decode::in_store_order(log, selection, |event| {
            let place = (event.cursor.boot, event.cursor.sequence, event.cursor.offset);
            if place > before.counted && notebook.findings.observe(&event) {
                notebook.counted = notebook.counted.max(place);
            }
            Ok(())
        })?;
        notebook.resume = newest.load(Ordering::Relaxed);

        let faults = reader.faults();
        for fault in &faults {
            health.problem(Health::UNVERIFIED, format!("verification failed: {fault}"));
        }
        if reader.locked() > 0 {
            health.warning("locked", format!("this key cannot open {} segments", reader.locked()));
        }
        // Damage is never stepped over for good, and so is reported until it is dealt with.
        if faults.is_empty() {
            if accept {
                notebook.findings.accept();
            }
            if lock.is_some() && notebook != before {
                files::replace(&self.path, &serde_json::to_vec_pretty(&notebook)?, files::PUBLIC)?;
            }
        }
        health.judge_findings(notebook.findings);
        Ok(reader.into_log())
    }

    fn load(&self) -> Result<Notebook> {
        let Some(bytes) = files::read_optional(&self.path)? else { return Ok(Notebook::default()) };
        let name = self.path.display();
        let notebook: Notebook = serde_json::from_slice(&bytes)
            .with_context(|| format!("cannot read {name}; without it the counts start again"))?;
        ensure!(notebook.version == VERSION, "{name} is of version {}: upgrade", notebook.version);
        Ok(notebook)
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
    hk_decode::in_store_order(log, Selection { from, wanted, follow: false }, |event| {
        noise.observe(&event);
        Ok(())
    })?;
    health.noisiest = noise.noisiest();
    Ok(())
}
