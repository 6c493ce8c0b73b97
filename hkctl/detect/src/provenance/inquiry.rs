//! Reads a log for one trace, in memory that depends on the trace's size and not the log's.

use hk_event::Event;

use crate::provenance::builder::Builder;
use crate::provenance::{Detail, Graph, Reach, Subject, TooLarge, Trace};

const MAX_PASSES: usize = 4;

pub struct Inquiry {
    builder: Builder,
    subject: Subject,
    reach: Reach,
    passes: usize,
}

impl Inquiry {
    pub fn new(subject: Subject, reach: Reach) -> Self {
        let builder = Builder::new(vec![subject.clone()], reach.detail);
        Self { builder, subject, reach, passes: 1 }
    }

    /// Sweeps as soon as the graph has this many parts, so that a test needs no long log.
    pub fn with_first_sweep(mut self, parts: usize) -> Self {
        (self.builder.first_sweep, self.builder.next_sweep) = (parts, parts);
        self
    }

    /// Takes one host's events in the order in which they happened.
    pub fn add(&mut self, event: &Event) -> Result<(), TooLarge> {
        self.builder.add(event)?;
        if self.reach.detail != Detail::All && self.builder.is_due_for_sweep() {
            let (answer, idle) = self.trace().map(|trace| trace.answer()).unwrap_or_default();
            self.builder.graph.dropped_requests += idle;
            self.builder.sweep(answer);
        }
        Ok(())
    }

    /// Whether the same events must be added once more, since the trace needs what was dropped.
    pub fn wants_another_pass(&mut self) -> bool {
        let mut pins = self.builder.pins.clone();
        if !self.trace().is_some_and(|trace| trace.pin_swept_causes(&mut pins)) {
            return false;
        }
        self.builder.graph.is_cut_short = self.passes == MAX_PASSES;
        if self.passes < MAX_PASSES {
            self.passes += 1;
            self.builder.restart(pins);
        }
        !self.builder.graph.is_cut_short
    }

    pub fn graph(&self) -> &Graph {
        &self.builder.graph
    }

    /// The trace, or `None` if no record mentions the subject.
    pub fn trace(&self) -> Option<Trace<'_>> {
        let found = self.subject.find(self.graph());
        (!found.is_empty()).then(|| Trace::new(self.graph(), found, self.reach))
    }
}
