//! Every command gives the same answer from a live host, its disk, an archive and a bundle.

use hk_system_tests::Hkctl;

use crate::hostile::BOOT;
use crate::readings::Readings;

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
