//! The whole reader on a stranger's file: however it is changed, nothing false passes as verified.

use std::fs;
use std::sync::LazyLock;

use crate::Seeds;
use crate::released::{self, Original};

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| Original::of(released::unpack().path()));

pub fn check(bytes: &[u8]) {
    let bundle = tempfile::NamedTempFile::new().unwrap();
    fs::write(&bundle, bytes).unwrap();
    ORIGINAL.check(released::open(bundle.path(), ORIGINAL.trust.clone()));
}

pub fn seeds() -> Seeds {
    vec![fs::read(released::unpack().path().join("bundle")).unwrap()]
}
