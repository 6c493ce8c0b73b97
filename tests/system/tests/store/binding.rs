//! Secrets that are bound to a TPM, and the count of boots that shows a rollback.

use std::path::{Path, PathBuf};

use hk_abi::daemon::{BootInfo, Tpm, weakness};
use hk_abi::locked::{Locked, flags};
use hk_evidence::Admin;
use hk_store::commit::SLOT_BYTES;
use hk_store::keys::Secret;
use hk_store::layout::BLOCK;
use hk_store::order::Action;
use hk_store::roster::{Member, Role};
use hk_store::{Error, sha256};
use hk_system_tests::Hkctl;
use hkd::engine::Refusal;
use zerocopy::FromZeros;

use crate::board::{Board, Platter};
use crate::power_cuts::cut_everywhere;
use crate::rig::{Office, Rig, commit, layout, load};

const OURS: u8 = 1;
const OTHER: u8 = 2;

/// A locked boot, which the TPM that has `key` counts as number `count`.
fn boot_info(key: u8, count: u64) -> BootInfo {
    let tpm = Tpm { key: [key; 32], previous: count.saturating_sub(1), count };
    BootInfo { locked: Locked::DEFAULT, tpm, ..BootInfo::new_zeroed() }
}

fn start(office: &Office, platter: &Platter, boot_info: BootInfo) -> Result<Rig, Refusal> {
    Rig::start_with(office, Board::new(platter.clone()), boot_info)
}

/// A whole boot that stores one seal.
fn boot(office: &Office, platter: &Platter, boot_info: BootInfo) -> Platter {
    let mut rig = start(office, platter, boot_info).unwrap();
    rig.store(100);
    rig.drain();
    rig.platter()
}

fn unbind(office: &Office, platter: &Platter, key: &Path) -> (Hkctl, PathBuf) {
    let image = office.save(platter, "log.img");
    let command = Hkctl::new(&["unbind", "--disk"]).arg(&image).arg("--identity").arg(key);
    (command.arg("--admin").arg(office.admin.path()), image)
}

#[test]
fn a_copy_of_a_bound_disk_has_no_secret_and_does_not_start() {
    let (office, new) = Office::new("bound", 256);
    let tls_key = commit(&new).state.tls_key;
    let trial = boot(
        &office,
        &new,
        BootInfo { weaknesses: weakness::UNLOCKED_LOADER, ..boot_info(OURS, 0) },
    );
    assert!(trial.holds(tls_key.expose()));
    assert!(start(&office, &trial, boot_info(OTHER, 1)).is_ok());

    let bound = boot(&office, &trial, boot_info(OURS, 1));
    let stored = commit(&bound);
    let clear = stored.bound.unwrap();
    let clear = clear.open_by_tpm(&stored.state, &Secret::new([OURS; 32])).unwrap();
    assert!(clear.tls_key == tls_key);
    for secret in [clear.seed, clear.epoch_key, clear.tls_key] {
        assert!(!bound.holds(secret.expose()));
    }
    for key in [0, OTHER] {
        assert_eq!(start(&office, &bound, boot_info(key, 2)).err(), Some(Refusal::OtherTpm));
    }

    let reading = office.read(&boot(&office, &bound, boot_info(OURS, 2)));
    assert_eq!((reading.seals.len(), reading.faults), (3, vec![]));
    assert_eq!(reading.notes, ["keys_bound"]);
}

#[test]
fn a_disk_that_was_rolled_back_says_so() {
    let (office, new) = Office::new("rolled-back", 256);
    let first = boot(&office, &new, boot_info(OURS, 1));
    let second = boot(&office, &first, boot_info(OURS, 2));
    let notes = |platter| office.read(&boot(&office, platter, boot_info(OURS, 3))).notes;
    assert_eq!(notes(&second), ["keys_bound"]);
    assert_eq!(notes(&first), ["keys_bound", "tpm_count_differs"]);
    assert_eq!(notes(&new), ["keys_bound_again"]);
    let crashed = start(&office, &second, boot_info(OURS, 3)).unwrap().crash();
    assert_eq!(crashed.read().notes, ["keys_bound"]);
}

#[test]
fn the_count_on_a_disk_cannot_be_edited() {
    let (office, new) = Office::new("edited-count", 256);
    const COUNT: u64 = 0x7777_0001;
    let bound = boot(&office, &new, boot_info(OURS, COUNT));
    let edit = |count: u64| {
        let mut edited = bound.clone();
        for block in [layout(&bound).slots()[0], layout(&bound).far_slot()] {
            let mut slot = bound.read(block * BLOCK, SLOT_BYTES);
            let at = slot.windows(8).position(|word| word == COUNT.to_le_bytes()).unwrap();
            slot[at..][..8].copy_from_slice(&count.to_le_bytes());
            // The slot's own checksum follows its tag and its content.
            let end = 10 + usize::from(u16::from_le_bytes([slot[8], slot[9]]));
            let checksum = sha256(&[&slot[..end]]);
            slot[end..][..32].copy_from_slice(&checksum);
            edited.write(block * BLOCK, &slot);
        }
        start(&office, &edited, boot_info(OURS, COUNT + 5)).err()
    };
    assert_eq!(edit(COUNT), None);
    assert!(matches!(edit(COUNT + 4), Some(Refusal::State(Error::Malformed(_)))));
}

#[test]
fn the_recovery_key_frees_the_disk_and_no_record_is_lost() {
    let (office, new) = Office::new("new-tpm", 256);
    let mut rig = start(&office, &new, boot_info(OURS, 1)).unwrap();
    let spare = Admin::create(&office.folder.join("spare"), None).unwrap();
    let member =
        Member { name: "spare".into(), role: Role::Recovery, key: spare.public_key().unwrap() };
    rig.order(Action::AddKey(member)).unwrap();
    rig.order(Action::RevokeKey("recovery".into())).unwrap();
    // One seal is stored and not yet signed, and one is only in the emergency dump.
    rig.store(100);
    rig.board().seal(b"dumped");
    let dumped = rig.board().dumped();

    for key in [office.admin.path().join("identity.key"), office.admin.recovery_key_path()] {
        let refused = unbind(&office, &dumped, &key).0.exits(2);
        assert!(refused.stderr.contains("is not this host's recovery key"), "{}", refused.stderr);
    }
    let (command, image) = unbind(&office, &dumped, &spare.path().join("identity.key"));
    command.ok();
    let rig = start(&office, &load(&image), boot_info(OTHER, 1)).unwrap();
    let reading = rig.read();
    assert_eq!((reading.seals, reading.faults), (vec![0, 1], vec![]));
    assert_eq!(start(&office, &rig.platter(), boot_info(OURS, 2)).err(), Some(Refusal::OtherTpm));
}

#[test]
fn an_image_that_does_not_bind_frees_the_disk_and_a_power_cut_harms_neither_step() {
    let (office, new) = Office::new("suspended", 256);
    let locked = Locked { flags: Locked::DEFAULT.flags & !flags::BIND_KEYS, ..Locked::DEFAULT };
    let mut platter = boot(&office, &new, BootInfo { locked, ..boot_info(OURS, 0) });
    for step in [boot_info(OURS, 1), BootInfo { locked, ..boot_info(OURS, 2) }] {
        let mut rig = start(&office, &platter, step).unwrap();
        cut_everywhere(platter, &rig.board().journal, |cut, _, _| {
            let reading = start(&office, cut, boot_info(OURS, 3)).unwrap().read();
            assert_eq!((reading.seals, reading.faults), (vec![0], vec![]));
        });
        platter = rig.platter();
    }
    assert!(office.read(&platter).notes.contains(&"keys_unbound".into()));
    assert!(start(&office, &platter, boot_info(OTHER, 1)).is_ok());
}
