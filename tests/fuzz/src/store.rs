//! The structures of a log disk. Each checksum is made anew, as a forger would make it.

use std::fs::File;

use hk_abi::BLOCK_BYTES;
use hk_evidence::{Disk, Source};
use hk_store::checkpoint::Checkpoint;
use hk_store::commit::{Commit, SLOT_BYTES, State};
use hk_store::entry::{self, Entry};
use hk_store::layout::{BLOCK, MIN_DISK_BLOCKS, SLOTS, Superblock};
use hk_store::ledger::{Body, Record};
use hk_store::order::Order;
use hk_store::segment::{Header, MAX_BODY_BYTES};
use hk_store::tree::Anchor;
use hk_store::{Codec, Stream};

use crate::{Seeds, decoded, released};

pub fn check(bytes: &[u8]) {
    decoded::<Body>(bytes);
    decoded::<Order>(bytes);
    decoded::<Superblock>(bytes).inspect(superblock);
    decoded::<State>(bytes).inspect(state);
    decoded::<Header>(bytes).inspect(|header| entries(&header.to_bytes()));
    decoded::<Anchor>(bytes).map(|anchor| anchor.mark());
    entries(bytes);
    let mut ledger = bytes;
    while Record::take(&mut ledger).is_ok() {}
    _ = str::from_utf8(bytes).map(Checkpoint::from_note);
}

fn superblock(claimed: &Superblock) {
    let Ok(layout) = Superblock::parse(&claimed.to_block()) else { return };
    assert!(layout.dump_area().blocks > 1 && layout.journal_block() < layout.dump.end());
    for region in [layout.ledger, layout.dump, layout.entries] {
        let (block, left) = region.locate(layout.origin);
        assert!(block >= region.first && (block + left) * BLOCK == region.end() * BLOCK);
    }
}

fn state(claimed: &State) {
    let layout = Superblock::plan([0; 32], 0, MIN_DISK_BLOCKS, 0).unwrap();
    let tail = |stream| &[0; BLOCK_BYTES][..(claimed.held(stream, None).end % BLOCK) as usize];
    let slot = claimed.to_slot([tail(Stream::Ledger), tail(Stream::Entries)], None);
    if let Ok(Commit { mut state, .. }) = Commit::parse(&slot, &layout) {
        assert_eq!(state.encode(), claimed.encode());
        state.end.tree.push([0; 32]);
        state.end.mark();
    }
}

fn entries(bytes: &[u8]) {
    let Ok(first) = Entry::parse(bytes) else { return };
    let len = first.end() - first.position();
    assert!(len <= (entry::MAX_HEAD_BYTES + MAX_BODY_BYTES) as u64);
    let mut heads = Vec::new();
    assert!(entry::skim(bytes, first.position(), &mut heads) >= first.end());
    assert_eq!(Entry::parse(&heads), Ok(first));
}

pub fn seeds() -> Seeds {
    let folder = released::unpack();
    let path = folder.path().join("log.img");
    let image = std::fs::read(&path).unwrap();
    let layout = Superblock::parse(&image[..BLOCK_BYTES]).unwrap();
    let slots = SLOTS.map(|slot| &image[(slot * BLOCK) as usize..][..SLOT_BYTES]);
    let state = Commit::newest(slots, &layout).unwrap().0.state;
    let mut seeds = vec![layout.encode(), state.encode(), state.end.encode()];

    let mut disk = Disk::<File>::open(&path).unwrap();
    let ledger = disk.read(Stream::Ledger, 0, BLOCK_BYTES).unwrap();
    let mut rest = &ledger[..];
    while let Ok(record) = Record::take(&mut rest) {
        seeds.push(record.body.encode());
    }
    seeds.push(ledger);

    let heads = disk.skim(state.start, state.end.position).unwrap();
    let mut rest = &heads[..];
    while let Ok(entry) = Entry::parse(rest) {
        rest = &rest[entry.head_bytes()..];
        seeds.push(match entry {
            Entry::Segment(header) => header.encode(),
            Entry::Checkpoint(checkpoint) => checkpoint.to_bytes(),
        });
    }
    let mut log = released::open(&folder.path().join("bundle"), released::trust(folder.path()));
    let log = log.as_mut().unwrap();
    let newest = log.verify(|_| ()).unwrap().newest.unwrap();
    seeds.push(log.note(&newest).unwrap().into());
    seeds
}
