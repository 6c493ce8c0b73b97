//! Follows hosts into an archive, and feeds outlets from it.
//!
//! Each host has a thread that fetches, watches and prunes, and one more for each outlet.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hk_abi::linux::Space;
use hk_event::search::{Filter, FilterArgs, Redactor};
use hk_evidence::{Admin, Custody, Cut, Fault, Log, time};
use hk_store::{Hash, Status};

use crate::health::Health;
use crate::metrics::Metrics;
use crate::outlet::{Feed, Outlet};
use crate::remote::{Address, Remote};
use crate::show;
use crate::survey::Survey;

const FETCH_EVERY: Duration = Duration::from_secs(1);
/// Twice as long, since a feed takes a look that finds nothing new to mean that the host is quiet.
const FEED_EVERY: Duration = Duration::from_secs(2);
const INSPECT_EVERY: Duration = Duration::from_secs(5);
const MEND_EVERY: Duration = Duration::from_secs(3600);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Forwarder {
    pub hosts: Vec<Address>,
    pub timeout: Duration,
    pub admin: Admin,
    pub archive: PathBuf,
    pub outlets: Vec<Outlet>,
    pub filter: FilterArgs,
    pub redactor: Redactor,
    /// The percentage of a host's disk at which to prune it.
    pub prune_at: Option<u8>,
    /// Catch up and stop, and try nothing twice.
    pub once: bool,
}

/// The right to forward into an archive. Two forwarders would send everything twice.
pub struct Tenancy {
    cursors: PathBuf,
    _lock: File,
}

impl Tenancy {
    pub fn take(archive: &Path) -> Result<Self> {
        let cursors = archive.join("cursors");
        let lock = fs::create_dir_all(&cursors).and_then(|()| File::create(cursors.join(".lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", archive.display()))?;
        ensure!(lock.try_lock().is_ok(), "another forwarder is using {}", archive.display());
        Ok(Self { cursors, _lock: lock })
    }
}

impl Forwarder {
    /// Returns only with [`Self::once`], and then gives each host's result.
    pub fn run(&self, tenancy: &Tenancy, metrics: &Metrics) -> Vec<Result<()>> {
        let followed = &Mutex::default();
        thread::scope(|scope| {
            let threads = Vec::from_iter((0..self.hosts.len()).map(|index| {
                let needs_mending = AtomicBool::new(false);
                let follower =
                    Follower { forwarder: self, tenancy, metrics, followed, index, needs_mending };
                scope.spawn(move || follower.run())
            }));
            threads.into_iter().map(join).collect()
        })
    }
}

fn join<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What the threads of one host share.
struct Follower<'a> {
    forwarder: &'a Forwarder,
    tenancy: &'a Tenancy,
    metrics: &'a Metrics,
    followed: &'a Mutex<BTreeSet<Hash>>,
    index: usize,
    /// Damage was seen in the archive since it was last mended.
    needs_mending: AtomicBool,
}

/// A connection to a host, and its archive.
struct Link {
    remote: Remote,
    log: Log,
    custody: Custody,
    /// The archive as the last inspection left it, and when that was.
    inspected: Option<(Log, Instant)>,
    /// When the archive was last mended.
    mended: Option<Instant>,
    /// What that could not mend.
    lost: Vec<Fault>,
}

impl Follower<'_> {
    fn address(&self) -> &Address {
        &self.forwarder.hosts[self.index]
    }

    fn run(&self) -> Result<()> {
        let Forwarder { outlets, once, .. } = self.forwarder;
        let link = self.persist(|error| self.mark_down(error), || self.connect_first())?;
        let host = link.log.host_id();
        thread::scope(|scope| {
            let feed = |outlet| scope.spawn(move || self.feed(&host, outlet));
            let feeds = Vec::from_iter(outlets.iter().map(feed));
            let lost = link.lost.first().cloned();
            if !once {
                self.follow(link)?;
            }
            feeds.into_iter().try_for_each(join)?;
            lost.map_or(Ok(()), Err).context("the archive cannot be mended")
        })
    }

    /// Tries until it works, and says each new error once.
    fn persist<T>(
        &self,
        on_error: impl Fn(&anyhow::Error),
        mut attempt: impl FnMut() -> Result<T>,
    ) -> Result<T> {
        let (mut pause, mut told) = (FETCH_EVERY, String::new());
        loop {
            let started = Instant::now();
            let error = match attempt() {
                Err(error) if !self.forwarder.once => error,
                result => return result,
            };
            on_error(&error);
            if started.elapsed() > self.forwarder.timeout + LONGEST_RETRY {
                (pause, told) = (FETCH_EVERY, String::new());
            }
            let text = format!("{error:#}");
            if text != told {
                eprintln!("hkctl: {}: {text}; trying again", self.address());
                told = text;
            }
            thread::sleep(pause);
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    fn mark_down(&self, error: &anyhow::Error) {
        let mut gauges = self.metrics.of(self.index);
        let failed = Health::failed(self.address(), error);
        let (host, findings) =
            (gauges.health.host.take().or(failed.host), gauges.health.findings.take());
        (gauges.up, gauges.health) = (false, Health { host, findings, ..failed });
    }

    fn connect_first(&self) -> Result<Link> {
        let mut link = self.connect(self.address())?;
        let (host, name) = (link.log.host_id(), link.log.host_name().to_owned());
        let followed = || self.followed.lock().unwrap_or_else(PoisonError::into_inner);
        ensure!(followed().insert(host), "this is {name}, which another address leads to as well");
        self.round(&mut link).inspect_err(|_| _ = followed().remove(&host))?;
        Ok(link)
    }

    fn connect(&self, address: &Address) -> Result<Link> {
        let Forwarder { admin, archive, timeout, .. } = self.forwarder;
        let remote = Remote::connect(address, admin, *timeout)?;
        let log = Log::open(Box::new(remote.clone()), admin.clone().into())?;
        let custody = Custody::open(archive, &log, admin)?;
        Ok(Link { remote, log, custody, inspected: None, mended: None, lost: Vec::new() })
    }

    fn follow(&self, link: Link) -> Result<()> {
        // From now on no other host will do at this address.
        let expected = Some(hex::encode(link.log.host_id()));
        let address = Address { expected, ..self.address().clone() };
        let mut kept = Some(link);
        self.persist(
            |error| self.mark_down(error),
            || {
                let mut link = kept.take().map_or_else(|| self.connect(&address), Ok)?;
                loop {
                    thread::sleep(FETCH_EVERY);
                    link.log.refresh()?;
                    self.round(&mut link)?;
                }
            },
        )
    }

    fn round(&self, link: &mut Link) -> Result<()> {
        let is_due = link.mended.is_none_or(|last| last.elapsed() >= MEND_EVERY);
        if is_due || self.needs_mending.load(Ordering::Relaxed) {
            self.mend(link)?;
        }
        link.custody.fetch(&mut link.log, |_, _| {})?;
        if link.inspected.as_ref().is_none_or(|(_, last)| last.elapsed() >= INSPECT_EVERY) {
            self.inspect(link)?;
        }
        let mut gauges = self.metrics.of(self.index);
        (gauges.up, gauges.last_fetch) = (true, Some(time::now()));
        Ok(())
    }

    fn mend(&self, link: &mut Link) -> Result<()> {
        let mending = link.custody.mend(Some(&mut link.log))?;
        for fault in &mending.mended {
            eprintln!("Mended the archive: {fault}");
        }
        (link.mended, link.lost, link.inspected) = (Some(Instant::now()), mending.lost, None);
        self.needs_mending.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// It gives up after a while, so that a host that is down does not hold up its records.
    fn await_mending(&self) {
        self.needs_mending.store(true, Ordering::Relaxed);
        let started = Instant::now();
        while self.needs_mending.load(Ordering::Relaxed) && started.elapsed() < LONGEST_RETRY {
            thread::sleep(FETCH_EVERY);
        }
    }

    /// Judges the host, and prunes it if that is due.
    fn inspect(&self, link: &mut Link) -> Result<()> {
        let archive = match link.inspected.take() {
            Some((mut archive, _)) => archive.refresh().map(|()| archive)?,
            None => link.custody.read()?,
        };
        let (mut health, report) = (Health::of(&link.log), link.remote.report()?);
        health.judge_report(&report, time::now());
        let archive =
            Survey::new(&self.forwarder.admin, &archive).update(archive, false, &mut health)?;
        link.inspected = Some((archive, Instant::now()));
        // Damage that has just appeared may be something that the host can still replace.
        if health.has_problem(Health::UNVERIFIED)
            && !self.metrics.of(self.index).health.has_problem(Health::UNVERIFIED)
        {
            self.needs_mending.store(true, Ordering::Relaxed);
        }
        for fault in &link.lost {
            health.problem(Health::UNVERIFIED, format!("the archive cannot be mended: {fault}"));
        }
        self.publish(health);

        let limit = self.forwarder.prune_at.and_then(|percent| prune_limit(&report.store, percent));
        if let Some(limit) = limit
            && let Some(cut) = self.plan_prune(link, limit)?
        {
            link.log.prune(&cut, true, "archived by the forwarder").context("cannot prune")?;
            eprintln!("Pruned {} from {}.", show::size(cut.bytes()), link.log.host_name());
            self.metrics.of(self.index).pruned_bytes += cut.bytes();
        }
        Ok(())
    }

    fn plan_prune(&self, link: &mut Link, limit: u64) -> Result<Option<Cut>> {
        match link.custody.plan_prune(&mut link.log, limit, i64::MAX) {
            Err(error) if error.is::<Fault>() => self.mend(link)?,
            planned => return planned,
        }
        link.custody.plan_prune(&mut link.log, limit, i64::MAX)
    }

    fn publish(&self, health: Health) {
        let mut gauges = self.metrics.of(self.index);
        for problem in
            health.problems.iter().filter(|problem| !gauges.health.has_problem(problem.code))
        {
            eprintln!("hkctl: {}: {}", self.address(), problem.message);
        }
        gauges.health = health;
    }

    fn feed(&self, host: &Hash, outlet: &Outlet) -> Result<()> {
        let Forwarder { admin, archive, filter, redactor, once, .. } = self.forwarder;
        let mut known = Vec::new();
        let mut attempt = || {
            let log = Custody::read_host(archive, host, admin)?;
            let filter = Filter::new(filter.clone());
            let mut feed = Feed::open(log, outlet, &self.tenancy.cursors, filter, redactor)?;
            // The last moments are given only to a second look that finds nothing newer.
            for look in 1u64.. {
                feed.advance()?;
                let faults = feed.faults();
                let new = faults.iter().find(|fault| !once && !known.contains(*fault)).cloned();
                if let Some(fault) = new {
                    // The cursor passes damage only after the host has had a chance to replace it.
                    known = faults;
                    self.await_mending();
                    return Err(fault).context("the archive fails verification");
                }
                let sent = feed.flush()?;
                self.metrics.of(self.index).sent_records += sent;
                match once {
                    true if look == 2 => break,
                    true => {}
                    false => thread::sleep(FEED_EVERY),
                }
            }
            Ok(feed.faults())
        };
        let faults = self.persist(
            |_| self.metrics.of(self.index).send_errors += 1,
            || attempt().with_context(|| format!("cannot send to {}", outlet.destination())),
        )?;
        let first = faults.into_iter().next();
        first.map_or(Ok(()), Err).context("the archive fails verification; the rest was sent")
    }
}

/// If the disk has reached `percent`, the position up to which to prune: half that level stays.
fn prune_limit(status: &Status, percent: u8) -> Option<u64> {
    let level = status.capacity / 100 * u64::from(percent);
    match status.space {
        Space::Block | Space::DropNew => Some(status.end),
        _ => (status.end.saturating_sub(status.start) >= level).then(|| status.end - level / 2),
    }
}
