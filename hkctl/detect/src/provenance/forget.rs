//! Sweeps the graph, so that it stays small however long the log is.
//!
//! A sweep keeps the answer so far and, within a budget, the possible causes of whatever is still
//! in use. If the final answer depends on a node whose inputs were dropped, the log is read again
//! with that node pinned.

use std::cmp::Reverse;
use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::provenance::builder::Builder;
use crate::provenance::graph::{Entity, Graph, Moment, NodeId, Relation};
use crate::provenance::keep::Answer;
use crate::provenance::trace::is_routine;

/// How many edges are kept in case they matter later: in all, and for one node.
const SPARE_EDGES: usize = 100_000;
const SPARE_INPUTS: usize = 500;
const SPARE_ANNOTATIONS: usize = 24;
/// A node that was used within this many events is kept, even if it seems to have ended.
const RECENT: Moment = 20_000;

impl Builder {
    pub fn is_due_for_sweep(&self) -> bool {
        self.size() > self.next_sweep
    }

    pub fn sweep(&mut self, mut kept: Answer) {
        let graph = &self.graph;
        let is_recent = |id: &NodeId| self.moment - graph.nodes[*id].used < RECENT;
        let mut queue: VecDeque<_> =
            graph.nodes.ids().filter(|&id| self.pins.has(&graph.nodes[id])).collect();
        queue.extend(graph.nodes.ids().filter(is_recent));
        queue.extend(self.nodes_in_use());
        let mut changed: Vec<_> =
            self.files.values().copied().filter(|&id| !graph.nodes[id].inputs.is_empty()).collect();
        // Keep changed libraries and programs first, or they would pass for unchanged ones.
        changed.sort_by_key(|&id| {
            (!graph.nodes[id].path().is_some_and(is_routine), Reverse(graph.nodes[id].used), id)
        });

        let (mut visited, mut spare) = (FxHashSet::default(), SPARE_EDGES);
        let mut changed = changed.into_iter();
        while let Some(id) = queue.pop_front().or_else(|| changed.next().filter(|_| spare > 0)) {
            if !visited.insert(id) {
                continue;
            }
            let (node, is_pinned) = (&graph.nodes[id], self.pins.has(&graph.nodes[id]));
            for (age, &edge) in node.inputs.iter().rev().enumerate() {
                let relation = graph.edges[edge].relation;
                let is_frame =
                    matches!(relation, Relation::Started | Relation::Served | Relation::Accepted);
                if is_frame || is_pinned || (age < SPARE_INPUTS && spare > 0) {
                    spare = spare.saturating_sub(1);
                    kept.edges.insert(edge);
                    queue.push_back(graph.edges[edge].from);
                }
            }
        }
        let has_lost_files = self
            .files
            .values()
            .any(|id| !visited.contains(id) && !graph.nodes[*id].inputs.is_empty());
        kept.nodes.extend(visited);
        kept.nodes
            .extend(kept.edges.iter().flat_map(|&id| [graph.edges[id].from, graph.edges[id].to]));

        self.graph.has_lost_files |= has_lost_files;
        self.graph.retain(kept);
        self.drop_references();
        self.next_sweep = self.first_sweep.max(2 * self.size());
    }
}

impl Graph {
    fn retain(&mut self, mut kept: Answer) {
        // Always keep a process's ancestors and a request's connection.
        let mut unchecked: Vec<_> = kept.nodes.iter().copied().collect();
        while let Some(id) = unchecked.pop() {
            for (edge_id, edge) in self.inputs(id) {
                if matches!(
                    edge.relation,
                    Relation::Started | Relation::Served | Relation::Accepted
                ) {
                    kept.edges.insert(edge_id);
                    unchecked.extend(kept.nodes.insert(edge.from).then_some(edge.from));
                }
            }
        }
        self.is_swept = true;
        self.edges.retain(|id, _| kept.edges.contains(&id));
        self.annotations = 0;
        self.nodes.retain(|id, node| {
            let inputs = node.inputs.len();
            node.inputs.retain(|edge| kept.edges.contains(edge));
            node.outputs.retain(|edge| kept.edges.contains(edge));
            node.has_lost_inputs |= node.inputs.len() < inputs;
            if let Entity::Task(task) = &mut node.entity {
                let mut later = task.annotations.len();
                task.annotations.retain(|annotation| {
                    later -= 1;
                    later < SPARE_ANNOTATIONS || kept.annotations.contains(&annotation.stamp.moment)
                });
                self.annotations +=
                    if kept.nodes.contains(&id) { task.annotations.len() } else { 0 };
            }
            kept.nodes.contains(&id)
        });
    }
}
