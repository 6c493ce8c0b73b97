//! Groups alerts into incidents by their origin: the logins and requests of one address, or one
//! job.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;
use std::net::IpAddr;

use rustc_hash::FxHashMap;

use super::findings::Findings;
use crate::provenance::Graph;
use crate::provenance::graph::{Entity, NodeId, Relation, Task};
use crate::sigma::{Alert, Level};

/// The most incidents that are shown. Other alerts are only in the table of all alerts.
const MAX_INCIDENTS: usize = 3;
/// How many forks can lie between the server that accepts a login and the process that has it.
const MAX_LOGIN_DEPTH: usize = 4;

/// For each process and request: its predecessor, and the origin of that whole chain.
#[derive(Default)]
pub struct Origins(FxHashMap<NodeId, (Option<NodeId>, NodeId)>);

impl Origins {
    pub fn of(graph: &Graph) -> Self {
        let mut origins = Self::default();
        for id in graph.nodes.ids() {
            let Some(task) = graph.nodes[id].task() else { continue };
            let before = origins.find_before(graph, id, task);
            let origin = before.and_then(|before| origins.get(before));
            origins.0.insert(id, (before.filter(|_| origin.is_some()), origin.unwrap_or(id)));
        }
        origins
    }

    pub fn get(&self, task: NodeId) -> Option<NodeId> {
        Some(self.0.get(&task)?.1)
    }

    /// A task's predecessor: its parent, the request that called it, or whoever wrote its program.
    pub fn before(&self, task: NodeId) -> Option<NodeId> {
        self.0.get(&task)?.0
    }

    fn find_before(&self, graph: &Graph, id: NodeId, task: &Task) -> Option<NodeId> {
        let sources = |id, wanted: &'static [Relation]| {
            graph
                .inputs(id)
                .filter(move |(_, edge)| wanted.contains(&edge.relation))
                .map(|(_, edge)| edge.from)
        };
        let is_from_outside = |id: &NodeId| {
            self.get(*id).is_some_and(|origin| remote_origin(graph, origin).is_some())
        };
        // A login that an earlier session makes from this host belongs to that session.
        if task.login.is_some() {
            let line = successors(Some(task), |task| graph.nodes[task.parent?].task());
            let connection = line.take(MAX_LOGIN_DEPTH).find_map(|task| task.request)?;
            return sources(connection, &[Relation::Connected]).find(is_from_outside);
        }
        if let Some(connection) = task.request {
            let is_request =
                |id: &NodeId| graph.nodes[*id].task().is_some_and(|task| task.request.is_some());
            let mut callers = sources(connection, &[Relation::Connected]);
            return match graph.nodes[connection].entity {
                Entity::Socket(_) => callers.find(is_from_outside).or(task.parent),
                _ => callers.find(is_request),
            };
        }
        // The chain stops at init, at the kernel and at a new session, such as a cron job's.
        let parent = task.parent.filter(|&parent| {
            graph.nodes[parent].task().is_some_and(|parent| {
                parent.process.pid > 2
                    && (parent.process.session == task.process.session || parent.request.is_some())
            })
        });
        if parent.as_ref().is_some_and(is_from_outside) {
            return parent;
        }
        let programs = sources(id, &[Relation::Ran]);
        let mut planters =
            programs.flat_map(|file| sources(file, &[Relation::Wrote, Relation::Named]));
        // Only a request counts as planting a program, since administrators install packages.
        let is_request = |id: &NodeId| {
            self.get(*id)
                .and_then(|origin| graph.nodes[origin].task())
                .is_some_and(|origin| origin.request.is_some())
        };
        planters.find(is_request).or(parent)
    }
}

/// The address that a login or a request came from. The outer `None` means that it is neither.
pub fn remote_origin(graph: &Graph, origin: NodeId) -> Option<Option<IpAddr>> {
    let task = graph.nodes[origin].task()?;
    if task.login.is_some() {
        return Some(
            task.annotations
                .iter()
                .find_map(|annotation| annotation.address)
                .map(|address| address.ip()),
        );
    }
    task.request?;
    Some(Some(
        graph
            .inputs(origin)
            .find_map(|(_, edge)| edge.peer.filter(|_| edge.relation == Relation::Accepted))?
            .ip(),
    ))
}

#[derive(Default)]
pub struct Incident<'a> {
    /// Its alerts in order, each with its process or request.
    pub alerts: Vec<(&'a Alert<'a>, Option<NodeId>)>,
    /// The logins, requests or jobs in which they were raised.
    pub origins: BTreeSet<NodeId>,
    /// Every process and request that descends from those.
    pub members: BTreeSet<NodeId>,
}

impl Incident<'_> {
    pub fn level(&self) -> Level {
        self.alerts.iter().map(|(alert, _)| alert.rule.level).max().unwrap_or(Level::Informational)
    }

    /// Ranks incidents. Each rule counts once, and three times as much as one of the level below.
    fn score(&self) -> u32 {
        let rules: BTreeMap<_, _> =
            self.alerts.iter().map(|(alert, _)| (&alert.rule.title, alert.rule.level)).collect();
        rules.values().map(|&level| 3_u32.pow(level as u32)).sum()
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    Address(IpAddr),
    Origin(NodeId),
    /// The group of the recorder's own records, which have no process.
    Recorder,
}

/// The incidents of level high and above, the most severe first. If there is none, the most severe
/// one of level medium.
pub fn find<'a>(graph: &Graph, origins: &Origins, findings: &'a Findings<'a>) -> Vec<Incident<'a>> {
    let mut groups = BTreeMap::<Key, Incident>::new();
    for (alert, actor) in findings.alerts() {
        let origin = actor.and_then(|actor| origins.get(actor));
        let key = origin.map_or(Key::Recorder, |origin| {
            remote_origin(graph, origin).flatten().map_or(Key::Origin(origin), Key::Address)
        });
        let group = groups.entry(key).or_default();
        group.alerts.push((alert, actor));
        group.origins.extend(origin);
    }
    let mut of_recorder = groups.remove(&Key::Recorder).unwrap_or_default();
    let rank = |incident: &Incident| Reverse((incident.level().min(Level::High), incident.score()));
    let mut incidents: Vec<_> = groups.into_values().collect();
    incidents.sort_by_cached_key(rank);

    let order = |(alert, _): &(&Alert, _)| (alert.event.boot, alert.event.mono);
    if let Some(worst) = incidents.first_mut().filter(|worst| worst.level() >= Level::High) {
        let start = order(&worst.alerts[0]);
        worst.alerts.extend(
            of_recorder
                .alerts
                .extract_if(.., |alert| order(alert).0 == start.0 && order(alert) >= start),
        );
        worst.alerts.sort_by_key(order);
    }
    incidents.push(of_recorder);
    incidents.sort_by_cached_key(rank);
    let severe = incidents.iter().filter(|incident| incident.level() >= Level::High).count();
    incidents.truncate(severe.clamp(1, MAX_INCIDENTS));
    incidents.retain(|incident| incident.level() >= Level::Medium);

    for incident in &mut incidents {
        let is_member =
            |id: &NodeId| origins.get(*id).is_some_and(|origin| incident.origins.contains(&origin));
        incident.members = graph.nodes.ids().filter(is_member).collect();
    }
    incidents
}
