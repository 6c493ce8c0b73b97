//! Where everything lies in physical memory.

use hk_abi::daemon::{RAM_BYTES, STAGING_BYTES};
use hk_abi::linux::{HANDOFF_BYTES, RELAY_BYTES};
use hk_abi::seal::HEADER_BYTES;
use hk_board::Span;

use super::BootError;
use crate::PAGE;

/// A stage-2 block. Aligning to it keeps Linux's RAM in large mappings.
const BLOCK: u64 = 2 << 20;
/// Some disk controllers reach only this far.
const LOW_MEMORY: u64 = 1 << 32;
/// Tables for the devices and the edges of RAM. The pool's come on top.
const TABLE_BYTES: u64 = 2 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// Linux's device tree, in ordinary RAM just below `memory`.
    pub linux_tree: Span,
    /// All of the following.
    pub memory: Span,
    pub pool: Span,
    pub lane_bytes: u64,
    pub daemon_ram: Span,
    pub staging: Span,
    pub tables: Span,
    pub flipped: Span,
    pub dma: Span,
    pub handoff: Span,
    pub relay: Span,
    pub brief: Span,
}

impl Layout {
    /// Takes the top of the `free` memory, below 4 GiB if there is room.
    pub fn new(free: &[Span], lanes: usize, lane_bytes: u64) -> Result<Self, BootError> {
        let len = Self::at(0, lanes, lane_bytes).memory.end;
        let fit = |limit: u64| {
            free.iter().rev().find_map(|span| {
                let start = span.end.min(limit).checked_sub(len)? & !(BLOCK - 1);
                (start >= span.start).then_some(start)
            })
        };
        let start = fit(LOW_MEMORY).or_else(|| fit(u64::MAX)).ok_or(BootError::NoMemory(len))?;
        Ok(Self::at(start, lanes, lane_bytes))
    }

    /// What holds secrets comes last, so that other settings do not move it after a reset.
    fn at(start: u64, lanes: usize, lane_bytes: u64) -> Self {
        let mut next = start;
        let mut take = |len: u64, alignment: u64| {
            let span = Span::new(next.next_multiple_of(alignment), len.next_multiple_of(PAGE));
            next = span.end;
            span
        };
        let pool_pages = lanes as u64 * lane_bytes / PAGE;
        let mut layout = Self {
            linux_tree: take(BLOCK, BLOCK),
            memory: Span::default(),
            pool: take(pool_pages * PAGE, PAGE),
            lane_bytes,
            tables: take(TABLE_BYTES + 8 * pool_pages, PAGE),
            flipped: take(pool_pages.next_power_of_two() * HEADER_BYTES as u64, PAGE),
            daemon_ram: take(RAM_BYTES as u64, BLOCK),
            staging: take(STAGING_BYTES as u64, PAGE),
            dma: take(hk_replay::DMA_BYTES as u64, PAGE),
            handoff: take(HANDOFF_BYTES as u64, PAGE),
            relay: take(RELAY_BYTES as u64, PAGE),
            brief: take(PAGE, PAGE),
        };
        layout.memory = Span { start: layout.linux_tree.end, end: next.next_multiple_of(BLOCK) };
        layout
    }
}
