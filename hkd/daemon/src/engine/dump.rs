//! Carries an earlier boot's emergency dump into the log, and then wipes it.
//!
//! The dump is older than all that is in the ring, so the ring waits until the dump is stored.

use alloc::vec::Vec;

use hk_abi::daemon::TRANSFER_BYTES;
use hk_abi::dump::{Header, MAGIC, PLAIN_MAGIC};
use hk_abi::linux::Outcome;
use hk_abi::note::Value::Number;
use hk_abi::seal::Seals;
use hk_store::compress::compress;
use hk_store::layout::{BLOCK, Region};
use hk_store::segment::MAX_PLAIN_BYTES;
use zerocopy::FromBytes;

use crate::engine::disk::{self, DiskFailed, TRANSFER_BLOCKS};
use crate::engine::notes::Notes;
use crate::engine::store::Store;
use crate::engine::writer::{Source, Writer};
use crate::engine::{BATCH_BYTES, Monitor};

/// A dump that is not yet wholly in the store.
pub(crate) struct Dump {
    header: Header,
    /// The bytes of the run that can be stored, and how many of them are.
    len: u64,
    taken: u64,
    /// The bytes that follow those, as far as they are read.
    window: Vec<u8>,
    waited: bool,
}

impl Dump {
    pub fn find(monitor: &mut impl Monitor, store: &Store) -> Result<Option<Self>, DiskFailed> {
        let area = store.dump_area();
        let first = disk::read(monitor, area.first, 1)?;
        let header = Header::read_from_prefix(&first).ok().map(|(header, _)| header);
        let is_stored = store.state.wipe_blocks > 0;
        let header = header.filter(|header| [MAGIC, PLAIN_MAGIC].contains(&header.magic));
        Ok(header.filter(|_| !is_stored).map(|header| {
            // A dump that claims this boot or a later one would make every seal to come look stored.
            let is_plausible = header.boot < store.state.boot;
            let len = if is_plausible { header.len.min(area.bytes() - BLOCK) } else { 0 };
            Self { header, len, taken: 0, window: Vec::new(), waited: false }
        }))
    }

    /// Appends as much as the store has room for, and returns whether that was all.
    fn store(
        &mut self,
        monitor: &mut impl Monitor,
        writer: &mut Writer,
    ) -> Result<bool, DiskFailed> {
        let Header { magic, boot, epoch, .. } = self.header;
        let source = Source::Dump { boot, epoch: (magic == MAGIC).then_some(epoch) };
        loop {
            self.fill_window(monitor, writer.store.dump_area())?;
            if Seals::new(&self.window).next().is_none() {
                return Ok(true);
            }
            let appended = writer.append(&self.window, source, monitor.now(), compress);
            if appended == 0 {
                self.waited = true;
                return Ok(false);
            }
            self.window.drain(..appended);
            self.taken += appended as u64;
            if writer.store.buffered() >= BATCH_BYTES {
                writer.store.commit(monitor)?;
            }
            monitor.pause(Outcome::More);
        }
    }

    fn fill_window(&mut self, monitor: &mut impl Monitor, area: Region) -> Result<(), DiskFailed> {
        loop {
            let read = self.taken + self.window.len() as u64;
            if self.window.len() >= MAX_PLAIN_BYTES || read == self.len {
                return Ok(());
            }
            let piece = (self.len - read).min(TRANSFER_BYTES as u64);
            let blocks = disk::read(monitor, area.first + 1 + read / BLOCK, piece.div_ceil(BLOCK))?;
            self.window.extend_from_slice(&blocks[..piece as usize]);
        }
    }
}

/// Stores what is left of `dump`, and wipes the area. Returns false if the store has no room for
/// all of it. After that, and after a failure, a later call goes on.
pub(crate) fn clear_area(
    monitor: &mut impl Monitor,
    writer: &mut Writer,
    dump: &mut Option<Dump>,
    notes: &mut Notes,
) -> Result<bool, DiskFailed> {
    if let Some(unstored) = dump {
        if !unstored.store(monitor, writer)? {
            return Ok(false);
        }
        notes.add(
            "dump_recovered",
            &[
                ("dumped_boot", Number(unstored.header.boot)),
                ("bytes", Number(unstored.taken)),
                ("bytes_lost", Number(unstored.header.len - unstored.taken)),
                ("store_full", Number(unstored.waited.into())),
            ],
        );
        writer.sign();
        writer.store.state.wipe_blocks = 1 + unstored.len.div_ceil(BLOCK);
        writer.store.mark_dirty();
        *dump = None;
    }
    wipe(monitor, &mut writer.store).map(|()| true)
}

fn wipe(monitor: &mut impl Monitor, store: &mut Store) -> Result<(), DiskFailed> {
    let area = store.dump_area();
    // A dump that the power cut short has seals that its header does not count, or has no header.
    // A daemon of format 1 left those behind, so on its disk they may lie past what it wiped.
    let has_holes = store.erasure.is_none() && !store.is_new();
    let mut blocks = store.state.wipe_blocks.min(area.blocks);
    for offset in (blocks..area.blocks).step_by(TRANSFER_BLOCKS as usize) {
        let count = TRANSFER_BLOCKS.min(area.blocks - offset);
        if disk::read(monitor, area.first + offset, count)?.iter().any(|&byte| byte != 0) {
            blocks = offset + count;
        } else if !has_holes {
            break;
        }
        monitor.pause(Outcome::More);
    }
    if blocks == 0 {
        return Ok(());
    }
    // The extent is durable first, because a wipe that is cut short hides it.
    store.state.wipe_blocks = blocks;
    store.mark_both_dirty();
    store.commit(monitor)?;
    disk::zero(monitor, area.first, blocks)?;
    disk::flush(monitor)?;
    store.state.wipe_blocks = 0;
    // An older slot that still asked for a wipe could cost a later dump.
    store.mark_both_dirty();
    store.commit(monitor)
}
