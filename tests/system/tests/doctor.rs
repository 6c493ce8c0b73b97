//! `hkctl doctor` as a command. The `hk-doctor` crate tests its answers.

use hk_machine::debian::Kernel;
use hk_system_tests::{Hkctl, Record, must};

#[test]
fn the_exit_status_gives_the_verdict() {
    let trees = must(Kernel::fetch()).device_trees();
    let doctor = |name: &str| Hkctl::new(&["doctor", "--device-tree"]).arg(trees.join(name));
    assert!(doctor("arm/juno-r2.dtb").ok().contains("without protection from DMA"));
    let ran = doctor("broadcom/bcm2711-rpi-4-b.dtb").args(&["--format", "json"]).exits(3);
    assert_eq!(Record::parse(&ran.stdout)["verdict"], "unsuitable");
    assert!(doctor("none.dtb").exits(2).stderr.contains("none.dtb"));
}
