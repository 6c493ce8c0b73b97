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

/// Two fetches that find nothing more between them release a host's last records, and those must
/// become alerts within two seconds.
const SHORTEST_DEFAULT_POLL: Duration = Duration::from_millis(750);
/// Four times what a fetch costs a core, mostly in signatures and waits for the disk.
const POLL_SHARE: Duration = Duration::from_millis(10);

/// A fleet that is asked more often than the cores can bear would starve the destinations.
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
