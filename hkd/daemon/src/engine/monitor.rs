//! What the consumer needs of the monitor: the calls of [`hk_abi::daemon::Call`].

use core::ops::Range;

use hk_abi::daemon::Operation;
use hk_abi::linux::{Outcome, Room, Space};
use hk_abi::seal::SealHeader;
use hk_abi::{Status, dump};
use hk_store::commit::Progress;
use hk_store::layout::Region;

use crate::engine::CompressionQueue;

/// The staging ring's positions, and whether the monitor wants it drained.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    pub released: u64,
    pub staged: u64,
    pub draining: bool,
}

/// The consumer's clock, staging ring and disk.
pub trait Monitor {
    /// Nanoseconds since the boot.
    fn now(&self) -> u64;

    /// Ends a bounded step, with `More` or `Waiting`, and returns when the consumer runs again.
    fn pause(&mut self, outcome: Outcome);

    fn ring(&mut self) -> Ring;

    /// The ring's bytes at positions that are staged and not released.
    fn staged(&self, positions: Range<u64>) -> &[u8];

    /// When a seal in the ring left Linux's reach, by [`Monitor::now`].
    fn staged_at(&self, seal: &SealHeader) -> u64 {
        seal.sealed
    }

    /// The queue through which other CPUs compress ahead of the consumer, if any do.
    fn compression_queue(&self) -> Option<&'static CompressionQueue> {
        None
    }

    /// Frees the ring up to `position`. All before it is durable.
    fn release(&mut self, position: u64);

    /// Stages an encoded note, and returns whether there was room.
    fn note(&mut self, note: &[u8]) -> bool;

    /// The bytes that an operation writes from or reads into.
    fn transfer(&mut self) -> &mut [u8];

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status;

    fn poll(&mut self) -> Status;

    /// Says which boot the disk was last opened in, and the last seal that it holds. This comes
    /// before any use of the ring.
    fn loaded(&mut self, _boot: u64, _stored: Progress) {}

    /// The boot's number, if the daemon has already opened the log since the machine booted, and
    /// then crashed.
    fn restarted_boot(&mut self) -> Option<u64>;

    /// Says that the log is open in `boot`, and where an emergency dump may go.
    fn opened(&mut self, dump: Region, boot: u64);

    fn set_dump_key(&mut self, key: &dump::Key);

    /// Tells Linux how much room the log has.
    fn publish(&mut self, space: Space, room: Room);

    fn entropy(&mut self) -> [u8; 32];
}
