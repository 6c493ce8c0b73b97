//! The whole reader on a stranger's file: however it is changed, nothing false passes as verified.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use hk_evidence::{Segment, Selection, Trust};

use crate::{Seeds, released};

struct Original {
    bytes: Vec<u8>,
    trust: Trust,
    runs: HashMap<u64, Vec<u8>>,
}

static ORIGINAL: LazyLock<Original> = LazyLock::new(|| {
    let folder = released::unpack();
    let (bundle, trust) = (folder.path().join("bundle"), released::trust(folder.path()));
    let segments = read(&bundle, &trust).unwrap();
    let runs = segments.into_iter().map(|segment| (segment.header.index, segment.run)).collect();
    Original { bytes: fs::read(bundle).unwrap(), trust, runs }
});

fn read(bundle: &Path, trust: &Trust) -> anyhow::Result<Vec<Segment>> {
    let mut log = released::open(bundle, trust.clone())?;
    log.verify(|_| ())?;
    let mut reader = log.read(Selection::default());
    std::iter::from_fn(|| reader.next_segment().transpose()).collect()
}

pub fn check(bytes: &[u8]) {
    let bundle = tempfile::NamedTempFile::new().unwrap();
    fs::write(&bundle, bytes).unwrap();
    for segment in read(bundle.path(), &ORIGINAL.trust).unwrap_or_default() {
        assert!(!segment.verified || ORIGINAL.runs[&segment.header.index] == segment.run);
    }
}

pub fn seeds() -> Seeds {
    vec![ORIGINAL.bytes.clone()]
}
