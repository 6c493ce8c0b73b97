//! Packing: merges the lanes' outboxes into the staging ring, in rounds.
//!
//! A round looks into each outbox once, and then packs what it saw in the order of generation and
//! time. It leaves out any generation that began while it was looking, because a lane that it had
//! passed already may hold the end of the generation before.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use hk_abi::seal::SealHeader;
use hk_platform::Span;

use super::lane::{Lane, Pending};
use super::notes::Violations;
use super::ring::{Priority, Ring};
use super::shared::Shared;
use crate::hardware::Hardware;
use crate::sync::PerCpu;

pub struct Staging {
    pub ring: Ring,
    pub violations: Violations,
    /// How many rounds have begun.
    rounds: u64,
    /// The newest generation that this round packs.
    generation: u32,
    /// For each lane that has more in this round, its oldest seal.
    heads: BinaryHeap<Reverse<Head>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    generation: u32,
    sealed: u64,
    lane: u16,
    pending: Pending,
}

impl Staging {
    pub fn new(ring: Span, lanes: usize) -> Self {
        Self {
            ring: Ring::new(ring),
            violations: Violations::default(),
            rounds: 0,
            generation: 0,
            heads: BinaryHeap::with_capacity(lanes),
        }
    }

    pub fn has_backlog(&self) -> bool {
        !self.heads.is_empty() || self.ring.released < self.ring.staged
    }

    pub fn next_round(&self) -> u64 {
        self.rounds + 1
    }

    pub fn has_finished(&self, round: u64) -> bool {
        self.rounds > round || self.rounds == round && self.heads.is_empty()
    }

    pub fn pack_one(
        &mut self,
        hw: &impl Hardware,
        shared: &Shared,
        lanes: &[PerCpu<Lane>],
    ) -> bool {
        if self.heads.is_empty() {
            self.begin_round(hw, shared, lanes);
        }
        let Some(&Reverse(Head { lane, pending, .. })) = self.heads.peek() else { return false };
        let Some(PerCpu(lane)) = lanes.get(usize::from(lane)) else { return false };
        let header = lane.header(hw, pending);
        if !self.ring.has_room(Priority::Linux, header.len) {
            return false;
        }
        // Only a kernel that seals while it starts a generation can make the number go back.
        let generation = header.generation.max(self.ring.last.generation);
        // A snapshot has no wall clock offset from Linux, so it gets the latest one.
        let wall_offset =
            if header.wall_offset == 0 { self.ring.last.wall_offset } else { header.wall_offset };
        let staged = SealHeader { generation, wall_offset, ..header };
        self.ring
            .push(hw, staged, |ring, position| lane.copy_out(hw, pending, &header, ring, position));
        self.heads.pop();
        let rest = lane.release(hw, shared, pending, &header);
        self.enqueue(hw, shared, lane, rest);
        true
    }

    fn begin_round(&mut self, hw: &impl Hardware, shared: &Shared, lanes: &[PerCpu<Lane>]) {
        self.rounds += 1;
        if shared.has_new_seals.load(Relaxed) {
            // A seal that comes after the look into its lane finds this clear, and sets it again.
            shared.has_new_seals.store(false, Release);
            self.generation = shared.generation.load(Acquire);
            for PerCpu(lane) in lanes {
                self.enqueue(hw, shared, lane, lane.pending());
            }
        }
    }

    fn enqueue(&mut self, hw: &impl Hardware, shared: &Shared, lane: &Lane, pending: Pending) {
        if pending.is_empty() {
            return;
        }
        let SealHeader { generation, sealed, lane, .. } = lane.header(hw, pending);
        if generation <= self.generation {
            self.heads.push(Reverse(Head { generation, sealed, lane, pending }));
        } else {
            shared.has_new_seals.store(true, Relaxed);
        }
    }
}
