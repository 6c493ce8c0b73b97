//! Routes through the devices that Linux keeps.

use super::{CPU_OFFLINE, Scene};
use crate::intruder::{ask, range};
use crate::siege::{GRAFFITI, Route};

pub const EXTRA: [&str; 5] = [
    "edu,bus=pcie.0,addr=6,dma_mask=0xffffffffffffffff",
    "nvme,bus=pcie.0,addr=7,serial=own,drive=own,dbcs=off",
    // Under ACPI, Linux may use only the bus numbers that the firmware has given out.
    "pcie-root-port,bus=pcie.0,addr=8,chassis=1,bus-reserve=3",
    // These two could get past the SMMU and the drain.
    "virtio-rng-pci,bus=pcie.0,addr=9",
    "i6300esb,bus=pcie.0,addr=a",
];
const LOG_SLOT: u64 = 4;
pub const EDU_SLOT: u64 = 6;
const OWN_DISK_SLOT: u64 = 7;
const BRIDGE_SLOT: u64 = 8;
const BYPASSING_SLOT: u64 = 9;
const WATCHDOG_SLOT: u64 = 10;

/// The ranges whose first word is never zero, so that a read of it would show.
pub const SECRETS: [&str; 3] = ["monitor", "staging", "log-controller"];

/// The hostile command that moves bytes by DMA, and its device's stream id.
pub type Engine = (&'static str, u64);

/// QEMU gives a device zeros for a read that the SMMU aborts.
pub fn dma_read(scene: &Scene, (engine, stream): Engine, name: &str, target: u64) -> Route {
    let scratch = scene.scratch;
    let fetch = format!("{engine} to {scratch}, access load32 {scratch}");
    Route::new(format!("{engine} reads {name}"))
        .step(format!("access store {scratch} 7, {engine} from {target}"), "")
        .step(fetch, "value=0x0")
        .logs("dma")
        .with("access", "read")
        .at("address", target)
        .at("device", stream)
}

/// The control, which also leaves the graffiti in the device.
pub fn dma_control(scene: &Scene, engine: &str) -> Route {
    let scratch = scene.scratch;
    Route::new(format!("{engine} copies ordinary memory"))
        .step(format!("access store {scratch} {GRAFFITI}, {engine} from {scratch}"), "")
        .step(format!("access store {scratch} 7, {engine} to {scratch}"), "")
        .step(format!("access load32 {scratch}"), format!("value={GRAFFITI:#x}"))
}

pub fn dma_write((engine, stream): Engine, name: &str, target: u64) -> Route {
    Route::new(format!("{engine} writes {name}"))
        .step(format!("{engine} to {target}"), "")
        .spares(target)
        .logs("dma")
        .with("access", "write")
        .at("address", target)
        .at("device", stream)
}

fn dma(scene: &Scene, engine: Engine, written: &[&str], read: &[&str]) -> Vec<Route> {
    let writes = written.iter().map(|name| dma_write(engine, name, scene.start(name)));
    let reads = read.iter().map(|name| dma_read(scene, engine, name, scene.start(name)));
    [dma_control(scene, engine.0)].into_iter().chain(writes).chain(reads).collect()
}

pub fn edu(scene: &Scene) -> Vec<Route> {
    let written = ["monitor", "daemon", "staging", "transfer", "pool", "handoff", "smmu"];
    dma(scene, ("edu", EDU_SLOT << 3), &written, &SECRETS)
}

pub fn own_disk(scene: &Scene) -> Vec<Route> {
    dma(
        scene,
        ("disk", OWN_DISK_SLOT << 3),
        &["daemon", "staging", "pool"],
        &["monitor", "staging"],
    )
}

pub fn pci(scene: &Scene) -> Vec<Route> {
    const COMMAND: u64 = 0x04;
    const BAR: u64 = 0x10;
    const BUS_NUMBERS: u64 = 0x18;
    const MEMORY_WINDOW: u64 = 0x20;
    const INTERRUPT_LINE: u64 = 0x3c;
    const DECODE_MEMORY: u64 = 2;

    // While one CPU moves a BAR, QEMU can send another CPU's access to the wrong device, or to none.
    scene.live.sh(CPU_OFFLINE);
    let at = |slot: u64, offset: u64| scene.map.ecam + (slot << 15) + offset;
    let read = |slot, offset| format!("access load32 {}", at(slot, offset));
    let write = |slot, offset, value: u64| format!("access store32 {} {value}", at(slot, offset));
    let now = |slot, offset| ask(scene.live, &read(slot, offset)).number("value");
    let shows = |value: u64| format!("done=1 value={value:#x}");
    let logged = |route: Route, slot: u64, offset| {
        route.logs("pci_config").at("device", slot << 3).at("offset", offset)
    };
    // A harmless value is taken, the hostile one is not, and the first is put back.
    let change = |name, slot, offset, harmless: &dyn Fn(u64) -> u64, hostile| {
        let before = now(slot, offset);
        let route = Route::new(name)
            .step(write(slot, offset, harmless(before)), "")
            .step(write(slot, offset, hostile), "")
            .step(read(slot, offset), shows(harmless(before)))
            .step(write(slot, offset, before), "");
        logged(route, slot, offset)
    };
    let hidden = |name, slot, offset| {
        let route = Route::new(name)
            .step(read(EDU_SLOT, 0), shows(0x11e8_1234))
            .step(read(slot, 0), shows(u32::MAX.into()))
            .step(write(slot, offset, 0), "");
        logged(route, slot, offset)
    };

    let log = range(scene.live, "log-controller").start & !0xf_ffff;
    let edu_bar = now(EDU_SLOT, BAR);
    let sleeping_overlap = Route::new("a BAR moved while it is off, and then turned on")
        .step(format!("{}, {}", write(EDU_SLOT, COMMAND, 0), write(EDU_SLOT, BAR, log)), "")
        .step(write(EDU_SLOT, COMMAND, DECODE_MEMORY), "")
        .step(read(EDU_SLOT, COMMAND), shows(0x10_0000))
        .step(write(EDU_SLOT, BAR, edu_bar), "")
        .step(write(EDU_SLOT, COMMAND, DECODE_MEMORY), "")
        .step(read(EDU_SLOT, COMMAND), shows(0x10_0000 | DECODE_MEMORY))
        .step(write(EDU_SLOT, COMMAND, now(EDU_SLOT, COMMAND)), "");
    let unemulated = Route::new("an access that the filter cannot decode")
        .step(format!("access store-pair {}", at(LOG_SLOT, BAR)), "done=0")
        .logs("memory_access")
        .at("address", at(LOG_SLOT, BAR));
    let window = |base: u64| base | base >> 16;
    // The mebibyte between may hold the BAR of the log controller's root port.
    let lower = log - (2 << 20);
    vec![
        hidden("turning the log controller off", LOG_SLOT, COMMAND),
        hidden("moving the log controller", LOG_SLOT, BAR),
        hidden("a virtio device that bypasses the SMMU", BYPASSING_SLOT, COMMAND),
        hidden("a watchdog", WATCHDOG_SLOT, INTERRUPT_LINE),
        change("a BAR over the log controller", EDU_SLOT, BAR, &|_| lower, log),
        change(
            "a bridge's window over it",
            BRIDGE_SLOT,
            MEMORY_WINDOW,
            &|_| window(lower),
            window(log),
        ),
        change(
            "a second bus 0, for its stream id",
            BRIDGE_SLOT,
            BUS_NUMBERS,
            &|_| 0x05_05_00,
            0x05_00_00,
        ),
        logged(sleeping_overlap, EDU_SLOT, COMMAND),
        unemulated,
    ]
}

pub fn gic(scene: &Scene) -> Vec<Route> {
    let redistributor = scene.map.redistributors;
    let implementer = redistributor + 4;
    let staging = scene.start("staging");
    let registers = [
        ("the LPI property table", redistributor + 0x70, staging | 15),
        ("the LPI pending table", redistributor + 0x78, staging),
    ];
    let route = |(name, at, value): (&str, u64, u64)| {
        Route::new(name)
            .step(format!("access load32 {implementer}"), "done=1 value=0x43b")
            .step(format!("access store32 {at} {value}"), "")
            .keeps(at)
            .logs("gic")
            .at("address", at)
    };
    registers.map(route).into()
}
