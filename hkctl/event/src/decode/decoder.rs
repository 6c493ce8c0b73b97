//! Decodes a log from end to end on one thread.

use std::sync::Arc;

use crate::decode::doubt::Doubts;
use crate::decode::fragment::{Fragment, Sink};
use crate::decode::join::Joiner;
use crate::decode::merge::{Carryover, Merge};
use crate::{Cursor, Event, Host};

impl Sink for Joiner {
    #[inline(always)]
    fn take(&mut self, fragment: Fragment) {
        Joiner::take(self, fragment);
    }

    fn interrupt(&mut self, last: Cursor, ends_boot: bool) {
        self.abandon_all(last, ends_boot);
    }
}

/// Yields events in the order in which they were completed.
pub(crate) struct Decoder {
    pub merge: Merge,
    pub joiner: Joiner,
    pub doubts: Doubts,
    /// The events that the joiner has made, in reverse order.
    ready: Vec<Event>,
    ending: bool,
}

impl Decoder {
    pub fn new(host: Arc<Host>) -> Self {
        let (merge, joiner) = (Merge::new(host.clone(), Carryover::default()), Joiner::new(host));
        Self { merge, joiner, doubts: Doubts::default(), ready: Vec::new(), ending: false }
    }

    /// Marks the end of the input.
    pub fn end(&mut self) {
        self.merge.end();
        self.ending = true;
    }

    /// A lower bound on the cursors of the events to come, or `None` if no record waits.
    pub fn frontier(&self) -> Option<Cursor> {
        self.ready.iter().map(|event| event.cursor).chain(self.merge.frontier()).min()
    }

    /// The next event, or `None` when more seals are needed.
    #[inline]
    pub fn next(&mut self) -> Option<Event> {
        loop {
            if let Some(mut event) = self.ready.pop() {
                self.doubts.learn(&event);
                self.doubts.mark(&mut event);
                return Some(event);
            }
            if !self.merge.advance(&mut self.joiner) {
                let Some(last) = self.merge.last().filter(|_| std::mem::take(&mut self.ending))
                else {
                    // Free the buffers, since a forwarder has thousands of idle decoders.
                    (self.ready, self.joiner.ready) = Default::default();
                    return None;
                };
                self.joiner.abandon_all(last, true);
            }
            self.ready.extend(self.joiner.ready.drain(..).rev());
        }
    }
}
