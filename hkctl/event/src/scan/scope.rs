//! What a search is about.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::decode::Sieve;
use crate::decode::doubt::Doubts;
use crate::index::Clause;
use crate::search::Filter;
use crate::{Event, Host, Kind, parallel};

/// A boot, and the time since.
pub(super) type Moment = (u64, u64);

/// Says which events are wanted. It sees them on any thread and in no order, and may change them.
pub type Keep = Arc<dyn Fn(&mut Event) -> bool + Send + Sync>;

/// What a search is about, so that the rest need not be read. An empty list means all. Events from
/// before its time may still come, and `keep` must refuse all else that lies outside.
#[derive(Clone)]
pub struct Scope {
    pub times: RangeInclusive<i64>,
    pub boots: Vec<u64>,
    pub kinds: Vec<Kind>,
    pub pids: Vec<u32>,
    pub clauses: Vec<Clause>,
    pub sieve: Option<Sieve>,
    pub keep: Option<Keep>,
    /// Whether `keep` can depend on `remote_name`, which only one thread knows.
    pub keep_needs_names: bool,
    pub uses_index: bool,
    /// By boot and then by `mono`. Otherwise a slow call comes when it returns, which is quicker.
    pub is_ordered: bool,
    /// How many threads decode, and how much may wait between two steps.
    pub workers: usize,
    pub buffer_bytes: usize,
    /// Gets the bytes done and the bytes in all, while the blocks to read are being chosen.
    pub progress: Arc<dyn Fn(u64, u64) + Send + Sync>,
}

impl Default for Scope {
    fn default() -> Self {
        Self {
            times: i64::MIN..=i64::MAX,
            boots: Vec::new(),
            kinds: Vec::new(),
            pids: Vec::new(),
            clauses: Vec::new(),
            sieve: None,
            keep: None,
            keep_needs_names: false,
            uses_index: true,
            is_ordered: true,
            workers: parallel::cores() + 1,
            buffer_bytes: 6 << 20,
            progress: Arc::new(|_, _| {}),
        }
    }
}

impl Scope {
    /// For the events that `keep` takes, all of which pass a filter that does not need order.
    pub fn of(filter: &Filter, keep: Keep) -> Self {
        let calls = filter.clone();
        Self {
            times: filter.times(),
            boots: filter.boots().into(),
            kinds: filter.kinds().into(),
            pids: filter.pids().into(),
            clauses: filter.clauses(),
            sieve: Some(Arc::new(move |call| calls.may_match(call))),
            keep: Some(keep),
            keep_needs_names: filter.needs_names(),
            ..Self::default()
        }
    }

    /// For each of so many hosts that are read at once.
    pub fn shared(self, hosts: usize) -> Self {
        let buffer_bytes = (self.buffer_bytes / hosts.max(1)).max(1 << 20);
        Self { workers: self.workers.div_ceil(hosts.max(1)), buffer_bytes, ..self }
    }

    pub(super) fn has_boot(&self, boot: u64) -> bool {
        self.boots.is_empty() || self.boots.contains(&boot)
    }
}

/// What the threads of one scan share.
pub(super) struct Setting {
    pub scope: Scope,
    pub host: Arc<Host>,
    pub doubts: Doubts,
}

impl Setting {
    #[inline]
    pub fn keeps(&self, event: &mut Event) -> bool {
        self.doubts.mark(event);
        event.time <= *self.scope.times.end() && self.scope.keep.as_ref().is_none_or(|it| it(event))
    }

    #[inline]
    fn awaits_name(&self, event: &Event) -> bool {
        self.scope.keep_needs_names && event.socket.as_ref().is_some_and(|it| it.remote.is_some())
    }

    /// For a worker's event before it has its `remote_name`, and after. One of the two decides.
    #[inline]
    pub fn keeps_unnamed(&self, event: &mut Event) -> bool {
        self.awaits_name(event) || self.keeps(event)
    }

    #[inline]
    pub fn keeps_named(&self, event: &mut Event) -> bool {
        !self.awaits_name(event) || self.keeps(event)
    }
}
