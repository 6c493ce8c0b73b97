//! Sends hosts' records to a destination in batches, and moves their cursors.
//!
//! A batch has records of all hosts that were waiting, so a fleet shares each request and each wait
//! for the disk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use hk_event::{Cursor, Event, Host};

use super::feed::Route;
use super::threads::{in_parallel, spawn};
use crate::export::{Message, Refused, Sink};
use crate::lock;

const BATCH_BYTES: usize = 1 << 20;
const BATCH_MESSAGES: usize = 2048;
/// A worker fills a batch for this long, and a host with a backlog then lets the others go first.
const TURN: Duration = Duration::from_millis(50);
const SETTLE_EVERY: Duration = Duration::from_secs(1);

struct Item {
    number: usize,
    host: Arc<Host>,
    bytes: Range<usize>,
    cursor: Option<Cursor>,
}

struct Sender<'a, 'r> {
    route: &'a Route<'r>,
    sink: &'a dyn Sink,
    bytes: Vec<u8>,
    items: Vec<Item>,
    /// The hosts of which nothing more may be sent in this batch, each with the cause.
    failed: BTreeMap<usize, String>,
}

pub fn run(route: &Route<'_>, sink: &dyn Sink, workers: usize) {
    let settle = |is_last| {
        // With nothing in flight this succeeds at once, which must not count as the server's
        // answer.
        let until = match is_last {
            true => route.job.retry(|| {}, || sink.settle(true))?,
            false => sink.settle(false)?,
        };
        let mut numbers = 0..route.hosts.len();
        numbers.try_for_each(|it| route.with_bookmark(it, |it| it.settle(until)).unwrap_or(Ok(())))
    };
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        spawn(scope, move || {
            in_parallel(workers, || work(route, sink));
            drop(working);
        });
        while sink.needs_settling()
            && ended.recv_timeout(SETTLE_EVERY) == Err(RecvTimeoutError::Timeout)
        {
            if let Err(error) = settle(false) {
                route.job.warn(&error);
            }
        }
    });
    if sink.needs_settling()
        && let Err(error) = settle(true)
    {
        route.job.add_error(error.context(route.job.name.clone()));
    }
}

fn work(route: &Route<'_>, sink: &dyn Sink) {
    let (bytes, items, failed) = Default::default();
    let mut sender = Sender { route, sink, bytes, items, failed };
    while let Some(first) = route.job.take() {
        let (started, mut turns, mut next) = (Instant::now(), Vec::new(), Some(first));
        let is_enough = || started.elapsed() > TURN;
        while let Some(number) = next {
            let mut push = |event: &Event, cursor| sender.push(number, event, cursor);
            turns.push((number, route.advance(number, &is_enough, &mut push)));
            next = if is_enough() { None } else { route.job.take_if_due() };
        }
        sender.deliver();
        for (number, turn) in turns {
            let turn = sender.failed.remove(&number).map_or(turn, |cause| Err(anyhow!(cause)));
            let turn = turn.and_then(|turn| sender.mark(number, turn.cursor).map(|()| turn));
            route.finish(number, turn);
        }
    }
}

impl Sender<'_, '_> {
    fn push(&mut self, number: usize, event: &Event, cursor: Option<Cursor>) -> Result<()> {
        let start = self.bytes.len();
        self.sink.encode(event, &mut self.bytes);
        let (host, bytes) = (event.host.clone(), start..self.bytes.len());
        self.items.push(Item { number, host, bytes, cursor });
        if self.bytes.len() >= BATCH_BYTES || self.items.len() >= BATCH_MESSAGES {
            self.deliver();
        }
        match self.failed.get(&number) {
            Some(cause) => bail!("{cause}"),
            None => Ok(()),
        }
    }

    fn deliver(&mut self) {
        let items = std::mem::take(&mut self.items);
        items.chunks(self.sink.max_messages()).for_each(|items| self.send(items));
        self.bytes.clear();
    }

    /// Sends messages. A refused batch is bisected to one record, so that only that host is held
    /// up.
    fn send(&mut self, all: &[Item]) {
        let items = Vec::from_iter(all.iter().filter(|it| !self.failed.contains_key(&it.number)));
        if items.is_empty() {
            return;
        }
        let messages = Vec::from_iter(
            items.iter().map(|it| Message { host: &it.host, bytes: &self.bytes[it.bytes.clone()] }),
        );
        let (route, runs) = (self.route, items.chunk_by(|left, right| left.number == right.number));
        let count =
            || runs.clone().for_each(|run| lock(&route.progress[run[0].number]).send_errors += 1);
        let sent = route.job.retry(count, || self.sink.send(&messages));
        if sent.as_ref().is_err_and(|error| error.is::<Refused>()) && items.len() > 1 {
            let (first, second) = all.split_at(all.len() / 2);
            self.send(first);
            return self.send(second);
        }
        sent.as_ref().inspect(|&&dropped| *lock(&route.dropped) += dropped).ok();
        for run in runs {
            let Item { number, cursor, .. } = *run[run.len() - 1];
            let marked = match &sent {
                Ok(_) => {
                    lock(&route.progress[number]).sent += run.len() as u64;
                    self.mark(number, cursor)
                }
                Err(error) => Err(anyhow!("{error:#}")),
            };
            self.failed.extend(marked.err().map(|error| (number, format!("{error:#}"))));
        }
    }

    fn mark(&self, number: usize, cursor: Option<Cursor>) -> Result<()> {
        let marked = self.route.with_bookmark(number, |bookmark| {
            cursor.inspect(|&cursor| bookmark.note_sent(cursor));
            if self.sink.needs_settling() { Ok(()) } else { bookmark.settle(Instant::now()) }
        });
        marked.unwrap_or(Ok(()))
    }
}
