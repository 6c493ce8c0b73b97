//! Describes each thread to a lane's reader on first use, and again when it changes.
//!
//! Every call compares the thread with its description, so no way of changing it is overlooked.

use hk_abi::seal::pid_bit;
use hk_record::Body;
use hk_record::collector::setup::rule_flags::{EXCLUDE_PROGRAM, NEVER_HOLD};

use crate::kernel::same;
use crate::lane::{LaneGuard, append};
use crate::{Account, Appender, Buffer, Identity, Kernel, Role, Task, cpu_masks, rules_for};

const SLOTS: usize = 256;
// Threads that share a CPU mask must share a slot too.
const _: () = assert!(cpu_masks::ROWS.is_multiple_of(SLOTS));

#[repr(C)]
pub(crate) struct Threads {
    /// The thread that the reader takes the next record to be of, or zero.
    current_tid: u32,
    slots: [Known; SLOTS],
}

#[repr(C)]
struct Known {
    identity: Identity,
    tid: u32,
    /// The generation in which it was last described.
    generation: u32,
    rules: u16,
    account: Account,
    /// The lane's position when the records of this slot's threads last began.
    introduced: u64,
}

/// Compares one part at a time, so that it needs no more registers than a leaf function has.
#[inline(always)]
fn has_identity(task: impl Task, known: &Identity) -> bool {
    same(&known[0], task.identity_part(0))
        && same(&known[1], task.identity_part(1))
        && same(&known[2], task.identity_part(2))
        && same(&known[3], task.identity_part(3))
}

impl Threads {
    #[inline(always)]
    fn slot(&mut self, tid: u32) -> &mut Known {
        &mut self.slots[tid as usize % SLOTS]
    }

    /// Whether the reader takes the next record to be this thread's, as it is now.
    #[inline(always)]
    pub fn is_current(&mut self, task: impl Task, id_suffices: bool) -> bool {
        let tid = task.tid();
        self.current_tid == tid && (id_suffices || has_identity(task, &self.slot(tid).identity))
    }

    /// Whether the thread may have records past this position.
    pub fn has_recorded_since(&mut self, tid: u32, position: u64) -> bool {
        self.slot(tid).introduced > position
    }

    /// The account of a thread that has been identified.
    #[inline(always)]
    pub fn account_of(&mut self, tid: u32) -> Account {
        self.slot(tid).account
    }

    pub fn forget_current(&mut self) {
        self.current_tid = 0;
    }

    #[inline(always)]
    pub fn current_rules(&mut self) -> u16 {
        if self.current_tid == 0 { 0 } else { self.slot(self.current_tid).rules }
    }
}

/// An id of the thread that lasts for as long as it stays on its CPU. It is never zero.
#[inline(always)]
pub(crate) fn residency(task: impl Task) -> u64 {
    task.migrations() << 32 | u64::from(task.tid())
}

impl<K: Kernel> LaneGuard<K> {
    /// Brings the thread's slot up to date, and returns its rules. It writes no record.
    #[inline(always)]
    pub fn identify(&mut self, task: K::Task) -> u16 {
        let known = self.state().threads.slot(task.tid());
        if known.tid == task.tid() && has_identity(task, &known.identity) {
            return known.rules;
        }
        self.identify_anew(task)
    }

    #[inline(never)]
    fn identify_anew(&mut self, task: K::Task) -> u16 {
        let part = |index| task.identity_part(index);
        let (state, tid, identity) =
            (self.state(), task.tid(), [part(0), part(1), part(2), part(3)]);
        let known = state.threads.slot(tid);
        let (old_tid, [started, revision, ..]) = (known.tid, known.identity[0]);
        if (old_tid, started) == (tid, identity[0][0]) {
            // An exiting thread has lost its executable, so what was said of it is better.
            if task.is_exiting() {
                return known.rules;
            }
            let (revision, mut then) = (revision as u32, identity);
            then[0][1] = then[0][1] >> u32::BITS << u32::BITS | u64::from(revision);
            if known.identity.iter().zip(then).all(|(known, then)| same(known, then))
                && task.is_unmoved_since(revision)
            {
                known.identity = identity;
                return known.rules;
            }
        }
        let rules = rules_of::<K>(task, &mut state.paths[0]);
        *known = Known { identity, tid, generation: 0, rules, account: task.account(), ..*known };
        if state.threads.current_tid == old_tid {
            state.threads.forget_current();
        }
        rules
    }
}

fn rules_of<K: Kernel>(task: K::Task, buffer: &mut Buffer) -> u16 {
    let (setup, program) = (K::setup(), task.program(buffer));
    let by_path = if program.is_empty() { 0 } else { rules_for(setup, program) };
    // Both users must be listed, so that a set-user-id program is no way to hide.
    let is_excluded = task.users().iter().all(|user| setup.excluded_users().contains(user));
    let by_role = match task.role() {
        Role::Ordinary => 0,
        Role::Init => NEVER_HOLD,
        Role::Unrecorded => EXCLUDE_PROGRAM | NEVER_HOLD,
    };
    by_path | by_role | if is_excluded { EXCLUDE_PROGRAM } else { 0 }
}

impl<K: Kernel> Appender<K> {
    /// Makes the reader take the records that follow as this thread's, which has been identified.
    pub(crate) fn introduce(&mut self, task: K::Task) {
        let (lane, state, tid) = (self.guard.lane, self.guard.state(), task.tid());
        if core::mem::replace(&mut state.threads.current_tid, tid) == tid {
            return;
        }
        state.caller = 0;
        state.pids |= pid_bit(task.pid());
        K::globals().cpu_masks.note(tid, lane.cpu());
        let known = state.threads.slot(tid);
        known.introduced = lane.position.get();
        let described = &mut known.generation;
        if core::mem::replace(described, state.generation) == state.generation {
            append(lane, &mut state.writer, &mut state.elapsed, &Body::Switch { tid });
        } else {
            let body = Body::Thread(task.describe(&mut state.paths));
            append(lane, &mut state.writer, &mut state.elapsed, &body);
        }
    }
}
