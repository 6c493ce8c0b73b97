//! Overwrites pruned entries with zeros, a piece at a time, so that recording goes on meanwhile.
//!
//! The commit says how far that has come, so it goes on after a power cut. Every function here
//! needs a store with nothing uncommitted, and with the prune in both slots.

use hk_store::Stream;
use hk_store::commit::Erasure;
use hk_store::layout::BLOCK;

use crate::engine::Monitor;
use crate::engine::disk::{self, DiskFailed, TRANSFER_BLOCKS};
use crate::engine::store::Store;

/// How much is erased at a time. It is half a batch of entries, so a piece delays a seal by less
/// than a commit does.
const PIECE_BLOCKS: u64 = 4 * TRANSFER_BLOCKS;

pub(crate) fn is_due(store: &Store) -> bool {
    store.erasure.is_some_and(|erasure| erasure.erased < store.state.start)
}

/// Erases the next piece, and returns whether it was the last.
pub(crate) fn next_piece(
    monitor: &mut impl Monitor,
    store: &mut Store,
) -> Result<bool, DiskFailed> {
    restore_journaled(monitor, store)?;
    let Some(erasure) = store.erasure else { return Ok(true) };
    let (ring, start) = (store.layout.entries, store.state.start);
    // Newer entries have already overwritten whatever is a whole ring behind them.
    let overwritten = store.durable.base(Stream::Entries).saturating_sub(ring.bytes());
    let from = erasure.erased.max(overwritten) / BLOCK;
    let left = (start / BLOCK).saturating_sub(from);
    let (first, before_wrap) = ring.locate(from * BLOCK);
    let count = left.min(before_wrap).min(PIECE_BLOCKS);
    disk::zero(monitor, first, count)?;
    disk::flush(monitor)?;
    if count < left {
        store.erasure = Some(Erasure { erased: (from + count) * BLOCK, ..erasure });
        return Ok(false);
    }

    erase_partial_block(monitor, store, erasure)?;
    disk::zero(monitor, store.layout.journal_block(), 1)?;
    disk::flush(monitor)?;
    // This also covers the tails that earlier commits left in the slots.
    record(monitor, store, Erasure { erased: start, ..erasure }).map(|()| true)
}

/// Erases the pruned part of the block that the oldest entry starts in. A torn write would damage
/// that entry, so the journal block stands in until the write is durable.
fn erase_partial_block(
    monitor: &mut impl Monitor,
    store: &mut Store,
    erasure: Erasure,
) -> Result<(), DiskFailed> {
    let start = store.state.start;
    let pruned = (start % BLOCK) as usize;
    if start >= store.durable.base(Stream::Entries) {
        store.erase_in_tail(pruned);
        return Ok(());
    }
    let mut block = disk::read(monitor, store.layout.entries.locate(start).0, 1)?;
    if block[..pruned].iter().all(|&byte| byte == 0) {
        return Ok(());
    }
    block[..pruned].fill(0);
    disk::write(monitor, store.layout.journal_block(), &block)?;
    disk::flush(monitor)?;
    record(monitor, store, Erasure { journaled: Some(start / BLOCK), ..erasure })?;
    restore_journaled(monitor, store)
}

/// Copies the journal block to the place that it stands in for, if there is one.
fn restore_journaled(monitor: &mut impl Monitor, store: &mut Store) -> Result<(), DiskFailed> {
    let Some(erasure @ Erasure { journaled: Some(number), .. }) = store.erasure else {
        return Ok(());
    };
    // After a later prune, the place may belong to newer entries.
    if number == store.state.start / BLOCK {
        let block = disk::read(monitor, store.layout.journal_block(), 1)?;
        disk::write(monitor, store.layout.entries.locate(store.state.start).0, &block)?;
        disk::flush(monitor)?;
    }
    record(monitor, store, Erasure { journaled: None, ..erasure })
}

fn record(
    monitor: &mut impl Monitor,
    store: &mut Store,
    erasure: Erasure,
) -> Result<(), DiskFailed> {
    store.erasure = Some(erasure);
    store.mark_both_dirty();
    store.commit(monitor)
}
