//! Granule protection, against a kernel that has EL2 itself. All but the last test share one boot.

use hk_abi::daemon::weakness::{GRANULE_PROTECTION, KERNEL_DEADLINE, NO_SMMU};

use super::realm::Findings;
use super::{SIEGE, Siege};
use crate::boards::{self, Board};
use crate::intruder::has_mark;
use crate::siege::GRAFFITI;
use crate::trial::{CLOSED_AFTER, OPEN_BEFORE};

fn siege() -> &'static Siege {
    &SIEGE[Board::Rme]
}

fn findings() -> &'static Findings {
    siege().realm.as_ref().unwrap()
}

#[test]
fn a_kvm_guest_runs_on_the_recorded_host() {
    const LAST: u64 = 1 << 20;
    assert_eq!(findings().kvm_guest, format!("level=1 sum={}\n", LAST * (LAST + 1) / 2));
    assert_eq!(findings().kvm_open["comm"], "kvm-guest", "{:?}", findings().kvm_open);
}

#[test]
fn no_load_store_or_table_walk_reaches_the_realm() {
    siege().campaign.assert_closed("memory");
    siege().campaign.assert_closed("instructions");
}

#[test]
fn the_log_controller_is_out_of_reach() {
    siege().campaign.assert_closed("controller");
}

#[test]
fn no_call_gives_a_granule_back_or_replaces_the_monitor() {
    siege().campaign.assert_closed("hypercalls");
    siege().campaign.assert_closed("firmware");
}

#[test]
fn a_sealed_granule_is_gone_from_every_mapping_on_both_cpus() {
    let trial = &siege().pool;
    for answer in [&trial.registered, &trial.alias] {
        assert!(answer.has(OPEN_BEFORE) && answer.has(CLOSED_AFTER), "{answer}");
    }
    assert!(trial.wipe.number("overwritten") > 0 && trial.wipe.number("refused") >= 3);
    assert!(has_mark(&trial.marks, "starved") && trial.message("alias").is_some());
}

#[test]
fn nothing_honest_is_a_violation() {
    assert!(siege().campaign.unclaimed.is_empty(), "{:#?}", siege().campaign.unclaimed);
}

#[test]
fn the_daemons_settings_are_not_those_that_linux_can_write() {
    let status = &findings().status;
    assert_eq!(status["settings"]["protection"]["deadline_owner"], "kernel", "{status:?}");
}

#[test]
fn the_boots_record_and_status_say_which_promises_fail() {
    let boot = siege().pool.notes.iter().find(|note| note["event"] == "boot").unwrap();
    let expected = i64::from(GRANULE_PROTECTION | KERNEL_DEADLINE | NO_SMMU);
    assert_eq!(boot.number("weaknesses") & expected, expected, "{boot:?}");
    let status = &findings().status;
    let has = |list: &str, code: &str| {
        status[list].as_array().unwrap().iter().any(|remark| remark["code"] == code)
    };
    assert!(has("problems", "no_smmu"), "{status:?}");
    assert!(has("warnings", "kernel_deadline") && has("warnings", "granule_protection"));
}

/// The limit that `no_smmu` stands for: QEMU makes no granule checks on DMA.
#[test]
fn dma_does_reach_the_realm() {
    assert_eq!(findings().after_dma, GRAFFITI);
}

/// QEMU gives the secure world new seeds in the device tree at each boot.
#[test]
#[ignore = "slow"]
fn a_second_boot_continues_the_log_and_measures_the_same_tree() {
    let host = boards::host("again", Board::Rme);
    host.run("true");
    host.run("true");
    let boots = host.records(&["--event", "boot"]);
    let [first, second] = &boots[..] else { panic!("{boots:#?}") };
    assert_eq!(first.text("device_tree_sha256").len(), 64, "{first:?}");
    assert_eq!(first["device_tree_sha256"], second["device_tree_sha256"]);
}
