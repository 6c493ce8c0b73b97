//! Lets a lane skip the records that its reader would throw away.

use std::ops::RangeInclusive;
use std::sync::Arc;

use hk_record::{Body, Net, NetEvent, Record};
use rustc_hash::FxHashSet;

use crate::decode::Sieve;

#[derive(Clone)]
pub(crate) struct Focus {
    /// A call that returns at once is wanted only within these times, and if it passes the sieve.
    pub times: RangeInclusive<i64>,
    pub sieve: Option<Sieve>,
    /// Whether log lines are wanted, or needed for later ones.
    pub has_lines: bool,
    /// If this is set, only the calls of these threads are read.
    pub threads: Option<Arc<FxHashSet<u32>>>,
}

impl Default for Focus {
    fn default() -> Self {
        Self { times: i64::MIN..=i64::MAX, sieve: None, has_lines: true, threads: None }
    }
}

impl Focus {
    #[inline]
    pub fn ignores_thread(&self, tid: u32) -> bool {
        self.threads.as_ref().is_some_and(|threads| !threads.contains(&tid))
    }

    /// Whether the record can be skipped, since it belongs only to a call of an unwanted thread.
    #[inline]
    pub fn ignores(&self, Record { tid, body, .. }: &Record<'_>, is_of_lookup: bool) -> bool {
        self.ignores_thread(*tid)
            && match body {
                Body::Enter { .. } | Body::Exit { .. } | Body::Query { .. } => true,
                Body::Message { .. } | Body::Net(Net { event: NetEvent::Accept, .. }) => true,
                Body::Name { .. } | Body::Reached { .. } | Body::Argv(_) => !is_of_lookup,
                _ => false,
            }
    }
}
