//! The process tree.

use std::fmt::Write;

use crate::provenance::Graph;
use crate::provenance::graph::{Node, NodeId, Relation, Task};
use crate::provenance::text::{NO_TIME, time};

/// Deeper processes are drawn at this depth, or a chain of forks would make the output quadratic.
const MAX_DEPTH: usize = 40;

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

/// Every process, each below its parent.
pub(crate) fn rows(graph: &Graph) -> impl Iterator<Item = Row<'_>> {
    let is_root = |&id: &NodeId| graph.nodes[id].task().is_some_and(|task| task.parent.is_none());
    let roots = (0..graph.nodes.len()).rev().filter(is_root);
    // Each with its depth, and whether it is its parent's last child.
    let mut stack: Vec<_> = roots.map(|root| (root, 0, true)).collect();
    let mut trunks: Vec<&str> = Vec::new();
    std::iter::from_fn(move || {
        let (id, depth, is_last) = stack.pop()?;
        let starts = graph.outputs(id).filter(|(_, edge)| edge.relation == Relation::Started);
        let children: Vec<_> = starts.map(|(_, edge)| edge.to).collect();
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

/// One line a process, with the time of its fork, and one before each boot.
pub fn lines(graph: &Graph) -> impl Iterator<Item = String> {
    let mut boot = None;
    rows(graph).map(move |row| {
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
