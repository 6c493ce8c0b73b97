//! Reads and writes of any length. Each gives the CPU back to Linux while the disk works.

use alloc::vec::Vec;

use hk_abi::daemon::{Operation, TRANSFER_BYTES};
use hk_abi::linux::Outcome;
use hk_abi::{BLOCK_BYTES, Status};
use hk_store::Denied;
use hk_store::layout::BLOCK;

use crate::engine::Monitor;

pub(crate) const TRANSFER_BLOCKS: u64 = (TRANSFER_BYTES / BLOCK_BYTES) as u64;

/// An operation on the disk failed. All that was written since the last good flush may be lost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DiskFailed;

impl From<DiskFailed> for Denied {
    fn from(_: DiskFailed) -> Self {
        Self::DiskFailed
    }
}

pub(crate) fn read(
    monitor: &mut impl Monitor,
    first: u64,
    blocks: u64,
) -> Result<Vec<u8>, DiskFailed> {
    let mut bytes = Vec::with_capacity((blocks * BLOCK) as usize);
    for block in (first..first + blocks).step_by(TRANSFER_BLOCKS as usize) {
        let count = TRANSFER_BLOCKS.min(first + blocks - block);
        run(monitor, Operation::Read, block, count)?;
        bytes.extend_from_slice(&monitor.transfer()[..(count * BLOCK) as usize]);
    }
    Ok(bytes)
}

/// Writes `bytes`, which is a whole number of blocks, from block `first` on.
pub(crate) fn write(
    monitor: &mut impl Monitor,
    first: u64,
    bytes: &[u8],
) -> Result<(), DiskFailed> {
    for (piece, block) in
        bytes.chunks(TRANSFER_BYTES).zip((first..).step_by(TRANSFER_BLOCKS as usize))
    {
        monitor.transfer()[..piece.len()].copy_from_slice(piece);
        run(monitor, Operation::Write, block, (piece.len() / BLOCK_BYTES) as u64)?;
    }
    Ok(())
}

pub(crate) fn zero(monitor: &mut impl Monitor, first: u64, blocks: u64) -> Result<(), DiskFailed> {
    for block in (first..first + blocks).step_by(TRANSFER_BLOCKS as usize) {
        let count = TRANSFER_BLOCKS.min(first + blocks - block);
        monitor.transfer()[..(count * BLOCK) as usize].fill(0);
        run(monitor, Operation::Write, block, count)?;
    }
    Ok(())
}

pub(crate) fn flush(monitor: &mut impl Monitor) -> Result<(), DiskFailed> {
    run(monitor, Operation::Flush, 0, 0)
}

/// Flushes, and tries again once. A reset of the controller voids the disk's cache, and fails the
/// one flush that follows it.
pub(crate) fn flush_after_reset(monitor: &mut impl Monitor) -> Result<(), DiskFailed> {
    flush(monitor).or_else(|_| flush(monitor))
}

fn run(
    monitor: &mut impl Monitor,
    operation: Operation,
    block: u64,
    blocks: u64,
) -> Result<(), DiskFailed> {
    loop {
        match monitor.submit(operation, block, blocks) {
            Status::Ok => return finish(monitor),
            // A daemon that crashed left an operation running. Its result does not matter.
            Status::Busy => finish(monitor).unwrap_or_default(),
            _ => return Err(DiskFailed),
        }
    }
}

fn finish(monitor: &mut impl Monitor) -> Result<(), DiskFailed> {
    loop {
        match monitor.poll() {
            Status::Ok => return Ok(()),
            Status::Busy => monitor.pause(Outcome::Waiting),
            _ => return Err(DiskFailed),
        }
    }
}
