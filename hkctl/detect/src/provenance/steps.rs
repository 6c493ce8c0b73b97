//! Turns a trace into steps that a person can read. Repeats are folded, and minor steps left out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::provenance::graph::{
    Edge, EdgeId, Entity, NO_TIME, NodeId, Relation, Stamp, Tally, amount, time, word,
};
use crate::provenance::{Detail, Graph, Trace};

/// The most steps. With its headings and remarks, a trace then stays under 100 lines.
const MAX_STEPS: usize = 90;
/// Up to this many similar steps are shown one by one, if there is room.
const FEW: usize = 3;
/// The distance that a request or a login is given, since the furthest steps are left out first.
const ORIGIN_DISTANCE: usize = 1;

/// How much a step matters. The later variants are left out first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Importance {
    /// Logins, programs, changes, and data that left the host.
    Main,
    Detail,
    /// Pipes, lock files and the like.
    Plumbing,
}

#[derive(Clone)]
pub struct Step {
    pub stamp: Stamp,
    /// Whether a record shows the step itself. If not, the stamp only gives it a place in the
    /// order.
    pub is_recorded: bool,
    pub actor: NodeId,
    what: String,
    tally: Tally,
    /// Steps of one program fold together if these are equal: an exact key, and then a rough one.
    fold_keys: [String; 2],
    importance: Importance,
    distance: usize,
    /// How many other processes, and how many other objects, the steps folded into it have.
    others: [usize; 2],
}

impl Step {
    pub fn time(&self) -> String {
        if self.is_recorded { time(self.stamp.time) } else { NO_TIME.into() }
    }

    pub fn user(&self, graph: &Graph) -> String {
        let task = graph.nodes[self.actor].task();
        task.map_or("-".into(), |task| task.user_at(self.stamp.moment))
    }

    pub fn what(&self) -> String {
        let Tally { count, bytes, last_time, .. } = self.tally;
        let mut text = self.what.clone();
        if self.others[1] > 0 {
            _ = write!(text, " and {} more like it", self.others[1]);
        }
        let by = (self.others[0] > 0).then(|| format!(" by {} processes", self.others[0] + 1));
        let total = (bytes > 0).then(|| format!(", {} in total", amount(bytes)));
        let [by, total] = [by, total].map(Option::unwrap_or_default);
        _ = match (count, bytes) {
            (..=1, 0) => Ok(()),
            (..=1, _) => write!(text, " ({})", amount(bytes)),
            _ => write!(text, " ({count} times{by}{total}, last at {})", time(last_time)),
        };
        text
    }
}

/// The steps of a trace's causes, or of its effects.
#[derive(Default)]
pub struct Steps {
    pub shown: Vec<Step>,
    pub left_out: usize,
}

/// The causes and the effects. A step that is both counts as a cause.
pub fn steps(trace: &Trace, limit: Option<usize>) -> [Steps; 2] {
    let graph = trace.graph;
    let mut shown = BTreeSet::new();
    let [causes, effects] =
        [(&trace.causes, true), (&trace.effects, false)].map(|(half, as_cause)| {
            let edges = half
                .edges
                .iter()
                .filter(|(id, _)| as_cause || !trace.causes.edges.contains_key(id));
            let edges = edges.map(|(&id, &distance)| (&graph.edges[id], distance));
            let edges = edges.filter(|(edge, _)| !is_implied(graph, edge));
            let mut steps: Vec<_> =
                edges.map(|(edge, distance)| step(trace, edge, distance, as_cause)).collect();
            for (&actor, &(_, distance)) in &half.nodes {
                let is_request =
                    graph.nodes[actor].task().is_some_and(|task| task.request.is_some());
                for annotation in trace
                    .annotations(actor, as_cause)
                    .into_iter()
                    .filter(|annotation| shown.insert(annotation.stamp.moment))
                {
                    let Stamp { moment, time, .. } = annotation.stamp;
                    let without_numbers = annotation.text.replace(|c: char| c.is_ascii_digit(), "");
                    let is_main = annotation.is_login || (is_request && as_cause);
                    let distance = if is_main && as_cause { ORIGIN_DISTANCE } else { distance };
                    steps.push(Step {
                        stamp: annotation.stamp,
                        is_recorded: true,
                        actor,
                        what: annotation.text.clone(),
                        tally: Tally {
                            count: 1,
                            bytes: 0,
                            first_moment: moment,
                            first_time: time,
                            last_time: time,
                        },
                        fold_keys: [
                            without_numbers,
                            annotation.text.split(' ').next().unwrap_or_default().into(),
                        ],
                        importance: if is_main { Importance::Main } else { Importance::Detail },
                        distance,
                        others: [0; 2],
                    });
                }
            }
            steps.sort_by_key(|step| step.stamp.moment);
            steps
        });
    if trace.reach.detail == Detail::All {
        return [causes, effects].map(|shown| Steps { shown, left_out: 0 });
    }
    let limit = limit.unwrap_or(MAX_STEPS);
    let needed = fold(graph, &effects, 0, FEW).len().min(limit * 2 / 3);
    let causes = shorten(graph, causes, limit - needed);
    let effects = shorten(graph, effects, limit - causes.shown.len());
    [causes, effects]
}

/// Gives up one sort of detail after another, until the steps fit.
fn shorten(graph: &Graph, mut steps: Vec<Step>, limit: usize) -> Steps {
    let all = steps.len();
    let mut shown = fold(graph, &steps, 0, FEW);
    if shown.len() > limit {
        steps.retain(|step| step.importance != Importance::Plumbing);
        shown = fold(graph, &steps, 0, 1);
    }
    if shown.len() > limit {
        let (main, details): (Vec<_>, Vec<_>) =
            steps.iter().cloned().partition(|step| step.importance == Importance::Main);
        let mut main_shown = fold(graph, &main, 0, 1);
        if main_shown.len() > limit {
            main_shown = fold(graph, &main, 1, 2 * FEW);
        }
        shown = [main_shown, fold(graph, &details, 1, 1)].concat();
    }
    shown.sort_by_key(|step| (step.importance, step.distance, step.stamp.moment));
    let cut = shown.split_off(limit.min(shown.len())).len();
    // In a rename, the process's step comes before the file's.
    shown.sort_by_key(|step| (step.stamp.moment, graph.nodes[step.actor].task().is_none()));
    Steps { shown, left_out: all - steps.len() + cut }
}

/// Folds each group of over `few` similar steps into one. `roughness` chooses the fold key.
fn fold(graph: &Graph, steps: &[Step], roughness: usize, few: usize) -> Vec<Step> {
    let mut groups = BTreeMap::<_, Vec<&Step>>::new();
    for step in steps {
        let task = graph.nodes[step.actor].task();
        let program = task.map(|task| (task.boot, task.process.comm.clone()));
        groups
            .entry((program, step.user(graph), &step.fold_keys[roughness]))
            .or_default()
            .push(step);
    }
    let mut folded = Vec::new();
    for group in groups.into_values() {
        if group.len() <= few {
            match roughness {
                0 => folded.extend(group.into_iter().cloned()),
                _ => folded.extend(fold(
                    graph,
                    &group.into_iter().cloned().collect::<Vec<_>>(),
                    0,
                    1,
                )),
            }
            continue;
        }
        let pid = |step: &&Step| graph.nodes[step.actor].task().map(|task| task.process.pid);
        let pids: BTreeSet<_> = group.iter().map(pid).collect();
        let things: BTreeSet<_> = group.iter().map(|step| &step.what).collect();
        let mut first = Step { others: [pids.len() - 1, things.len() - 1], ..group[0].clone() };
        for step in &group[1..] {
            first.stamp.weaken(step.stamp);
            first.tally.count += step.tally.count;
            first.tally.bytes = first.tally.bytes.saturating_add(step.tally.bytes);
            first.tally.last_time = first.tally.last_time.max(step.tally.last_time);
            (first.importance, first.distance) =
                (first.importance, first.distance).min((step.importance, step.distance));
        }
        folded.push(first);
    }
    folded
}

/// Whether another edge says the same: an open before a write, or a process serving a request.
pub fn is_implied(graph: &Graph, edge: &Edge) -> bool {
    let is_write = |&other: &EdgeId| {
        let Edge { from, to, relation, .. } = graph.edges[other];
        (from, to, relation) == (edge.from, edge.to, Relation::Wrote)
    };
    match edge.relation {
        Relation::OpenedToWrite | Relation::Made => {
            let (outputs, inputs) = (&graph.nodes[edge.from].outputs, &graph.nodes[edge.to].inputs);
            std::cmp::min_by_key(outputs, inputs, |edges| edges.len()).iter().any(is_write)
        }
        relation => relation == Relation::Served,
    }
}

/// Whether one process made the file, used it alone, and then deleted or renamed it.
pub fn is_scratch(graph: &Graph, file: NodeId) -> bool {
    use Relation::*;
    let edges = || graph.inputs(file).chain(graph.outputs(file)).map(|(_, edge)| edge);
    let mut uses = edges().filter(|edge| edge.relation != Became);
    let Some(first) =
        uses.next().filter(|first| matches!(first.relation, Made | OpenedToWrite | Named))
    else {
        return false;
    };
    uses.all(|edge| edge.roles().0 == first.from)
        && edges()
            .any(|edge| edge.relation == Deleted || (edge.relation == Became && edge.from == file))
}

fn is_set_at_login(path: &[u8]) -> bool {
    let is_in_proc = [&b"/oom_score_adj"[..], b"/loginuid"].iter().any(|end| path.ends_with(end));
    (is_in_proc && path.starts_with(b"/proc/")) || path.starts_with(b"/run/motd.")
}

pub fn importance(graph: &Graph, edge: &Edge) -> Importance {
    use Relation::*;
    let (actor, id) = edge.roles();
    let object = &graph.nodes[id];
    let is_reply = graph.nodes[actor].task().is_some_and(|task| task.request == Some(id));
    match (&object.entity, edge.relation) {
        (Entity::Task(child), Started) if child.commands.is_empty() && child.login.is_none() => {
            Importance::Plumbing
        }
        (Entity::Socket(_), _) => Importance::Plumbing,
        (Entity::File(path), _) if is_set_at_login(path) => Importance::Plumbing,
        (Entity::File(_), _) if object.is_pipe() || is_scratch(graph, id) => Importance::Plumbing,
        (Entity::File(_), Became) if is_scratch(graph, edge.from) => Importance::Plumbing,
        (Entity::Connection { .. }, Sent | Received) if is_reply => Importance::Plumbing,
        (_, Read | Received | Signalled | Changed) => Importance::Detail,
        _ => Importance::Main,
    }
}

fn step(trace: &Trace, edge: &Edge, distance: usize, as_cause: bool) -> Step {
    let graph = trace.graph;
    let (actor, id) = edge.roles();
    let (mut stamp, object) = (edge.stamp, &graph.nodes[id]);
    let name = edge.peer.map_or_else(|| object.name(), |peer| peer.to_string());
    let is_recorded = !graph.is_inferred(edge);
    let verb = if is_recorded { edge.relation.verb() } else { "is the parent of" };
    let mut what = format!("{verb} {name}");
    let fold_keys = match &object.entity {
        Entity::Task(child) => {
            let commands = child.commands.join(" => ");
            if edge.relation == Relation::Started && !commands.is_empty() {
                stamp.weaken(object.stamp);
                _ = write!(what, ": {commands}");
            }
            [commands, word(&child.process.comm)]
        }
        &Entity::Connection { local, remote } => {
            if let Some(local) = local.filter(|_| edge.relation == Relation::Accepted) {
                _ = write!(what, " on {}", if edge.peer == Some(remote) { local } else { remote });
            }
            let peer = edge.peer.unwrap_or(remote);
            // A client's port differs each time, so it is left out of the key.
            let is_caller = graph.nodes[actor].task().is_some_and(|task| task.request == Some(id));
            [if is_caller { peer.ip().to_string() } else { peer.to_string() }, String::new()]
        }
        _ if object.is_pipe() => ["pipe".into(), "pipe".into()],
        _ => [name.clone(), name.rsplit_once('/').map_or("", |(folder, _)| folder).into()],
    };
    let mut tally = edge.tally;
    if tally.count == 0 {
        tally = Tally {
            count: 1,
            bytes: 0,
            first_moment: stamp.moment,
            first_time: stamp.time,
            last_time: stamp.time,
        };
    }
    (stamp.moment, stamp.time) = (tally.first_moment, tally.first_time);
    let importance = match importance(graph, edge) {
        _ if trace.subjects.contains(&id) && object.task().is_none() => Importance::Main,
        // Keep it, or a cause would seem to come from nowhere.
        Importance::Plumbing if as_cause => Importance::Detail,
        importance => importance,
    };
    let is_origin = as_cause && edge.relation == Relation::Accepted;
    let distance = if is_origin { ORIGIN_DISTANCE } else { distance };
    let fold_keys = fold_keys.map(|text| format!("{verb} {text}"));
    Step { stamp, is_recorded, actor, what, tally, fold_keys, importance, distance, others: [0; 2] }
}
