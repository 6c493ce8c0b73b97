//! Reads a host's archive behind a cursor, and selects what one destination gets.

use std::path::Path;
use std::sync::Mutex;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hk_event::decode::Tail;
use hk_event::search::Filter;
use hk_event::{Alarm, Cursor, Event};
use hk_evidence::Fault;

use super::alerts::Alerter;
use super::bookmark::Bookmark;
use super::config::{Destination, Forwarder, Transport};
use super::host::Host;
use super::job::{Job, Next};
use crate::lock;

/// How long to wait for the host to repair damage. A host that is down must not hold up its
/// records.
const MENDING_TIME: Duration = Duration::from_secs(30);
const LOOK_AGAIN: Duration = Duration::from_secs(1);
/// After this many poll periods with no answer from a host, its newest records are released.
pub const QUIET_POLLS: u32 = 4;

/// One destination, with the state of sending each host's records to it.
pub struct Route<'a> {
    pub destination: &'a Destination,
    pub forwarder: &'a Forwarder,
    pub hosts: &'a [Host],
    /// The folder of the bookmarks.
    pub cursors: &'a Path,
    pub job: Job,
    pub progress: Vec<Mutex<Progress>>,
    /// How many records the server accepted and then dropped. It does not say of which host.
    pub dropped: Mutex<u64>,
    bookmarks: Vec<Mutex<Option<Bookmark>>>,
    read_states: Vec<Mutex<ReadState<'a>>>,
}

#[derive(Default)]
pub struct Progress {
    /// How far in the archive the destination has got.
    pub position: u64,
    pub behind_since: Option<Instant>,
    pub sent: u64,
    pub send_errors: u64,
    pub limited: u64,
}

#[derive(Default)]
struct ReadState<'a> {
    feed: Option<Feed<'a>>,
    /// The damage that the host has been asked to repair, and when it was asked.
    known_faults: Vec<Fault>,
    asked: Option<Instant>,
}

struct Feed<'a> {
    tail: Tail,
    pipeline: Pipeline<'a>,
}

struct Pipeline<'a> {
    destination: &'a Destination,
    filter: Filter,
    alerter: Option<Alerter<'a>>,
    /// The cursor up to which records were sent before. Those are read again only for their
    /// context.
    start: Option<Cursor>,
    last: Option<Cursor>,
}

/// The result of one host's turn, which is committed once all its records are delivered.
pub struct Turn {
    pub cursor: Option<Cursor>,
    position: u64,
    started: Instant,
    next: Next,
    /// Damage that was skipped, with `--once`.
    fault: Option<Fault>,
}

/// Takes a record and, unless it is an alert, the cursor that it moves the destination to.
pub type Out<'a> = &'a mut dyn FnMut(&Event, Option<Cursor>) -> Result<()>;

impl<'a> Route<'a> {
    pub fn new(
        destination: &'a Destination,
        forwarder: &'a Forwarder,
        hosts: &'a [Host],
        cursors: &'a Path,
    ) -> Self {
        let pace = if let Transport::Tables(_, every) = destination.transport {
            every
        } else {
            Duration::ZERO
        };
        let name = format!("{} ({})", destination.name, destination.transport.shown());
        Self {
            destination,
            forwarder,
            hosts,
            cursors,
            job: Job::new(name, hosts.len(), pace, forwarder.once),
            progress: hosts.iter().map(|_| Mutex::default()).collect(),
            dropped: Mutex::default(),
            bookmarks: hosts.iter().map(|_| Mutex::default()).collect(),
            read_states: hosts.iter().map(|_| Mutex::default()).collect(),
        }
    }

    pub fn with_bookmark<T>(
        &self,
        number: usize,
        act: impl FnOnce(&mut Bookmark) -> T,
    ) -> Option<T> {
        lock(&self.bookmarks[number]).as_mut().map(act)
    }

    fn open(&self, number: usize) -> Result<Feed<'a>> {
        let (destination, log) = (self.destination, self.hosts[number].custody()?.read()?);
        let start = match self.with_bookmark(number, |bookmark| bookmark.sent) {
            Some(sent) => sent,
            None => {
                let id = hex::encode(log.host_id());
                let bookmark = Bookmark::open(self.cursors, &id, destination)?;
                lock(&self.bookmarks[number]).insert(bookmark).sent
            }
        };
        let mut progress = lock(&self.progress[number]);
        progress.position = progress.position.max(start.map_or(0, |start| start.resume));
        let from = start.map(|start| Cursor { sequence: 0, offset: 0, ..start });
        let (filter, alerter) = (
            Filter::new(destination.filter.clone()),
            destination.alerting.as_ref().map(Alerter::new),
        );
        let pipeline = Pipeline { destination, filter, alerter, start, last: None };
        Ok(Feed { tail: Tail::new(log, from, true), pipeline })
    }

    /// Gives `out` a host's new records. It stops early, after a segment, if `is_enough`.
    pub fn advance(
        &self,
        number: usize,
        is_enough: &dyn Fn() -> bool,
        out: Out<'_>,
    ) -> Result<Turn> {
        let (host, state) = (&self.hosts[number], &mut *lock(&self.read_states[number]));
        let (Forwarder { once, poll, .. }, archive_state) =
            (self.forwarder, *lock(&host.archive_state));
        let (started, position) = (Instant::now(), lock(&self.progress[number]).position);
        let mut turn = Turn { cursor: None, position, started, next: Next::More, fault: None };
        if host.needs_mending.load(Ordering::Relaxed)
            && state.asked.is_some_and(|asked| asked.elapsed() < MENDING_TIME)
        {
            return Ok(Turn { next: Next::Wait(Some(started + LOOK_AGAIN)), ..turn });
        }
        let Feed { tail, pipeline } = match &mut state.feed {
            Some(feed) => feed.tail.reader_mut().refresh().map(|()| feed)?,
            none => none.insert(self.open(number)?),
        };

        pipeline.release(false, out)?;
        let has_more = loop {
            let segment = tail.reader_mut().next_segment()?;
            let faults = tail.reader().faults();
            if let Some(new) = faults.iter().find(|it| !once && !state.known_faults.contains(it)) {
                // The cursor passes damage only after the host has had a chance to replace it.
                let new = new.clone();
                (state.known_faults, state.asked) = (faults, Some(Instant::now()));
                host.needs_mending.store(true, Ordering::Relaxed);
                return Err(new).context("the archive fails verification");
            }
            let Some(segment) = segment else {
                turn.fault = faults.into_iter().next().filter(|_| *once);
                break false;
            };
            tail.push(&segment, |event| pipeline.take(event, out))?;
            turn.position = turn.position.max(segment.header.end());
            if is_enough() {
                break true;
            }
        };
        if !has_more {
            // The newest records wait until the other CPUs' seals of that time must have come.
            let patience = archive_state.grown + *poll * QUIET_POLLS;
            let is_quiet = (archive_state.is_quiet || started >= patience)
                && *lock(&host.archive_state) == archive_state;
            tail.catch_up(is_quiet, |event| pipeline.take(event, out))?;
            pipeline.release(*once, out)?;
            let is_holding = pipeline.alerter.as_ref().is_some_and(|it| it.oldest_held().is_some());
            let times = [(!is_quiet).then_some(patience), is_holding.then(|| started + LOOK_AGAIN)];
            turn.next = Next::Wait(times.into_iter().flatten().min());
            turn.position = turn.position.max(archive_state.end);
        }
        if let Some(alerter) = &mut pipeline.alerter {
            lock(&self.progress[number]).limited += std::mem::take(&mut alerter.limited);
        }
        Ok(Turn { cursor: pipeline.cursor(), ..turn })
    }

    /// Ends a host's turn. After an error, reading starts again from its bookmark.
    pub fn finish(&self, number: usize, turn: Result<Turn>) {
        let host = &self.hosts[number];
        if turn.is_err()
            || self.forwarder.once && !matches!(turn, Ok(Turn { next: Next::More, .. }))
        {
            lock(&self.read_states[number]).feed = None;
        }
        let next = turn.and_then(|Turn { position, started, next, fault, .. }| {
            let mut progress = lock(&self.progress[number]);
            progress.position = position;
            if position >= lock(&host.archive_state).end {
                progress.behind_since = None;
            } else if !matches!(next, Next::More) {
                progress.behind_since = Some(started);
            }
            fault.map_or(Ok(next), Err).context("the archive fails verification; the rest was sent")
        });
        self.job.finish(number, host, next);
    }
}

impl Pipeline<'_> {
    fn take(&mut self, mut event: Event, out: Out<'_>) -> Result<()> {
        let Destination { selection, redactor, .. } = self.destination;
        let is_new = self.start.is_none_or(|start| event.cursor.is_after(start));
        self.last = Some(event.cursor);
        // The filter comes first, since it must see every event to follow a subtree.
        let is_selected =
            self.filter.matches(&event) && selection.has(&event) || Alarm::of(&event).is_some();
        match &mut self.alerter {
            Some(alerter) => {
                let alerts = alerter.check(&event, is_selected, is_new);
                self.give_alerts(alerts, out)
            }
            None if is_selected && is_new => {
                redactor.apply(&mut event);
                out(&event, Some(event.cursor))
            }
            None => Ok(()),
        }
    }

    fn release(&mut self, all: bool, out: Out<'_>) -> Result<()> {
        let alerts = self.alerter.as_mut().map(|alerter| alerter.release(all));
        self.give_alerts(alerts.unwrap_or_default(), out)
    }

    /// Sends alerts. They are redacted only now, so that the rules see the original records.
    fn give_alerts(&self, alerts: Vec<Event>, out: Out<'_>) -> Result<()> {
        alerts.into_iter().try_for_each(|mut alert| {
            self.destination.redactor.apply(&mut alert);
            out(&alert, None)
        })
    }

    /// The cursor to save. It stays before any held alert, so that a restart raises that again.
    fn cursor(&self) -> Option<Cursor> {
        let before = |held: Cursor| match held.offset.checked_sub(1) {
            Some(offset) => Cursor { offset, ..held },
            None => Cursor { sequence: held.sequence.saturating_sub(1), offset: u32::MAX, ..held },
        };
        self.alerter.as_ref().and_then(Alerter::oldest_held).map(before).or(self.last)
    }
}
