//! What the threads know of one host.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};
use std::time::Instant;

use anyhow::{Context, Error, Result};
use hk_evidence::{Admin, Custody, Log};

use crate::health::Health;
use crate::lock;
use crate::remote::Address;
use crate::survey::Survey;

pub struct Host {
    pub address: Address,
    /// The host's archive. It is set before any job is woken for the host.
    pub archive: OnceLock<Custody>,
    pub archive_state: Mutex<ArchiveState>,
    /// Whether damage was seen in the archive since it was last repaired.
    pub needs_mending: AtomicBool,
    pub gauges: Mutex<Gauges>,
    /// What the host said of itself, until a survey adds what its log shows.
    pub reported: Mutex<Option<Health>>,
    /// The archive as the last survey left it.
    surveyed: Mutex<Option<Log>>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ArchiveState {
    /// Where the archive ends.
    pub end: u64,
    pub grown: Instant,
    /// Whether a later fetch found nothing more, or failed.
    pub is_quiet: bool,
}

#[derive(Default)]
pub struct Gauges {
    pub health: Health,
    pub up: bool,
    /// The time of the last successful fetch, in Unix nanoseconds.
    pub last_fetch: Option<i64>,
    pub pruned_bytes: u64,
}

impl Host {
    pub fn new(address: &Address) -> Self {
        Self {
            address: address.clone(),
            archive: OnceLock::new(),
            archive_state: Mutex::new(ArchiveState {
                end: 0,
                grown: Instant::now(),
                is_quiet: false,
            }),
            needs_mending: AtomicBool::new(false),
            gauges: Mutex::default(),
            reported: Mutex::default(),
            surveyed: Mutex::default(),
        }
    }

    /// The host in messages. It includes the name, since an external recorder's hosts share an
    /// address.
    pub fn label(&self) -> String {
        match &self.address.expected {
            Some(name) => format!("{name}={}", self.address),
            None => self.address.to_string(),
        }
    }

    pub fn custody(&self) -> Result<&Custody> {
        self.archive.get().context("it has no archive yet")
    }

    pub fn mark_down(&self, error: &Error) {
        let mut gauges = lock(&self.gauges);
        let failed = Health::failed(&self.address, error);
        let (host, findings) =
            (gauges.health.host.take().or(failed.host), gauges.health.findings.take());
        (gauges.up, gauges.health) = (false, Health { host, findings, ..failed });
    }

    /// Updates the host's health from its last report and its archive.
    pub fn survey(&self, admin: &Admin) -> Result<()> {
        let Some(mut health) = lock(&self.reported).take() else { return Ok(()) };
        let kept = lock(&self.surveyed).take();
        let archive = match kept {
            Some(mut archive) => archive.refresh().map(|()| archive),
            None => self.custody()?.read(),
        };
        let surveyed =
            archive.and_then(|it| Survey::new(admin, &it).update(it, false, &mut health));
        if let Err(error) = &surveyed {
            health.problem(Health::UNVERIFIED, format!("{error:#}"));
        }

        let mut gauges = lock(&self.gauges);
        for problem in health.problems.iter().filter(|it| !gauges.health.has_problem(it.code)) {
            eprintln!("hkctl: {}: {}", self.label(), problem.message);
            // Damage that has just appeared may be something that the host can still replace.
            self.needs_mending.fetch_or(problem.code == Health::UNVERIFIED, Ordering::Relaxed);
        }
        match gauges.up {
            true => gauges.health = health,
            false => gauges.health.findings = health.findings,
        }
        *lock(&self.surveyed) = Some(surveyed?);
        Ok(())
    }
}
