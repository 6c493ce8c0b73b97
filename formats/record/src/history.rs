//! The arguments that each call had last. A record holds only those that differ, as differences.

use crate::{Call, HISTORY_SLOTS};

#[derive(Clone, Debug)]
pub(crate) struct History {
    starts: u64,
    slots: [(u64, Call, [u64; 6]); HISTORY_SLOTS],
}

impl Default for History {
    fn default() -> Self {
        Self { starts: 0, slots: [Default::default(); HISTORY_SLOTS] }
    }
}

impl History {
    pub fn forget(&mut self) {
        self.starts += 1;
    }

    #[inline]
    pub fn last(&self, call: Call) -> [u64; 6] {
        let (starts, owner, args) = self.slots[call.number as usize % HISTORY_SLOTS];
        if (starts, owner) == (self.starts, call) { args } else { [0; 6] }
    }

    #[inline]
    pub fn remember(&mut self, call: Call, args: [u64; 6]) {
        self.slots[call.number as usize % HISTORY_SLOTS] = (self.starts, call, args);
    }
}
