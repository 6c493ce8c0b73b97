//! Reads one block to learn what its events of interest need from other blocks.

use hk_evidence::Encrypted;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Cursor;
use crate::decode::block::parse_block;
use crate::decode::fragment::{Fragment, Part, Sink, Step};
use crate::decode::merge::Merge;
use crate::decode::network::Network;
use crate::index::links::{self, Effect, Link};
use crate::index::terms::{Clause, Terms};

/// A fragment's number in a union-find forest. The fragments of one event share a root.
type Node = u32;

#[derive(Default)]
pub(crate) struct Inspection {
    parents: Vec<Node>,
    /// The fragments that have a term of the search.
    hits: Vec<Node>,
    /// Each reader of a state, with the fragment that set it.
    reads: Vec<(Node, Node)>,
    /// The fragments that depend on a state from before the block.
    heads: Vec<(Node, Link)>,
    /// For each link, the first fragment that changes it, unless that replaces its state.
    first: FxHashMap<Link, Option<Node>>,
    /// For each link, the last fragment that changes it, unless that ends it.
    last: FxHashMap<Link, Option<Node>>,
    pub is_broken: bool,
}

/// The links whose earlier and later fragments are needed.
#[derive(Default)]
pub(crate) struct Needs {
    pub earlier: FxHashSet<Link>,
    pub later: FxHashSet<Link>,
}

struct Inspector<F> {
    inspection: Inspection,
    terms: Terms<F>,
    network: Network,
    links: Vec<(Link, Effect)>,
    /// The thread of the last fragment, if that was a whole call.
    idle_thread: Option<u32>,
}

impl<F: FnMut(u64) -> bool> Sink for Inspector<F> {
    fn take(&mut self, fragment: Fragment) {
        self.inspection.is_broken |= !fragment.stamp.verified;
        let is_hit = self.terms.fragment(&fragment);
        let idle = matches!(fragment.part, Part::Call(..)).then_some(fragment.stamp.tid);
        // A whole call only clears its thread's state, which the one before it has done.
        if std::mem::replace(&mut self.idle_thread, idle) == idle && idle.is_some() && !is_hit {
            return;
        }
        let node = self.inspection.parents.len() as Node;
        self.inspection.parents.push(node);
        self.inspection.hits.extend(is_hit.then_some(node));
        links::for_each(&fragment, |link, effect| self.links.push((link, effect)));
        if let Part::Network { socket, step } = fragment.part
            && matches!(*step, Step::Dns { .. })
        {
            self.network.take(&fragment.stamp, socket, *step, &mut Default::default());
        }
        for (link, effect) in self.links.drain(..) {
            let is_answer = effect == Effect::Continues
                && matches!(link, Link::Name(address) if self.network.name_of(address).is_some());
            self.inspection.add(node, link, if is_answer { Effect::Begins } else { effect });
        }
    }

    fn interrupt(&mut self, _: Cursor, _: bool) {
        self.inspection.is_broken = true;
    }
}

impl Inspection {
    pub fn of(segments: &[Encrypted], clause: &Clause) -> Self {
        let terms = Terms::new(|term| clause.terms.contains(&term));
        let (inspection, network, links) = Default::default();
        let mut inspector = Inspector { inspection, terms, network, links, idle_thread: None };
        let (_, faults) = parse_block(segments, Merge::default(), &mut inspector, |_| true);
        let mut inspection = inspector.inspection;
        inspection.is_broken |= !faults.is_empty();
        // Point each node at its root. One pass does, since a parent is never later than its child.
        for node in 0..inspection.parents.len() {
            inspection.parents[node] = inspection.parents[inspection.parents[node] as usize];
        }
        inspection
    }

    fn root(&self, mut node: Node) -> Node {
        while self.parents[node as usize] != node {
            node = self.parents[node as usize];
        }
        node
    }

    fn add(&mut self, node: Node, link: Link, effect: Effect) {
        let depends = !matches!(effect, Effect::Begins | Effect::Resets);
        let before = match effect {
            Effect::Reads => self.last.get(&link).copied(),
            Effect::Begins | Effect::Continues => self.last.insert(link, Some(node)),
            Effect::Ends | Effect::Resets => self.last.insert(link, None),
        };
        match before {
            None => {
                self.heads.extend(depends.then_some((node, link)));
                if effect != Effect::Reads {
                    self.first.insert(link, depends.then_some(node));
                }
            }
            Some(Some(setter)) if effect == Effect::Reads => self.reads.push((node, setter)),
            Some(Some(earlier)) if depends => {
                let (ours, theirs) = (self.root(node), self.root(earlier));
                self.parents[ours.max(theirs) as usize] = ours.min(theirs);
                self.parents[node as usize] = ours.min(theirs);
            }
            Some(_) => {}
        }
    }

    pub fn has_hits(&self) -> bool {
        !self.hits.is_empty()
    }

    pub fn needs_of_hits(&self) -> Needs {
        self.needs(self.hits.iter().copied())
    }

    /// The fragment that continues a link's state into the block (`is_start`), or leaves it open at
    /// the end. The outer `None` means that the block does not change the link.
    pub fn edge(&self, link: Link, is_start: bool) -> Option<Option<Node>> {
        if is_start { &self.first } else { &self.last }.get(&link).copied()
    }

    /// The links that the events of these fragments need from other blocks.
    pub fn needs(&self, nodes: impl Iterator<Item = Node>) -> Needs {
        let root = |node: Node| self.parents[node as usize] as usize;
        let mut is_needed = vec![false; self.parents.len()];
        nodes.for_each(|node| is_needed[root(node)] = true);
        for &(reader, setter) in self.reads.iter().rev() {
            is_needed[root(setter)] |= is_needed[root(reader)];
        }
        let heads = self.heads.iter().filter(|&&(node, _)| is_needed[root(node)]);
        let tails = self.last.iter().filter(|(link, node)| {
            link.is_awaited() && node.is_some_and(|node| is_needed[root(node)])
        });
        Needs {
            earlier: heads.map(|&(_, link)| link).collect(),
            later: tails.map(|(&link, _)| link).collect(),
        }
    }
}
