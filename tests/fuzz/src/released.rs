//! A real log for seeds: the one that the suite `store` keeps of the released formats.

use std::path::Path;
use std::process::Command;

use hk_evidence::{Bundle, Log, Trust, keyfile};
use tempfile::TempDir;

const TARBALL: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../system/tests/store/released/format-1.tar.gz");

pub fn unpack() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    let tar = Command::new("tar").args(["-xf", TARBALL]).current_dir(&folder).status();
    assert!(tar.unwrap().success());
    folder
}

pub fn trust(folder: &Path) -> Trust {
    let public_key = keyfile::read_public(&folder.join("host.pub")).unwrap();
    Trust { public_key: Some(public_key), ..Trust::default() }
}

pub fn open(bundle: &Path, trust: Trust) -> anyhow::Result<Log> {
    Log::open(Box::new(Bundle::open(bundle)?), trust)
}
