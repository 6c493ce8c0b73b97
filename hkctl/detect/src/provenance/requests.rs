//! Splits a server's history by connection.
//!
//! Whatever a thread does belongs to the request whose connection it used last. Without this, every
//! client of a server would count as a cause of all that the server did later.

use std::collections::VecDeque;

use hk_event::{Bytes, Cursor, Event};
use rustc_hash::FxHashMap;

use crate::provenance::graph::{NodeId, Relation};

/// The most unpaired connections that are kept for each socket name.
const MAX_UNPAIRED: usize = 4096;
/// A connection that its client closed this long ago was accepted outside the records, or never.
const STALE_NANOS: u64 = 5_000_000_000;

#[derive(Default)]
pub struct Requests {
    /// Each thread's request, and its process.
    pub current: FxHashMap<u32, (NodeId, NodeId)>,
    /// The request that each process worked on last, for its threads that do no networking.
    pub latest: FxHashMap<NodeId, NodeId>,
    /// For a process and a connection or a pipe: the request that owns it, and whether the process
    /// accepted it.
    pub owners: FxHashMap<(NodeId, NodeId), (NodeId, bool)>,
}

impl Requests {
    /// The request that the thread works on, or else its process.
    #[inline]
    pub fn actor(&self, process: NodeId, tid: u32, is_open: impl Fn(NodeId) -> bool) -> NodeId {
        match self.current.get(&tid) {
            Some(&(request, of)) if of == process => request,
            _ => self
                .latest
                .get(&process)
                .copied()
                .filter(|&request| is_open(request))
                .unwrap_or(process),
        }
    }

    pub fn begin(&mut self, process: NodeId, tid: u32, connection: NodeId, request: NodeId) {
        self.owners.insert((process, connection), (request, true));
        self.switch(process, tid, request);
    }

    /// Returns the actor that uses a channel. A request takes over a pooled connection or a pipe by
    /// writing to it.
    pub fn use_channel(
        &mut self,
        process: NodeId,
        tid: u32,
        actor: NodeId,
        channel: NodeId,
        relation: Relation,
    ) -> NodeId {
        match self.owners.get(&(process, channel)) {
            Some(&(owner, is_accepted)) if is_accepted || relation.is_input() => {
                self.switch(process, tid, owner);
                owner
            }
            _ if actor == process => actor,
            _ => {
                self.owners.insert((process, channel), (actor, false));
                actor
            }
        }
    }

    fn switch(&mut self, process: NodeId, tid: u32, request: NodeId) {
        self.current.insert(tid, (request, process));
        self.latest.insert(process, request);
    }
}

/// Whether the thread waits for more work, which ends a request whose connection is closed.
pub fn is_wait(event: &Event) -> bool {
    matches!(
        event.syscall(),
        Some(
            "accept" | "accept4" | "epoll_pwait" | "epoll_pwait2" | "ppoll" | "pselect6" | "futex"
        )
    )
}

/// A process's id and one of its descriptors.
pub type Descriptor = (u32, u64);

/// Pairs the ends of Unix connections, which share only a name. The kernel hands connections to
/// `accept` in the order in which they were made, so they are paired by order.
#[derive(Default)]
pub struct UnixSockets {
    pub ends: FxHashMap<Descriptor, NodeId>,
    pub names: FxHashMap<Bytes, Unpaired>,
}

#[derive(Default)]
pub struct Unpaired {
    /// The clients' ends, each with the time at which it was closed.
    pub connected: VecDeque<(NodeId, Option<u64>)>,
    /// The servers' ends, each with its `accept`'s cursor, which gives the order of their returns.
    pub accepted: Vec<(Descriptor, Cursor)>,
}

impl UnixSockets {
    pub fn connect(&mut self, name: &[u8], end: Descriptor, connection: NodeId) {
        self.ends.insert(end, connection);
        let waiting = &mut self.names.entry(name.into()).or_default().connected;
        waiting.push_back((connection, None));
        if waiting.len() > MAX_UNPAIRED {
            waiting.pop_front();
        }
    }

    pub fn accept(&mut self, name: &[u8], end: Descriptor, returned: Cursor) {
        self.ends.remove(&end);
        let waiting = &mut self.names.entry(name.into()).or_default().accepted;
        waiting.retain(|&(other, _)| other != end);
        if waiting.len() < MAX_UNPAIRED {
            waiting.push((end, returned));
        }
    }

    /// Pairs an accepted end at its first use. The outer `None` means that the end does not wait,
    /// and the inner that no record has its client.
    pub fn pair(&mut self, name: &[u8], end: Descriptor, now: u64) -> Option<Option<NodeId>> {
        let Unpaired { connected, accepted } = self.names.get_mut(name)?;
        let (_, returned) =
            accepted.swap_remove(accepted.iter().position(|&(other, _)| other == end)?);
        connected.retain(|(_, closed)| {
            closed.is_none_or(|closed| now.saturating_sub(closed) < STALE_NANOS)
        });
        let earlier = accepted.iter().filter(|&&(_, other)| other < returned).count();
        Some(connected.remove(earlier).map(|(connection, _)| connection))
    }

    /// Closes an end, and returns its connection.
    pub fn close(&mut self, name: &[u8], end: Descriptor, now: u64) -> Option<NodeId> {
        let connection = self.ends.remove(&end).or_else(|| self.pair(name, end, now).flatten())?;
        let waiting = self.names.get_mut(name).map(|unpaired| &mut unpaired.connected);
        if let Some((_, closed)) =
            waiting.into_iter().flatten().rfind(|(other, _)| *other == connection)
        {
            *closed = Some(now);
        }
        Some(connection)
    }
}
