//! What a search wants from a scan.

use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::decode::Sieve;
use crate::decode::doubt::Doubts;
use crate::index::Clause;
use crate::search::Filter;
use crate::{Event, Host, Kind, parallel};

/// A boot, and the nanoseconds since it began.
pub(super) type Moment = (u64, u64);

/// Says which events are wanted. It sees them on any thread and in no order, and may change them.
pub type Keep = Arc<dyn Fn(&mut Event) -> bool + Send + Sync>;

/// What a search wants, so that the rest need not be read. An empty list means all. Events from
/// before `times` may still come, and `keep` must refuse all else that lies outside.
#[derive(Clone)]
pub struct Scope {
    pub times: RangeInclusive<i64>,
    pub boots: Vec<u64>,
    pub kinds: Vec<Kind>,
    pub pids: Vec<u32>,
    pub clauses: Vec<Clause>,
    pub sieve: Option<Sieve>,
    pub keep: Option<Keep>,
    /// Whether `keep` can depend on `remote_name`, which the stream knows and the workers do not.
    pub keep_needs_names: bool,
    pub uses_index: bool,
    /// Whether events are sorted by boot and `mono`. It is quicker if a slow call comes when it
    /// returns.
    pub is_ordered: bool,
    /// How many threads decode, and how many bytes may wait between two stages.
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
    /// The scope of a filter that does not need order. `keep` must take only events that pass it.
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

    /// Divides the threads and the buffers among this many hosts that are read at once.
    pub fn shared(self, hosts: usize) -> Self {
        let buffer_bytes = (self.buffer_bytes / hosts.max(1)).max(1 << 20);
        Self { workers: self.workers.div_ceil(hosts.max(1)), buffer_bytes, ..self }
    }

    pub(super) fn has_boot(&self, boot: u64) -> bool {
        self.boots.is_empty() || self.boots.contains(&boot)
    }
}

/// What the threads of one scan share.
pub(super) struct Shared {
    pub scope: Scope,
    pub host: Arc<Host>,
    pub doubts: Doubts,
}

impl Shared {
    #[inline]
    pub fn keeps(&self, event: &mut Event) -> bool {
        self.doubts.mark(event);
        event.time <= *self.scope.times.end() && self.scope.keep.as_ref().is_none_or(|it| it(event))
    }

    #[inline]
    fn awaits_name(&self, event: &Event) -> bool {
        self.scope.keep_needs_names && event.socket.as_ref().is_some_and(|it| it.remote.is_some())
    }

    /// Tests a worker's event, unless it needs its `remote_name` first. `keeps_named` then decides.
    #[inline]
    pub fn keeps_unnamed(&self, event: &mut Event) -> bool {
        self.awaits_name(event) || self.keeps(event)
    }

    #[inline]
    pub fn keeps_named(&self, event: &mut Event) -> bool {
        !self.awaits_name(event) || self.keeps(event)
    }
}
