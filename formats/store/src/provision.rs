//! What a new log disk starts with.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::BLOCK_BYTES;
use hk_abi::locked::WhenFull;
use zeroize::Zeroizing;

use crate::commit::{Progress, State};
use crate::keys::{PublicKey, Random, SecretKey};
use crate::layout::{BLOCK, Superblock};
use crate::ledger::{Body, Genesis, Record};
use crate::roster::Roster;
use crate::tree::Anchor;
use crate::{Error, Hash, sha256};

/// What a replacement disk takes over from the log that it continues. The default is a new log.
#[derive(Default)]
pub struct Inheritance {
    pub ledger: Vec<u8>,
    pub ledger_hash: Hash,
    /// Just past the last checkpoint.
    pub start: Anchor,
    pub boot: u64,
    pub epoch: u64,
    pub orders: u64,
    pub when_full: Option<WhenFull>,
    pub confirmed_image: u64,
}

pub struct NewDisk {
    /// The disk's first blocks. What the others hold does not matter.
    pub blocks: Zeroizing<Vec<u8>>,
    pub tls: PublicKey,
}

pub fn format(
    disk_blocks: u64,
    name: String,
    root: &SecretKey,
    roster: Roster,
    past: Inheritance,
    random: &mut Random,
) -> Result<NewDisk, Error> {
    let (tls, key) = (random.key(), random.key());
    let genesis = Genesis {
        root: root.public(),
        name,
        tls: tls.public(),
        key: key.public(),
        start: past.start.clone(),
        roster: roster.clone(),
    };
    let record = Record::write(&past.ledger_hash, &Body::Genesis(genesis), root);
    let ledger = [&past.ledger[..], &record].concat();
    let origin = past.start.position;
    let host = root.public().fingerprint();
    let layout = Superblock::plan(host, origin, disk_blocks, ledger.len() as u64)?;
    let state = State {
        seed: random.secret(),
        epoch_key: key.to_secret(),
        tls_key: tls.to_secret(),
        count: 0,
        boot: past.boot,
        epoch: past.epoch,
        runtime: 0,
        stopped: past.ledger.is_empty(),
        start: origin,
        signed: origin,
        end: past.start,
        progress: Progress { boot: past.boot, ..Progress::default() },
        // An earlier log's emergency dump must not be taken for this one's.
        wipe_blocks: 1,
        ledger_len: ledger.len() as u64,
        ledger_hash: sha256(&[&record]),
        orders: past.orders,
        when_full: past.when_full,
        confirmed_image: past.confirmed_image,
        roster,
    };
    let (whole, tail) = ledger.split_at(ledger.len() / BLOCK_BYTES * BLOCK_BYTES);
    // A stub cannot reach the far slot, so a disk starts in format 1 and its first boot moves on.
    let mut slot = state.to_slot([tail, &[0; BLOCK_BYTES][..(origin % BLOCK) as usize]], None);
    slot.pad();
    let blocks = Zeroizing::new([&layout.to_block()[..], &slot, &slot, whole].concat());
    Ok(NewDisk { blocks, tls: tls.public() })
}
