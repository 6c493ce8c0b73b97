//! A trace as a story: one line a step, in the order in which they happened.

use std::collections::BTreeSet;
use std::fmt::Write;

use hk_event::rfc3339;

use crate::provenance::graph::{Edge, NodeId, Relation, Stamp, Tally, Thing, amount};
use crate::provenance::{Graph, Subject, Trace};

/// Stands in a column of times, and is as wide as one.
pub(crate) const NO_TIME: &str = "(not in these records)  ";

pub(crate) struct Step {
    pub stamp: Stamp,
    /// Whether a record shows the step itself. If not, the stamp only gives it a place in the story.
    pub is_recorded: bool,
    pub actor: NodeId,
    pub what: String,
}

impl Step {
    pub fn time(&self) -> String {
        if self.is_recorded { time(self.stamp.time) } else { NO_TIME.into() }
    }

    pub fn user(&self, graph: &Graph) -> String {
        let task = graph.nodes[self.actor].task();
        task.map_or("-".into(), |task| task.user_at(self.stamp.moment))
    }
}

/// To the millisecond.
pub(crate) fn time(nanos: i64) -> String {
    format!("{}Z", &rfc3339(nanos)[..23])
}

/// Processes that only share a pid have a story each.
pub fn trace(trace: &Trace, subject: &Subject) -> String {
    if !subject.is_pid() || trace.subjects.len() == 1 {
        return story(trace, &subject.to_string());
    }
    let stories = trace.subjects.iter().enumerate().map(|(index, &id)| {
        let (name, count) = (trace.graph.full_name(&trace.graph.nodes[id]), trace.subjects.len());
        let title = format!("{subject}, {} of {count} with that pid: {name}", index + 1);
        story(&trace.narrowed(id), &title)
    });
    stories.collect::<Vec<_>>().join("\n")
}

fn story(trace: &Trace, title: &str) -> String {
    let (graph, [causes, effects]) = (trace.graph, steps(trace));
    let actor = |step: &Step| (step.user(graph), graph.nodes[step.actor].name());
    let actors = || causes.iter().chain(&effects).map(actor);
    let width = |text: String| text.chars().count().min(24);
    let user_width = actors().map(|(user, _)| width(user)).max().unwrap_or(0);
    let name_width = actors().map(|(_, name)| width(name)).max().unwrap_or(0);

    let mut out = String::new();
    for (heading, steps) in
        [(format!("What led to {title}"), &causes), ("\nWhat came of it".into(), &effects)]
    {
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
            let (time, warning, what) = (step.time(), step.stamp.warning(), &step.what);
            _ = writeln!(out, "  {time}  {warning}{user:user_width$}  {name:name_width$}  {what}");
        }
    }
    out
}

/// The causes and the effects. A step that is both counts as a cause.
pub(crate) fn steps(trace: &Trace) -> [Vec<Step>; 2] {
    let graph = trace.graph;
    let mut told = BTreeSet::new();
    [(&trace.causes, true), (&trace.effects, false)].map(|(side, as_cause)| {
        let edges = side.edges.iter().filter(|id| as_cause || !trace.causes.edges.contains(id));
        let edges = edges.map(|&id| &graph.edges[id]).filter(|edge| !is_implied(graph, edge));
        let mut steps: Vec<_> = edges.map(|edge| step(graph, edge)).collect();
        for &actor in side.nodes.keys() {
            let notes = trace.notes(actor, as_cause).into_iter();
            let notes = notes.filter(|note| told.insert(note.stamp.moment));
            steps.extend(notes.map(|note| Step {
                stamp: note.stamp,
                is_recorded: true,
                actor,
                what: note.text.clone(),
            }));
        }
        steps.sort_by_key(|step| step.stamp.moment);
        steps
    })
}

/// Opening a file says nothing more than the write that followed.
pub(crate) fn is_implied(graph: &Graph, edge: &Edge) -> bool {
    let is_write = |other: &Edge| other.from == edge.from && other.relation == Relation::Wrote;
    edge.relation == Relation::OpenedToWrite
        && graph.inputs(edge.to).any(|(_, other)| is_write(other))
}

fn step(graph: &Graph, edge: &Edge) -> Step {
    let (actor, object) = edge.roles();
    let (mut stamp, object) = (edge.stamp, &graph.nodes[object]);
    let name = edge.peer.map_or_else(|| object.name(), |peer| peer.to_string());
    let is_recorded = !graph.is_inferred(edge);
    let verb = if is_recorded { edge.relation.verb() } else { "is the parent of" };
    let mut what = format!("{verb} {name}");
    match (&object.thing, edge.relation) {
        (Thing::Task(child), Relation::Started) if !child.commands.is_empty() => {
            stamp.weaken(object.stamp);
            _ = write!(what, ": {}", child.commands.join(" => "));
        }
        (&Thing::Connection { local: Some(local), remote }, Relation::Accepted) => {
            _ = write!(what, " on {}", if edge.peer == Some(remote) { local } else { remote });
        }
        _ => {}
    }
    let Tally { count, bytes, first_moment, first_time, last_time } = edge.tally;
    if count > 0 {
        (stamp.moment, stamp.time) = (first_moment, first_time);
    }
    _ = match (count, bytes) {
        (..=1, 0) => Ok(()),
        (..=1, _) => write!(what, " ({})", amount(bytes)),
        (_, 0) => write!(what, " ({count} times, last at {})", time(last_time)),
        _ => write!(
            what,
            " ({count} times, {} in total, last at {})",
            amount(bytes),
            time(last_time)
        ),
    };
    Step { stamp, is_recorded, actor, what }
}
