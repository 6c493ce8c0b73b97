//! One worker of an export, which turns its share of the events into row groups.

use std::sync::Arc;

use hk_event::{Event, Host};
use parquet::errors::Result;

use super::column::Chunk;
use super::rows::RowGroup;

/// The most days with an open row group. A slow call comes among a later day's events, and a clock
/// can step.
const MAX_OPEN_DAYS: usize = 4;
const DAY_NANOS: i64 = 86_400 * 1_000_000_000;

/// The day that an event is filed under, counted from 1970.
pub fn day(event: &Event) -> i64 {
    event.time.div_euclid(DAY_NANOS)
}

/// One task for a worker. It has few events, so that they are encoded while they are in the caches.
/// A batch with no events ends every row group.
#[derive(Default)]
pub struct Batch {
    pub events: Vec<Event>,
    /// The row groups that were completed by these events.
    pub groups: Vec<Encoded>,
}

pub struct Encoded {
    pub host: Arc<Host>,
    /// Any time in the row group's day.
    pub time: i64,
    pub chunks: Result<Vec<Chunk>>,
}

struct Open {
    host: Arc<Host>,
    time: i64,
    day: i64,
    rows: RowGroup,
}

/// One worker's open row groups, which are all of one host.
#[derive(Default)]
pub struct Encoder {
    open: Vec<Open>,
    /// An empty row group, whose buffers are used again.
    spare: Option<RowGroup>,
}

impl Encoder {
    pub fn take(&mut self, Batch { events, groups }: &mut Batch) {
        while events.is_empty() && !self.open.is_empty() {
            groups.push(self.end(0));
        }
        Event::prefetch(events);
        for event in &std::mem::take(events) {
            let (time, day) = (event.time, day(event));
            let place = self.open.iter().rposition(|open| open.day == day).unwrap_or_else(|| {
                if self.open.len() == MAX_OPEN_DAYS {
                    groups.push(self.end(0));
                }
                let rows = self.spare.take().unwrap_or_else(RowGroup::new);
                self.open.push(Open { host: event.host.clone(), time, day, rows });
                self.open.len() - 1
            });
            self.open[place].rows.push(event);
            if self.open[place].rows.is_full() {
                groups.push(self.end(place));
            }
        }
    }

    fn end(&mut self, place: usize) -> Encoded {
        let Open { host, time, rows, .. } = self.open.remove(place);
        Encoded { host, time, chunks: self.spare.insert(rows).finish() }
    }
}
