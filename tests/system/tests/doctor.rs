//! `hkctl doctor` as a command. The `hk-setup` crate tests its answers.

use hk_system_tests::{Hkctl, Record, must};
use xtask::debian::Kernel;

#[test]
fn the_exit_status_gives_the_verdict() {
    let trees = must(Kernel::fetch()).device_trees();
    let doctor = |name: &str| Hkctl::new(&["doctor", "--device-tree"]).arg(trees.join(name));
    assert!(doctor("xilinx/zynqmp-zcu102-rev1.0.dtb").ok().contains("without protection from DMA"));
    let settings = doctor("xilinx/zynqmp-zcu102-rev1.0.dtb").arg("--suggest").ok();
    assert!(settings.contains("\nallow_no_smmu = true\n"));
    let refusal = doctor("allwinner/sun50i-a64-pine64.dtb").arg("--suggest").exits(3);
    assert!(refusal.stdout.is_empty() && refusal.stderr.contains("no controller"));
    assert!(refusal.stderr.contains("docs/recorder.md"));
    let ran = doctor("broadcom/bcm2837-rpi-3-b.dtb").args(&["--format", "json"]).exits(3);
    assert_eq!(Record::parse(&ran.stdout)["verdict"], "unsuitable");
    assert!(doctor("none.dtb").exits(2).stderr.contains("none.dtb"));
}
