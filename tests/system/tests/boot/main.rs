//! The boot chain: the locked U-Boot, other firmware and boards, and whole Debian systems.

mod boards;
mod debian;
mod kit;
mod locked;
mod release;
mod unrecorded;
mod upgrades;

use hk_system_tests::{Hkctl, Host, Live, Record};

/// The least that a signed image's settings must say.
const SIGNABLE: &str =
    "store.when_full = 'block'\ndisk.controller = '00:04.0'\nboot.host_id = 'any'";
/// What a loader prints before it gives up control.
const HANDOVER: &str = "Starting kernel";
/// What the monitor prints when it will not go on without a log.
const NO_LINUX: &str = "Linux is not started";

/// Settings that would let Linux start without a log.
fn lenient(version: u32) -> String {
    format!("{SIGNABLE}\nboot.require_log = false\nboot.image_version = {version}\n")
}

/// `hkctl WORDS…`, over the network.
fn remote(host: &Host, live: &Live, words: &[&str]) -> Hkctl {
    Hkctl::new(words).args(&["--host", &live.address(), "--admin"]).arg(host.admin())
}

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
