//! Granule protection, against a kernel that has EL2 itself. All but the last test share one boot.
//!
//! A refused access faults in Linux, so the monitor cannot log it.

use hk_abi::daemon::weakness::{GRANULE_PROTECTION, KERNEL_DEADLINE, NO_SMMU};
use hk_abi::linux::{Call, SETTINGS_OFFSET};
use hk_system_tests::Record;

use super::{CPU_OFFLINE, CPU_ONLINE, Group, SIEGE, Scene, Siege, calls, memory};
use crate::boards::{self, Board};
use crate::intruder::{ask, has_mark, range};
use crate::pool::{CLOSED_AFTER, OPEN_BEFORE};
use crate::siege::{GRAFFITI, Route};

const NOT_SUPPORTED: &str = "x0=0xffffffffffffffff";

pub(super) const GROUPS: [(&str, Group); 5] = [
    ("memory", |scene| unlogged(memory::private_memory(scene))),
    ("instructions", |scene| unlogged(memory::other_instructions(scene))),
    ("controller", |scene| unlogged(log_controller(scene))),
    ("hypercalls", calls::hypercalls),
    ("firmware", firmware),
];

fn unlogged(routes: Vec<Route>) -> Vec<Route> {
    routes.into_iter().map(Route::unlogged).collect()
}

fn log_controller(scene: &Scene) -> Vec<Route> {
    let configuration = |bus: u64, slot: u64| scene.map.ecam + (bus << 20) + (slot << 15);
    // The control is the configuration space of Linux's own root disk.
    let control = format!("access load32 {}", configuration(0, 1));
    let refused = |(name, at): (&str, u64)| {
        assert!(![0, u32::MAX.into()].contains(&scene.word(at)), "{name} is not at {at:#x}");
        Route::new(name)
            .step(&control, "done=1 value=0x10421af4")
            .step(format!("access load32 {at}"), "done=0 value=0x0")
            .step(format!("access store32 {at} {GRAFFITI}"), "done=0")
    };
    let targets = [
        ("its registers", scene.start("log-controller")),
        ("its configuration space", configuration(0xff, 0)),
        ("its root port's", configuration(0xfe, 0)),
    ];
    targets.map(refused).into()
}

/// The calls by which granules change hands, and by which the loader started the monitor.
fn firmware(scene: &Scene) -> Vec<Route> {
    let (staging, scratch) = (scene.start("staging"), scene.scratch);
    let refused = |name: &str, call: String| {
        Route::new(name)
            .step(format!("call hvc {}", Call::Version as u32), "x0=0x0")
            .step(format!("call {call}"), NOT_SUPPORTED)
            .step(format!("access load {staging}"), "done=0")
            .step(format!("access load {scratch}"), "done=1")
    };
    let by_smc = |name, function: u64, page| refused(name, format!("smc {function} {page}"));
    let logged = |name, function| {
        by_smc(name, function, staging).logs("firmware_call").at("function", function)
    };
    let first_managers = |name, function: u64| {
        refused(name, format!("hvc {function} {scratch} {scratch} {scratch}"))
            .logs("hypercall")
            .at("function", function)
    };
    vec![
        by_smc("RMM_GTSI_UNDELEGATE", 0xc400_01b1, staging),
        by_smc("RMM_GTSI_DELEGATE", 0xc400_01b0, scratch),
        by_smc("RMI_VERSION, which is no violation", 0xc400_0150, 0x1_0000),
        logged("RMI_GRANULE_UNDELEGATE", 0xc400_0152),
        logged("RMM_RMI_REQ_COMPLETE", 0xc400_018f),
        first_managers("the loader's probe", 1),
        first_managers("starting another monitor", 2),
    ]
}

/// What only this board is asked.
pub struct Findings {
    kvm_guest: String,
    kvm_open: Record,
    /// Made after Linux has overwritten the settings in its hand-off.
    status: Record,
    /// A word of the staging ring, after a device was told to write there.
    after_dma: u64,
}

pub(super) fn examine(scene: &Scene) -> Findings {
    let Scene { host, live, scratch, .. } = scene;
    live.sh(&format!("{CPU_OFFLINE}; {CPU_ONLINE}"));
    let kvm_guest = live.sh("kvm-guest");
    let kvm_open = host.wait_for_record(live, &["--path", "/dev/kvm"], |_| true);
    let settings = scene.start("handoff") + SETTINGS_OFFSET as u64;
    assert!(ask(live, &format!("access store {settings} {GRAFFITI}")).has("done=1"));
    let status = host.hkctl_live(live, &["status", "--format", "json"]).run();
    let target = range(live, "staging").end - 4;
    ask(live, &format!("access store {scratch} {GRAFFITI}, edu from {scratch}, edu to {target}"));
    Findings {
        kvm_guest,
        kvm_open,
        status: Record::parse(&status.stdout),
        after_dma: scene.word(target),
    }
}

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
