//! A board whose firmware has no PSCI.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hk_abi::linux::Call;
use hk_board::{Board, Span, SpinTable};

use crate::board::*;

const RELEASE: u64 = FIRMWARE.start + 0xe0;
const WATCHDOG: Span = Span::new(0x0a10_0000, 0x114);
const CPU_OFF: u64 = 0x8400_0002;
const AFFINITY_INFO: u64 = 0xc400_0004;
const SYSTEM_RESET: u64 = 0x8400_0009;

fn with_spin_table(board: &mut Board) {
    board.psci_by_smc = false;
    board.spin_table = Some(SpinTable { releases: vec![RELEASE], watchdog: Some(WATCHDOG) });
}

fn boot() -> Host {
    let design = Design { adjust: Box::new(with_spin_table), ..Design::default() };
    let host = Host::try_boot(Machine::powered_on(design), |_| {}).unwrap();
    host.hurry_nanos.set(100_000_000);
    host
}

/// How a call that does not return has left its CPU.
fn fate<T: std::fmt::Debug>(call: impl FnOnce() -> T) -> &'static str {
    *catch_unwind(AssertUnwindSafe(call)).unwrap_err().downcast().unwrap()
}

fn arrive(host: &Host, cpu: usize) {
    assert_eq!(fate(|| host.monitor.start_cpu(&Cpu(host, cpu))), "waits");
}

#[test]
fn linux_does_not_start_while_a_cpu_is_still_in_the_spin_table() {
    let host = boot();
    arrive(&host, 1);
    let error = host.monitor.gather_cpus(&Cpu(&host, 0)).unwrap_err();
    assert!(error.to_string().starts_with("CPU 0x2 has not left"), "{error}");
    assert_eq!(host.load(RELEASE, 8), SPIN_TABLE_ENTRY);
    arrive(&host, 2);
    host.monitor.gather_cpus(&Cpu(&host, 0)).unwrap();
    assert_eq!(host.load(RELEASE, 8), 0);
    assert!(!host.is_mapped(RELEASE));
    for address in [RELEASE, WATCHDOG.start] {
        assert!(host.translate(host.setup.own_space, 48, address).is_some(), "{address:#x}");
    }
}

#[test]
fn a_cpu_goes_on_and_off_with_no_call_to_the_firmware() {
    let host = boot();
    arrive(&host, 1);
    let is_off = || host.smc(0, &[AFFINITY_INFO, affinity(1), 0]) == 1;
    for argument in [7, 8] {
        assert!(is_off());
        assert_eq!(host.smc(0, &[CPU_ON, affinity(1), KERNEL.start, argument]), 0);
        let linux = host.monitor.start_cpu(&Cpu(&host, 1)).unwrap();
        assert_eq!((linux.pc, linux.x[0], is_off()), (KERNEL.start, argument, false));
        assert_eq!(fate(|| host.smc(1, &[CPU_OFF])), "restarts");
        // Until it waits it is still on, and a request to start it would be lost.
        assert_eq!(host.smc(0, &[CPU_ON, affinity(1), KERNEL.start]), -4);
        arrive(&host, 1);
    }
    assert!(host.firmware.take().is_empty());
}

#[test]
fn the_watchdog_is_started_only_after_the_drain() {
    for (function, last_event, partition) in
        [(SYSTEM_RESET, "reset", 0), (SYSTEM_OFF, "power_off", 0x5a00_0555)]
    {
        let host = boot();
        host.call(0, Call::Register, &[POOL_MAPPED_AT]).unwrap();
        host.record(0, b"last words").unwrap();
        // This board's watchdog never bites, so the call fails and the log opens again.
        assert_eq!(host.smc(0, &[function]), -1);
        let registers = [0x1c, 0x20, 0x24].map(|offset| host.load(WATCHDOG.start + offset, 4));
        assert_eq!(registers, [0x5a00_0020, partition, 0x5a00_000a]);
        let stored = host.stored();
        assert!(stored.iter().any(|(_, bytes)| bytes.starts_with(b"last words")));
        assert_eq!(event(stored.last().unwrap()).unwrap(), last_event);
        assert_eq!(host.count("power_call_refused"), 1);
        assert!(host.firmware.take().is_empty());
    }
}
