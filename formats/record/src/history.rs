//! What the records of one seal predict of the next: each call's arguments, the slot that it names,
//! and the call that returns. A record holds only how it differs from that.

use crate::{Call, HISTORY_SLOTS, MAX_ARGS, Slot};

#[derive(Clone, Debug)]
#[repr(C)]
pub(crate) struct History {
    /// How often the history was reset, in the bits above a call's number and ABI.
    resets: u64,
    /// The owner of the entry that was used last.
    latest: u64,
    /// The slot that a record named last.
    pub slot: Slot,
    entries: [Entry; HISTORY_SLOTS],
}

#[derive(Clone, Copy, Debug, Default)]
#[repr(C, align(64))]
struct Entry {
    owner: u64,
    args: [u64; MAX_ARGS],
}

const EPOCH_SHIFT: u32 = 33;

impl Default for History {
    fn default() -> Self {
        Self { resets: 0, latest: 0, slot: 0, entries: [Entry::default(); HISTORY_SLOTS] }
    }
}

/// A call's entry in the table. Version 1 has half as many.
#[inline(always)]
fn index(call: Call, version: u8) -> usize {
    call.number as usize % if version == 1 { HISTORY_SLOTS / 2 } else { HISTORY_SLOTS }
}

impl History {
    pub fn forget(&mut self) {
        (self.resets, self.slot) = (self.resets.wrapping_add(1 << EPOCH_SHIFT), 0);
    }

    #[inline(always)]
    fn owner(&self, call: Call) -> u64 {
        self.resets | u64::from(call.arm32) << 32 | u64::from(call.number)
    }

    /// Whether this is the call whose arguments were recorded last.
    #[inline(always)]
    pub fn is_latest(&self, call: Call) -> bool {
        self.latest == self.owner(call)
    }

    #[inline]
    pub fn latest(&self) -> Option<Call> {
        let call = Call { number: self.latest as u32, arm32: self.latest >> 32 & 1 != 0 };
        self.is_latest(call).then_some(call)
    }

    #[inline]
    pub fn last(&self, call: Call, version: u8) -> [u64; MAX_ARGS] {
        let entry = &self.entries[index(call, version)];
        if entry.owner == self.owner(call) { entry.args } else { [0; MAX_ARGS] }
    }

    /// A call's last arguments. It takes the entry from any other call that has it.
    #[inline(always)]
    pub fn last_mut(&mut self, call: Call, version: u8) -> &mut [u64; MAX_ARGS] {
        self.latest = self.owner(call);
        let entry = &mut self.entries[index(call, version)];
        if entry.owner != self.latest {
            (entry.owner, entry.args) = (self.latest, [0; MAX_ARGS]);
        }
        &mut entry.args
    }
}
