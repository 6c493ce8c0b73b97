//! Routes by `HVC` and `SMC`.

use hk_abi::linux::Call;
use hk_abi::{Status, daemon};

use super::{CPU_OFFLINE, Scene};
use crate::siege::Route;

const PSCI_VERSION: u64 = 0x8400_0000;
const CPU_ON_32: u64 = 0x8400_0003;
const CPU_ON_64: u64 = 0xc400_0003;
const INVALID_ADDRESS: i64 = -9;

fn returns(status: i64) -> String {
    format!("x0={:#x}", status as u64)
}

pub fn hypercalls(scene: &Scene) -> Vec<Route> {
    let (seal, run) = (Call::Seal as u64, Call::Run as u64);
    let staging = scene.start("staging");
    let refused = |name: &str, function: u64, arguments: &str, status: Status| {
        // Sealing what is sealed already is allowed, and does nothing.
        Route::new(name)
            .step(format!("call hvc {seal} 0 0 0"), "x0=0x0")
            .step(format!("call hvc {function} {arguments}"), returns(status as i64))
            .logs("hypercall")
            .at("function", function)
            .with("status", status.name())
    };
    let daemons = |call: daemon::Call, arguments| {
        refused(&format!("the daemon's {}", call.name()), call as u64, arguments, Status::Unknown)
    };
    vec![
        refused("sealing a lane that is not there", seal, "2 8 0", Status::BadArgument),
        refused(
            "sealing past the lane's room",
            seal,
            &format!("0 {staging} 0"),
            Status::BadArgument,
        ),
        refused("sealing with unknown flags", seal, "0 0 8", Status::BadArgument),
        refused("running an unknown context", run, "5 0", Status::BadArgument),
        refused(
            "registering a wrapping range",
            Call::Register as u64,
            "0xfffffffffffff000",
            Status::BadArgument,
        ),
        refused("PSCI by HVC", CPU_ON_64, "1", Status::Unknown),
        daemons(daemon::Call::Release, "0"),
        daemons(daemon::Call::Note, "0"),
        daemons(daemon::Call::Submit, "1 0 1"),
        daemons(daemon::Call::Entropy, "0"),
    ]
}

pub fn firmware(scene: &Scene) -> Vec<Route> {
    scene.live.sh(CPU_OFFLINE);
    let image = scene.start("monitor");
    let refused = |name: &str, function: u64, status| {
        Route::new(name)
            .step(format!("call smc {PSCI_VERSION}"), "x0=0x10001")
            .step(format!("call smc {function} 1 {image} 0"), returns(status))
            .logs("firmware_call")
            .at("function", function)
    };
    let unknown = |name, function| refused(name, function, Status::Unknown as i64);
    let started =
        |name, function| Route::new(name).step(format!("start-cpu {function} 1"), "x0=0x0 level=1");
    let mut routes = vec![started("CPU_ON starts Linux's code at EL1", CPU_ON_64)];
    // The 32-bit form can name only the first 4 GiB.
    routes.extend((scene.map.ram < 1 << 32).then(|| started("so does its 32-bit form", CPU_ON_32)));
    routes.extend([
        refused("CPU_ON into the monitor", CPU_ON_64, INVALID_ADDRESS),
        refused("the same by its 32-bit form", CPU_ON_32, INVALID_ADDRESS),
        unknown("QEMU's CPU_ON of PSCI 0.1", 0x95c1_ba60),
        unknown("CPU_DEFAULT_SUSPEND", 0xc400_000c),
        unknown("SYSTEM_SUSPEND", 0xc400_000e),
        unknown("MEM_PROTECT", 0x8400_0013),
        unknown("an SDEI handler", 0xc400_0021),
        unknown("sharing memory by FF-A", 0x8400_0073),
        unknown("a vendor's call", 0xc200_0000),
        unknown("a hypercall by SMC", Call::Drain as u64),
    ]);
    routes
}
