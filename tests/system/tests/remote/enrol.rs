//! `hkctl-enrol`, with files for disks. In place of SSH, its commands run on this machine.

use std::env;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use hk_system_tests::machine::{files, root};
use hk_system_tests::{Hkctl, Part, Ran, must, scratch};

use crate::office::{Office, assert_says};
use crate::simulated::Simulated;

const SSH: &str = "#!/bin/sh\n[ \"$1\" != root@down.test ] && exec sh -c \"$2\"\n";

fn enrol(office: &Office, flags: &[&str], status: i32) -> Ran {
    let hkctl = must(Part::Hkctl.get());
    let folders = [office.path("bin"), hkctl.parent().unwrap().into(), "/usr/bin".into()];
    let mut command = Command::new("sh");
    command.args(["-c", r#""$@" admin hosts <plan"#, "sh"]);
    command.arg(root().join("hkctl/cli/package/usr/bin/hkctl-enrol")).args(flags);
    command.current_dir(office.path("")).env("PATH", env::join_paths(folders).unwrap());
    command.env("HKCTL_PASSPHRASE_FILE", "passphrase");
    Hkctl(command).exits(status)
}

#[test]
fn a_plan_is_enrolled_and_what_failed_can_be_tried_again() {
    let office = Office::at(scratch("enrol"));
    must(files::replace(&office.path("bin/ssh"), SSH.as_bytes(), 0o755));
    // The checkout's path may hold characters that a device's may not.
    let disks = tempfile::tempdir_in("/tmp").unwrap();
    let disk = |name: &str| disks.path().join(name);
    for name in ["web", "db", "mail"] {
        File::create(disk(name)).unwrap().set_len(16 << 20).unwrap();
    }
    let used = File::options().write(true).open(disk("db")).unwrap();
    used.write_all_at(b"a backup of a partition table", (16 << 20) - 512).unwrap();
    let plan = |mail: &str| {
        let lines =
            [("web", "web.test"), ("db", "db.test"), ("mail", mail)].map(|(name, address)| {
                format!("{name} {address} {} # rack 4\r\n", disk(name).display())
            });
        fs::write(office.path("plan"), format!("\u{feff}# Production\r\n\r\n{}", lines.concat()))
            .unwrap();
    };
    let listed = || fs::read_to_string(office.path("hosts")).unwrap();

    fs::write(office.path("plan"), "# Production\n\n").unwrap();
    assert_says(&enrol(&office, &[], 2), "names no host");

    plan("down.test");
    let first = enrol(&office, &[], 2);
    assert_says(&first, "db holds data, which would be destroyed");
    assert_says(&first, "mail: cannot learn the size");
    assert_eq!(listed(), "web=web.test\n");

    plan("mail.test");
    fs::write(office.path("hosts"), "web=web.test").unwrap();
    fs::write(office.path("passphrase"), " correct \\horse\r\n").unwrap();
    assert_says(&enrol(&office, &["--force", "--passphrase"], 0), "web: is enrolled already");
    let admin = hk_evidence::Admin::open(&office.path("admin")).unwrap();
    let root_key =
        |name| admin.host_folder(&admin.find_host(Some(name)).unwrap().id()).join("root.key");
    assert!(fs::read_to_string(root_key("web")).unwrap().contains("WRAPPED KEY"));
    assert!(fs::read_to_string(root_key("db")).unwrap().contains("ENCRYPTED PRIVATE KEY"));
    let mut replace = office.hkctl(&["provision", "--disk", "new.img", "--size", "8M"]);
    replace.0.env("HKCTL_PASSPHRASE_FILE", "passphrase");
    // The old disk is used below, so the folder gets its TLS key back.
    let before = admin.find_host(Some("db")).unwrap();
    replace.arg("--continue").arg(disk("db")).ok();
    admin.add_host(&before).unwrap();
    assert_eq!(listed(), "web=web.test\ndb=db.test\nmail=mail.test\n");
    for name in ["web", "db", "mail"] {
        let host = Simulated::start(&disk(name));
        host.mark(0..2);
        assert_eq!(office.status(&host, 0)["host"], name);
        assert_eq!(office.markers(&host), [0, 1]);
    }
}
