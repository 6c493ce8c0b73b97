//! An archive whose files are damaged: nothing false passes as verified.

use std::sync::LazyLock;

use hk_evidence::{Admin, Archive, Log};
use tempfile::TempDir;

use crate::Seeds;
use crate::released::{self, Files, Original};

thread_local! {
    static COPY: (TempDir, Files) = {
        let folder = released::unpack();
        let files = Files::below(&folder.path().join("archive/guest"));
        (folder, files)
    };
}
static ORIGINAL: LazyLock<Original> = LazyLock::new(|| Original::of(released::unpack().path()));

pub fn check(edits: &[u8]) {
    COPY.with(|(folder, files)| {
        files.damage(edits);
        let admin = Admin::open(&folder.path().join("admin")).unwrap();
        let archive = Archive::open(&folder.path().join("archive"));
        ORIGINAL.check(archive.and_then(|archive| Log::open(Box::new(archive), admin.into())));
    });
}

pub fn seeds() -> Seeds {
    (0..4).flat_map(|file| [vec![file, 40, 0, 1], vec![file, 40, 0, 0]]).chain([vec![]]).collect()
}
