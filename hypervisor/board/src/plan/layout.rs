//! How much memory the monitor takes, and where.

use alloc::vec::Vec;

use hk_abi::daemon::{MAX_IMAGE_BYTES, RAM_BYTES, STAGING_BYTES, TRANSFER_BYTES};
use hk_abi::linux::{HANDOFF_BYTES, RELAY_BYTES};
use hk_platform::setup::{Layout, OUTBOX_BYTES, SPARE_TABLE_BYTES, STACK_BYTES};
use hk_platform::{PAGE, Span, subtract};

use crate::{Board, StreamMemory};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
/// A stage-2 block. Aligning to it keeps Linux's RAM in large mappings.
const BLOCK: u64 = 2 * MIB;
/// The largest pages that Linux can have, in which it maps what it shares with the monitor.
const LINUX_PAGE: u64 = 64 * KIB;
/// The disk drivers reach only this far.
const LOW_MEMORY: u64 = 1 << 32;

/// The sizes that the plan allows for and the loader then takes.
pub mod sizes {
    use super::{KIB, MIB};
    use crate::{Board, Its};

    pub const MAX_STREAM_IDS: u64 = 1 << 24;
    pub const MAX_DEVICE_IDS: u64 = 1 << 20;
    /// The GIC's tables are aligned to this, and all but two are of this size.
    pub const GIC_TABLE_BYTES: u64 = 64 * KIB;
    /// The room for all the interrupt translation tables of one ITS.
    pub const ITT_BYTES: u64 = MIB;

    /// One more than the highest stream id at one of the board's IOMMUs.
    pub fn stream_ids(board: &Board, iommu: usize) -> u64 {
        let reserving = board.stream_memory.iter().flat_map(|region| &region.streams).copied();
        let own = board.streams().chain(reserving).filter(|streams| streams.iommu == iommu);
        own.map(|streams| streams.ids.end).max().unwrap_or(0)
    }

    /// The size of an ITS's device table. It allows for entries twice the size that Arm's own have.
    pub fn device_table_bytes(its: &Its) -> u64 {
        (16 * its.device_ids.min(MAX_DEVICE_IDS).next_power_of_two()).max(GIC_TABLE_BYTES)
    }
}

/// Takes the top of the `free` memory, below 4 GiB if there is room, and says whether there is any.
///
/// Memory outlasts a reset. If the size of root's files could move the layout, the next Linux
/// would get the last daemon's keys, so its place depends on nothing but the board.
pub fn place(board: &Board, lane_bytes: u64, free: &[Span]) -> (Layout, bool) {
    let len = at(0, board, lane_bytes).memory.end;
    let fit = |limit: u64| {
        free.iter().rev().find_map(|span| {
            let start = span.end.min(limit).checked_sub(len)? / BLOCK * BLOCK;
            (start >= span.start).then_some(start)
        })
    };
    let start = fit(LOW_MEMORY).or_else(|| fit(u64::MAX));
    (at(start.unwrap_or(0), board, lane_bytes), start.is_some())
}

/// Addresses below 4 GiB that an IOMMU can turn into `buffers`. A PCI host would take any in its
/// windows for a device's.
pub fn low_alias(board: &Board, buffers: Span) -> Span {
    let windows = board.pci_hosts.iter().flat_map(|host| &host.windows);
    let taken =
        Vec::from_iter(windows.map(|window| Span::new(window.bus_address, window.span.len())));
    let free = subtract([Span { start: 256 * MIB, end: LOW_MEMORY }], &taken);
    let fit = |free: &Span| {
        Some(Span::new(free.start.next_multiple_of(BLOCK), buffers.len()))
            .filter(|&alias| free.covers(alias))
    };
    free.iter().find_map(fit).filter(|_| buffers.end > LOW_MEMORY).unwrap_or(buffers)
}

/// The layout from `start` on. What holds secrets comes last, so that other settings do not move it
/// after a reset.
fn at(start: u64, board: &Board, lane_bytes: u64) -> Layout {
    let mut next = start;
    let mut take = |len: u64, alignment: u64| {
        let span = Span::new(next.next_multiple_of(alignment), len.next_multiple_of(PAGE));
        next = span.end;
        span
    };
    let cpus = board.cpus.len() as u64;
    let [hosts, its] = [board.pci_hosts.len(), board.its().len()].map(|count| count as u64);
    let mut layout = Layout {
        linux_tree: take(BLOCK, BLOCK),
        memory: Span::default(),
        pool: take(cpus * lane_bytes, PAGE),
        lane_bytes,
        tables: take(table_bytes(board, cpus * lane_bytes), PAGE),
        gic_tables: take(gic_table_bytes(board), sizes::GIC_TABLE_BYTES),
        daemon_ram: take(RAM_BYTES as u64, BLOCK),
        daemon_image: take(MAX_IMAGE_BYTES as u64, PAGE),
        staging: take(STAGING_BYTES as u64, PAGE),
        outboxes: take(cpus * OUTBOX_BYTES, PAGE),
        stacks: take(cpus * STACK_BYTES, PAGE),
        monitor: take(512 * KIB, PAGE),
        heap: take(640 * KIB + cpus * KIB + (hosts + its) * 32 * KIB, PAGE),
        setup: take(512 * KIB, PAGE),
        dma: take(hk_replay::DMA_BYTES as u64, PAGE),
        transfer: Span::default(),
        handoff: take(HANDOFF_BYTES as u64, LINUX_PAGE),
        relay: take(RELAY_BYTES as u64, LINUX_PAGE),
        boot_info: take(PAGE, PAGE),
    };
    layout.memory = Span { start: layout.linux_tree.end, end: next.next_multiple_of(BLOCK) };
    layout.transfer =
        Span::new(layout.dma.start + hk_replay::DATA_OFFSET as u64, TRANSFER_BYTES as u64);
    layout
}

fn table_bytes(board: &Board, pool_bytes: u64) -> u64 {
    // Each end of a range can need a table at three levels, in each of several address spaces.
    let ranges = board.memory.len() + board.firmware_memory.len() + board.driver_memory.len();
    // UEFI's ranges lie close together, and their number must not move the layout.
    let ranges = board.probed.room.map_or(ranges, |_| 32);
    let ranges = ranges + 4 * board.pci_hosts.len() + board.iommus.len() + board.its().len();
    // A stream table's first level has 8 bytes for 256 ids, and is aligned to its size.
    let first_level = |index| sizes::stream_ids(board, index).min(sizes::MAX_STREAM_IDS) / 8;
    let iommus: u64 = (0..board.iommus.len()).map(|index| 512 * KIB + first_level(index)).sum();
    // A space with reserved memory is a copy of Linux's. Each run of its streams can split two groups.
    let of_space =
        |space: StreamMemory| (2 + ranges + space.memory.len() + 2 * space.streams.len()) as u64;
    let reserving = 24 * KIB * super::streams::spaces(board).into_iter().map(of_space).sum::<u64>();
    2 * MIB
        + SPARE_TABLE_BYTES
        + reserving
        + ranges as u64 * 64 * KIB
        + board.cpus.len() as u64 * KIB
        + iommus
        + pool_bytes / 512
}

/// The LPI configuration table, a pending table for each CPU, and all that each ITS needs.
fn gic_table_bytes(board: &Board) -> u64 {
    let of_its =
        |its| sizes::device_table_bytes(its) + sizes::ITT_BYTES + 2 * sizes::GIC_TABLE_BYTES;
    match board.its().iter().map(of_its).sum() {
        0 => 0,
        bytes => bytes + (1 + board.cpus.len() as u64) * sizes::GIC_TABLE_BYTES,
    }
}
