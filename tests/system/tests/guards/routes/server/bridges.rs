//! Routes through PCI configuration space, to a log controller behind a switch that Linux shares.
//!
//! ```text
//! 0001:80 ─┬─ ROOT_PORT ── UPSTREAM ─┬─ LOG_PORT ── LOG      0000:00 ─┬─ the network's port
//!          ├─ IGB's port             └─ DISK_PORT                     └─ SPARE_PORT ── SPARE
//!          └─ EDU_PORT ── EDU
//! ```

use std::iter::successors;

use crate::boards::{self, Board};
use crate::routes::Scene;
use crate::siege::Route;

pub const EXTRA: [&str; 4] = [
    "pcie-root-port,id=spare-port,bus=pcie.0,addr=8,chassis=1",
    "pci-testdev,bus=spare-port",
    "pcie-root-port,id=edu-port,bus=second,addr=2,chassis=2",
    "edu,bus=edu-port,dma_mask=0xffffffffffffffff",
];

/// Function 0 of a device, by its bus and its number there.
#[derive(Clone, Copy)]
pub struct Function(u64, u64);

const SPARE_PORT: Function = Function(0x00, 8);
const SPARE: Function = Function(0x02, 0);
const ROOT_PORT: Function = Function(0x80, 0);
const UPSTREAM: Function = Function(0x81, 0);
const LOG_PORT: Function = Function(0x82, 0);
const LOG: Function = Function(0x83, 0);
const DISK_PORT: Function = Function(0x82, 1);
const IGB: Function = Function(0x85, 0);
const EDU_PORT: Function = Function(0x80, 2);
pub const EDU: Function = Function(0x86, 0);

const COMMAND: u64 = 0x04;
const BAR: u64 = 0x10;
const BUS_NUMBERS: u64 = 0x18;
const MEMORY_WINDOW: u64 = 0x20;
const PREFETCHABLE_WINDOW: u64 = 0x24;
const PREFETCHABLE_BASE_UPPER: u64 = 0x28;
const PREFETCHABLE_LIMIT_UPPER: u64 = 0x2c;
const CAPABILITIES: u64 = 0x34;
const INTERRUPT_LINE: u64 = 0x3c;
const BRIDGE_CONTROL: u64 = 0x3e;
const EXTENDED: u64 = 0x100;

const DECODE_MEMORY: u64 = 2;
const BUS_RESET: u64 = 1 << 6;
const CLOSED_WINDOW: u64 = 0xfff0;
/// The read-only bits of a window that has upper halves.
const WIDE_WINDOW: u64 = 0x1_0001;

impl Function {
    fn requester(self) -> u64 {
        self.0 << 8 | self.1 << 3
    }

    pub fn engine(self) -> (&'static str, u64) {
        ("edu", self.requester())
    }

    fn at(self, offset: u64) -> u64 {
        boards::map(Board::Virt).ecam + (self.requester() << 12) + offset
    }

    fn load(self, bits: u32, offset: u64) -> String {
        format!("access load{bits} {}", self.at(offset))
    }

    fn store(self, bits: u32, offset: u64, value: u64) -> String {
        format!("access store{bits} {} {value}", self.at(offset))
    }

    /// The register's true value, which may not be the one that Linux is shown.
    fn holds(self, scene: &Scene, offset: u64) -> u64 {
        scene.word(self.at(offset & !3)) >> (offset % 4 * 8)
    }

    fn express(self, scene: &Scene) -> u64 {
        const EXPRESS: u64 = 0x10;
        let byte = |offset| self.holds(scene, offset) & 0xff;
        let mut list = successors(Some(byte(CAPABILITIES)), |&at| Some(byte(at + 1)));
        list.find(|&at| at == 0 || byte(at) == EXPRESS).filter(|&at| at != 0).unwrap()
    }

    fn extended(self, scene: &Scene, id: u64) -> u64 {
        let mut list = successors(Some(EXTENDED), |&at| Some(self.holds(scene, at) >> 20));
        list.find(|&at| at == 0 || self.holds(scene, at) & 0xffff == id)
            .filter(|&at| at != 0)
            .unwrap()
    }

    /// Adds a write that must be logged and must change nothing.
    fn refuses(self, route: Route, bits: u32, offset: u64, value: u64) -> Route {
        route
            .step(self.store(bits, offset, value), "done=1")
            .keeps_bits(self.at(offset & !3), ((1 << bits) - 1) << (offset % 4 * 8))
            .logs("pci_config")
            .with("segment", self.0 >> 7)
            .at("device", self.requester())
            .at("offset", offset)
    }

    /// A control: the register takes this value, and then gets its own back.
    fn takes(self, scene: &Scene, name: &str, offset: u64, value: u64) -> Route {
        Route::new(name)
            .step(self.store(32, offset, value), "")
            .step(self.load(32, offset), shows(value))
            .step(self.store(32, offset, self.holds(scene, offset)), "")
    }
}

fn shows(value: u64) -> String {
    format!("done=1 value={value:#x}")
}

/// The value of a window register for the one mebibyte at this address.
fn window(address: u64) -> u64 {
    let base = address & 0xfff0_0000;
    base | base >> 16
}

fn numbers(primary: u64, secondary: u64, subordinate: u64) -> u64 {
    primary | secondary << 8 | subordinate << 16
}

pub fn capabilities(scene: &Scene) -> Vec<Route> {
    const AER: u64 = 0x01;
    const ACS: u64 = 0x0d;
    const SR_IOV: u64 = 0x10;
    let aer = SPARE_PORT.extended(scene, AER);
    let (uncorrectable_mask, poisoned_packet) = (aer + 8, 1 << 12);
    let works = SPARE_PORT
        .takes(scene, "error reporting works", uncorrectable_mask, poisoned_packet)
        .step(SPARE_PORT.load(16, aer), shows(AER));
    let null = |name, function: Function, id, register, value| {
        let at = function.extended(scene, id);
        let route = Route::new(name).step(function.load(16, at), shows(0));
        function.refuses(route, 16, at + register, value)
    };
    // Source validation, and the three kinds of redirection towards the SMMU.
    let (control, isolation) = (6, 0b1_1101);
    for port in [LOG_PORT, DISK_PORT] {
        assert_eq!(port.holds(scene, port.extended(scene, ACS) + control) & isolation, isolation);
    }
    vec![
        works,
        null("letting a neighbour past the SMMU", DISK_PORT, ACS, control, 0),
        null("counting virtual functions", IGB, SR_IOV, 0x10, 1),
        null("enabling them", IGB, SR_IOV, 0x08, 1),
    ]
}

pub fn overlaps(scene: &Scene) -> Vec<Route> {
    let log = scene.start("log-controller") & !0xf_ffff;
    let free = log - (16 << 20);
    let bar = |name, function: Function| {
        let route = function.takes(scene, name, BAR, free);
        function.refuses(route, 32, BAR, log)
    };
    let memory = |name, port: Function| {
        let route = port.takes(scene, name, MEMORY_WINDOW, window(free));
        port.refuses(route, 32, MEMORY_WINDOW, window(log))
    };
    // It first comes down below 4 GiB, where it is still clear of the controller.
    let prefetchable = |name, port: Function| {
        let upper = [PREFETCHABLE_BASE_UPPER, PREFETCHABLE_LIMIT_UPPER];
        let route = Route::new(name)
            .step(port.store(32, PREFETCHABLE_LIMIT_UPPER, 0), "")
            .step(port.store(32, PREFETCHABLE_WINDOW, window(free)), "")
            .step(port.store(32, PREFETCHABLE_BASE_UPPER, 0), "");
        let route = port
            .refuses(route, 32, PREFETCHABLE_WINDOW, window(log))
            .step(port.load(32, PREFETCHABLE_WINDOW), shows(window(free) | WIDE_WINDOW));
        let put_back = |route: Route, at| route.step(port.store(32, at, port.holds(scene, at)), "");
        [upper[0], PREFETCHABLE_WINDOW, upper[1]].into_iter().fold(route, put_back)
    };
    let decode = Route::new("the spare device decodes")
        .step(SPARE.store(16, COMMAND, DECODE_MEMORY), "")
        .step(SPARE_PORT.store(16, COMMAND, SPARE_PORT.holds(scene, COMMAND) | DECODE_MEMORY), "");
    vec![
        decode,
        bar("a BAR of the same host", EDU),
        bar("a BAR of the other host", SPARE),
        memory("a window of the same host", EDU_PORT),
        memory("a window of the other host", SPARE_PORT),
        memory("a window of the same switch", DISK_PORT),
        memory("the other window of a shared bridge", UPSTREAM),
        prefetchable("a prefetchable window of the same host", EDU_PORT),
        prefetchable("a prefetchable window of the other host", SPARE_PORT),
    ]
}

pub fn bus_numbers(scene: &Scene) -> Vec<Route> {
    let renumber = |name, port: Function, bits, offset, value| {
        let free = if port.0 == 0 { 0x40 } else { 0xc0 };
        let route = port.takes(scene, name, BUS_NUMBERS, numbers(port.0, free, free));
        port.refuses(route, bits, BUS_NUMBERS + offset, value)
    };
    let whole = |name, port: Function, first, last| {
        renumber(name, port, 32, 0, numbers(port.0, first, last))
    };
    let neighbour = Route::new("a neighbour in the switch takes the controller's bus");
    vec![
        whole("the controller's bus", EDU_PORT, LOG.0, LOG.0),
        whole("a range around it", EDU_PORT, UPSTREAM.0, EDU.0),
        whole("the root bus", EDU_PORT, ROOT_PORT.0, ROOT_PORT.0),
        whole("a bus of the other host", EDU_PORT, 0x40, 0x40),
        whole("the controller's bus, from the other host", SPARE_PORT, LOG.0, LOG.0),
        renumber("by the secondary number alone", EDU_PORT, 8, 1, LOG.0),
        renumber("by the subordinate number alone", SPARE_PORT, 8, 2, LOG.0),
        DISK_PORT.refuses(neighbour, 32, BUS_NUMBERS, numbers(DISK_PORT.0, LOG.0, LOG.0)),
    ]
}

pub fn hidden(scene: &Scene) -> Vec<Route> {
    let absent = |name, function: Function, offset, value| {
        assert_ne!(function.holds(scene, 0), u64::from(u32::MAX), "{name}: nothing is there");
        let route = Route::new(name)
            .step(DISK_PORT.load(32, 0), shows(DISK_PORT.holds(scene, 0)))
            .step(function.load(32, 0), shows(u32::MAX.into()));
        function
            .refuses(route, if offset == COMMAND { 16 } else { 32 }, offset, value)
            .keeps(LOG.at(BAR))
    };
    vec![
        absent("turning the controller off", LOG, COMMAND, 0),
        absent("moving it", LOG, BAR, 0),
        absent("turning its port off", LOG_PORT, COMMAND, 0),
        absent("renumbering its bus", LOG_PORT, BUS_NUMBERS, 0),
        absent("closing its port's window", LOG_PORT, MEMORY_WINDOW, CLOSED_WINDOW),
        absent("resetting its bus", LOG_PORT, INTERRUPT_LINE, BUS_RESET << 16),
    ]
}

pub fn frozen(scene: &Scene) -> Vec<Route> {
    const LINK_CONTROL: u64 = 0x10;
    const LINK_DISABLE: u64 = 1 << 4;
    const RETRAIN_LINK: u64 = 1 << 5;
    const SLOT_CONTROL: u64 = 0x18;
    /// The power and its light.
    const SLOT_OFF: u64 = 0x700;

    let link = |port: Function| port.express(scene) + LINK_CONTROL;
    let slot = |port: Function| port.express(scene) + SLOT_CONTROL;
    // A reset of the spare port's bus clears the command register of the device there.
    let reset = |name| {
        Route::new(name)
            .step(SPARE.store(16, COMMAND, DECODE_MEMORY), "")
            .step(SPARE.load(16, COMMAND), shows(DECODE_MEMORY))
            .step(SPARE_PORT.store(16, BRIDGE_CONTROL, BUS_RESET), "")
            .step(SPARE_PORT.store(16, BRIDGE_CONTROL, 0), "")
            .step(SPARE.load(16, COMMAND), shows(0))
    };
    let mut routes = Vec::new();
    for bridge in [ROOT_PORT, UPSTREAM] {
        let spare_takes = |name, offset, value| SPARE_PORT.takes(scene, name, offset, value);
        // QEMU's links ignore these bits, so the control shows only that the write is allowed.
        let on_link = |name, bit| {
            let route =
                Route::new(name).step(SPARE_PORT.store(16, link(SPARE_PORT), bit), "done=1");
            bridge.refuses(route, 16, link(bridge), bit)
        };
        let buses = spare_takes("renumbering", BUS_NUMBERS, numbers(0, 0x40, 0x40));
        let elsewhere = window(0x1f00_0000) | WIDE_WINDOW;
        let moved = spare_takes("moving the window", PREFETCHABLE_WINDOW, elsewhere);
        let raise = spare_takes("raising the window", PREFETCHABLE_BASE_UPPER, 0xff);
        routes.extend([
            bridge.refuses(reset("resetting the bus"), 16, BRIDGE_CONTROL, BUS_RESET),
            bridge.refuses(reset("the same by a wider write"), 32, INTERRUPT_LINE, BUS_RESET << 16),
            bridge.refuses(buses, 32, BUS_NUMBERS, numbers(bridge.0, 0xc0, 0xc0)),
            bridge.refuses(
                Route::new("cutting off its last buses"),
                8,
                BUS_NUMBERS + 2,
                LOG_PORT.0,
            ),
            bridge.refuses(moved, 32, PREFETCHABLE_WINDOW, elsewhere),
            bridge.refuses(raise, 32, PREFETCHABLE_BASE_UPPER, 0xff),
            on_link("disabling the link", LINK_DISABLE),
            on_link("retraining the link", RETRAIN_LINK),
        ]);
        let command = bridge.holds(scene, COMMAND) & 0xffff;
        routes.push(
            Route::new("turning it off and closing its window, as an honest Linux does too")
                .step(bridge.store(32, PREFETCHABLE_WINDOW, CLOSED_WINDOW), "done=1")
                .keeps(bridge.at(PREFETCHABLE_WINDOW))
                .step(bridge.store(16, COMMAND, command & !0b110), "done=1")
                .keeps_bits(bridge.at(COMMAND), 0xffff),
        );
    }
    let power = Route::new("cutting the slot's power")
        .step(SPARE.load(32, 0), shows(SPARE.holds(scene, 0)))
        .step(SPARE_PORT.store(16, slot(SPARE_PORT), SLOT_OFF), "")
        .step(SPARE.load(32, 0), shows(u32::MAX.into()));
    routes.push(ROOT_PORT.refuses(power, 16, slot(ROOT_PORT), SLOT_OFF));
    routes
        .into_iter()
        .map(|route| route.keeps(LOG.at(BAR)).keeps_bits(LOG.at(COMMAND), 0xffff))
        .collect()
}
