//! What a sweep of the graph must keep.

use hk_event::Bytes;
use rustc_hash::FxHashSet;

use crate::provenance::graph::{EdgeId, Moment, Node, NodeId, Thing};

/// The parts of the answer so far.
#[derive(Default)]
pub struct Answer {
    pub nodes: FxHashSet<NodeId>,
    pub edges: FxHashSet<EdgeId>,
    pub notes: FxHashSet<Moment>,
}

/// What keeps all its inputs. A file goes by its path, and anything else by its first moment.
#[derive(Clone, Default)]
pub struct Pins {
    paths: FxHashSet<Bytes>,
    moments: FxHashSet<Moment>,
}

impl Pins {
    /// Returns whether it is new.
    pub fn add(&mut self, node: &Node) -> bool {
        match &node.thing {
            Thing::File(path) => self.paths.insert(path.clone()),
            _ => self.moments.insert(node.stamp.moment),
        }
    }

    pub fn has(&self, node: &Node) -> bool {
        node.path()
            .map_or(self.moments.contains(&node.stamp.moment), |path| self.paths.contains(path))
    }
}
