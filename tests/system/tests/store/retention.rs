//! Archives that expire, and bundles for strangers.

use std::fs;

use hk_evidence::{Archive, Bundle, Log, Trust};

use crate::command_line::hkctl;
use crate::rig::{Office, Rig, SECOND, read};

/// An archive of six generations. Number `n` is at ten past `08 + n` o'clock.
fn archived(name: &str) -> Office {
    let mut rig = Rig::new(name, 256);
    rig.wait(600 * SECOND);
    for _ in 0..6 {
        rig.store(1000);
        rig.wait(3600 * SECOND);
    }
    rig.drain();
    let office = rig.office.clone();
    office.save(&rig.platter(), "log.img");
    hkctl(&office.folder, "fetch --disk log.img --admin admin --archive logs").ok();
    fs::write(
        office.folder.join("host.pub"),
        hkctl(&office.folder, "public-key --admin admin").ok(),
    )
    .unwrap();
    office
}

#[test]
fn an_archive_expires_around_its_holds_and_still_verifies() {
    let office = archived("expired");
    let run = |words: &str| {
        hkctl(&office.folder, &format!("{words} --archive logs/expired --admin admin"))
    };
    let seals = || {
        let archive = Archive::open(&office.folder.join("logs")).unwrap();
        read(Log::open(Box::new(archive), office.admin.clone().into()).unwrap()).seals
    };
    run("hold --add case --since 2027-01-15T10:00:00Z --until 2027-01-15T10:30:00Z").ok();
    let expire = "expire --before 2027-01-15T12:00:00Z --reason old";
    assert!(run(expire).exits(2).stderr.contains("--yes"));
    assert_eq!(seals(), [0, 1, 2, 3, 4, 5]);
    run(&format!("{expire} --yes")).ok();
    assert_eq!(seals(), [2, 4, 5]);
    assert_eq!(run("verify").ok().matches("were expired by admin").count(), 2);

    run("hold --release case").exits(2);
    run("hold --release case --yes").ok();
    run(&format!("{expire} --yes")).ok();
    assert_eq!(seals(), [4, 5]);
    hkctl(&office.folder, "verify --archive logs --public-key host.pub").ok();
}

#[test]
fn a_bundle_discloses_its_range_alone_and_cannot_be_changed() {
    let office = archived("bundled");
    let range = "--since 2027-01-15T10:00:00Z --until 2027-01-15T11:30:00Z";
    hkctl(&office.folder, &format!("evidence --archive logs --admin admin {range} --out case"))
        .ok();
    fs::remove_dir_all(office.admin.path()).unwrap();
    let verify = |name: &str| {
        hkctl(&office.folder, &format!("verify --bundle {name} --public-key host.pub"))
    };
    assert!(verify("case").ok().contains("the keys of 2 segments"));
    let bundle = Bundle::open(&office.folder.join("case")).unwrap();
    let reading = read(
        Log::open(Box::new(bundle), Trust { public_key: Some(office.root), ..Trust::default() })
            .unwrap(),
    );
    assert_eq!((reading.seals, reading.unverified), (vec![2, 3], vec![]));

    // In the manifest, the ledger, a body, the checkpoint and a key.
    let bytes = fs::read(office.folder.join("case")).unwrap();
    for place in [20, 8300, bytes.len() - 500, bytes.len() - 40, bytes.len() - 1] {
        let mut changed = bytes.clone();
        changed[place] ^= 1;
        fs::write(office.folder.join("changed"), changed).unwrap();
        verify("changed").exits(1);
    }
}

#[test]
fn holds_and_tombstones_outlast_the_loss_of_any_one_file() {
    let office = archived("kept");
    let run = |words: &str| hkctl(&office.folder, &format!("{words} --archive logs --admin admin"));
    let expire = "expire --before 2027-01-15T12:00:00Z --yes";
    run("hold --add case --since 2027-01-15T10:00:00Z --until 2027-01-15T10:30:00Z").ok();
    run(expire).ok();
    let folder = office.folder.join("logs/kept");
    let names =
        fs::read_dir(&folder).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let tombstones = Vec::from_iter(names.filter(|name| name.starts_with("tombstone")));
    assert_eq!(tombstones.len(), 2);
    for name in ["head", "holds", &tombstones[0], &tombstones[1]] {
        let path = folder.join(name);
        let intact = fs::read(&path).unwrap();
        let mut flipped = intact.clone();
        flipped[intact.len() / 2] ^= 1;
        for harmed in [Some(&flipped[..]), Some(&intact[..9]), Some(&[]), None] {
            harmed.map_or_else(|| fs::remove_file(&path), |bytes| fs::write(&path, bytes)).unwrap();
            assert!(run("verify").exits(1).stdout.contains(name), "{name}");
            assert!(run("hold").ok().contains("case"));
            run("fetch --mend-only").ok();
            run("verify").ok();
            run(expire).ok();
            let archive = Box::new(Archive::open(&folder).unwrap());
            assert_eq!(
                read(Log::open(archive, office.admin.clone().into()).unwrap()).seals,
                [2, 4, 5]
            );
        }
    }
}
