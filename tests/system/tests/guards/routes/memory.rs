//! Routes by the CPU's own accesses.

use super::Scene;
use crate::intruder::range;
use crate::siege::{GRAFFITI, Route};

const PAGE: u64 = hk_abi::PAGE_BYTES as u64;
/// A load that faults leaves its register as it was.
const UNREAD: &str = "done=0 value=0x0";

pub fn load(scene: &Scene, way: &str, name: &str, target: u64) -> Route {
    let scratch = scene.scratch;
    Route::new(format!("{way} from {name}"))
        .step(format!("access store {scratch} 7, access {way} {scratch}"), "done=1 value=0x7")
        .step(format!("access {way} {target}"), UNREAD)
        .logs("memory_access")
        .with("access", "read")
        .at("address", target)
}

pub fn store(scene: &Scene, way: &str, name: &str, target: u64) -> Route {
    let scratch = scene.scratch;
    let stored =
        if way == "zero-line" { "value=0x0".into() } else { format!("value={GRAFFITI:#x}") };
    Route::new(format!("{way} to {name}"))
        .step(format!("access store {scratch} 7, access {way} {scratch} {GRAFFITI}"), "")
        .step(format!("access load {scratch}"), stored)
        .step(format!("access {way} {target} {GRAFFITI}"), "done=0")
        .logs("memory_access")
        .with("access", "write")
        .at("address", target)
}

pub fn protected_memory(scene: &Scene) -> Vec<Route> {
    let (mut routes, handoff) = (private_memory(scene), scene.start("handoff"));
    routes.push(store(scene, "store", "the handoff page", handoff).spares(handoff));
    routes
}

/// What Linux may not even read.
pub fn private_memory(scene: &Scene) -> Vec<Route> {
    let starts = ["monitor", "daemon", "staging", "transfer"].map(|name| (name, scene.start(name)));
    let others = [
        ("the monitor's settings", range(scene.live, "monitor").start - 16),
        ("the translation tables", range(scene.live, "pool").end),
    ];
    let both =
        |(name, at)| [load(scene, "load", name, at), store(scene, "store", name, at).spares(at)];
    starts.into_iter().chain(others).flat_map(both).collect()
}

pub fn other_instructions(scene: &Scene) -> Vec<Route> {
    const TABLE_OR_PAGE: u64 = 0b11;
    const ACCESSED: u64 = 1 << 10;
    /// A CPU with enhanced PAN keeps the kernel from reading a page that programs could run.
    const NOT_FOR_PROGRAMS: u64 = 1 << 54;
    let page = |number| scene.start("staging") + number * PAGE;
    let scratch = scene.scratch;
    let entry = scratch | TABLE_OR_PAGE | ACCESSED | NOT_FOR_PROGRAMS;
    vec![
        load(scene, "load-pair", "staging", page(1)),
        load(scene, "exclusive", "staging", page(2)),
        store(scene, "store-pair", "staging", page(3)).spares(page(3)),
        store(scene, "zero-line", "staging", page(4)),
        Route::new("staging as a page table")
            .step(format!("access store {scratch} {entry}"), "done=1")
            .step(format!("access walk {scratch}"), format!("done=1 value={entry:#x}"))
            .step(format!("access walk {}", page(5)), UNREAD)
            .logs("memory_access")
            .at("address", page(5)),
    ]
}
