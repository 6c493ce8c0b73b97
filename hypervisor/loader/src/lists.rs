//! The lists in a [`Setup`].

use core::marker::PhantomData;

use hk_platform::setup::{List, Setup};
use hk_platform::{Bus, Span};
use zerocopy::{Immutable, IntoBytes};

use crate::BootError;
use crate::tables::Arena;

/// Writes the lists that a [`Setup`] points at, in the room after it.
pub struct ListWriter<'a> {
    bus: &'a dyn Bus,
    room: Arena,
}

impl<'a> ListWriter<'a> {
    pub fn new(bus: &'a dyn Bus, setup: Span) -> Self {
        Self {
            bus,
            room: Arena::new(Span { start: setup.start + size_of::<Setup>() as u64, ..setup }),
        }
    }

    pub fn list<T: IntoBytes + Immutable>(&mut self, items: &[T]) -> Result<List<T>, BootError> {
        let span = self.room.reserve(size_of_val(items) as u64, 8)?;
        self.bus.write(span.start, items.as_bytes());
        Ok(List(span, PhantomData))
    }
}
