//! Finds the superblock, and keeps both copies of it whole.

use alloc::vec;

use hk_store::commit::{self, SLOT_BYTES};
use hk_store::layout::{BLOCK, LEDGER_BLOCK, SLOTS, Superblock};
use hk_store::{Error, Hash};
use zeroize::Zeroizing;

use crate::engine::disk::{self, DiskFailed};
use crate::engine::{Monitor, Refusal};

/// Reads block 0, or else its copy. `named` is the host that the boot image is for, or zeros.
pub(crate) fn find(monitor: &mut impl Monitor, named: &Hash) -> Result<Superblock, Refusal> {
    let refusal = match disk::read(monitor, 0, 1).map(|block| Superblock::parse(&block)) {
        Ok(Ok(layout)) => return Ok(layout),
        Ok(Err(error @ Error::Newer(_))) => return Err(Refusal::Superblock(error)),
        Ok(Err(error)) => Refusal::Superblock(error),
        Err(DiskFailed) => Refusal::DiskFailed,
    };
    // A former log disk that was put to another use may still have its copy. So a disk with no
    // trace of a superblock is taken only by an image that names its host.
    let looks_foreign = refusal == Refusal::Superblock(Error::Unrecognized);
    if looks_foreign && *named == [0; 32] {
        return Err(refusal);
    }
    Superblock::find_copy(|block| disk::read(monitor, block, 1).ok()).ok_or(refusal)
}

/// Completes a disk whose commits are of format 2: it gets both superblocks, and the slot that the
/// far one replaced loses its secrets.
pub(crate) fn repair(
    monitor: &mut impl Monitor,
    layout: &Superblock,
    ledger_len: u64,
) -> Result<(), DiskFailed> {
    // The bare tag makes a program that knows only format 1 say so, and not that the disk is damaged.
    let mut retired = vec![0; SLOT_BYTES];
    retired[..commit::TAG.len()].copy_from_slice(&commit::TAG);
    let superblock = layout.to_block();
    for (first, bytes) in
        [(SLOTS[1], &retired), (layout.copy_block(), &superblock), (0, &superblock)]
    {
        let held = disk::read(monitor, first, bytes.len() as u64 / BLOCK).map(Zeroizing::new);
        if held.is_ok_and(|held| *held == *bytes) {
            continue;
        }
        if first == layout.copy_block() {
            let used = (ledger_len / BLOCK).min(layout.ledger.blocks);
            erase_earlier_copies(monitor, LEDGER_BLOCK + used..first)?;
        }
        disk::write(monitor, first, bytes)?;
        disk::flush(monitor)?;
    }
    Ok(())
}

/// Erases any copy of a superblock that an earlier log left in these unused blocks. A search would
/// find it before this log's.
fn erase_earlier_copies(
    monitor: &mut impl Monitor,
    unused: core::ops::Range<u64>,
) -> Result<(), DiskFailed> {
    for block in Superblock::copy_candidates().filter(|block| unused.contains(block)) {
        if Superblock::parse(&disk::read(monitor, block, 1)?).is_ok() {
            disk::zero(monitor, block, 1)?;
            disk::flush(monitor)?;
        }
    }
    Ok(())
}
