//! Finds what led to a subject, and what came of it.
//!
//! Both walks respect time: nothing is a cause of what happened before it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use crate::provenance::graph::{Annotation, Edge, EdgeId, Graph, Moment, NodeId, Relation};
use crate::provenance::keep::{Answer, Pins};

/// Paths that nearly every program reads. A read counts only if the log shows a change to the file.
const ROUTINE: [&str; 8] = [
    "/bin/",
    "/lib",
    "/sbin/",
    "/usr/",
    "/etc/ld.so.",
    "/etc/locale",
    "/etc/localtime",
    "/etc/selinux/",
];

/// Routine paths that change so often that a read never counts, unless it is of the subject.
#[rustfmt::skip]
const VOLATILE: [&str; 9] = [
    "/proc/", "/sys/", "/etc/passwd", "/etc/group", "/etc/host", "/etc/nsswitch.conf",
    "/etc/resolv.conf", "/etc/ld.so.cache", "/run/utmp",
];

/// Paths at which a trace of effects stops, since every later login or search reads them.
const DEAD_ENDS: [&str; 4] = ["/etc/shadow", "/etc/gshadow", "/var/log/", "/run/sudo/"];

/// How many log lines and how many login records are shown for a process: the nearest in time.
const ANNOTATIONS_SHOWN: usize = 6;
/// The most requests that changed nothing which a sweep keeps among the effects.
const IDLE_REQUESTS: usize = 10_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Detail {
    /// Splits servers by request, leaves out routine reads, and stops at a login.
    #[default]
    Relevant,
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Both,
    Backward,
    Forward,
}

/// How far a trace goes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reach {
    pub detail: Detail,
    pub direction: Direction,
    /// The most steps from the subject.
    pub depth: Option<usize>,
}

/// Why a node is a cause. It decides which of the node's own inputs are followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    /// It is a login's process or an ancestor of one, so only its own start is followed.
    Login,
    /// It started a cause, so its reads count only if the file was changed.
    Ancestor,
    /// Its data may have reached the subject.
    Source,
}

/// A trace's causes or its effects, with each part's distance from the subject.
#[derive(Default)]
pub(crate) struct Half {
    pub edges: BTreeMap<EdgeId, usize>,
    /// Each node has the last moment at which it was a cause, or the first at which it was
    /// affected.
    pub nodes: BTreeMap<NodeId, (Moment, usize)>,
}

pub struct Trace<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) subjects: BTreeSet<NodeId>,
    pub(crate) causes: Half,
    pub(crate) effects: Half,
    pub(crate) reach: Reach,
}

impl<'g> Trace<'g> {
    pub(crate) fn new(graph: &'g Graph, subjects: Vec<NodeId>, reach: Reach) -> Self {
        let (causes, effects) = Default::default();
        let mut trace =
            Self { graph, subjects: subjects.into_iter().collect(), causes, effects, reach };
        if reach.direction != Direction::Forward {
            trace.walk_back();
        }
        if reach.direction != Direction::Backward {
            trace.walk_forward();
            trace.add_context();
        }
        trace
    }

    /// The trace of one of the subjects.
    pub(crate) fn narrowed(&self, subject: NodeId) -> Self {
        Self::new(self.graph, vec![subject], self.reach)
    }

    /// The trace's edges, each with its distance from the subject.
    pub(crate) fn edges(&self) -> impl Iterator<Item = (&'g Edge, usize)> {
        let effects =
            self.effects.edges.iter().filter(|(id, _)| !self.causes.edges.contains_key(id));
        self.causes
            .edges
            .iter()
            .chain(effects)
            .map(|(&id, &distance)| (&self.graph.edges[id], distance))
    }

    pub(crate) fn nodes(&self) -> BTreeSet<NodeId> {
        let ends = self.edges().flat_map(|(edge, _)| [edge.from, edge.to]);
        ends.chain(self.subjects.iter().copied()).collect()
    }

    /// A task's annotations from before it was a cause, or from after it was affected.
    pub(crate) fn annotations(&self, node: NodeId, as_cause: bool) -> Vec<&'g Annotation> {
        let half = if as_cause { &self.causes } else { &self.effects };
        let (Some(task), Some(&(moment, _))) =
            (self.graph.nodes[node].task(), half.nodes.get(&node))
        else {
            return Vec::new();
        };
        let (before, after) = task
            .annotations
            .split_at(task.annotations.partition_point(|n| n.stamp.moment <= moment));
        let limit = if self.reach.detail == Detail::All { usize::MAX } else { ANNOTATIONS_SHOWN };
        let nearest = |is_auth| -> Vec<_> {
            let is_wanted = |annotation: &&Annotation| annotation.is_auth == is_auth;
            let (before, after) =
                (before.iter().rev().filter(is_wanted), after.iter().filter(is_wanted));
            match as_cause {
                // A server logs a request once it has answered it.
                true if task.request.is_some() => after.take(1).chain(before.take(limit)).collect(),
                true => before.take(limit).collect(),
                false => after.take(limit).collect(),
            }
        };
        [nearest(true), nearest(false)].concat()
    }

    /// What a sweep must keep, and how many requests that leaves out.
    pub(crate) fn answer(&self) -> (Answer, u64) {
        let graph = self.graph;
        let is_idle = |id: &NodeId| {
            graph.nodes[*id].task().is_some_and(|task| task.request.is_some() && task.end.is_some())
                && !self.causes.nodes.contains_key(id)
                && graph
                    .outputs(*id)
                    .all(|(_, edge)| matches!(edge.relation, Relation::Sent | Relation::Connected))
        };
        let idle: BTreeSet<_> =
            self.effects.nodes.keys().copied().filter(is_idle).skip(IDLE_REQUESTS).collect();
        let mut answer = Answer::default();
        for &id in self.causes.edges.keys().chain(self.effects.edges.keys()) {
            let Edge { from, to, .. } = graph.edges[id];
            if !idle.contains(&from) && !idle.contains(&to) {
                answer.edges.insert(id);
                answer.nodes.extend([from, to]);
            }
        }
        answer.nodes.extend(&self.subjects);
        let annotations = answer
            .nodes
            .iter()
            .flat_map(|&id| [self.annotations(id, true), self.annotations(id, false)].concat());
        answer.annotations = annotations.map(|annotation| annotation.stamp.moment).collect();
        (answer, idle.len() as u64)
    }

    /// Pins the causes whose inputs a sweep has dropped. Returns whether any pin is new.
    pub(crate) fn pin_swept_causes(&self, pins: &mut Pins) -> bool {
        let graph = self.graph;
        let inputs =
            self.causes.nodes.keys().flat_map(|&id| graph.inputs(id)).map(|(_, edge)| edge.from);
        let files = inputs.filter(|&id| graph.has_lost_files && graph.nodes[id].path().is_some());
        let mut is_new = false;
        for node in self.causes.nodes.keys().copied().chain(files).map(|id| &graph.nodes[id]) {
            if node.has_lost_inputs || (graph.has_lost_files && node.path().is_some()) {
                is_new |= pins.add(node);
            }
        }
        is_new
    }

    /// The distance at an edge's far end, unless that is too far.
    fn beyond(&self, edge: &Edge, distance: usize) -> Option<usize> {
        let distance = distance + usize::from(edge.relation != Relation::Served);
        self.reach.depth.is_none_or(|depth| distance <= depth).then_some(distance)
    }

    fn walk_back(&mut self) {
        let graph = self.graph;
        let mut queue: BinaryHeap<_> = self
            .subjects
            .iter()
            .map(|&node| (Moment::MAX, Role::Source, Reverse(0), node))
            .collect();
        let mut visited = BTreeSet::new();
        while let Some((deadline, mut role, Reverse(distance), node)) = queue.pop() {
            let is_login = graph.nodes[node].task().is_some_and(|task| task.login.is_some());
            if is_login && self.reach.detail != Detail::All {
                role = Role::Login;
            }
            if !visited.insert((node, role)) {
                continue;
            }
            self.causes.nodes.entry(node).or_insert((deadline, distance));
            for (id, edge) in self.causes_of(node, deadline, role) {
                let Some(distance) = self.beyond(edge, distance) else { continue };
                self.causes.edges.entry(id).or_insert(distance);
                let ceiling =
                    if edge.relation == Relation::Started { Role::Ancestor } else { role };
                queue.push((
                    deadline.min(edge.last),
                    role.min(ceiling),
                    Reverse(distance),
                    edge.from,
                ));
            }
        }
    }

    fn causes_of(&self, node: NodeId, deadline: Moment, role: Role) -> Vec<(EdgeId, &'g Edge)> {
        let graph = self.graph;
        let in_time = graph.inputs(node).filter(|(_, edge)| edge.stamp.moment <= deadline);
        let is_subject = self.subjects.contains(&node);
        let is_cause = |edge: &Edge| {
            edge.relation.propagates() || (is_subject && edge.relation == Relation::Attempted)
        };
        let mut inputs: Vec<_> = in_time.filter(|(_, edge)| is_cause(edge)).collect();
        if self.reach.detail == Detail::All {
            return inputs;
        }
        // The trace stops at a login's connection, even if the client is on this host.
        let is_entrance = graph.nodes[node].is_connection()
            && graph.outputs(node).any(|(_, edge)| self.leads_to_login(edge.to));
        if is_entrance && !is_subject {
            return Vec::new();
        }
        inputs.retain(|&(_, edge)| match (role, edge.relation) {
            (Role::Login, relation) => matches!(relation, Relation::Started | Relation::Accepted),
            (_, Relation::Read | Relation::Ran) if self.was_changed(edge, deadline) => true,
            (_, Relation::Ran) | (Role::Ancestor, Relation::Read) => false,
            (_, Relation::Read) => !graph.nodes[edge.from].path().is_some_and(is_routine),
            _ => true,
        });
        inputs
    }

    /// Whether a login went through this process or one of its children.
    fn leads_to_login(&self, node: NodeId) -> bool {
        let is_login =
            |node: NodeId| self.graph.nodes[node].task().is_some_and(|t| t.login.is_some());
        is_login(node) || self.graph.outputs(node).any(|(_, edge)| is_login(edge.to))
    }

    /// Whether another process put something in the file before this read.
    fn was_changed(&self, read: &Edge, deadline: Moment) -> bool {
        !self.graph.nodes[read.from].path().is_some_and(is_volatile)
            && self.graph.inputs(read.from).any(|(_, change)| {
                change.relation.propagates()
                    && change.from != read.to
                    && change.stamp.moment <= deadline.min(read.last)
            })
    }

    fn walk_forward(&mut self) {
        let graph = self.graph;
        let mut queue: BinaryHeap<_> =
            self.subjects.iter().map(|&node| Reverse((0, 0, node))).collect();
        while let Some(Reverse((start, distance, node))) = queue.pop() {
            if self.effects.nodes.contains_key(&node) {
                continue;
            }
            self.effects.nodes.insert(node, (start, distance));
            if self.reach.detail != Detail::All
                && distance > 0
                && graph.nodes[node].path().is_some_and(is_dead_end)
            {
                continue;
            }
            for (id, edge) in graph.outputs(node).filter(|(_, edge)| edge.last >= start) {
                let Some(distance) = self.beyond(edge, distance) else { continue };
                self.effects.edges.entry(id).or_insert(distance);
                if edge.relation.propagates() {
                    queue.push(Reverse((start.max(edge.stamp.moment), distance, edge.to)));
                }
            }
        }
    }

    /// Adds who deleted or signalled a subject, and who started or asked for each later process.
    fn add_context(&mut self) {
        let graph = self.graph;
        let on_subjects = self.subjects.iter().flat_map(|&subject| graph.inputs(subject));
        let endings = on_subjects.filter(|(_, edge)| !edge.relation.propagates());
        self.effects.edges.extend(endings.map(|(id, _)| (id, 1)));
        let nodes = self.nodes();
        for (id, edge) in nodes.iter().flat_map(|&node| graph.inputs(node)) {
            let is_start = edge.relation == Relation::Started && nodes.contains(&edge.from);
            let is_request =
                graph.nodes[edge.to].task().is_some_and(|task| task.request == Some(edge.from));
            let distance = self.effects.nodes.get(&edge.to).map_or(1, |&(_, distance)| distance);
            if is_start || (is_request && edge.relation == Relation::Accepted) {
                self.effects.edges.entry(id).or_insert(distance);
            }
        }
    }
}

fn starts_with_any(path: &[u8], starts: &[&str]) -> bool {
    starts.iter().any(|start| path.starts_with(start.as_bytes()))
}

pub(crate) fn is_volatile(path: &[u8]) -> bool {
    starts_with_any(path, &VOLATILE)
}

pub(crate) fn is_dead_end(path: &[u8]) -> bool {
    is_volatile(path) || starts_with_any(path, &DEAD_ENDS)
}

pub(crate) fn is_routine(path: &[u8]) -> bool {
    is_volatile(path) || starts_with_any(path, &ROUTINE)
}
