//! Writes each host's new records as Parquet files.
//!
//! A file is named after the cursor at which its records start. If the forwarder is killed before
//! it saves the next cursor, it writes that name again with the same records and perhaps more. So
//! the table has each record exactly once, and the store never needs to be read.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;

use anyhow::Result;
use hk_event::{Cursor, Event};

use super::feed::{QUIET_POLLS, Route};
use crate::export::{ParquetFile, Store, day, partition};
use crate::lock;

/// The limits of a batch. They depend only on the records, so a retry covers at least as much.
const MAX_ROWS: u64 = 2_000_000;
const MAX_DAYS: usize = 3;

/// One host's records since its cursor.
struct Batch<'a, 'r> {
    route: &'a Route<'r>,
    store: &'a Store,
    number: usize,
    /// Each day's folder, the start of its files' names, and its file.
    days: BTreeMap<i64, ((String, String), ParquetFile<File>)>,
    rows: u64,
    last: Option<Cursor>,
}

pub fn work(route: &Route<'_>, store: &Store) {
    // A host's newest records are held back at first, so wait for them. A file that a killed
    // forwarder left may have them, and its replacement must not have fewer.
    if !route.forwarder.once {
        std::thread::sleep(route.forwarder.poll * QUIET_POLLS);
    }
    while let Some(number) = route.job.take() {
        let mut batch = Batch { route, store, number, days: BTreeMap::new(), rows: 0, last: None };
        let has_written = Cell::new(false);
        let turn = route.advance(number, &|| has_written.get(), &mut |event, cursor| {
            let day = day(event);
            let is_new_day = !batch.days.contains_key(&day);
            if batch.rows == MAX_ROWS || is_new_day && batch.days.len() == MAX_DAYS {
                batch.write()?;
                has_written.set(true);
            }
            batch.last = cursor;
            batch.push(day, event)
        });
        let turn = turn.and_then(|turn| {
            batch.last = batch.last.max(turn.cursor);
            batch.write().map(|()| turn)
        });
        route.finish(number, turn);
    }
}

impl Batch<'_, '_> {
    fn push(&mut self, day: i64, event: &Event) -> Result<()> {
        self.rows += 1;
        if let Some((_, file)) = self.days.get_mut(&day) {
            return Ok(file.push(event)?);
        }
        // It has no name, so a kill leaves no plain records behind.
        let mut file = ParquetFile::new(tempfile::tempfile_in(self.route.cursors)?)?;
        file.push(event)?;
        self.days.insert(day, (partition(&event.host, event.time), file));
        Ok(())
    }

    fn write(&mut self) -> Result<()> {
        let Self { route, store, number, .. } = *self;
        let start = route.with_bookmark(number, |bookmark| bookmark.sent).flatten();
        for ((folder, prefix), file) in std::mem::take(&mut self.days).into_values() {
            let (name, file) =
                (format!("{prefix}{}.parquet", start.unwrap_or_default()), file.finish()?);
            let count = || lock(&route.progress[number]).send_errors += 1;
            route.job.retry(count, || store.put(&folder, &name, &file))?;
        }
        lock(&route.progress[number]).sent += std::mem::take(&mut self.rows);
        let Some(last) = self.last.filter(|&last| Some(last) > start) else { return Ok(()) };
        route.with_bookmark(number, |bookmark| bookmark.save_durably(last)).unwrap_or(Ok(()))
    }
}
