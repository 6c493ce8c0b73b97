//! The deadline in the monitor's hands, and the daemon's crashes.

use hk_abi::linux::{Call, seal_flags};
use hk_abi::locked::{DeadlineOwner, Locked};
use hk_abi::seal::{Method, SealHeader};
use hk_core::hardware::Exit;

use crate::board::{Host, Mapping, SYSTEM_OFF, event, trap};

const WFI: u64 = 1 << 26 | 1 << 25;
const DEADLINE: u64 = Locked::DEFAULT.deadline_nanos as u64;

fn watched() -> Host {
    Host::boot(|locked| locked.deadline_owner = DeadlineOwner::Monitor as u8)
}

fn tick_for(host: &Host, nanos: u64) {
    let end = host.now.get() + nanos;
    while host.now.get() < end {
        host.tick(0);
    }
}

fn snapshots(host: &Host) -> Vec<(SealHeader, Vec<u8>)> {
    host.stored()
        .into_iter()
        .filter(|(header, _)| header.method == Method::Snapshot as u8)
        .collect()
}

#[test]
fn unsealed_bytes_are_taken_in_time_and_stored_with_no_help_from_linux() {
    let host = watched();
    host.tick(0);
    let written = host.now.get();
    host.write_pool(Mapping::Registered, 0, 0, b"record");
    tick_for(&host, DEADLINE);
    host.write_pool(Mapping::Alias, 0, 0, &[0; 6]);
    tick_for(&host, Locked::DEFAULT.durability_nanos);
    let [(header, bytes)] = &snapshots(&host)[..] else { panic!("one snapshot") };
    assert!(bytes.starts_with(b"record") && header.sealed <= written + DEADLINE + 15_000);
}

#[test]
fn a_record_committed_after_a_snapshot_is_taken_again_and_only_once() {
    let host = watched();
    host.write_pool(Mapping::Registered, 0, 0, b"\0ecord");
    tick_for(&host, 3 * DEADLINE);
    host.write_pool(Mapping::Registered, 0, 0, b"r");
    tick_for(&host, Locked::DEFAULT.durability_nanos);
    let starts: Vec<_> =
        snapshots(&host).into_iter().map(|(_, bytes)| bytes[..6].to_vec()).collect();
    assert_eq!(starts, [b"\0ecord", b"record"]);
}

#[test]
fn an_honest_kernel_is_neither_copied_nor_doubted() {
    let host = watched();
    let mut position = 0;
    for _ in 0..3000 {
        host.write_pool(Mapping::Registered, 0, position, b"record");
        host.tick(0);
        [position, _] = host.call(0, Call::Seal, &[0, position + 6]).unwrap();
        host.call(0, Call::Heartbeat, &[]).unwrap();
        host.call(0, Call::Run, &[]).unwrap();
    }
    assert!(!host.events().contains(&"doubt".into()) && snapshots(&host).is_empty());
}

#[test]
fn a_seal_that_ticks_leaves_a_whole_deadline_for_the_next_and_no_more() {
    for (flags, first_len, is_taken) in
        [(seal_flags::TICK, 6, false), (0, 6, true), (seal_flags::TICK, 1, true)]
    {
        let host = watched();
        host.tick(0);
        host.write_pool(Mapping::Registered, 0, 0, b"record");
        host.now.update(|now| now + DEADLINE * 2 / 5);
        let end = host.now.get() + DEADLINE * 9 / 10;
        host.call(0, Call::Seal, &[0, first_len, seal_flags::COPY | flags]).unwrap();
        host.write_pool(Mapping::Registered, 0, 6, b"next");
        // What a seal leaves behind is taken a tick later than the seal, and so within the deadline.
        while host.alarms.borrow()[0] < end {
            host.tick(0);
        }
        host.call(0, Call::Seal, &[0, 10]).unwrap();
        host.events();
        assert_eq!(!snapshots(&host).is_empty(), is_taken, "{flags}, {first_len}");
    }
}

#[test]
fn a_seal_that_grows_is_out_of_reach_at_once_and_is_stored_however_it_ends() {
    let by_linux = |host: &Host| _ = host.call(0, Call::Seal, &[0, 6, 0, 3]).unwrap();
    let by_another_cpu = |host: &Host| _ = host.call(1, Call::Seal, &[0, 6, 0, 3]).unwrap();
    let by_drain = |host: &Host| _ = host.events();
    let by_ticks = |_: &Host| {};
    for end in [by_linux as fn(&Host), by_another_cpu, by_drain, by_ticks] {
        let host = watched();
        for (position, bytes, kinds) in [(0, b"one", 1), (3, b"two", 3)] {
            host.write_pool(Mapping::Registered, 0, position, bytes);
            let sealed = host.call(0, Call::Seal, &[0, position + 3, seal_flags::MORE, kinds]);
            assert_eq!(sealed, Ok([position + 3, 0]));
            assert_eq!(host.read_pool(0, hk_platform::Span::new(0, 6)), [0; 6]);
        }
        end(&host);
        tick_for(&host, Locked::DEFAULT.durability_nanos);
        let of_linux = host.stored().into_iter().filter(|seal| event(seal).is_none());
        let seals =
            Vec::from_iter(of_linux.map(|(header, bytes)| (header.position, header.kinds, bytes)));
        assert_eq!(seals, [(0, 3, b"onetwo".to_vec())]);
    }
}

#[test]
fn a_seal_cannot_grow_past_its_limit() {
    let (host, most) = (watched(), hk_abi::seal::MAX_BYTES as u64);
    let grow = |end| host.call(0, Call::Seal, &[0, end, seal_flags::MORE]);
    assert_eq!([grow(most), grow(most + 1)], [Ok([most, 0]), Err(hk_abi::Status::BadArgument)]);
}

#[test]
fn a_late_or_silent_kernel_is_doubted() {
    for (pending, seconds, cause) in [(&b"record"[..], 2, "late"), (b"", 11, "silent")] {
        let host = watched();
        host.call(0, Call::Heartbeat, &[]).unwrap();
        host.write_pool(Mapping::Registered, 0, 0, pending);
        tick_for(&host, seconds * 1_000_000_000);
        let doubts: Vec<_> = host
            .stored()
            .into_iter()
            .filter(|seal| event(seal).as_deref() == Some("doubt"))
            .collect();
        assert!(doubts.len() == 1 && doubts[0].1.ends_with(cause.as_bytes()), "{doubts:?}");
    }
}

#[test]
fn a_kernel_that_idles_very_often_is_not_doubted() {
    let host = watched();
    host.call(0, Call::Heartbeat, &[]).unwrap();
    host.wait_nanos.set(20_000);
    for _ in 0..25_000 {
        host.exit(0, trap(WFI), &[]).unwrap();
    }
    assert_eq!(host.count("doubt"), 0, "it has been half a second");
    host.wait_nanos.set(250_000_000);
    for _ in 0..41 {
        host.exit(0, trap(WFI), &[]).unwrap();
    }
    assert_eq!(host.count("doubt"), 1);
}

#[test]
fn an_idle_cpu_sleeps_until_the_consumer_is_due() {
    for (due, ticks) in [(3_600_000_000_000, 3..=4), (100_000_000, 8..=20)] {
        let host = watched();
        host.daemon.borrow_mut().idle_nanos = due;
        host.record(0, b"sealed").unwrap();
        tick_for(&host, 100 * DEADLINE);
        host.waits_for_alarm.set(true);
        let end = host.now.get() + 1000 * DEADLINE;
        let idle = |_: &u32| {
            host.exit(0, trap(WFI), &[]).unwrap();
            host.now.get() < end
        };
        let count = (0..).take_while(idle).count();
        assert!(ticks.contains(&count), "{count}");
    }
}

#[test]
fn cpus_that_keep_suspending_still_store_and_are_doubted() {
    const CPU_SUSPEND: u64 = 0xc400_0001;
    let host = watched();
    host.call(0, Call::Heartbeat, &[]).unwrap();
    host.record(0, b"sealed").unwrap();
    for turn in 0..30_000 {
        host.now.update(|now| now + 2 * DEADLINE / 5);
        host.smc(turn % 2, &[CPU_SUSPEND, !0, 0]);
    }
    let stored = host.stored();
    assert!(stored.iter().any(|(_, bytes)| bytes == b"sealed"));
    assert!(stored.iter().filter_map(event).any(|event| event == "doubt"));
}

#[test]
fn a_counter_that_steps_back_stops_neither_the_ticks_nor_a_drain() {
    const HOUR: u64 = 3_600_000_000_000;
    let host = watched();
    host.now.set(2 * HOUR);
    host.tick(0);
    host.wait_nanos.set(-(HOUR as i64));
    host.exit(0, trap(WFI), &[]).unwrap();

    // An interrupt of Linux's is the first that the monitor sees of the second step.
    host.now.update(|now| now - HOUR / 2);
    host.exit(0, Exit::Interrupt, &[]).unwrap();
    assert!(host.alarms.borrow()[0] < host.now.get() + DEADLINE);

    host.record(1, b"sealed").unwrap();
    host.daemon.borrow_mut().nanos_a_call = -1_000_000;
    host.smc(0, &[SYSTEM_OFF]);
    let stored = host.stored_before(host.firmware.take()[0].durable);
    assert!(stored.iter().any(|(_, bytes)| bytes == b"sealed"));
}

#[test]
fn a_crash_of_the_daemon_loses_no_seal() {
    let host = Host::boot(|_| {});
    host.record(0, b"sealed").unwrap();
    host.daemon.borrow_mut().crashes = 1;
    host.smc(0, &[SYSTEM_OFF]);
    let stored = host.stored_before(host.firmware.take()[0].durable);
    assert!(stored.iter().any(|(_, bytes)| bytes == b"sealed"));
    assert!(stored.iter().filter_map(event).any(|event| event == "daemon_restarted"));
}
