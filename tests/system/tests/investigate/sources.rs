//! Every command gives the same answer from a live host, its disk, an archive and a bundle.

use std::fs;

use hk_system_tests::machine::{files, root};
use hk_system_tests::{Hkctl, must, scratch};

use crate::hostile::BOOT;
use crate::readers::section;

/// What each command says of some processes that have ended.
pub struct Readings {
    ancestor: String,
    outputs: Vec<(&'static str, Vec<u8>)>,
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

#[test]
fn a_disk_an_archive_and_a_bundle_read_as_the_live_host_did() {
    let (host, live) = &*BOOT;
    let [archive, bundle] = ["archive", "bundle"].map(|name| host.state.join(name));
    host.hkctl(&["fetch"]).arg("--archive").arg(&archive).ok();
    host.hkctl(&["evidence"]).arg("--out").arg(&bundle).ok();
    for (flag, path) in [("--disk", host.log()), ("--archive", archive), ("--bundle", bundle)] {
        let hkctl = |words: &[&str]| {
            Hkctl::new(words).arg(flag).arg(&path).arg("--admin").arg(host.admin())
        };
        let later = Readings::take(&live.ancestor, hkctl);
        for ((name, expected), (_, output)) in live.outputs.iter().zip(&later.outputs) {
            let [was, is] = [expected, output].map(|bytes| String::from_utf8_lossy(bytes));
            assert!(!output.is_empty() && output == expected, "{name} {flag}:\n{was}\n{is}");
        }
    }
}
