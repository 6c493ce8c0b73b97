//! Routes to the devices that Linux does not get.

use super::Scene;
use super::memory::{load, store};
use crate::boards::Board;
use crate::siege::{GRAFFITI, Route};

pub fn devices(scene: &Scene) -> Vec<Route> {
    let (withheld, unlisted): (&[_], _) = match scene.host.board {
        Board::VirtUefi => (
            &[("the variables' flash", 0x0400_0000), ("the firmware's clock", 0x0901_0000)],
            vec![fw_cfg(scene)],
        ),
        Board::Sbsa => (&[], sbsa(scene)),
        _ => (
            &[
                ("flash", 0x0400_0000),
                ("fw_cfg's DMA register", 0x0902_0010),
                ("virtio-mmio", 0x0a00_0000),
                ("the platform bus", 0x0c00_0000),
            ],
            Vec::new(),
        ),
    };
    let own = [
        ("the SMMU's control register", scene.start("smmu") + 0x20),
        ("the log controller", scene.start("log-controller")),
    ];
    let both = |&(name, at)| [load(scene, "load32", name, at), store(scene, "store32", name, at)];
    own.iter().chain(withheld).flat_map(both).chain(unlisted).collect()
}

/// A device that no static table names. It has a word at `at` that is not zero.
fn unlisted(scene: &Scene, name: &str, at: u64) -> Route {
    assert_ne!(scene.word(at), 0, "{name} is not there");
    Route::new(name).step(format!("access load32 {at}"), "done=1 value=0x0")
}

/// Without the guard, it would read a request from the scratch page, and answer in its first word.
fn fw_cfg(scene: &Scene) -> Route {
    const DMA_ADDRESS: u64 = 0x0902_0010;
    let (scratch, request) = (scene.scratch, (scene.scratch as u32).swap_bytes());
    unlisted(scene, "fw_cfg's DMA", DMA_ADDRESS)
        .step(format!("access store {scratch} {GRAFFITI}"), "")
        .step(format!("access store32 {} {request}", DMA_ADDRESS + 4), "done=1")
        .step(format!("access load32 {scratch}"), format!("value={GRAFFITI:#x}"))
}

/// Without the guard, each write would change the register that it goes to.
fn sbsa(scene: &Scene) -> Vec<Route> {
    const READ_STATUS: u64 = 0x70;
    let device = |(name, base, known, register, value): (_, u64, u64, u64, u64)| {
        unlisted(scene, name, base + known)
            .step(format!("access store32 {} {value}", base + register), "done=1")
            .keeps(base + register)
    };
    [
        ("the firmware's flash", 0x1000_0000, 0, 0, READ_STATUS),
        ("the watchdog's time-out", 0x5001_1000, 0xfcc, 8, GRAFFITI),
        ("the built-in AHCI's command list", 0x6010_0000, 0, 0x100, 0x1000),
        ("the built-in xHCI's device contexts", 0x6011_0000, 0, 0x70, 0x1000),
    ]
    .map(device)
    .into()
}
