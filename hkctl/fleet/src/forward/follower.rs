//! One host's thread: it fetches the log, repairs the archive and prunes the host.

use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hk_abi::linux::Space;
use hk_evidence::{Custody, Cut, Fault, Log, time};
use hk_store::{Hash, Status};

use super::host::{ArchiveState, Host};
use super::{Forwarder, Service};
use crate::health::Health;
use crate::remote::{Address, Remote, Resident};
use crate::{lock, show};

const INSPECT_EVERY: Duration = Duration::from_secs(5);
/// The time that each host adds to the period between inspections of a large fleet.
const INSPECTION_SHARE: Duration = Duration::from_millis(30);
const MEND_EVERY: Duration = Duration::from_secs(3600);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// A connection that lasted this long resets the pause between retries.
const SETTLED: Duration = Duration::from_secs(2);

pub struct Follower<'a, 'f> {
    service: &'a Service<'f>,
    forwarder: &'a Forwarder,
    number: usize,
    /// The id of the host that first answered. No other is accepted at this address.
    id: Option<Hash>,
    /// The host number under which the destinations read its archive. It is not `number` if another
    /// address led to the host first.
    fed_as: Option<usize>,
}

/// A connection to a host, and its archive.
struct Connection {
    remote: Remote,
    log: Log,
    custody: Custody,
    inspected: Option<Instant>,
    mended: Option<Instant>,
    /// The damage that the last repair could not mend.
    lost: Vec<Fault>,
}

impl<'a, 'f> Follower<'a, 'f> {
    pub fn new(service: &'a Service<'f>, number: usize) -> Self {
        Self { service, forwarder: service.forwarder, number, id: None, fed_as: None }
    }

    fn host(&self) -> &'a Host {
        &self.service.hosts[self.number]
    }

    pub fn run(mut self) -> Result<()> {
        if self.forwarder.once {
            return self.run_once();
        }
        // The hosts' fetches are spread over the period.
        thread::sleep(
            self.forwarder.poll.mul_f64(self.number as f64 / self.service.hosts.len() as f64),
        );
        self.open_archive();
        let (mut pause, mut last_reported) = (FIRST_RETRY, String::new());
        loop {
            let settled = time::now() + SETTLED.as_nanos() as i64;
            let Err(error) = self.follow();
            self.host().mark_down(&error);
            self.publish(None, true);
            if lock(&self.host().gauges).last_fetch > Some(settled) {
                (pause, last_reported) = (FIRST_RETRY, String::new());
            }
            let text = format!("{error:#}");
            if text != last_reported {
                eprintln!("hkctl: {}: {text}; trying again", self.host().label());
                last_reported = text;
            }
            thread::sleep(pause);
            pause = LONGEST_RETRY.min(2 * pause);
        }
    }

    fn run_once(&mut self) -> Result<()> {
        let fetched = self.connect().and_then(|mut connection| {
            self.round(&mut connection)?;
            connection
                .lost
                .into_iter()
                .next()
                .map_or(Ok(()), Err)
                .context("the archive cannot be mended")
        });
        if self.fed_as.is_none() {
            self.open_archive();
        }
        self.publish(None, true);
        match self.fed_as {
            Some(_) => fetched.context("only what the archive holds is sent"),
            None => fetched,
        }
    }

    fn follow(&mut self) -> Result<std::convert::Infallible> {
        let mut connection = self.connect()?;
        loop {
            let started = Instant::now();
            self.round(&mut connection)?;
            thread::sleep(self.forwarder.poll.saturating_sub(started.elapsed()));
            connection.log.refresh()?;
        }
    }

    /// Opens the host's existing archive, so that it is sent whether or not the host answers.
    fn open_archive(&mut self) {
        let (Forwarder { admin, archive, .. }, address) = (self.forwarder, &self.host().address);
        let known = match &address.expected {
            Some(name) => admin.find_host(Some(name)).ok(),
            None => Resident::new(admin, address).expected(admin).ok().flatten(),
        };
        let Some(known) = known else { return };
        lock(&self.host().gauges).health.host = Some(known.name.clone());
        let Ok(custody) = Custody::of(&archive.join(hex::encode(known.id())), admin) else {
            return;
        };
        if let Ok(log) = custody.read() {
            self.adopt(known.id(), custody);
            self.publish(Some(log.contents().end), false);
        }
    }

    fn adopt(&mut self, id: Hash, custody: Custody) {
        self.host().archive.get_or_init(|| custody);
        self.fed_as = Some(*lock(&self.service.numbers).entry(id).or_insert(self.number));
    }

    /// Wakes the jobs if the archive has a new end, or if the host has turned out to be quiet.
    fn publish(&self, end: Option<u64>, is_last: bool) {
        let Some(number) = self.fed_as else { return };
        let mut archive_state = lock(&self.service.hosts[number].archive_state);
        let before = *archive_state;
        *archive_state = match end.filter(|&end| end != before.end) {
            Some(end) => ArchiveState { end, grown: Instant::now(), is_quiet: false },
            None => ArchiveState { is_quiet: before.is_quiet || is_last, ..before },
        };
        let (has_changed, has_grown) = (*archive_state != before, archive_state.end != before.end);
        drop(archive_state);
        match self.forwarder.once {
            // With `--once`, a host gets one turn, after all is fetched and repaired.
            true if end.is_none() => self.service.announce(number, true),
            false if has_changed => self.service.announce(number, has_grown),
            _ => {}
        }
    }

    fn connect(&mut self) -> Result<Connection> {
        let (Forwarder { admin, archive, timeout, .. }, address) =
            (self.forwarder, &self.host().address);
        let expected = address.expected.clone().or(self.id.map(hex::encode));
        let remote = Remote::connect(&Address { expected, ..address.clone() }, admin, *timeout)?;
        let log = Log::open(Box::new(remote.clone()), admin.clone().into())?;
        let custody = Custody::open(archive, &log, admin)?;
        if self.id.is_none() {
            let (id, name) = (log.host_id(), log.host_name());
            let second = Custody::open(archive, &log, admin)?;
            let is_first = lock(&self.service.followed).insert(id);
            ensure!(is_first, "this is {name}, which another address leads to as well");
            lock(&self.host().gauges).health.host = Some(name.into());
            self.id = Some(id);
            self.adopt(id, second);
        }
        ensure!(
            self.id == Some(log.host_id()),
            "another host has taken this name: restart to follow it"
        );
        Ok(Connection { remote, log, custody, inspected: None, mended: None, lost: Vec::new() })
    }

    fn round(&self, connection: &mut Connection) -> Result<()> {
        let is_due = |last: Option<Instant>, period| last.is_none_or(|it| it.elapsed() >= period);
        if is_due(connection.mended, MEND_EVERY)
            || self.fed_host().needs_mending.load(Ordering::Relaxed)
        {
            self.mend(connection)?;
        }
        // A long fetch stores as it goes, and the destinations need not wait for its end.
        let (end, mut last_reported) = (connection.log.contents().end, Instant::now());
        connection.custody.fetch(&mut connection.log, |done, all| {
            if last_reported.elapsed() > self.forwarder.poll {
                self.publish(Some(end.saturating_sub(all.saturating_sub(done))), false);
                last_reported = Instant::now();
            }
        })?;
        self.publish(Some(connection.log.contents().end), true);
        {
            let mut gauges = lock(&self.host().gauges);
            (gauges.up, gauges.last_fetch) = (true, Some(time::now()));
        }
        let period = INSPECT_EVERY.max(INSPECTION_SHARE * self.service.hosts.len() as u32);
        if is_due(connection.inspected, period) { self.inspect(connection) } else { Ok(()) }
    }

    fn fed_host(&self) -> &Host {
        &self.service.hosts[self.fed_as.unwrap_or(self.number)]
    }

    fn mend(&self, connection: &mut Connection) -> Result<()> {
        let mending = connection.custody.mend(Some(&mut connection.log))?;
        for fault in &mending.mended {
            eprintln!("Mended the archive: {fault}");
        }
        (connection.mended, connection.lost, connection.inspected) =
            (Some(Instant::now()), mending.lost, None);
        self.fed_host().needs_mending.store(false, Ordering::Relaxed);
        Ok(())
    }

    /// Checks the host's health, and prunes it if that is due.
    fn inspect(&self, connection: &mut Connection) -> Result<()> {
        let (mut health, report) = (Health::of(&connection.log), connection.remote.report()?);
        health.judge_report(&report, time::now());
        for fault in &connection.lost {
            health.problem(Health::UNVERIFIED, format!("the archive cannot be mended: {fault}"));
        }
        *lock(&self.host().reported) = Some(health);
        self.service.surveys.wake(self.number);
        connection.inspected = Some(Instant::now());

        let limit = self.forwarder.prune_at.and_then(|percent| prune_limit(&report.store, percent));
        if let Some(limit) = limit
            && let Some(cut) = self.plan_prune(connection, limit)?
        {
            connection
                .log
                .prune(&cut, true, "archived by the forwarder")
                .context("cannot prune")?;
            eprintln!("Pruned {} from {}.", show::size(cut.bytes()), connection.log.host_name());
            lock(&self.host().gauges).pruned_bytes += cut.bytes();
        }
        Ok(())
    }

    fn plan_prune(&self, connection: &mut Connection, limit: u64) -> Result<Option<Cut>> {
        match connection.custody.plan_prune(&mut connection.log, limit, i64::MAX) {
            Err(error) if error.is::<Fault>() => self.mend(connection)?,
            planned => return planned,
        }
        connection.custody.plan_prune(&mut connection.log, limit, i64::MAX)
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
