//! What led to something, and what came of it.
//!
//! Both walks keep to time: nothing is a cause of what happened before it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::provenance::Subject;
use crate::provenance::graph::{Edge, EdgeId, Graph, Moment, NodeId, Note, Relation, Task};

/// What nearly every program reads. It counts only if the log shows a change to it.
const ROUTINE: &str = "/bin/ /lib /proc/ /sbin/ /sys/ /usr/ /etc/group /etc/host /etc/ld.so. \
    /etc/locale /etc/localtime /etc/nsswitch.conf /etc/passwd /etc/resolv.conf /etc/selinux/";

/// Of a process's log lines, and of its login records: those nearest in time.
const NOTES_SHOWN: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// As `Relevant`, and only what was done in login sessions.
    Sessions,
    /// Leaves out routine reads, and stops at a login.
    Relevant,
    All,
}

/// How a cause was reached. The further from the data, the less of its own inputs matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// A login's process, or an ancestor of one.
    Gate,
    /// It started a cause.
    Ancestor,
    /// Its data can have reached the subject.
    Source,
}

/// One half of a trace.
#[derive(Default)]
pub(crate) struct Side {
    pub edges: BTreeSet<EdgeId>,
    /// Each thing, and the last moment at which it mattered or the first at which it was affected.
    pub nodes: BTreeMap<NodeId, Moment>,
}

pub struct Trace<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) subjects: BTreeSet<NodeId>,
    pub(crate) causes: Side,
    pub(crate) effects: Side,
    detail: Detail,
}

impl<'g> Trace<'g> {
    /// `None` if no record mentions the subject.
    pub fn new(graph: &'g Graph, subject: &Subject, detail: Detail) -> Option<Self> {
        let found = subject.find(graph);
        (!found.is_empty()).then(|| Self::from_nodes(graph, found, detail))
    }

    pub(crate) fn from_nodes(graph: &'g Graph, subjects: Vec<NodeId>, detail: Detail) -> Self {
        let (causes, effects) = Default::default();
        let mut trace =
            Self { graph, subjects: subjects.into_iter().collect(), causes, effects, detail };
        trace.walk_back();
        trace.walk_forward();
        trace.add_afterlife();
        trace
    }

    /// The trace of one of the subjects.
    pub(crate) fn narrowed(&self, subject: NodeId) -> Self {
        Self::from_nodes(self.graph, vec![subject], self.detail)
    }

    pub(crate) fn edges(&self) -> impl Iterator<Item = &'g Edge> {
        self.causes.edges.union(&self.effects.edges).map(|&id| &self.graph.edges[id])
    }

    pub(crate) fn nodes(&self) -> BTreeSet<NodeId> {
        let ends = self.edges().flat_map(|edge| [edge.from, edge.to]);
        ends.chain(self.subjects.iter().copied()).collect()
    }

    /// A process's notes from before it mattered, or from after it was affected.
    pub(crate) fn notes(&self, node: NodeId, as_cause: bool) -> Vec<&'g Note> {
        let side = if as_cause { &self.causes } else { &self.effects };
        let (Some(task), Some(&moment)) = (self.graph.nodes[node].task(), side.nodes.get(&node))
        else {
            return Vec::new();
        };
        let (before, after) =
            task.notes.split_at(task.notes.partition_point(|n| n.stamp.moment <= moment));
        let limit = if self.detail == Detail::All { usize::MAX } else { NOTES_SHOWN };
        let nearest = |is_auth| -> Vec<_> {
            let is_wanted = |note: &&Note| note.is_auth == is_auth;
            match as_cause {
                true => before.iter().rev().filter(is_wanted).take(limit).collect(),
                false => after.iter().filter(is_wanted).take(limit).collect(),
            }
        };
        [nearest(true), nearest(false)].concat()
    }

    fn walk_back(&mut self) {
        let graph = self.graph;
        let mut queue: BinaryHeap<_> =
            self.subjects.iter().map(|&node| (Moment::MAX, Role::Source, node)).collect();
        let mut visited = BTreeSet::new();
        while let Some((deadline, mut role, node)) = queue.pop() {
            let is_login = graph.nodes[node].task().is_some_and(|task| task.login.is_some());
            if is_login && self.detail != Detail::All {
                role = Role::Gate;
            }
            if !visited.insert((node, role)) {
                continue;
            }
            self.causes.nodes.entry(node).or_insert(deadline);
            for (id, edge) in self.causes_of(node, deadline, role) {
                self.causes.edges.insert(id);
                let ceiling =
                    if edge.relation == Relation::Started { Role::Ancestor } else { role };
                queue.push((deadline.min(edge.last), role.min(ceiling), edge.from));
            }
        }
    }

    fn causes_of(&self, node: NodeId, deadline: Moment, role: Role) -> Vec<(EdgeId, &'g Edge)> {
        let graph = self.graph;
        let in_time = graph.inputs(node).filter(|(_, edge)| edge.stamp.moment <= deadline);
        let mut inputs: Vec<_> = in_time.filter(|(_, edge)| edge.relation.carries_on()).collect();
        if self.detail == Detail::All {
            return inputs;
        }
        let is_task = graph.nodes[node].task().is_some();
        // Whoever is at the other end of a login's connection is outside, even on the loopback.
        let is_entrance = !is_task
            && graph.nodes[node].path().is_none()
            && graph.outputs(node).any(|(_, edge)| self.leads_to_login(edge.to));
        if is_entrance && !self.subjects.contains(&node) {
            return Vec::new();
        }
        if self.detail == Detail::Sessions && !self.subjects.contains(&node) {
            inputs.retain(|(_, edge)| self.is_in_session(edge));
        }
        // A server forks for the connection that it accepted last.
        let accepted = inputs.iter().rfind(|(_, edge)| edge.relation == Relation::Accepted);
        let accepted = accepted.map(|&(id, _)| id);
        inputs.retain(|&(id, edge)| match (role, edge.relation) {
            (Role::Gate, Relation::Started) => accepted.is_none(),
            (Role::Gate | Role::Ancestor, Relation::Accepted) => Some(id) == accepted,
            (Role::Gate, _) => false,
            (_, Relation::Read | Relation::Ran) if self.was_changed(edge, deadline) => true,
            (_, Relation::Ran) | (Role::Ancestor, Relation::Read) => false,
            (_, Relation::Read) => !graph.nodes[edge.from].path().is_some_and(is_routine),
            _ => true,
        });
        inputs
    }

    /// Leaves out how the host was set up, and the pipe that brings a shell its commands.
    fn is_in_session(&self, edge: &Edge) -> bool {
        let (graph, [from, to]) =
            (self.graph, [edge.from, edge.to].map(|id| &self.graph.nodes[id]));
        let by_session =
            |edge: &Edge| graph.nodes[edge.from].task().is_none_or(Task::is_in_session);
        let mut changes = graph.inputs(edge.from).map(|(_, change)| change);
        match (to.task(), edge.relation) {
            (None, _) => by_session(edge),
            (Some(task), Relation::Read) if from.is_pipe() => {
                changes.any(|c| Some(c.from) != task.parent)
            }
            (Some(task), Relation::Received) => !task.commands.is_empty(),
            (Some(_), _) => true,
        }
    }

    /// Whether a login went through this process or one of its children.
    fn leads_to_login(&self, node: NodeId) -> bool {
        let is_login =
            |node: NodeId| self.graph.nodes[node].task().is_some_and(|t| t.login.is_some());
        is_login(node) || self.graph.outputs(node).any(|(_, edge)| is_login(edge.to))
    }

    /// Whether another process put something in the file before this read.
    fn was_changed(&self, read: &Edge, deadline: Moment) -> bool {
        let is_kernels = |path: &[u8]| path.starts_with(b"/proc/") || path.starts_with(b"/sys/");
        !self.graph.nodes[read.from].path().is_some_and(is_kernels)
            && self.graph.inputs(read.from).any(|(_, change)| {
                change.relation.carries_on()
                    && change.from != read.to
                    && change.stamp.moment <= deadline.min(read.last)
            })
    }

    fn walk_forward(&mut self) {
        let mut queue: BinaryHeap<_> =
            self.subjects.iter().map(|&node| Reverse((0, node))).collect();
        while let Some(Reverse((start, node))) = queue.pop() {
            if self.effects.nodes.contains_key(&node) {
                continue;
            }
            self.effects.nodes.insert(node, start);
            for (id, edge) in self.graph.outputs(node).filter(|(_, edge)| edge.last >= start) {
                self.effects.edges.insert(id);
                if edge.relation.carries_on() {
                    queue.push(Reverse((start.max(edge.stamp.moment), edge.to)));
                }
            }
        }
    }

    /// Adds who deleted or signalled a subject, and who started each process that came later.
    fn add_afterlife(&mut self) {
        let graph = self.graph;
        let on_subjects = self.subjects.iter().flat_map(|&subject| graph.inputs(subject));
        let endings = on_subjects.filter(|(_, edge)| !edge.relation.carries_on());
        self.effects.edges.extend(endings.map(|(id, _)| id));
        let nodes = self.nodes();
        for (id, edge) in nodes.iter().flat_map(|&node| graph.inputs(node)) {
            let is_start = edge.relation == Relation::Started && nodes.contains(&edge.from);
            if is_start && !self.causes.edges.contains(&id) {
                self.effects.edges.insert(id);
            }
        }
    }
}

fn is_routine(path: &[u8]) -> bool {
    ROUTINE.split(' ').any(|start| path.starts_with(start.as_bytes()))
}
