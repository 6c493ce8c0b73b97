//! What a sweep of the graph must keep.

use hk_event::Bytes;
use rustc_hash::FxHashSet;

use crate::provenance::graph::{EdgeId, Entity, Moment, Node, NodeId};

/// The nodes, edges and annotations that the result so far is made of.
#[derive(Default)]
pub struct Answer {
    pub nodes: FxHashSet<NodeId>,
    pub edges: FxHashSet<EdgeId>,
    pub annotations: FxHashSet<Moment>,
}

/// The nodes whose inputs a sweep must all keep. Ids change between passes, so a file is known by
/// its path, and any other node by its first moment.
#[derive(Clone, Default)]
pub struct Pins {
    paths: FxHashSet<Bytes>,
    moments: FxHashSet<Moment>,
}

impl Pins {
    /// Pins a node. Returns whether it was not pinned before.
    pub fn add(&mut self, node: &Node) -> bool {
        match &node.entity {
            Entity::File(path) => self.paths.insert(path.clone()),
            _ => self.moments.insert(node.stamp.moment),
        }
    }

    pub fn has(&self, node: &Node) -> bool {
        node.path()
            .map_or(self.moments.contains(&node.stamp.moment), |path| self.paths.contains(path))
    }
}
