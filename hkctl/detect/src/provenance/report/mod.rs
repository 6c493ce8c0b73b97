//! One HTML file that needs no network, and no script but for its search box.

mod drawing;
mod html;
mod layout;
mod leads;
mod page;
mod summary;

use hk_event::Event;

use crate::provenance::{Builder, Detail, Subject, TooLarge, Trace};
use summary::Summary;

/// What checking the evidence found.
pub struct Verification {
    pub passed: bool,
    /// What was checked, what was not, and each fault.
    pub findings: Vec<String>,
}

#[derive(Default)]
pub struct Report {
    builder: Builder,
    summary: Summary,
}

impl Report {
    /// Takes events in the order in which they happened.
    pub fn add(&mut self, event: &Event) -> Result<(), TooLarge> {
        self.summary.add(event);
        self.builder.add(event)
    }

    /// The graph shows the subjects, or without any, whatever stands out. The error is a subject
    /// that no record mentions.
    pub fn finish<'s>(
        self,
        verification: &Verification,
        subjects: &'s [Subject],
    ) -> Result<String, &'s Subject> {
        let graph = self.builder.finish();
        let mut traced = Vec::new();
        for subject in subjects {
            let found = subject.find(&graph);
            traced.extend(Some(found).filter(|found| !found.is_empty()).ok_or(subject)?);
        }
        let leads = leads::find(&graph);
        let in_sessions = subjects.is_empty() && leads.iter().all(|lead| lead.by_login);
        if subjects.is_empty() {
            traced = leads.iter().map(|lead| lead.node).collect();
        }
        let detail = if in_sessions { Detail::Sessions } else { Detail::Relevant };
        let trace = Trace::from_nodes(&graph, traced, detail);
        Ok(page::Page { graph: &graph, summary: &self.summary, verification, leads, trace }
            .render())
    }
}
