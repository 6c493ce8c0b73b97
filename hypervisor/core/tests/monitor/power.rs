//! The firmware's calls, with the variants that QEMU lacks.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hk_abi::linux::Call;
use hk_abi::locked::DeadlineOwner;
use proptest::prelude::*;

use crate::board::{
    CPU_ON, Cpu, FIRMWARE, Host, KERNEL, MONITOR_ENTRY, Mapping, SYSTEM_OFF, event,
};

const WIDE: u64 = 1 << 30;
const CPU_SUSPEND: u64 = 0x8400_0001;
const CPU_OFF: u64 = 0x8400_0002;
const SYSTEM_RESET: u64 = 0x8400_0009;
const FEATURES: u64 = 0x8400_000a;
const CPU_DEFAULT_SUSPEND: u64 = 0x8400_000c;
const SYSTEM_SUSPEND: u64 = 0x8400_000e;
const SYSTEM_RESET2: u64 = 0x8400_0012;
const SYSTEM_OFF2: u64 = 0x8400_0015;

const NOT_SUPPORTED: i64 = -1;
const ALREADY_ON: i64 = -4;
const ON_PENDING: i64 = -5;
const INVALID_ADDRESS: i64 = -9;

/// Checks what was durable when the firmware got its last call.
#[track_caller]
fn assert_drained(host: &Host, function: u64, last_event: &str) {
    let call = host.firmware.take().pop().unwrap();
    assert_eq!(call.arguments[0], function);
    let stored = host.stored_before(call.durable);
    for wanted in [&b"sealed"[..], b"pending"] {
        assert!(stored.iter().any(|(_, bytes)| bytes.starts_with(wanted)), "{function:#x}");
    }
    assert_eq!(event(stored.last().unwrap()).unwrap(), last_event);
}

fn busy_host() -> Host {
    let host = Host::boot(|_| {});
    host.record(1, b"sealed").unwrap();
    host.write_pool(Mapping::Registered, 2, 0, b"pending");
    host
}

#[test]
fn every_kind_of_off_and_reset_drains_first() {
    for (functions, last_event) in [
        ([SYSTEM_OFF, SYSTEM_OFF2, SYSTEM_OFF2 | WIDE], "power_off"),
        ([SYSTEM_RESET, SYSTEM_RESET2, SYSTEM_RESET2 | WIDE], "reset"),
    ] {
        for function in functions {
            let host = busy_host();
            // The firmware looks at the low half alone.
            host.smc(0, &[0xdead << 32 | function]);
            assert_drained(&host, function, last_event);
        }
    }
}

#[test]
fn the_last_cpu_drains_before_it_goes_off() {
    let host = Host::boot_one_cpu(|_| {});
    host.call(0, Call::Register, &[0]).unwrap();
    let [next, _] = host.record(0, b"sealed").unwrap();
    host.write_pool(Mapping::Registered, 0, next, b"pending");
    host.smc(0, &[CPU_OFF]);
    assert_drained(&host, CPU_OFF, "power_off");
}

#[test]
fn another_cpu_goes_off_at_once_and_its_lane_is_taken() {
    let host = busy_host();
    host.smc(2, &[CPU_OFF]);
    host.write_pool(Mapping::Registered, 2, 0, &[0; 7]);
    assert!(!host.events().contains(&"power_off".into()));
    assert!(host.stored().iter().any(|(_, bytes)| bytes.starts_with(b"pending")));
}

#[test]
fn recording_goes_on_when_the_firmware_refuses_to_end() {
    let host = busy_host();
    host.smc(0, &[SYSTEM_OFF2]);
    host.record(0, b"later").unwrap();
    assert!(host.events().contains(&"power_call_refused".into()));
    assert!(host.stored().iter().any(|(_, bytes)| bytes == b"later"));
}

#[test]
fn a_cpu_starts_in_the_monitor_and_enters_linux_at_el1() {
    for function in [CPU_ON, CPU_ON & !WIDE] {
        let host = Host::boot_one_cpu(|_| {});
        for protected in [
            FIRMWARE.start,
            host.layout.monitor.start,
            host.layout.staging.start,
            host.layout.pool.start,
        ] {
            assert_eq!(host.smc(0, &[function, 1, protected]), INVALID_ADDRESS);
        }
        assert_eq!(host.smc(0, &[function, 1, KERNEL.start, 7]), 0);
        assert_eq!(host.smc(0, &[function, 1, KERNEL.start + 4, 8]), ON_PENDING);
        let [call] = host.firmware.take()[..] else { panic!("one call reaches the firmware") };
        assert_eq!(call.arguments[..4], [CPU_ON, 1, MONITOR_ENTRY, 1]);

        let linux = host.monitor.start_cpu(&Cpu(&host, 1)).unwrap();
        assert_eq!((linux.pc, linux.x[0], linux.pstate >> 2 & 3), (KERNEL.start, 7, 1));
        assert_eq!(host.smc(0, &[function, 1, KERNEL.start]), ALREADY_ON);
        assert!(host.monitor.start_cpu(&Cpu(&host, 2)).is_none(), "nobody asked for it");
    }
}

#[test]
fn a_snapshot_that_finds_no_room_is_made_when_there_is() {
    let host = Host::boot(|_| {});
    host.daemon.borrow_mut().stalled = true;
    let mut position = 0;
    // Another CPU's seals are copies, so these fill the ring and then the lane's outbox.
    loop {
        host.write_pool(Mapping::Registered, 2, position, &[1; 4096]);
        if host.call(0, Call::Seal, &[2, position + 4096]).is_err() {
            break;
        }
        position += 4096;
        host.call(0, Call::Run, &[]).unwrap();
    }
    host.write_pool(Mapping::Registered, 2, position, b"pending");
    host.smc(2, &[CPU_OFF]);
    host.daemon.borrow_mut().stalled = false;
    while host.call(0, Call::Heartbeat, &[]) != Ok([0; 2]) {
        host.call(0, Call::Run, &[]).unwrap();
    }
    assert!(host.stored().iter().any(|(_, bytes)| bytes.starts_with(b"pending")));
}

const POWER_DOWN: u64 = 1 << 16;

/// A power-down does not return, so the fake firmware unwinds.
fn power_down(host: &Host, cpu: usize, entry: u64) {
    host.powers_down.set(true);
    let call = AssertUnwindSafe(|| host.smc(cpu, &[CPU_SUSPEND | WIDE, POWER_DOWN, entry, 7]));
    assert!(catch_unwind(call).is_err(), "the CPU did not power down");
    host.powers_down.set(false);
}

#[test]
fn a_suspended_cpu_resumes_in_the_monitor_and_enters_linux_at_el1() {
    let host = Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8);
    assert_eq!(
        host.smc(1, &[CPU_SUSPEND | WIDE, POWER_DOWN, host.layout.monitor.start]),
        INVALID_ADDRESS
    );
    power_down(&host, 1, KERNEL.start + 8);
    let [call] = host.firmware.take()[..] else { panic!("one call reaches the firmware") };
    assert_eq!(call.arguments[..4], [CPU_SUSPEND | WIDE, POWER_DOWN, MONITOR_ENTRY, 1]);
    assert_eq!(host.smc(0, &[CPU_ON, 1, KERNEL.start]), ALREADY_ON);

    let linux = host.monitor.start_cpu(&Cpu(&host, 1)).unwrap();
    assert_eq!((linux.pc, linux.x[0], linux.pstate >> 2 & 3), (KERNEL.start + 8, 7, 1));
    assert!(host.alarms.borrow()[1] <= host.now.get() + 500_000, "it ticks again");
}

#[test]
fn a_cpu_only_stands_by_until_nothing_needs_it() {
    let host = Host::boot(|_| {});
    let reaches_firmware = |cpu| {
        assert_eq!(host.smc(cpu, &[CPU_SUSPEND, POWER_DOWN, KERNEL.start]), 0);
        !host.firmware.take().is_empty()
    };
    host.write_pool(Mapping::Registered, 0, 0, b"pending");
    assert!(!reaches_firmware(0), "its lane is not sealed");
    host.call(0, Call::Seal, &[0, 7]).unwrap();
    host.holds_interrupts.set(true);
    assert!(!reaches_firmware(0), "it would lose an interrupt");
    host.holds_interrupts.set(false);
    assert!(reaches_firmware(0));

    [1, 2].into_iter().for_each(|cpu| power_down(&host, cpu, KERNEL.start));
    host.firmware.take();
    assert!(!reaches_firmware(0), "it is the last one awake");
    host.smc(0, &[CPU_OFF]);
    let stored = host.stored_before(host.firmware.take()[0].durable);
    assert!(stored.iter().any(|(_, bytes)| bytes == b"pending"), "so it drains before it goes off");
}

#[test]
fn linux_cannot_suspend_the_system_or_choose_a_clusters_state() {
    const SET_SUSPEND_MODE: u64 = 0x8400_000f;
    let host = Host::boot(|locked| locked.vendor_calls[0] = SYSTEM_SUSPEND as u32);
    for width in [0, WIDE] {
        for function in [CPU_DEFAULT_SUSPEND | width, SYSTEM_SUSPEND | width, SET_SUSPEND_MODE] {
            assert_eq!(host.smc(0, &[FEATURES, function]), NOT_SUPPORTED);
            assert_eq!(host.smc(0, &[function, KERNEL.start]), NOT_SUPPORTED);
        }
    }
    assert!(host.firmware.take().is_empty());
    host.firmware_answer.set(0b11);
    assert_eq!(
        host.smc(0, &[FEATURES, CPU_SUSPEND]),
        0b10,
        "only the format of its states is told"
    );
}

#[test]
fn a_vendor_call_passes_only_if_the_settings_list_it() {
    const SCMI: u32 = 0xc200_00fe;
    let host = Host::boot(|locked| locked.vendor_calls[0] = SCMI);
    assert_eq!(host.smc(0, &[SCMI.into()]), 0);
    assert_eq!(host.smc(0, &[(SCMI + 1).into()]), NOT_SUPPORTED);
    assert_eq!(host.firmware.take().len(), 1);
    assert!(host.events().contains(&"firmware_call".into()));
}

proptest! {
    #![proptest_config(crate::seeded(8))]

    /// The forwarded calls are those that take no address, and those with the monitor's.
    #[test]
    fn only_the_allowlist_reaches_the_firmware(
        calls in prop::collection::vec((prop_oneof![Just(0x84u64), Just(0xc4), 0..256u64], 0..0x60u64, 0..4u64), 1000),
    ) {
        let host = Host::boot(|_| {});
        for (owner, number, first) in calls {
            host.smc(0, &[owner << 24 | number, first, KERNEL.start, KERNEL.start]);
        }
        for call in host.firmware.take() {
            match call.arguments {
                [CPU_ON | 0xc400_0001, _, entry, ..] => prop_assert_eq!(entry, MONITOR_ENTRY),
                [function, ..] => {
                    let number = (function & !WIDE).wrapping_sub(0x8400_0000);
                    let is_standard = [0, 2, 4, 8, 9, 0xa, 0x12, 0x15, 0x50, 0x51, 0x53].contains(&number);
                    prop_assert!(is_standard || function >> 1 == 0x4000_0000, "{function:#x}");
                }
            }
        }
    }
}
