//! The graph, as SVG.
//!
//! Processes hang below whoever started them, and what each did lies to its right. Everything has a
//! row of its own, so no label can cover another, and the width is always the page's.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use hk_event::Operation;

use super::html::{escape, number, remark};
use super::incident::{Incident, Origins, remote_origin};
use super::story::actions;
use crate::provenance::graph::{Edge, Entity, Moment, NodeId, Relation, Task, clipped, word};
use crate::provenance::steps::{Importance, importance, is_implied};
use crate::provenance::trace::is_dead_end;
use crate::provenance::{Graph, Trace};
use crate::sigma::Level;

/// The most rows of actions. With the logins and requests above them, they fit a laptop's screen.
const MAX_ROWS: usize = 21;
/// The most rows for one rule and for one process, so that a busy one leaves room for others.
const MAX_OF_RULE: usize = 3;
const MAX_OF_TASK: usize = 3;
/// Many processes can share a box. These limits bound the work on them.
const MAX_CHOSEN: usize = 500;
const MAX_ANCESTORS: usize = 200;
const MAX_DEPTH: usize = 7;

const WIDTH: usize = 760;
const ROW: usize = 22;
const BOX: usize = 18;
const INDENT: usize = 14;
/// The x at which the processes' boxes end, and those at which the objects' boxes begin and end.
const COLUMNS: [usize; 3] = [380, 480, 738];
/// The width of a character, in tenths of a pixel.
const CHAR_WIDTH: usize = 67;

const LEGEND: &str = "<p class=\"legend\"><span class=\"auth\">login</span>\
    <span class=\"syscall\">process</span><span class=\"app\">file</span>\
    <span class=\"net\">connection</span><span class=\"subject\">alert or subject</span>\
    Grey lines lead to descendants; dashes join one file.</p>\n";

/// A process that is worth drawing, perhaps with something that it did.
struct Candidate<'g> {
    task: NodeId,
    edge: Option<&'g Edge>,
    priority: usize,
    is_marked: bool,
}

pub fn of_incident(graph: &Graph, incident: &Incident, origins: &Origins) -> String {
    let actions = actions(graph, incident);
    let mut by_actor = BTreeMap::<_, Vec<_>>::new();
    actions.iter().for_each(|&edge| by_actor.entry(edge.roles().0).or_default().push(edge));
    let (mut candidates, mut of_rule) = (Vec::new(), BTreeMap::<_, usize>::new());
    for &(alert, actor) in
        incident.alerts.iter().filter(|(alert, _)| alert.rule.level >= Level::Medium)
    {
        let (Some(task), event) = (actor, &alert.event) else { continue };
        let remote = event.socket.as_ref().and_then(|socket| socket.remote);
        let target =
            event.changes().last().map_or(event.resolved_path(), |(side, _)| side.resolved(event));
        let is_about = |edge: &&&Edge| {
            let path = graph.nodes[edge.roles().1].path();
            (path.is_some()
                && (edge.relation != Relation::Changed
                    || event.operation() == Some(Operation::SetAttributes))
                && path == target
                && edge.relation.is_input() == event.changes().next().is_none())
                || (remote.is_some() && edge.peer == remote)
        };
        let edge = by_actor.get(&task).and_then(|edges| edges.iter().rfind(is_about)).copied();
        let count = of_rule.entry(&alert.rule.title).or_default();
        *count += 1;
        let limit = if edge.is_some() { MAX_OF_RULE } else { 1 };
        let priority = if *count > limit {
            1
        } else {
            2 * alert.rule.level as usize + 3 * usize::from(edge.is_some())
        };
        candidates.push(Candidate { task, edge, priority, is_marked: true });
    }
    let is_ours = |file: NodeId, reader| {
        graph
            .inputs(file)
            .any(|(_, change)| change.from != reader && incident.members.contains(&change.from))
    };
    for edge in actions.into_iter().filter(|edge| importance(graph, edge) != Importance::Plumbing) {
        let (task, object) = edge.roles();
        let is_passed_on = graph
            .outputs(object)
            .any(|(_, next)| next.to != task && incident.members.contains(&next.to));
        let is_login = graph.nodes[task].task().is_some_and(|task| task.login.is_some());
        let is_shared = graph.nodes[object].path().is_some_and(is_dead_end);
        let priority = match edge.relation {
            _ if is_login || (is_shared && edge.relation.is_input()) => continue,
            Relation::Sent
                if graph.inputs(object).any(|(_, call)| {
                    call.relation == Relation::Connected && call.peer == edge.peer
                }) =>
            {
                8
            }
            Relation::Loaded | Relation::Controlled => 9,
            Relation::Read | Relation::Ran
                if is_ours(object, task)
                    && graph.nodes[task].task().is_some_and(|task| task.request.is_none()) =>
            {
                7
            }
            Relation::Wrote | Relation::Named if is_passed_on => 7,
            Relation::Wrote | Relation::Named | Relation::Made | Relation::Deleted => 2,
            _ => continue,
        };
        candidates.push(Candidate { task, edge: Some(edge), priority, is_marked: false });
    }
    draw(graph, origins, candidates)
}

pub fn of_trace(trace: &Trace, origins: &Origins) -> String {
    let graph = trace.graph;
    let is_task = |id: &NodeId| graph.nodes[*id].task().is_some();
    let tasks = trace.subjects.iter().copied().filter(is_task);
    let mut candidates: Vec<_> = tasks
        .map(|task| Candidate { task, edge: None, priority: usize::MAX, is_marked: true })
        .collect();
    for (edge, distance) in trace.edges().filter(|(edge, _)| !is_implied(graph, edge)) {
        let ((task, object), importance) = (edge.roles(), importance(graph, edge));
        let is_marked = trace.subjects.contains(&object);
        let priority = 1000_usize.saturating_sub(distance + 3 * importance as usize);
        match edge.relation {
            _ if !is_task(&task) || (importance == Importance::Plumbing && !is_marked) => {}
            Relation::Started => {
                candidates.push(Candidate { task: object, edge: None, priority, is_marked })
            }
            Relation::Accepted => {
                candidates.push(Candidate { task, edge: None, priority, is_marked })
            }
            _ => candidates.push(Candidate { task, edge: Some(edge), priority, is_marked }),
        }
    }
    draw(graph, origins, candidates)
}

/// A box at the left: a remote address, or processes that have the same label and parent box.
#[derive(Default)]
struct Group<'g> {
    label: String,
    name: String,
    class: &'static str,
    is_marked: bool,
    moment: Moment,
    children: Vec<usize>,
    actions: Vec<(&'g Edge, bool)>,
}

fn label(graph: &Graph, id: NodeId, task: &Task) -> String {
    let what = match (&task.login, task.commands.is_empty()) {
        (Some(login), _) => return format!("{}login: {login}", graph.nodes[id].stamp.warning()),
        (_, true) => word(&task.process.comm),
        (_, false) => task.command(),
    };
    format!("{}{}: {what}", graph.nodes[id].stamp.warning(), task.user())
}

fn draw(graph: &Graph, origins: &Origins, mut candidates: Vec<Candidate<'_>>) -> String {
    let task = |id: NodeId| graph.nodes[id].task();
    candidates.sort_by_key(|candidate| Reverse(candidate.priority));
    let (mut rows, mut chosen, mut left_out) =
        (BTreeMap::<String, BTreeSet<_>>::new(), Vec::new(), BTreeSet::new());
    for candidate in candidates {
        let Some(label) = task(candidate.task).map(|task| label(graph, candidate.task, task))
        else {
            continue;
        };
        let action = candidate.edge.map(|edge| object_name(graph, edge));
        let used: usize = rows.values().map(|actions| actions.len().max(1)).sum();
        let own = rows.get(&label);
        let is_free = own.is_some_and(|actions| {
            actions.is_empty() || action.as_ref().is_none_or(|action| actions.contains(action))
        });
        if is_free || (used < MAX_ROWS && own.is_none_or(|actions| actions.len() < MAX_OF_TASK)) {
            rows.entry(label).or_default().extend(action);
            chosen.extend((!is_free || chosen.len() < MAX_CHOSEN).then_some(candidate));
        } else {
            left_out.insert((label, action));
        }
    }
    if chosen.is_empty() {
        return remark("No process is known to have had a part in this.");
    }

    let shown: BTreeSet<_> = chosen.iter().map(|candidate| candidate.task).collect();
    let (mut groups, mut places) = (vec![Group::default()], BTreeMap::new());
    for Candidate { task: id, edge, is_marked, .. } in chosen {
        let is_drawn = |id: &NodeId| {
            shown.contains(id)
                || task(*id).is_some_and(|task| task.login.is_some() || task.request.is_some())
        };
        let line: Vec<_> = std::iter::successors(Some(id), |&id| origins.before(id))
            .take(MAX_ANCESTORS)
            .filter(is_drawn)
            .collect();
        let peer = origins
            .get(id)
            .and_then(|origin| remote_origin(graph, origin).flatten())
            .map(|address| (address.to_string(), address.to_string(), "net", 0));
        let boxes = line.iter().rev().filter_map(|&id| {
            let (node, task) = (&graph.nodes[id], task(id)?);
            Some((
                label(graph, id, task),
                task.name(),
                if task.login.is_some() { "auth" } else { "syscall" },
                node.stamp.moment,
            ))
        });
        let mut group = 0;
        for (label, name, class, moment) in peer.into_iter().chain(boxes) {
            // A fork that runs no other program shares its parent's box.
            if groups[group].label == label {
                continue;
            }
            let parent = group;
            group = *places.entry((parent, label.clone())).or_insert(groups.len());
            if group == groups.len() {
                groups[parent].children.push(group);
                groups.push(Group { label, name, class, moment, ..Group::default() });
            }
            groups[group].moment = groups[group].moment.min(moment);
        }
        let group = &mut groups[group];
        group.is_marked |= is_marked && edge.is_none();
        if let Some(edge) = edge.filter(|edge| {
            group
                .actions
                .iter()
                .all(|(other, _)| object_name(graph, other) != object_name(graph, edge))
        }) {
            group.actions.push((edge, is_marked));
        }
    }
    let more = format!("{} more things are not drawn.", number(left_out.len() as u64));
    Picture::default().render(graph, groups)
        + LEGEND
        + &if left_out.is_empty() { String::new() } else { remark(&more) }
}

fn object_name(graph: &Graph, edge: &Edge) -> String {
    edge.peer.map_or_else(|| graph.nodes[edge.roles().1].name(), |peer| peer.to_string())
}

#[derive(Default)]
struct Picture {
    lines: String,
    boxes: String,
    rows: usize,
    /// The rows in which each file stands.
    files: BTreeMap<NodeId, Vec<usize>>,
}

impl Picture {
    fn render(mut self, graph: &Graph, mut groups: Vec<Group<'_>>) -> String {
        // Each entry is a group's index, its depth and its parent's row.
        let mut stack = vec![(0, 0, None)];
        while let Some((index, depth, parent_row)) = stack.pop() {
            let mut group = std::mem::take(&mut groups[index]);
            let row = (index > 0).then_some(self.rows);
            group.actions.sort_by_key(|(edge, _)| edge.stamp.moment);
            group.children.sort_by_key(|&child| Reverse(groups[child].moment));
            let below = MAX_DEPTH.min(depth + usize::from(index > 0));
            stack.extend(group.children.iter().map(|&child| (child, below, row)));
            if index > 0 && self.rows < 3 * MAX_ROWS {
                self.group(graph, &group, depth, parent_row);
            }
        }
        for (index, rows) in self.files.values().filter(|rows| rows.len() > 1).enumerate() {
            let (left, right) = (COLUMNS[2], COLUMNS[2] + 6 + 5 * (index % 4));
            for pair in rows.windows(2) {
                _ = writeln!(
                    self.lines,
                    "<path class=\"same\" d=\"M{left} {}H{right}V{}H{left}\"/>",
                    middle(pair[0]),
                    middle(pair[1])
                );
            }
        }
        format!(
            "<div class=\"canvas\"><svg role=\"img\" aria-label=\"Provenance graph\" viewBox=\"-2 -2 {} {}\">\
             <marker id=\"tip\" viewBox=\"0 0 8 8\" refX=\"8\" refY=\"4\" markerWidth=\"6\" markerHeight=\"6\" \
             orient=\"auto\"><path d=\"M0 0L8 4L0 8z\"/></marker>\n{}{}</svg></div>\n",
            WIDTH + 4,
            self.rows * ROW,
            self.lines,
            self.boxes
        )
    }

    fn group(&mut self, graph: &Graph, group: &Group<'_>, depth: usize, parent_row: Option<usize>) {
        let (left, row) = (depth * INDENT, self.rows);
        if let Some(parent) = parent_row {
            let (x, top) = (left.saturating_sub(INDENT) + 6, parent * ROW + BOX);
            _ = writeln!(
                self.lines,
                "<path class=\"start\" d=\"M{x} {top}V{}H{left}\"/>",
                middle(row)
            );
        }
        let fitted = left + group.label.chars().count() * CHAR_WIDTH / 10 + 12;
        let right = fitted.min(COLUMNS[0]);
        self.node([left, right], group.class, group.is_marked, &group.name, &group.label, false);
        for &(edge, is_marked) in &group.actions {
            let (object, y) = (edge.roles().1, middle(self.rows));
            // The line of any action but the first starts at the bottom of the process's box.
            let corners = match self.rows == row {
                true => vec![(right, y)],
                false => vec![(right - 8, row * ROW + BOX), (right - 8, y)],
            };
            let mut points = [corners, vec![(COLUMNS[1], y)]].concat();
            if edge.relation.is_input() {
                points.reverse();
            }
            let points =
                points.iter().map(|(x, y)| format!("{x} {y}")).collect::<Vec<_>>().join("L");
            let verb =
                if edge.relation == Relation::Attempted { "tried" } else { edge.relation.arrow() };
            _ = writeln!(self.lines, "<path class=\"flow\" d=\"M{points}\"/>");
            _ = writeln!(
                self.boxes,
                "<text class=\"verb\" x=\"{}\" y=\"{}\">{}</text>",
                COLUMNS[1] - 12,
                y + 3,
                clipped(verb.into(), 13)
            );
            let class = match graph.nodes[object].entity {
                Entity::Task(_) => "syscall",
                Entity::File(_) => "app",
                Entity::Connection { .. } | Entity::Socket(_) => "net",
                Entity::Kernel => "system",
            };
            let (name, warning) = (object_name(graph, edge), edge.stamp.warning());
            self.node(
                [COLUMNS[1], COLUMNS[2]],
                class,
                is_marked,
                &name,
                &format!("{warning}{name}"),
                warning.is_empty(),
            );
            self.files.entry(object).or_default().push(self.rows);
            self.rows += 1;
        }
        self.rows = self.rows.max(row + 1);
    }

    /// Draws a box. A label that is too long loses its start if it is a path, and otherwise its
    /// end.
    fn node(
        &mut self,
        [left, right]: [usize; 2],
        class: &str,
        is_marked: bool,
        name: &str,
        label: &str,
        is_path: bool,
    ) {
        let room = (right - left - 10) * 10 / CHAR_WIDTH;
        let reversed = |text: &str| text.chars().rev().collect::<String>();
        let text = if is_path {
            reversed(&clipped(reversed(label), room))
        } else {
            clipped(label.into(), room)
        };
        _ = writeln!(
            self.boxes,
            "<g class=\"node {class}{}\" data-name=\"{}\" transform=\"translate({left} {})\"><title>{}</title>\
             <rect width=\"{}\" height=\"{BOX}\" rx=\"4\"/><text x=\"5\" y=\"13\">{}</text></g>",
            if is_marked { " subject" } else { "" },
            escape(name),
            self.rows * ROW,
            escape(label),
            right - left,
            escape(&text),
        );
    }
}

fn middle(row: usize) -> usize {
    row * ROW + BOX / 2
}
