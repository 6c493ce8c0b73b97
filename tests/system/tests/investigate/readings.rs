//! What each investigating command prints for one source.

use std::fs;

use hk_system_tests::machine::{files, root};
use hk_system_tests::{Hkctl, must, scratch};

use crate::readers::section;

/// What each command says of some processes that have ended.
pub struct Readings {
    pub ancestor: String,
    pub outputs: Vec<(&'static str, Vec<u8>)>,
}

impl Readings {
    /// `hkctl` adds the source to a command.
    pub fn take(ancestor: &str, hkctl: impl Fn(&[&str]) -> Hkctl) -> Self {
        let command = |words: &[&str]| hkctl(words).args(&["--subtree", ancestor]);
        let table = scratch("table");
        command(&["export"]).arg("--parquet").arg(&table).ok();
        let parquet =
            must(files::walk(&table)).iter().flat_map(|file| must(fs::read(file))).collect();
        // The rest of the page is about the whole log, which grows.
        let page = command(&["report", "--trace", "/var/log/app.log"]).ok();
        let page = ["graph", "steps", "timeline", "tree"].map(|id| section(&page, id)).concat();
        let rules = root().join("hkctl/detect/rules");
        let outputs = vec![
            ("audit", command(&["log", "--format", "audit"]).ok().into()),
            ("tree", command(&["tree"]).ok().into()),
            ("trace", command(&["trace", "/var/log/app.log"]).ok().into()),
            ("detect", command(&["detect"]).arg("--rules").arg(rules).ok().into()),
            ("report", page.into()),
            ("export", parquet),
        ];
        Self { ancestor: ancestor.into(), outputs }
    }
}
