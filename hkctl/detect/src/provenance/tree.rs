//! The process tree.

use std::fmt::Write;

use hk_event::Event;
use rustc_hash::FxHashSet;

use crate::provenance::builder::Builder;
use crate::provenance::graph::{NO_TIME, Node, NodeId, Relation, Task, time};
use crate::provenance::keep::Answer;
use crate::provenance::{Graph, TooLarge};

/// The most levels of indentation. A long chain of forks would make the output quadratic.
const MAX_DEPTH: usize = 40;

/// The processes that have a selected record, with their ancestors and their later descendants.
pub struct Tree(Builder);

impl Default for Tree {
    fn default() -> Self {
        Self(Builder::processes_only())
    }
}

impl Tree {
    /// Takes one host's events in order: the selected ones, and every fork, exec and exit.
    pub fn add(&mut self, event: &Event, is_selected: bool) -> Result<(), TooLarge> {
        if let Some(task) = self.0.add(event)?.filter(|_| is_selected) {
            self.0.task_mut(task).is_selected = true;
        }
        if self.0.is_due_for_sweep() {
            self.0.sweep(Answer { nodes: self.selected().collect(), ..Answer::default() });
        }
        Ok(())
    }

    pub fn graph(&self) -> &Graph {
        &self.0.graph
    }

    fn selected(&self) -> impl Iterator<Item = NodeId> {
        let nodes = &self.graph().nodes;
        nodes.ids().filter(|&id| nodes[id].task().is_some_and(|task| task.is_selected))
    }

    /// The tree's lines: one for each process, with the time of its fork, and one before each boot.
    pub fn lines(&self) -> impl Iterator<Item = String> {
        lines(rows(self.graph(), self.selected()))
    }
}

pub(crate) struct Row<'g> {
    pub node: &'g Node,
    pub task: &'g Task,
    /// The lines that join it to its parent.
    pub branch: String,
}

impl Row<'_> {
    /// Its commands, its login and how it failed.
    pub fn details(&self) -> String {
        let task = self.task;
        let mut text =
            if task.commands.is_empty() { task.command() } else { task.commands.join(" => ") };
        text.extend(task.login.as_ref().map(|login| format!("  [login: {login}]")));
        text.extend(
            task.end.as_ref().filter(|end| *end != "exit 0").map(|end| format!("  [{end}]")),
        );
        text
    }
}

/// These processes and their ancestors, each below its parent.
pub(crate) fn rows<I: Iterator<Item = NodeId>>(
    graph: &Graph,
    wanted: I,
) -> impl Iterator<Item = Row<'_>> + use<'_, I> {
    let parent = |id: NodeId| graph.nodes[id].task().and_then(|task| task.parent);
    let mut shown = FxHashSet::default();
    for id in wanted {
        let mut next = Some(id);
        while let Some(id) = next.filter(|&id| shown.insert(id)) {
            next = parent(id);
        }
    }
    let mut roots: Vec<_> = shown.iter().copied().filter(|&id| parent(id).is_none()).collect();
    roots.sort_unstable();
    let roots = roots.into_iter().rev();
    // Each entry is a process, its depth, and whether it is its parent's last child.
    let mut stack: Vec<_> = roots.map(|root| (root, 0, true)).collect();
    let mut trunks: Vec<&str> = Vec::new();
    std::iter::from_fn(move || {
        let (id, depth, is_last) = stack.pop()?;
        let targets = |id, relation| {
            let edges = graph.outputs(id).filter(move |(_, edge)| edge.relation == relation);
            edges.map(|(_, edge)| edge.to)
        };
        // A process that a request started is shown as a child of the server.
        let starters = targets(id, Relation::Served).chain([id]);
        let mut children: Vec<_> = starters.flat_map(|id| targets(id, Relation::Started)).collect();
        children.retain(|child| shown.contains(child));
        children.sort_unstable();
        let below = MAX_DEPTH.min(depth + 1);
        stack.extend(
            children.into_iter().rev().enumerate().map(|(n, child)| (child, below, n == 0)),
        );

        trunks.truncate(depth.saturating_sub(1));
        let mut branch = trunks.concat();
        if depth > 0 {
            branch.push_str(if is_last { "└─" } else { "├─" });
            trunks.push(if is_last { "  " } else { "│ " });
        }
        let node = &graph.nodes[id];
        Some(Row { node, task: node.task()?, branch })
    })
}

fn lines<'g>(rows: impl Iterator<Item = Row<'g>>) -> impl Iterator<Item = String> {
    let mut boot = None;
    rows.map(move |row| {
        let mut line = String::new();
        if boot.replace(row.task.boot) != Some(row.task.boot) {
            _ = writeln!(line, "Boot {}", row.task.boot);
        }
        let (stamp, mut details) = (row.node.stamp, row.details());
        if row.task.forked.is_none() {
            _ = write!(details, "  [first seen {}]", time(stamp.time));
        }
        let (time, warning) = (row.task.forked.map_or(NO_TIME.into(), time), stamp.warning());
        let (user, name) = (row.task.user(), row.task.name());
        _ = writeln!(line, "{time}  {warning}{user:8}  {}{name}  {details}", row.branch);
        line
    })
}
