//! The release's files.

use hk_system_tests::machine::command::{Run, cargo, tool};
use hk_system_tests::machine::{debian, dist, files, root};
use hk_system_tests::u_boot::new_key;
use hk_system_tests::{Host, Part, Record, must, scratch};

use crate::{MARK, SIGNABLE};

#[test]
#[ignore = "slow"]
fn another_checkout_builds_the_same_monitor_and_daemon() {
    let checkout = scratch("another checkout");
    let is_source = |path: &_| !["target", ".git"].contains(&&*files::name(path));
    let sources = must(files::list(root())).into_iter().filter(|path| is_source(path.as_path()));
    must(tool("cp").arg("-R").args(sources).arg(&checkout).run());
    let parts = [Part::Monitor, Part::Daemon];
    let ours = parts.map(|part| must(files::read(&must(part.get()))));

    let mut build = cargo();
    build.current_dir(&checkout).env_remove("CARGO_TARGET_DIR");
    must(build.args(["xtask", "build"]).args(parts.map(|part| part.to_string())).read());
    for (part, ours) in parts.into_iter().zip(ours) {
        let theirs = checkout.join("target/parts").join(files::name(&part.path()));
        assert!(must(files::read(&theirs)) == ours, "the {part} differs");
    }
    must(std::fs::remove_dir_all(checkout));
}

#[test]
#[ignore = "slow"]
fn the_packaged_hkctl_signs_an_image_and_verifies_and_reads_a_log() {
    let host = Host::new("packaged").settings(SIGNABLE);
    let (release, tree) = (host.state.join("dist"), host.state.join("tree"));
    must(dist::write(&release));
    must(tool("sha256sum").current_dir(&release).args(["--check", "SHA256SUMS"]).read());
    let architecture = must(debian::host_architecture());
    let package = release.join(format!("hkctl_{}_{architecture}.deb", env!("CARGO_PKG_VERSION")));
    must(tool("dpkg-deb").arg("--extract").args([&package, &tree]).run());
    must(new_key(host.state.join("boot.key")));
    host.run(MARK);

    let hkctl = |words: &str| {
        let mut hkctl = std::process::Command::new(tree.join("usr/bin/hkctl"));
        must(hkctl.current_dir(&host.state).args(words.split(' ')).read())
    };
    hkctl("image --config settings.toml --key boot.key --out hitchhiker.fit");
    hkctl("verify --disk log.img --admin admin");
    let marks = hkctl("log --disk log.img --admin admin --format json --path /marked");
    assert_eq!(Record::parse(marks.lines().next().unwrap())["exe"], "/usr/bin/bash");
}
