//! Implements `--follow`: reads new records in the store's order, without end.

use std::time::Duration;

use anyhow::Result;
use hk_event::Cursor;
use hk_event::decode::Tail;
use hk_evidence::Log;
use hk_fleet::remote::is_outage;

use super::{Findings, Input, Item, Selector};
use crate::exit::{self, Outcome};
use crate::source::SourceArgs;

const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const BATCH_EVENTS: usize = 1024;

type Each<'a> = &'a mut dyn FnMut(Item) -> Result<()>;

struct Follower {
    source: SourceArgs,
    tail: Tail,
    after: Option<Cursor>,
    reported: Vec<String>,
}

impl Input {
    /// Follows the hosts for ever. It reports and skips damage, and waits for a host that is down.
    pub(super) fn follow(&self, after: Option<Cursor>, each: Each<'_>) -> Result<Outcome> {
        let mut selector = Selector::new(self)?;
        // A cursor is a place in one host's log.
        let sources =
            if after.is_some() { vec![self.source.clone()] } else { self.source.hosts()? };
        let start = |source: SourceArgs| {
            // A busy host may refuse even the first connection, so that is retried too.
            let log = source.open().or_else(|error| wait_for_host(&source, error, each))?;
            let tail = Tail::new(log, after, true);
            Ok(Follower { source, tail, after, reported: Vec::new() })
        };
        let mut followers = sources.into_iter().map(start).collect::<Result<Vec<_>>>()?;
        loop {
            followers.iter_mut().try_for_each(|follower| follower.poll(&mut selector, each))?;
            std::thread::sleep(POLL);
        }
    }
}

impl Follower {
    fn poll(&mut self, selector: &mut Selector, each: Each<'_>) -> Result<()> {
        let mut batch = Vec::new();
        let polled = self.tail.poll(|event| {
            self.after = Some(event.cursor);
            batch.push(event);
            match batch.len() {
                BATCH_EVENTS => selector.split(std::mem::take(&mut batch), each),
                _ => Ok(()),
            }
        });
        selector.split(batch, each)?;
        each(Item::CaughtUp)?;
        if let Err(error) = polled {
            self.tail = Tail::new(wait_for_host(&self.source, error, each)?, self.after, true);
        }
        for finding in Findings::of(self.tail.reader()).lines {
            if !self.reported.contains(&finding) {
                exit::warn(self.source.label(), &finding);
                self.reported.push(finding);
            }
        }
        Ok(())
    }
}

/// Reopens the log once the host is back. Any error but an outage is returned at once.
fn wait_for_host(source: &SourceArgs, error: anyhow::Error, each: Each<'_>) -> Result<Log> {
    if !is_outage(&error) {
        return Err(error);
    }
    eprintln!("hkctl: {error:#}; waiting for the host");
    loop {
        std::thread::sleep(RETRY);
        each(Item::CaughtUp)?;
        match source.open() {
            Err(error) if is_outage(&error) => {}
            opened => return opened.inspect(|_| eprintln!("hkctl: the host is back")),
        }
    }
}
