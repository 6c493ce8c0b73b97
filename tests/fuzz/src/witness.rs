//! A cosigned checkpoint, and a policy that says which witnesses count.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use hk_evidence::witness::{Cosigned, Policy};

use crate::Seeds;

const NOTE: &[u8] = include_bytes!("../../system/tests/store/released/format-1.cosigned");
const POLICY: &[u8] = include_bytes!("../../system/tests/store/released/format-1.policy");

static REAL: LazyLock<(Cosigned, Policy)> =
    LazyLock::new(|| (read(NOTE, Cosigned::read).unwrap(), read(POLICY, Policy::read).unwrap()));

fn read<T>(bytes: &[u8], parse: fn(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    parse(file.path())
}

pub fn check(bytes: &[u8]) {
    let (real, policy) = &*REAL;
    if let Ok(note) = read(bytes, Cosigned::read) {
        let text = note.to_string();
        assert_eq!(read(text.as_bytes(), Cosigned::read).unwrap().to_string(), text);
        if let Ok(Some(_)) = policy.witnesses[0].key.find(&note.note, &note) {
            assert_eq!((note.host, note.checkpoint.mark), (real.host, real.checkpoint.mark));
        }
    }
    if let Ok(policy) = read(bytes, Policy::read) {
        let quorum = |time| policy.quorum_time(&vec![time; policy.witnesses.len()]);
        assert_eq!((quorum(None), quorum(Some(1))), (None, Some(1)));
    }
}

pub fn seeds() -> Seeds {
    let grouped = String::from_utf8_lossy(POLICY).replace("quorum w", "group g any w\nquorum g");
    vec![NOTE.into(), POLICY.into(), grouped.into()]
}
