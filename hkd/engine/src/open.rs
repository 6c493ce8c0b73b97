//! The start of a daemon's life: checks the disk, and finishes what the last one left.

use alloc::vec;
use alloc::vec::Vec;

use hk_abi::daemon::{Brief, TRANSFER_BYTES};
use hk_abi::dump;
use hk_abi::linux::Outcome;
use hk_abi::note::Value::Number;
use hk_abi::seal::Seals;
use hk_store::Error;
use hk_store::keys::{Random, SecretKey};
use hk_store::layout::BLOCK;
use hk_store::ledger::Cause;
use hk_store::segment::MAX_PLAIN_BYTES;
use zerocopy::FromBytes;

use crate::Monitor;
use crate::disk::{self, DiskFailed, TRANSFER_BLOCKS};
use crate::notes::Notes;
use crate::sealer::{Provenance, Sealer};
use crate::store::Store;

/// Why the daemon will not run in this boot. It has written nothing to a disk that is not its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("there is no log disk")]
    NoDisk,
    #[error("the log disk fails")]
    DiskFailed,
    #[error("the log disk is unformatted or foreign (`hkctl provision` formats one): {0}")]
    Superblock(Error),
    #[error("the log disk's state cannot be read: {0}")]
    State(Error),
    #[error("the log disk is foreign: it holds the log of another host than this image's")]
    OtherHost,
    #[error("the log disk is smaller than when it was formatted")]
    Shrunk,
    #[error("this boot image is version {running}, and version {confirmed} is confirmed")]
    OldImage { running: u64, confirmed: u64 },
    #[error("the log disk's ledger is full: replace the disk")]
    LedgerFull,
}

impl From<DiskFailed> for Refusal {
    fn from(_: DiskFailed) -> Self {
        Self::DiskFailed
    }
}

pub(crate) fn open(
    monitor: &mut impl Monitor,
    brief: &Brief,
    notes: &mut Notes,
) -> Result<Sealer, Refusal> {
    if brief.disk_blocks == 0 {
        return Err(Refusal::NoDisk);
    }
    let mut store = Store::load(monitor)?;
    check(&store, brief)?;
    let key = SecretKey::from_secret(&store.state.epoch_key).map_err(Refusal::State)?;

    // The seed moves on, durably, before anything is made from it. So even a board without
    // entropy never uses a key twice, wherever the power is cut.
    let mut random = Random::new(&store.state.seed, &monitor.entropy());
    store.state.seed = random.secret();
    store.touch();
    store.commit(monitor)?;

    let state = &mut store.state;
    let (boot, cause) = match monitor.earlier_life() {
        Some(boot) => (boot, Cause::Restart),
        None if state.stopped => (state.boot + 1, Cause::Boot),
        None => (state.boot + 1, Cause::UncleanBoot),
    };
    if cause == Cause::UncleanBoot {
        notes.add("unclean_stop", &[("stopped_boot", Number(state.boot))]);
    }
    (state.boot, state.stopped) = (boot, false);
    let mut sealer = Sealer::new(store, key, random, monitor.now());
    sealer.begin_epoch(cause, monitor.now()).map_err(|_| Refusal::LedgerFull)?;
    sealer.store.commit(monitor)?;

    if sealer.store.state.wipe_blocks == 0 {
        fold_dump(monitor, &mut sealer, notes)?;
    }
    wipe_dump(monitor, &mut sealer.store)?;
    monitor.opened(sealer.store.layout.dump, boot);
    Ok(sealer)
}

fn check(store: &Store, brief: &Brief) -> Result<(), Refusal> {
    let (running, confirmed) = (brief.locked.image_version, store.state.confirmed_image);
    if ![[0; 32], store.layout.host].contains(&brief.locked.host_id) {
        Err(Refusal::OtherHost)
    } else if brief.disk_blocks < store.layout.entries.end() {
        Err(Refusal::Shrunk)
    } else if running < confirmed {
        Err(Refusal::OldImage { running, confirmed })
    } else {
        Ok(())
    }
}

/// Stores what the monitor dumped when an earlier daemon was dead.
fn fold_dump(
    monitor: &mut impl Monitor,
    sealer: &mut Sealer,
    notes: &mut Notes,
) -> Result<(), DiskFailed> {
    let area = sealer.store.layout.dump;
    let first = disk::read(monitor, area.first, 1)?;
    let Ok((header, _)) = dump::Header::read_from_prefix(&first) else { return Ok(()) };
    if header.magic != dump::MAGIC {
        return Ok(());
    }
    let len = header.len.min(area.bytes() - BLOCK);
    let from = Provenance { boot: header.boot, recovered: true, now: monitor.now() };
    // A dump that claims this boot or a later one would make every seal to come look stored.
    let believable = header.boot < sealer.store.state.boot;
    let (mut window, mut read, mut taken) = (Vec::new(), 0, 0);
    while believable && taken < len {
        while window.len() < MAX_PLAIN_BYTES && read < len {
            let piece = (len - read).min(TRANSFER_BYTES as u64);
            let blocks = disk::read(monitor, area.first + 1 + read / BLOCK, piece.div_ceil(BLOCK))?;
            window.extend_from_slice(&blocks[..piece as usize]);
            read += piece;
        }
        let packed = sealer.pack(&window, from);
        if packed == 0 {
            break;
        }
        window.drain(..packed);
        taken += packed as u64;
        if sealer.store.buffered() >= crate::BATCH_BYTES {
            sealer.store.commit(monitor)?;
        }
        monitor.pause(Outcome::More);
    }
    let out_of_room = Seals::new(&window).next().is_some();
    notes.add(
        "dump_recovered",
        &[
            ("dumped_boot", Number(header.boot)),
            ("bytes", Number(taken)),
            ("bytes_lost", Number(header.len - taken)),
            ("store_full", Number(out_of_room.into())),
        ],
    );
    sealer.sign();
    sealer.store.state.wipe_blocks = 1 + len.div_ceil(BLOCK);
    sealer.store.touch();
    sealer.store.commit(monitor)
}

fn wipe_dump(monitor: &mut impl Monitor, store: &mut Store) -> Result<(), DiskFailed> {
    let (first, blocks) = (store.layout.dump.first, store.state.wipe_blocks);
    if blocks == 0 {
        return Ok(());
    }
    let zeros = vec![0; TRANSFER_BYTES];
    for done in (0..blocks).step_by(TRANSFER_BLOCKS as usize) {
        let len = (TRANSFER_BLOCKS.min(blocks - done) * BLOCK) as usize;
        disk::write(monitor, first + done, &zeros[..len])?;
    }
    disk::flush(monitor)?;
    store.state.wipe_blocks = 0;
    store.touch();
    store.commit(monitor)
}
