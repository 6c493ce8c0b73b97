//! A trace as a story: one line a step, in the order in which they happened.

use std::collections::BTreeSet;
use std::fmt::Write;

use hk_event::rfc3339;

use crate::graph::{Edge, NodeId, Relation, Stamp, Thing, amount};
use crate::{Graph, Subject, Trace};

pub(crate) struct Step {
    pub stamp: Stamp,
    pub actor: NodeId,
    pub what: String,
}

/// To the millisecond.
pub(crate) fn time(nanos: i64) -> String {
    format!("{}Z", &rfc3339(nanos)[..23])
}

pub fn trace(trace: &Trace, subject: &Subject) -> String {
    let [causes, effects] = steps(trace);
    let actor = |step: &Step| {
        let node = &trace.graph.nodes[step.actor];
        (node.task().map_or("-".into(), |task| task.user_at(step.stamp.moment)), node.name())
    };
    let actors = || causes.iter().chain(&effects).map(actor);
    let width = |text: String| text.chars().count().min(24);
    let user_width = actors().map(|(user, _)| width(user)).max().unwrap_or(0);
    let name_width = actors().map(|(_, name)| width(name)).max().unwrap_or(0);

    let mut out = String::new();
    for (heading, steps) in
        [(format!("What led to {subject}"), &causes), ("\nWhat came of it".into(), &effects)]
    {
        _ = writeln!(out, "{heading}");
        if steps.is_empty() {
            out.push_str("  Nothing in these records.\n");
        }
        for step in steps {
            let (user, name) = actor(step);
            let (time, warning, what) = (time(step.stamp.time), step.stamp.warning(), &step.what);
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
    let mut what = format!("{} {}", edge.relation.verb(), name);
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
    if edge.bytes > 0 {
        _ = write!(what, " ({})", amount(edge.bytes));
    }
    Step { stamp, actor, what }
}
