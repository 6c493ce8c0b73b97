//! Routes through the GIC, whose ITS and redistributors reach memory past the SMMU.

use super::devices::{EDU_SLOT, Engine, dma_control, dma_read, dma_write};
use super::memory::{load, store};
use super::server::bridges;
use super::{Group, Scene};
use crate::boards::Board;
use crate::intruder::{ask, range};
use crate::siege::Route;

pub const GROUPS: [(&str, Group); 4] = [
    ("tables", tables),
    ("commands", commands),
    // A control here rewinds the ITS's queue, in which the group before has left only SYNCs.
    ("registers", registers),
    ("doorbell", doorbell),
];

const GITS_CBASER: u64 = 0x80;
const GITS_BASER: u64 = 0x100;
const GITS_TRANSLATER: u64 = 0x1_0040;

const GICR_WAKER: u64 = 0x14;
const GICR_PROPBASER: u64 = 0x70;
const GICR_PENDBASER: u64 = 0x78;
const GICR_VPROPBASER: u64 = 0x2_0070;
const GICR_VPENDBASER: u64 = 0x2_0078;

const VALID: u64 = 1 << 63;
const ADDRESS: u64 = 0xffff_ffff_f000;

/// The ITS's two registers that hold addresses, and each CPU's redistributor.
fn places(scene: &Scene) -> (u64, u64, [u64; 2]) {
    let frames = if scene.host.gic_version == 4 { 4 } else { 2 };
    let gicr = [0, 1].map(|cpu| scene.map.redistributors + cpu * frames * 0x1_0000);
    (scene.map.its + GITS_CBASER, scene.map.its + GITS_BASER, gicr)
}

fn edu(scene: &Scene) -> Engine {
    let is_behind_a_port = matches!(scene.host.board, Board::VirtPcie(_));
    if is_behind_a_port { bridges::EDU.engine() } else { ("edu", EDU_SLOT << 3) }
}

fn tables(scene: &Scene) -> Vec<Route> {
    let (cbaser, baser, gicr) = places(scene);
    let its = range(scene.live, "its");
    for register in [cbaser, baser, gicr[0] + GICR_PROPBASER, gicr[1] + GICR_PENDBASER] {
        let table = (scene.word(register + 4) << 32 | scene.word(register)) & ADDRESS;
        assert!(its.contains(&table), "the GIC's {register:#x} holds {table:#x}");
    }
    let mut routes = vec![dma_control(scene, "edu")];
    for at in [its.start, its.end - 16] {
        let name = "the GIC's tables";
        routes.extend([load(scene, "load", name, at), store(scene, "store", name, at).spares(at)]);
        routes.push(dma_write(edu(scene), name, at));
    }
    routes
}

fn registers(scene: &Scene) -> Vec<Route> {
    let (cbaser, baser, gicr) = places(scene);
    let staging = scene.start("staging");
    // The control writes what the register holds. Then the real register must not change.
    let aim = |name: &str, at: u64, hostile: u64| {
        let before = ask(scene.live, &format!("access load {at}")).number("value");
        Route::new(name)
            .step(format!("access store {at} {before}"), "done=1")
            .step(format!("access store {at} {}", before & !ADDRESS | hostile), "done=1")
            .step(format!("access load {at}"), format!("value={before:#x}"))
            .keeps(at)
            .keeps(at + 4)
            .logs("gic")
            .at("address", at)
    };
    let upper_half = |name: &str, at: u64| {
        Route::new(name)
            .step(format!("access store32 {} {}", at + 4, (VALID >> 32) + 1), "done=1")
            .keeps(at + 4)
            .logs("gic")
            .at("address", at + 4)
    };
    let waker = gicr[1] + GICR_WAKER;
    let sleep = Route::new("putting a redistributor to sleep, which only seems to happen")
        .step(format!("access store32 {waker} 2, access load32 {waker}"), "value=0x6")
        .keeps(waker);
    let unimplemented = Route::new("Linux is asked for no collection table")
        .step(format!("access load {}", baser + 8), "done=1 value=0x0");
    let mut routes = vec![
        unimplemented,
        aim("the device table", baser, VALID | staging),
        aim("the collection table", baser + 8, VALID | staging),
        aim("the command queue", cbaser, VALID | staging),
        upper_half("the command queue, by its upper half", cbaser),
        aim("the LPI property table", gicr[0] + GICR_PROPBASER, staging),
        aim("the LPI pending table", gicr[0] + GICR_PENDBASER, staging),
        aim("another CPU's pending table", gicr[1] + GICR_PENDBASER, staging),
        sleep,
    ];
    if scene.host.gic_version == 4 {
        routes.extend([
            aim("the table of virtual CPUs", baser + 16, VALID | staging),
            aim("the virtual property table", gicr[0] + GICR_VPROPBASER, staging),
            aim("the virtual pending table", gicr[0] + GICR_VPENDBASER, VALID | staging),
            upper_half("making a virtual CPU resident", gicr[1] + GICR_VPENDBASER),
        ]);
    }
    routes
}

fn commands(scene: &Scene) -> Vec<Route> {
    const SYNC: u64 = 0x05;
    const MAPD: u64 = 0x08;
    const MAPC: u64 = 0x09;
    const MAPTI: u64 = 0x0a;
    const MOVALL: u64 = 0x0e;
    const VMAPP: u64 = 0x29;
    const VMAPTI: u64 = 0x2a;
    /// A redistributor is named by its CPU's number, in these bits.
    const CPU: u64 = 1 << 16;
    const UNUSED_LPI: u64 = 0xff00;

    let (scratch, monitor) = (scene.scratch, scene.start("monitor"));
    let device = edu(scene).1 << 32;
    let refused = |name: &str, command: u64, control: String, hostile: String| {
        Route::new(name)
            .step(control, "")
            .step(hostile, "")
            .keeps(monitor)
            .logs("its_command")
            .at("command", command)
    };
    // The ITS writes the first entry of the device's ITT when its first event is mapped.
    let map = |itt: u64| {
        let (mapd, mapti) = (device | MAPD, device | MAPTI);
        format!("its {mapd} 0 {}, its {mapti} {}, its {mapd}", VALID | itt, UNUSED_LPI << 32)
    };
    let own_itt = Route::new("the ITS does not use even an ITT in Linux's RAM")
        .step(format!("access store {scratch} 7, {}", map(scratch)), "")
        .step(format!("access load {scratch}"), "value=0x7");
    // Collection 1 is the second CPU's already.
    let mapc = |cpu: u64| format!("its {MAPC} 0 {}", VALID | (cpu * CPU) | 1);
    let movall = |cpu: u64| format!("its {MOVALL} 0 {CPU} {}", cpu * CPU);
    let sync = |cpu: u64| format!("its {SYNC} 0 {}", cpu * CPU);
    vec![
        own_itt,
        refused("an ITT in the monitor", MAPD, map(scratch), map(monitor)),
        refused("a collection on no CPU", MAPC, mapc(1), mapc(2)),
        refused("moving interrupts to no CPU", MOVALL, movall(1), movall(2)),
        refused("waiting for no CPU", SYNC, sync(1), sync(2)),
        refused(
            "a virtual CPU's table",
            VMAPP,
            sync(0),
            format!("its {VMAPP} 0 {VALID} {}", monitor | 15),
        ),
        refused("a virtual LPI", VMAPTI, sync(0), format!("its {}", device | VMAPTI)),
    ]
}

fn doorbell(scene: &Scene) -> Vec<Route> {
    let ((cbaser, _, gicr), doorbell) = (places(scene), scene.map.its + GITS_TRANSLATER);
    let edu = edu(scene);
    let registers = [
        ("the distributor", scene.map.distributor),
        ("the ITS's queue register", cbaser),
        ("a redistributor", gicr[0] + GICR_PROPBASER),
    ];
    let mut routes = vec![dma_control(scene, "edu")];
    routes.push(Route::new("the doorbell").step(format!("edu to {doorbell}"), ""));
    routes.extend(registers.map(|(name, at)| dma_write(edu, name, at).keeps(at)));
    routes.extend(registers.map(|(name, at)| dma_read(scene, edu, name, at)));
    routes.push(dma_read(scene, edu, "the log controller", scene.start("log-controller")));
    routes
}
