//! Follows hosts into an archive, and feeds destinations from it.
//!
//! Each host has a thread that fetches and prunes, so a slow host delays no other. Each
//! destination has a few workers of its own, which read the archive and never a host. So one that
//! is down delays neither fetching nor another destination, and misses nothing. The archive is the
//! only queue: memory does not grow with a backlog.

mod alerts;
mod bookmark;
mod courier;
mod feed;
mod follower;
mod host;
mod job;
mod metrics;
mod scrapes;
mod selection;
mod tables;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::{self, Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use hk_event::search::{FilterArgs, Redactor};
use hk_evidence::{Admin, Custody, Fault};
use hk_store::Hash;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::alerts::Alerting;
use self::feed::Route;
use self::follower::Follower;
use self::host::Host;
use self::job::{Job, Next};
pub use self::selection::Selection;
use crate::export::{Sink, Store};
use crate::lock;
use crate::remote::Address;

/// Two fetches that find nothing more between them release a host's last records, and those must
/// become alerts within two seconds.
const SHORTEST_DEFAULT_POLL: Duration = Duration::from_millis(750);
/// Four times what a fetch costs a core, mostly in signatures and waits for the disk.
const POLL_SHARE: Duration = Duration::from_millis(10);

/// A fleet that is asked more often than the cores can bear would starve the destinations.
pub fn default_poll(hosts: usize) -> Duration {
    SHORTEST_DEFAULT_POLL.max(POLL_SHARE.mul_f64(hosts as f64 / cores() as f64))
}

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

pub struct Forwarder {
    pub hosts: Vec<Address>,
    pub timeout: Duration,
    /// How often each host is asked for new records.
    pub poll: Duration,
    pub admin: Admin,
    pub archive: PathBuf,
    pub destinations: Vec<Destination>,
    pub chores: Vec<Chore>,
    /// The percentage of a host's disk at which to prune it.
    pub prune_at: Option<u8>,
    /// Catch up and stop.
    pub once: bool,
}

pub struct Destination {
    /// In messages and metrics.
    pub name: String,
    /// The user chose the name, so the cursors go by that and not by the place.
    pub is_named: bool,
    /// `json`, `syslog`, `otlp`, `alerts` or `parquet`.
    pub kind: &'static str,
    pub way: Way,
    pub selection: Selection,
    pub filter: FilterArgs,
    pub redactor: Redactor,
    /// With this it gets alerts, and not records.
    pub alerting: Option<Alerting>,
}

pub enum Way {
    Messages(Box<dyn Sink>),
    /// A Parquet file for each host, at most so often.
    Tables(Store, Duration),
}

impl Way {
    /// The same however the place was spelled. It may hold a secret.
    pub fn identity(&self) -> String {
        match self {
            Self::Messages(sink) => sink.identity(),
            Self::Tables(store, _) => store.identity(),
        }
    }

    pub fn shown(&self) -> String {
        match self {
            Self::Messages(sink) => sink.shown(),
            Self::Tables(store, _) => store.shown(),
        }
    }
}

pub type ChoreFn = Box<dyn Fn(&Custody) -> Result<()> + Sync>;

/// Work on each host's archive that no fetch and no destination waits for.
pub struct Chore {
    /// In messages and metrics.
    pub name: &'static str,
    /// The least time between two runs for one host.
    pub every: Duration,
    /// It runs even when the archive has not grown.
    pub is_periodic: bool,
    pub run: ChoreFn,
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

/// What all threads share. A host's place in the list is its number everywhere.
struct Service<'a> {
    forwarder: &'a Forwarder,
    cursors: &'a Path,
    hosts: Vec<Host>,
    routes: Vec<Route<'a>>,
    surveys: Job,
    chores: Vec<Job>,
    /// Each known host's number, though several addresses may lead to it.
    numbers: Mutex<BTreeMap<Hash, usize>>,
    followed: Mutex<BTreeSet<Hash>>,
}

impl Forwarder {
    /// Returns only with [`Self::once`], and then gives what went wrong, the gravest last.
    pub fn run(&self, tenancy: &Tenancy, metrics: Option<TcpListener>) -> Vec<Error> {
        // Each host takes a socket, and the usual soft limit is 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let job = |name: &str, pace| Job::new(name.into(), self.hosts.len(), pace, self.once);
        let service = Service {
            forwarder: self,
            cursors: &tenancy.cursors,
            hosts: self.hosts.iter().map(Host::new).collect(),
            routes: self.destinations.iter().map(|it| Route::new(it, self)).collect(),
            surveys: job("survey", Duration::ZERO),
            chores: self.chores.iter().map(|chore| job(chore.name, chore.every)).collect(),
            numbers: Mutex::default(),
            followed: Mutex::default(),
        };
        let mut errors = thread::scope(|scope| service.run(scope, metrics));
        errors.extend(service.jobs().flat_map(Job::take_errors));
        errors.sort_by_key(|error| error.is::<Fault>());
        errors
    }
}

impl Service<'_> {
    fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.routes.iter().map(|route| &route.job).chain(&self.chores).chain([&self.surveys])
    }

    fn run<'s>(&'s self, scope: &'s Scope<'s, '_>, metrics: Option<TcpListener>) -> Vec<Error> {
        if let Some(listener) = metrics {
            spawn(scope, move || scrapes::serve(&listener, || metrics::render(self)));
        }
        // Even on one core there are several, since each may wait for a server or a disk.
        let workers = cores().clamp(4, 16);
        for route in &self.routes {
            spawn(scope, move || match &route.destination.way {
                Way::Messages(sink) => courier::run(self, route, &**sink, workers),
                Way::Tables(store, _) => in_parallel(workers, || tables::work(self, route, store)),
            });
        }
        for (job, chore) in self.chores.iter().zip(&self.forwarder.chores) {
            let again = || chore.is_periodic.then(Instant::now);
            let run = move |host: &Host| (chore.run)(host.custody()?).map(|()| Next::Rest(again()));
            spawn(scope, move || in_parallel(workers, || self.work(job, run)));
        }
        let survey = |host: &Host| host.survey(&self.forwarder.admin).map(|()| Next::Rest(None));
        spawn(scope, move || in_parallel(workers, || self.work(&self.surveys, survey)));

        let follow = |number| spawn(scope, move || Follower::new(self, number).run());
        let followers = Vec::from_iter((0..self.hosts.len()).map(follow));
        let errors = Vec::from_iter(followers.into_iter().filter_map(|it| it.join().ok()?.err()));
        if self.forwarder.once {
            self.jobs().for_each(Job::close);
        }
        errors
    }

    fn work(&self, job: &Job, run: impl Fn(&Host) -> Result<Next>) {
        while let Some(number) = job.take() {
            job.finish(number, &self.hosts[number], run(&self.hosts[number]));
        }
    }

    /// The host's archive has grown, or it is now known that nothing more is coming.
    fn announce(&self, number: usize, has_grown: bool) {
        for route in &self.routes {
            if has_grown {
                lock(&route.progress[number]).behind_since.get_or_insert_with(Instant::now);
            }
            route.job.wake(number);
        }
        self.chores.iter().filter(|_| has_grown).for_each(|job| job.wake(number));
    }
}

/// A panic ends the forwarder, which is safe at any moment. A service that only lost a thread
/// would look healthy.
fn spawn<'s, T: Send + 's>(
    scope: &'s Scope<'s, '_>,
    work: impl FnOnce() -> T + Send + 's,
) -> ScopedJoinHandle<'s, T> {
    let work = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::exit(2));
    thread::Builder::new().spawn_scoped(scope, work).unwrap_or_else(|error| {
        eprintln!("hkctl: cannot start a thread, and each host needs one: {error}");
        std::process::exit(2)
    })
}

fn in_parallel(workers: usize, work: impl Fn() + Sync) {
    thread::scope(|scope| (0..workers).for_each(|_| drop(spawn(scope, &work))));
}
