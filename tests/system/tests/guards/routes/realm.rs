//! The routes on the board `rme`, and what else only that board is asked.
//!
//! A refused access faults in Linux, so the monitor cannot log it.

use hk_abi::linux::{Call, SETTINGS_OFFSET};
use hk_system_tests::Record;

use super::{CPU_OFFLINE, CPU_ONLINE, Group, Scene, calls, memory};
use crate::intruder::{ask, range};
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
    pub kvm_guest: String,
    pub kvm_open: Record,
    /// Made after Linux has overwritten the settings in its hand-off.
    pub status: Record,
    /// A word of the staging ring, after a device was told to write there.
    pub after_dma: u64,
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
