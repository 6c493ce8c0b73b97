//! The boot chain: the locked U-Boot, other firmware and boards, and a whole Debian system.

mod boards;
mod disk;
mod firmware;
mod install;
mod locked;

use hk_system_tests::{Host, Record};

/// Whether the boot record names this [weakness](hk_abi::daemon::weakness).
fn has(boot: &Record, weakness: u32) -> bool {
    boot.number("weaknesses") & i64::from(weakness) != 0
}

/// A script that leaves a record for [`recorded_boot`] to find.
const MARK: &str = "test ! -e /marked";

/// The boot record of the host's one boot, in which it ran [`MARK`].
#[track_caller]
fn recorded_boot(host: &Host) -> Record {
    assert_ne!(host.count(&["--path", "/marked"]), 0, "the mark is not in the log");
    let [boot] = host.records(&["--event", "boot"]).try_into().unwrap();
    boot
}
