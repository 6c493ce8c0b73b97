//! Bounds the connections of one kind. At the limit, a new connection closes the oldest.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The next permit's number, and the connections by theirs.
type Connections = (u64, BTreeMap<u64, Arc<TcpStream>>);

#[derive(Clone)]
pub struct ConnectionLimit {
    capacity: usize,
    connections: Arc<Mutex<Connections>>,
}

/// A connection's place, until this is dropped.
pub struct Permit(ConnectionLimit, u64);

impl ConnectionLimit {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, connections: Arc::default() }
    }

    pub fn enter(&self, stream: &Arc<TcpStream>) -> Permit {
        let (next, connections) = &mut *self.connections();
        if connections.len() >= self.capacity
            && let Some((_, oldest)) = connections.pop_first()
        {
            _ = oldest.shutdown(Shutdown::Both);
        }
        *next += 1;
        connections.insert(*next, stream.clone());
        Permit(self.clone(), *next)
    }

    pub fn is_empty(&self) -> bool {
        self.connections().1.is_empty()
    }

    fn connections(&self) -> MutexGuard<'_, Connections> {
        self.connections.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.0.connections().1.remove(&self.1);
    }
}
