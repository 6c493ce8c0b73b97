//! Decodes a log from end to end on one thread.

use std::sync::Arc;

use crate::decode::doubt::Doubts;
use crate::decode::fragment::{Fragment, Sink};
use crate::decode::join::Joiner;
use crate::decode::merge::{Inheritance, Merge};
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
    /// The events that the joiner has made, the first last.
    ready: Vec<Event>,
    ending: bool,
}

impl Decoder {
    pub fn new(host: Arc<Host>) -> Self {
        let (merge, joiner) = (Merge::new(host.clone(), Inheritance::default()), Joiner::new(host));
        Self { merge, joiner, doubts: Doubts::default(), ready: Vec::new(), ending: false }
    }

    /// No more will be pushed.
    pub fn end(&mut self) {
        self.merge.end();
        self.ending = true;
    }

    /// No event that is still to come has a lower cursor. `None` if no record waits.
    pub fn frontier(&self) -> Option<Cursor> {
        self.ready.iter().map(|event| event.cursor).chain(self.merge.frontier()).min()
    }

    /// `None` when it needs more seals.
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
                    // A forwarder has thousands of these at rest.
                    (self.ready, self.joiner.ready) = Default::default();
                    return None;
                };
                self.joiner.abandon_all(last, true);
            }
            self.ready.extend(self.joiner.ready.drain(..).rev());
        }
    }
}
