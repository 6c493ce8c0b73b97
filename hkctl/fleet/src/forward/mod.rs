//! Follows hosts into an archive, and feeds destinations from it.
//!
//! Each host has a thread that fetches and prunes, so a slow host delays no other. Each
//! destination has a few workers of its own, which read the archive and never a host. So one that
//! is down delays neither fetching nor another destination, and misses nothing. The archive is the
//! only queue: memory does not grow with a backlog.

mod alerts;
mod bookmark;
mod config;
mod feed;
mod follower;
mod host;
mod job;
mod metrics;
mod scrapes;
mod selection;
mod sender;
mod service;
mod tables;
mod threads;

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, ensure};
use hk_event::parallel::cores;
use hk_evidence::Fault;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::alerts::Alerting;
pub use self::config::{Chore, ChoreFn, Destination, Forwarder, Transport, default_poll};
use self::feed::Route;
use self::follower::Follower;
use self::host::Host;
use self::job::{Job, Next};
pub use self::selection::Selection;
use self::service::Service;
use self::threads::{in_parallel, spawn};

/// An exclusive lock on forwarding into an archive. Two forwarders would send everything twice.
pub struct ForwarderLock {
    cursors: PathBuf,
    _lock: File,
}

impl ForwarderLock {
    pub fn take(archive: &Path) -> Result<Self> {
        let cursors = archive.join("cursors");
        let lock = fs::create_dir_all(&cursors).and_then(|()| File::create(cursors.join(".lock")));
        let lock = lock.with_context(|| format!("cannot write in {}", archive.display()))?;
        ensure!(lock.try_lock().is_ok(), "another forwarder is using {}", archive.display());
        Ok(Self { cursors, _lock: lock })
    }
}

impl Forwarder {
    /// Runs the forwarder. It returns only with [`Self::once`], and gives the errors, the worst
    /// last.
    pub fn run(&self, forwarder_lock: &ForwarderLock, metrics: Option<TcpListener>) -> Vec<Error> {
        // Each host takes a socket, and the usual soft limit is 1,024.
        let maximum = getrlimit(Resource::Nofile).maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let job = |name: &str, pace| Job::new(name.into(), self.hosts.len(), pace, self.once);
        let hosts = &Vec::from_iter(self.hosts.iter().map(Host::new));
        let service = Service {
            forwarder: self,
            hosts,
            routes: self
                .destinations
                .iter()
                .map(|it| Route::new(it, self, hosts, &forwarder_lock.cursors))
                .collect(),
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
    fn run<'s>(&'s self, scope: &'s Scope<'s, '_>, metrics: Option<TcpListener>) -> Vec<Error> {
        if let Some(listener) = metrics {
            spawn(scope, move || scrapes::serve(&listener, || metrics::render(self)));
        }
        // Even on one core there are several, since each may wait for a server or a disk.
        let workers = cores().clamp(4, 16);
        for route in &self.routes {
            spawn(scope, move || match &route.destination.transport {
                Transport::Messages(sink) => sender::run(route, &**sink, workers),
                Transport::Tables(store, _) => in_parallel(workers, || tables::work(route, store)),
            });
        }
        for (job, chore) in self.chores.iter().zip(&self.forwarder.chores) {
            let again = || chore.is_periodic.then(Instant::now);
            let run = move |host: &Host| (chore.run)(host.custody()?).map(|()| Next::Wait(again()));
            spawn(scope, move || in_parallel(workers, || self.work(job, run)));
        }
        let survey = |host: &Host| host.survey(&self.forwarder.admin).map(|()| Next::Wait(None));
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
}
