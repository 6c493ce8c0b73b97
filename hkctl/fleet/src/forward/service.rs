//! What all of the forwarder's threads share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Instant;

use hk_store::Hash;

use super::config::Forwarder;
use super::feed::Route;
use super::host::Host;
use super::job::Job;
use crate::lock;

/// The running forwarder. A host's index in `hosts` is its number everywhere.
pub struct Service<'a> {
    pub forwarder: &'a Forwarder,
    pub hosts: &'a [Host],
    pub routes: Vec<Route<'a>>,
    pub surveys: Job,
    pub chores: Vec<Job>,
    /// Each known host's number, though several addresses may lead to it.
    pub numbers: Mutex<BTreeMap<Hash, usize>>,
    pub followed: Mutex<BTreeSet<Hash>>,
}

impl Service<'_> {
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.routes.iter().map(|route| &route.job).chain(&self.chores).chain([&self.surveys])
    }

    /// Wakes a host's jobs, because its archive has grown or the host has turned out to be quiet.
    pub fn announce(&self, number: usize, has_grown: bool) {
        for route in &self.routes {
            if has_grown {
                lock(&route.progress[number]).behind_since.get_or_insert_with(Instant::now);
            }
            route.job.wake(number);
        }
        self.chores.iter().filter(|_| has_grown).for_each(|job| job.wake(number));
    }
}
