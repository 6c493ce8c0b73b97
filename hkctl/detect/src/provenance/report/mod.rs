//! The report: one HTML file that needs no network, and a script only for its search box.

mod activity;
mod describe;
mod drawing;
mod findings;
mod html;
mod incident;
mod page;
mod story;
mod summary;

use findings::Findings;
use hk_event::Event;
use hk_event::search::Redactor;
use incident::Origins;
pub use page::Verification;
use summary::Summary;

use crate::provenance::builder::Builder;
use crate::provenance::keep::{Answer, Pins};
use crate::provenance::{Detail, Reach, Subject, TooLarge, Trace};
use crate::sigma::{Detector, Level, Rules};

/// The most edges of incidents that a sweep keeps. The earliest processes' come first.
const MAX_INCIDENT_EDGES: usize = 200_000;

pub struct Report<'r> {
    rules: &'r Rules,
    redactor: Redactor,
    /// What the user wants drawn.
    subjects: Vec<Subject>,
    detector: Detector<'r>,
    findings: Findings<'r>,
    builder: Builder,
    summary: Summary,
    is_second_pass: bool,
}

impl<'r> Report<'r> {
    pub fn new(rules: &'r Rules, redactor: Redactor, subjects: Vec<Subject>) -> Self {
        Self {
            builder: Builder::new(subjects.clone(), Detail::Relevant),
            detector: Detector::new(rules),
            findings: Findings::default(),
            summary: Summary::default(),
            is_second_pass: false,
            rules,
            redactor,
            subjects,
        }
    }

    /// Sweeps as soon as the graph has this many parts, so that a test needs no long log.
    pub fn with_first_sweep(mut self, parts: usize) -> Self {
        (self.builder.first_sweep, self.builder.next_sweep) = (parts, parts);
        self
    }

    /// Shows the rules an event that the filters reject, so that they know each process's parents.
    pub fn observe(&mut self, event: &Event) {
        self.detector.observe(event);
    }

    /// Takes one host's events in the order in which they happened.
    pub fn add(&mut self, mut event: Event) -> Result<(), TooLarge> {
        // Check before redacting, so that the rules see the original record.
        let alerts = self.detector.check(&event);
        self.redactor.apply(&mut event);
        let actor = self.builder.add(&event)?;
        let task = actor.and_then(|actor| self.builder.graph.nodes[actor].task());
        self.summary.add(&event, task.is_some_and(|task| task.request.is_some()));
        for mut alert in alerts {
            if alert.rule.level >= Level::High {
                self.summary.timeline.keep_nearby();
                self.summary.logins.keep_nearby();
            }
            self.redactor.apply(&mut alert.event);
            let is_of_this_event = alert.event.cursor == event.cursor;
            self.findings.add(alert, actor.filter(|_| is_of_this_event));
        }
        if self.builder.is_due_for_sweep() {
            let answer = self.answer();
            self.builder.graph.is_incident_cut |= answer.edges.len() >= MAX_INCIDENT_EDGES;
            self.builder.sweep(answer);
        }
        Ok(())
    }

    fn trace(&self) -> Option<Trace<'_>> {
        let graph = &self.builder.graph;
        let found: Vec<_> = self.subjects.iter().flat_map(|subject| subject.find(graph)).collect();
        (!found.is_empty()).then(|| Trace::new(graph, found, Reach::default()))
    }

    /// What a sweep must keep: the incidents so far, and the trace.
    fn answer(&self) -> Answer {
        let Builder { graph, pins, .. } = &self.builder;
        let (mut answer, _) = self.trace().map(|trace| trace.answer()).unwrap_or_default();
        answer.nodes.extend(self.findings.alerts().filter_map(|(_, actor)| actor));
        let origins = Origins::of(graph);
        let incidents = incident::find(graph, &origins, &self.findings);
        let pinned = graph
            .nodes
            .ids()
            .filter(|&id| origins.get(id).is_some_and(|origin| pins.has(&graph.nodes[origin])));
        for member in
            incidents.iter().flat_map(|incident| incident.members.iter().copied()).chain(pinned)
        {
            let node = &graph.nodes[member];
            let Some(room @ 1..) = MAX_INCIDENT_EDGES.checked_sub(answer.edges.len()) else {
                break;
            };
            answer.nodes.insert(member);
            answer.edges.extend(node.outputs.iter().chain(&node.inputs).take(room));
            let annotations = node
                .task()
                .into_iter()
                .flat_map(|task| &task.annotations)
                .filter(|annotation| annotation.is_login);
            answer.annotations.extend(annotations.map(|annotation| annotation.stamp.moment));
        }
        answer
    }

    /// Whether the same events must be added once more. In a long log, what an intruder did before
    /// the first alert may have been dropped by then.
    pub fn wants_another_pass(&mut self) -> bool {
        let graph = &self.builder.graph;
        if self.is_second_pass || !graph.is_swept {
            return false;
        }
        let (mut pins, origins) = (Pins::default(), Origins::of(graph));
        let mut is_needed = self.trace().is_some_and(|trace| trace.pin_swept_causes(&mut pins));
        for incident in incident::find(graph, &origins, &self.findings) {
            incident.origins.iter().for_each(|&origin| is_needed |= pins.add(&graph.nodes[origin]));
        }
        if is_needed {
            self.builder.restart(pins);
            (self.detector, self.is_second_pass) = (Detector::new(self.rules), true);
            (self.findings, self.summary) = Default::default();
        }
        is_needed
    }

    /// Renders the page. The error is a subject that no record mentions.
    pub fn finish(mut self, verification: &Verification) -> Result<String, Subject> {
        for mut alert in std::mem::replace(&mut self.detector, Detector::new(self.rules)).finish() {
            self.redactor.apply(&mut alert.event);
            self.findings.add(alert, None);
        }
        let Self { builder: Builder { graph, processes, .. }, summary, findings, .. } = &self;
        if let Some(subject) = self.subjects.iter().find(|subject| subject.find(graph).is_empty()) {
            return Err(subject.clone());
        }
        let origins = &Origins::of(graph);
        let (incidents, trace) = (&incident::find(graph, origins, findings), self.trace());
        Ok(page::Page {
            graph,
            processes: *processes,
            summary,
            verification,
            findings,
            origins,
            incidents,
            trace,
        }
        .render())
    }
}
