//! What becomes of an emergency dump at the next boot.

use hk_abi::linux::Space;
use hk_abi::locked::Locked;
use hk_evidence::{Admin, Bundle, Disk, Log, Trust};
use hk_store::layout::BLOCK;
use hk_store::order::Action;
use hk_store::roster::{Member, Role};

use crate::board::{Board, Platter};
use crate::power_cuts::cut_everywhere;
use crate::rig::{Office, Reading, Rig, SECOND, layout, noise, read};

/// One seal is stored, and three wait in the ring.
fn dying(name: &str) -> Rig {
    let mut rig = Rig::new(name, 256);
    rig.store(100);
    (0..3).for_each(|_| rig.board().seal(&noise(1, 30_000)));
    rig
}

fn area_is_blank(rig: &mut Rig) -> bool {
    let area = rig.board().dump_area.unwrap();
    rig.platter().0.range(area.first..area.end()).all(|(_, block)| **block == [0; _])
}

#[test]
fn a_cut_while_a_dump_is_folded_in_stores_it_once_and_wipes_it() {
    let mut rig = dying("dump");
    for dump in [Board::dumped, Board::dumped_in_plain_text] {
        let dumped = dump(rig.board());
        let mut whole = rig.boot(&dumped);
        assert_eq!(whole.read().notes, ["unclean_stop", "dump_recovered"]);
        cut_everywhere(dumped, &whole.board().journal, |platter, _, _| {
            let mut again = rig.boot(platter);
            let reading = again.read();
            assert_eq!((reading.seals, reading.unverified), (vec![0, 1, 2, 3], vec![1, 2, 3]));
            assert_eq!(reading.faults, []);
            assert!(area_is_blank(&mut again));
        });
    }
}

#[test]
fn the_dump_key_is_never_on_the_disk() {
    let mut rig = dying("dump-key");
    let (text, key) = (noise(1, 32), rig.board().dump_key.clone().unwrap().secret);
    assert!(rig.board().dumped_in_plain_text().holds(&text));
    let dumped = rig.board().dumped();
    for platter in [rig.boot(&dumped).platter(), dumped] {
        assert!(!platter.holds(&text) && !platter.holds(&key));
    }
}

#[test]
fn only_the_members_at_the_time_of_the_dump_read_it() {
    let mut rig = Rig::new("dump-members", 256);
    let [early, late] = ["early", "late"].map(|name| {
        let admin = Admin::create(&rig.office.folder.join(name), None).unwrap();
        let key = admin.public_key().unwrap();
        (admin, Action::AddKey(Member { name: name.into(), role: Role::Reader, key }))
    });
    let first_key = rig.board().dump_key.clone().unwrap().secret;
    rig.order(early.1).unwrap();
    assert_ne!(rig.board().dump_key.as_ref().unwrap().secret, first_key);
    rig.board().seal(b"dumped");
    let dumped = rig.board().dumped();
    let mut rig = rig.boot(&dumped);
    rig.order(late.1).unwrap();

    let read_as = |admin: Admin| -> Reading {
        let trust = Trust { public_key: Some(rig.office.root), ..admin.into() };
        read(Log::open(Box::new(Disk::new(rig.platter()).unwrap()), trust).unwrap())
    };
    assert_eq!(read_as(early.0).seals, [0]);
    let late = read_as(late.0);
    assert!(late.seals.is_empty() && late.locked > 0 && late.faults.is_empty());
}

#[test]
fn a_bundle_opens_the_dump_in_it() {
    let mut rig = dying("dump-bundle");
    let dumped = rig.board().dumped();
    let (office, path) = (&rig.office, rig.office.folder.join("bundle"));
    office.open(&rig.boot(&dumped).platter()).write_bundle(&(i64::MIN..=i64::MAX), &path).unwrap();
    let trust = Trust { public_key: Some(office.root), ..Trust::default() };
    let reading = read(Log::open(Box::new(Bundle::open(&path).unwrap()), trust).unwrap());
    assert_eq!((reading.seals, reading.locked), (vec![0, 1, 2, 3], 0));
}

#[test]
fn a_dump_that_does_not_fit_waits_through_boots_until_there_is_room() {
    let mut rig = Rig::new("dump-full", 64);
    (0..8).for_each(|_| rig.store(20_000));
    for number in 0..8 {
        rig.board().generation += 1;
        rig.board().seal(&noise(number, 20_000));
    }
    let dumped = rig.board().dumped();
    let mut rig = rig.boot(&dumped).reboot();
    let stored = rig.read().seals;
    assert!((9..16).contains(&stored.len()), "{stored:?}");
    assert_eq!(rig.board().space, Some(Space::Block));
    assert_eq!(rig.board().dump_area.unwrap().blocks, 0, "a new dump would overwrite it");

    rig.board().sealed = 16;
    rig.store(100);
    rig.prune(true).unwrap();
    rig.wait(SECOND);
    rig.wait(SECOND);
    let reading = rig.read();
    assert_eq!(reading.seals, Vec::from_iter(stored.len() as u64 - 1..=16));
    assert!(reading.faults.is_empty() && reading.notes.contains(&"dump_recovered".into()));
    assert!(rig.board().dump_area.unwrap().blocks > 0 && area_is_blank(&mut rig));
}

#[test]
fn a_dump_of_an_earlier_log_is_not_taken_into_a_new_one() {
    let mut platter = dying("dump-earlier").board().dumped_in_plain_text();
    // Boot 0 is before every boot, so only the disk's age tells that the dump is not its own.
    platter.write(layout(&platter).dump.first * BLOCK + 8, &[0; 8]);
    let (office, stub) = Office::new("dump-later", 256);
    platter.0.extend(stub.0);
    let mut rig = Rig::start(&office, Board::new(platter), Locked::DEFAULT).unwrap();
    assert!(rig.read().seals.is_empty() && area_is_blank(&mut rig));
}

#[test]
fn a_dump_that_never_got_its_header_is_wiped() {
    let mut rig = dying("dump-headless");
    let mut dumped: Platter = rig.board().dumped_in_plain_text();
    dumped.write(rig.board().dump_area.unwrap().first * BLOCK, &[0; BLOCK as usize]);
    assert!(area_is_blank(&mut rig.boot(&dumped)));
}
