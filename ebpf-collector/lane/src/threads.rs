//! Describes each thread to a lane's reader on first use, and again when it changes.
//!
//! Every call compares the thread with its description, so no way of changing it is overlooked.

use hk_abi::seal::pid_bit;
use hk_module::setup::rule_flags::{EXCLUDE_PROGRAM, NEVER_HOLD};
use hk_record::Body;

use crate::kernel::same;
use crate::lane::{Held, append, append_call};
use crate::{Account, Buffer, Identity, Kernel, Pen, Role, Task, rules_for, whereabouts};

const SLOTS: usize = 256;
// Threads that share a row of the whereabouts must share a slot too.
const _: () = assert!(whereabouts::ROWS.is_multiple_of(SLOTS));

#[repr(C)]
pub(crate) struct Threads {
    /// The thread that the reader takes the next record to be of, or zero.
    current_tid: u32,
    slots: [Known; SLOTS],
}

struct Known {
    identity: Identity,
    /// The generation in which it was last described.
    generation: u32,
    rules: u16,
    account: Account,
    /// The lane's position when the records of this slot's threads last began.
    introduced: u64,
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
        self.current_tid == tid && (id_suffices || same(&self.slot(tid).identity, &task.identity()))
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

/// Names a thread for as long as it stays on its CPU. It is never zero.
#[inline(always)]
pub(crate) fn stay(task: impl Task) -> u64 {
    task.migrations() << 32 | u64::from(task.tid())
}

impl<K: Kernel> Held<K> {
    /// Brings the thread's slot up to date, and returns its rules. It writes no record.
    pub fn identify(&mut self, task: K::Task) -> u16 {
        let (state, identity) = (self.state(), task.identity());
        let known = state.threads.slot(task.tid());
        let [old, started, ..] = known.identity;
        let is_same_thread = (old, started) == (identity[0], identity[1]);
        // An exiting thread has lost its executable, so what was said of it is better.
        if same(&known.identity, &identity) || (is_same_thread && task.is_exiting()) {
            return known.rules;
        }
        let (epoch, mut then) = (known.identity[2] as u32, identity);
        then[2] = then[2] >> u32::BITS << u32::BITS | u64::from(epoch);
        if same(&known.identity, &then) && task.is_unmoved_since(epoch) {
            known.identity = identity;
            return known.rules;
        }
        let rules = rules_of::<K>(task, &mut state.paths[0]);
        *known = Known { identity, generation: 0, rules, account: task.account(), ..*known };
        if u64::from(state.threads.current_tid) == old {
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

impl<K: Kernel> Pen<K> {
    /// Makes the reader take the records that follow as this thread's, which has been identified.
    pub(crate) fn introduce(&mut self, task: K::Task) {
        let (lane, state, tid) = (self.held.lane, self.held.state(), task.tid());
        if core::mem::replace(&mut state.threads.current_tid, tid) == tid {
            return;
        }
        state.caller = 0;
        state.pids |= pid_bit(task.pid());
        K::recorder().whereabouts.note(tid, lane.cpu());
        let known = state.threads.slot(tid);
        known.introduced = lane.position.get();
        let described = &mut known.generation;
        if core::mem::replace(described, state.generation) == state.generation {
            append(lane, &mut state.writer, &mut state.elapsed, &Body::Switch { tid });
        } else {
            let body = Body::Thread(task.describe(&mut state.paths));
            append_call(lane, &mut state.writer, &mut state.elapsed, &body, 0);
        }
    }
}
