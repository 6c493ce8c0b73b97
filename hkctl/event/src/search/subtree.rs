//! Follows the descendants of some processes through a stream of events.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Event;
use crate::search::forked_child;

/// Tracks which processes are in a subtree. It has one entry a pid, so `pid_max` bounds its size.
#[derive(Clone, Debug, Default)]
pub struct Subtree {
    boot: u64,
    /// The start of each pid's newest process, and whether that one is inside.
    known: FxHashMap<u32, (u64, bool)>,
    /// Children in the subtree that have no record yet. An orphan's record would not name its
    /// parent.
    expected: FxHashSet<u32>,
}

impl Subtree {
    pub fn holds(&mut self, roots: &[u32], event: &Event) -> bool {
        let Some(process) = &event.process else { return false };
        if event.boot != self.boot {
            *self = Self { boot: event.boot, ..Self::default() };
        }
        let inside = match self.known.get(&process.pid) {
            Some(&(started, inside)) if started == process.started => inside,
            _ => {
                let inside = self.expected.remove(&process.pid)
                    || roots.contains(&process.pid)
                    || roots.contains(&process.ppid)
                    || self.known.get(&process.ppid).is_some_and(|&(_, inside)| inside);
                self.known.insert(process.pid, (process.started, inside));
                inside
            }
        };
        match forked_child(event) {
            Some(child) if inside => _ = self.expected.insert(child),
            Some(child) => _ = self.expected.remove(&child),
            None => {}
        }
        inside
    }
}
