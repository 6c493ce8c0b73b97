//! What a trace starts from.

use std::fmt;

use hk_event::search::{AddressPattern, PathPattern};

use crate::provenance::graph::{Entity, Graph, Node, NodeId, word};

#[derive(Clone, Debug)]
enum Pattern {
    Pid(u32),
    Address(AddressPattern),
    Path(PathPattern),
}

/// A pid, an address or a path, told apart by its form.
#[derive(Clone, Debug)]
pub struct Subject {
    typed: Vec<u8>,
    pattern: Pattern,
}

impl Subject {
    pub fn new(typed: &[u8]) -> Result<Self, String> {
        let text = str::from_utf8(typed).unwrap_or_default();
        let pattern = match (text.parse(), text.parse()) {
            (Ok(pid), _) => Pattern::Pid(pid),
            (_, Ok(address)) => Pattern::Address(address),
            _ => Pattern::Path(PathPattern::new(typed)?),
        };
        Ok(Self { typed: typed.into(), pattern })
    }

    /// The nodes that match. Pids are reused, files are made again, and an address has many
    /// connections.
    pub(crate) fn find(&self, graph: &Graph) -> Vec<NodeId> {
        graph.nodes.ids().filter(|&id| self.is(&graph.nodes[id])).collect()
    }

    pub(crate) fn is_path(&self, path: &[u8]) -> bool {
        matches!(&self.pattern, Pattern::Path(pattern) if pattern.matches(path))
    }

    pub(crate) fn is_pid(&self) -> bool {
        matches!(self.pattern, Pattern::Pid(_))
    }

    fn is(&self, node: &Node) -> bool {
        match (&self.pattern, &node.entity) {
            (Pattern::Pid(pid), Entity::Task(task)) => {
                task.process.pid == *pid && task.request.is_none()
            }
            (Pattern::Path(pattern), Entity::File(path) | Entity::Socket(path)) => {
                pattern.matches(path) || node.aliases.iter().any(|alias| pattern.matches(alias))
            }
            (Pattern::Address(pattern), &Entity::Connection { local, remote }) => {
                pattern.matches(remote) || local.is_some_and(|local| pattern.matches(local))
            }
            (Pattern::Address(pattern), Entity::Task(task)) => task
                .annotations
                .iter()
                .filter_map(|annotation| annotation.address)
                .any(|from| pattern.matches(from)),
            _ => false,
        }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.is_pid() { "process " } else { "" };
        write!(f, "{kind}{}", word(&self.typed))
    }
}
