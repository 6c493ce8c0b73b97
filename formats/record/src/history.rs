//! The arguments that each call had last. A record holds only those that differ, as differences.

use crate::{Call, HISTORY_SLOTS, MAX_ARGS};

#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct History {
    /// How often all was forgotten, in the bits above a call's number and ABI.
    epoch: u64,
    slots: [Entry; HISTORY_SLOTS],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
struct Entry {
    owner: u64,
    args: [u64; MAX_ARGS],
}

impl Default for History {
    fn default() -> Self {
        Self { epoch: 0, slots: [Entry::default(); HISTORY_SLOTS] }
    }
}

impl History {
    pub fn forget(&mut self) {
        self.epoch = self.epoch.wrapping_add(1 << 33);
    }

    #[inline(always)]
    fn owner(&self, call: Call) -> u64 {
        self.epoch | u64::from(call.arm32) << 32 | u64::from(call.number)
    }

    #[inline]
    pub fn last(&self, call: Call) -> [u64; MAX_ARGS] {
        let entry = &self.slots[call.number as usize % HISTORY_SLOTS];
        if entry.owner == self.owner(call) { entry.args } else { [0; MAX_ARGS] }
    }

    /// Takes the slot from any other call that has it.
    #[inline(always)]
    pub fn last_mut(&mut self, call: Call) -> &mut [u64; MAX_ARGS] {
        let owner = self.owner(call);
        let entry = &mut self.slots[call.number as usize % HISTORY_SLOTS];
        if entry.owner != owner {
            (entry.owner, entry.args) = (owner, [0; MAX_ARGS]);
        }
        &mut entry.args
    }
}
