//! Bounds the connections of one kind. A newcomer to a full lobby displaces the oldest.

use std::collections::BTreeMap;
use std::net::{Shutdown, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The next ticket's number, and the connections by theirs.
type Seats = (u64, BTreeMap<u64, Arc<TcpStream>>);

#[derive(Clone)]
pub struct Lobby {
    capacity: usize,
    seats: Arc<Mutex<Seats>>,
}

/// A connection's place, until this is dropped.
pub struct Ticket(Lobby, u64);

impl Lobby {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, seats: Arc::default() }
    }

    pub fn enter(&self, stream: &Arc<TcpStream>) -> Ticket {
        let (next, seats) = &mut *self.seats();
        if seats.len() >= self.capacity
            && let Some((_, oldest)) = seats.pop_first()
        {
            _ = oldest.shutdown(Shutdown::Both);
        }
        *next += 1;
        seats.insert(*next, stream.clone());
        Ticket(self.clone(), *next)
    }

    pub fn is_empty(&self) -> bool {
        self.seats().1.is_empty()
    }

    fn seats(&self) -> MutexGuard<'_, Seats> {
        self.seats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.seats().1.remove(&self.1);
    }
}
