//! What a forwarder is told to do.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use hk_event::parallel::cores;
use hk_event::search::{FilterArgs, Redactor};
use hk_evidence::{Admin, Custody};

use super::alerts::Alerting;
use super::selection::Selection;
use crate::export::{Sink, Store};
use crate::remote::Address;

/// The shortest default period between fetches. A host's newest records are released after two
/// fetches, and must become alerts within two seconds.
const SHORTEST_DEFAULT_POLL: Duration = Duration::from_millis(750);
/// The period that each host on a core adds: four times what a fetch costs.
const POLL_SHARE: Duration = Duration::from_millis(10);

/// The default period between fetches. It grows with the fleet, so that fetching leaves the
/// destinations some CPU.
pub fn default_poll(hosts: usize) -> Duration {
    SHORTEST_DEFAULT_POLL.max(POLL_SHARE.mul_f64(hosts as f64 / cores() as f64))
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
    /// Whether to stop after catching up.
    pub once: bool,
}

pub struct Destination {
    /// The name in messages and metrics.
    pub name: String,
    /// Whether the user chose the name. Bookmarks are then keyed by it, and not by the address or
    /// path.
    pub is_named: bool,
    /// One of `json`, `syslog`, `otlp`, `alerts` and `parquet`.
    pub kind: &'static str,
    pub transport: Transport,
    pub selection: Selection,
    pub filter: FilterArgs,
    pub redactor: Redactor,
    /// The rules, if the destination gets alerts and not records.
    pub alerting: Option<Alerting>,
}

pub enum Transport {
    Messages(Box<dyn Sink>),
    /// A Parquet store, and the least time between two files for one host.
    Tables(Store, Duration),
}

impl Transport {
    /// The destination's canonical address or path, for comparing. It may hold a secret.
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

/// Background work on each host's archive, such as indexing. No fetch or destination waits for it.
pub struct Chore {
    /// The name in messages and metrics.
    pub name: &'static str,
    /// The least time between two runs for one host.
    pub every: Duration,
    /// Whether it runs even when the archive has not grown.
    pub is_periodic: bool,
    pub run: ChoreFn,
}
