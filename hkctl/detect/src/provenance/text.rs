//! A trace as text: one line a step, in time order.

use std::fmt::Write;

use crate::provenance::steps::{Step, Steps, steps};
use crate::provenance::{Detail, Direction, Subject, Trace};

/// The most processes of one pid that are shown. The newest are chosen.
const MAX_STORIES: usize = 4;

/// Renders a trace. Processes that only share a pid are traced separately.
pub fn trace(trace: &Trace, subject: &Subject) -> String {
    if !subject.is_pid() || trace.subjects.len() == 1 {
        return story(trace, &subject.to_string(), None);
    }
    let is_short = trace.reach.detail != Detail::All;
    let older = if is_short { trace.subjects.len().saturating_sub(MAX_STORIES) } else { 0 };
    let limit = 92 / (trace.subjects.len() - older);
    let stories = trace.subjects.iter().enumerate().skip(older).map(|(index, &id)| {
        let (name, count) = (trace.graph.full_name(&trace.graph.nodes[id]), trace.subjects.len());
        let title = format!("{subject}, {} of {count} with that pid: {name}", index + 1);
        story(&trace.narrowed(id), &title, Some(limit.saturating_sub(6)))
    });
    stories.collect::<Vec<_>>().join("\n")
}

fn story(trace: &Trace, title: &str, limit: Option<usize>) -> String {
    let (graph, [causes, effects]) = (trace.graph, steps(trace, limit));
    let actor = |step: &Step| (step.user(graph), graph.nodes[step.actor].name());
    let actors = || causes.shown.iter().chain(&effects.shown).map(actor);
    let width = |text: String| text.chars().count().min(24);
    let user_width = actors().map(|(user, _)| width(user)).max().unwrap_or(0);
    let name_width = actors().map(|(_, name)| width(name)).max().unwrap_or(0);

    let mut out = String::new();
    let halves = match trace.reach.direction {
        Direction::Both => {
            vec![(format!("What led to {title}"), &causes), ("\nWhat came of it".into(), &effects)]
        }
        Direction::Backward => vec![(format!("What led to {title}"), &causes)],
        Direction::Forward => vec![(format!("What came of {title}"), &effects)],
    };
    for (heading, Steps { shown: steps, left_out }) in halves {
        _ = writeln!(out, "{heading}");
        if steps.is_empty() {
            out.push_str("  Nothing in these records.\n");
        }
        let mut boot = None;
        for step in steps {
            if let Some(task) = graph.nodes[step.actor].task().filter(|_| graph.spans_boots)
                && boot.replace(task.boot) != Some(task.boot)
            {
                _ = writeln!(out, "  Boot {}", task.boot);
            }
            let (user, name) = actor(step);
            let (time, warning, what) = (step.time(), step.stamp.warning(), step.what());
            _ = writeln!(out, "  {time}  {warning}{user:user_width$}  {name:name_width$}  {what}");
        }
        if *left_out > 0 {
            _ = writeln!(
                out,
                "  {left_out} lesser or further steps are left out. Trace one of the above, or use --all."
            );
        }
    }
    out
}
