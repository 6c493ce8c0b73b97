//! Things that are worth a first look. None of them proves an intrusion.

use std::collections::BTreeMap;

use crate::provenance::Graph;
use crate::provenance::graph::{Edge, NodeId, Relation, Stamp, Task};

const MAX_LEADS: usize = 8;

pub struct Lead {
    pub stamp: Stamp,
    pub text: String,
    /// What to trace.
    pub node: NodeId,
    pub by_login: bool,
}

/// In order of time. Of too many, those in login sessions are kept, and then the newest.
pub fn find(graph: &Graph) -> Vec<Lead> {
    let mut by_actor: BTreeMap<(NodeId, &str), (Lead, usize)> = BTreeMap::new();
    for edge in &graph.edges {
        let (actor, object) = edge.roles();
        let Some(task) = graph.nodes[actor].task() else { continue };
        let by_login = task.is_in_session();
        let path = graph.nodes[object].path().unwrap_or_default();
        let is_under = |folders: &[&str]| folders.iter().any(|f| path.starts_with(f.as_bytes()));
        let name = || graph.nodes[object].name();
        let mut stamp = edge.stamp;
        let (sort, what, node) = match edge.relation {
            Relation::Read
                if path.starts_with(b"/") && !is_under(&["/proc/", "/sys/", "/dev/"]) =>
            {
                let Some(sent) = sent_on(graph, edge) else { continue };
                stamp.weaken(sent.stamp);
                let Some(peer) = sent.peer else { continue };
                ("upload", format!("read the new file {} and sent data to {peer}", name()), object)
            }
            Relation::Deleted | Relation::Truncated if by_login && is_under(&["/var/log/"]) => {
                ("wipe", format!("{} the log {}", edge.relation.verb(), name()), actor)
            }
            Relation::Ran
                if is_under(&["/tmp/", "/var/tmp/", "/dev/shm/", "/memfd:", "memfd:"]) =>
            {
                ("dropped", format!("was started from {}", name()), object)
            }
            Relation::Loaded if by_login => ("module", "loaded code into the kernel".into(), actor),
            Relation::Controlled => ("control", format!("took control of {}", name()), actor),
            _ => continue,
        };
        let text = format!("{} {what}", graph.full_name(&graph.nodes[actor]));
        by_actor.entry((actor, sort)).or_insert((Lead { stamp, text, node, by_login }, 0)).1 += 1;
    }
    let counted = by_actor.into_values().map(|(lead, count)| match count {
        1 => lead,
        _ => Lead { text: format!("{}, and {} more", lead.text, count - 1), ..lead },
    });
    let mut leads: Vec<_> = counted.collect();
    leads.sort_by_key(|lead| std::cmp::Reverse((lead.by_login, lead.stamp.moment)));
    leads.truncate(MAX_LEADS);
    leads.sort_by_key(|lead| lead.stamp.moment);
    leads
}

/// Where the reader of a file that a login session wrote then sent data, itself or through a pipe.
fn sent_on<'g>(graph: &'g Graph, read: &Edge) -> Option<&'g Edge> {
    let by_login = |node: NodeId| graph.nodes[node].task().is_some_and(Task::is_in_session);
    let is_fresh = graph.inputs(read.from).any(|(_, change)| {
        matches!(change.relation, Relation::Wrote | Relation::Named)
            && change.stamp.moment < read.last
            && change.from != read.to
            && by_login(change.from)
    });
    // What sshd reads of the system's own books, such as lastlog, is no upload.
    let is_gate = graph.nodes[read.to]
        .task()
        .is_some_and(|task| task.commands.is_empty() || task.login.is_some());
    if !is_fresh || is_gate {
        return None;
    }
    let later = |node, relation| {
        let edges = graph.outputs(node).map(|(_, edge)| edge);
        edges.filter(move |edge| edge.relation == relation && edge.last >= read.stamp.moment)
    };
    let pipes = later(read.to, Relation::Wrote).filter(|edge| graph.nodes[edge.to].is_pipe());
    let readers = pipes.flat_map(|pipe| later(pipe.to, Relation::Read)).map(|edge| edge.to);
    let commands =
        readers.filter(|&node| graph.nodes[node].task().is_some_and(|t| !t.commands.is_empty()));
    let outputs = |node| later(node, Relation::Sent).chain(later(node, Relation::Connected));
    std::iter::once(read.to).chain(commands).flat_map(outputs).next()
}
