//! A disk that has lost a whole flash block, with a superblock and a commit slot in it.

use hk_abi::locked::Locked;
use hk_store::Error;
use hk_store::layout::{BLOCK, LEDGER_BLOCK, MIN_DISK_BLOCKS, SLOTS, Superblock};
use hkd::engine::Refusal;

use crate::board::{Board, Platter};
use crate::rig::{Office, Rig, layout};

/// A stopped host with three seals, whose image names it.
fn stopped(name: &str) -> Rig {
    let (office, platter) = Office::new(name, 256);
    let locked = Locked { host_id: office.root.fingerprint(), ..Locked::DEFAULT };
    let mut rig = Rig::start(&office, Board::new(platter), locked).unwrap();
    (0..3).for_each(|_| rig.store(3000));
    rig.drain();
    rig
}

fn without(mut platter: Platter, first: u64) -> Platter {
    platter.write(first * BLOCK, &[0xFF; (LEDGER_BLOCK * BLOCK) as usize]);
    platter
}

#[test]
fn the_slots_are_far_apart_on_every_size_of_disk() {
    for blocks in (0..30).map(|shift| MIN_DISK_BLOCKS << shift).flat_map(|size| [size, size + 777])
    {
        for inherited in [0, 1 << 20] {
            let layout = Superblock::plan([0; 32], 0, blocks, inherited).unwrap();
            let least = if blocks * BLOCK >= 32 << 20 { 8 << 20 } else { 1 << 20 };
            assert!((layout.far_slot() - SLOTS[0]) * BLOCK >= least);
            assert!(layout.dump_area().end() <= layout.copy_block());
            assert!(layout.journal_block() < layout.entries.first);
            assert!(Superblock::copy_candidates().any(|block| block == layout.copy_block()));
        }
    }
}

#[test]
fn either_half_is_enough_and_a_boot_mends_the_other() {
    let rig = stopped("halves");
    let halves = [0, layout(&rig.platter()).copy_block()];
    for (lost, kept) in [(halves[0], halves[1]), (halves[1], halves[0])] {
        let damaged = without(rig.platter(), lost);
        assert_eq!(rig.office.read(&damaged).seals, [0, 1, 2]);
        assert!(rig.office.verify(&without(damaged.clone(), kept)).is_err());

        let mended = rig.boot(&damaged).platter();
        let reading = rig.office.read(&without(mended, kept));
        assert_eq!((reading.seals, reading.faults), (vec![0, 1, 2], vec![]));
    }
}

#[test]
fn an_image_for_any_host_leaves_a_disk_alone_that_starts_with_something_else() {
    let rig = stopped("reused");
    let board = Board::new(without(rig.platter(), 0));
    let refusal = Rig::start(&rig.office, board, Locked::DEFAULT).err();
    assert_eq!(refusal, Some(Refusal::Superblock(Error::Unrecognized)));
}

#[test]
fn an_earlier_logs_far_slot_is_not_taken_for_the_new_ones() {
    let mut platter = stopped("earlier").platter();
    let (office, stub) = Office::new("later", 256);
    platter.0.extend(stub.0);
    assert_eq!(office.verify(&platter).unwrap().faults, []);
    let mut rig = Rig::start(&office, Board::new(platter), Locked::DEFAULT).unwrap();
    rig.board().sealed = 7;
    rig.store(100);
    assert_eq!(rig.read().seals, [7]);
}
