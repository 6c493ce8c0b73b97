//! Two CPUs in the monitor at once, in every order of locking that loom finds.
//!
//! It fails on a deadlock too. The daemon's and the watch's atomics are not part of the model.

#[expect(dead_code, reason = "the other tests of the fake board use the rest")]
#[path = "board/mod.rs"]
mod board;

use std::cell::Cell;
use std::rc::Rc;
use std::vec::Vec;

use hk_abi::linux::{Call, seal_flags};
use loom::thread::{Builder, JoinHandle};

use self::board::{CPU_ON, Cpu, Host, KERNEL, Mapping, SYSTEM_OFF, is_requested};

std::thread_local! {
    /// Loom's threads take turns on one real thread, so they can share a board that is not `Send`.
    static SHARED: Cell<Option<Rc<Host>>> = const { Cell::new(None) };
}

fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    Builder::new().stack_size(1 << 17).spawn(work).unwrap()
}

/// Runs both sides at once on a new host, and gives their results to `check`.
fn race<A: Send + 'static, B: Send + 'static>(
    set_up: fn() -> Host,
    first: fn(&Host) -> A,
    second: fn(&Host) -> B,
    check: fn(&Host, A, B),
) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(2), 100_000);
    model.check(move || {
        let whole = spawn(move || {
            let host = Rc::new(set_up());
            SHARED.set(Some(host.clone()));
            let other = spawn(move || second(&SHARED.take().unwrap()));
            let result = first(&host);
            check(&host, result, other.join().unwrap());
        });
        whole.join().unwrap();
    });
}

fn booted() -> Host {
    Host::boot(|_| {})
}

/// The bytes that were durable when the power went.
fn stored_at_power_off(host: &Host) -> Vec<Vec<u8>> {
    let stored = host.stored_before(host.firmware.take()[0].durable).into_iter();
    stored.filter(|(header, _)| is_requested(header)).map(|(_, bytes)| bytes).collect()
}

#[test]
fn seals_and_runs_on_two_cpus_store_each_seal_once() {
    fn work<const CPU: usize>(host: &Host) {
        host.record(CPU, &[1 + CPU as u8]).unwrap();
        host.call(CPU, Call::Run, &[]).unwrap();
    }
    race(booted, work::<0>, work::<1>, |host, (), ()| {
        host.smc(0, &[SYSTEM_OFF]);
        let mut stored = stored_at_power_off(host);
        stored.sort();
        assert_eq!(stored, [[1], [2]]);
    });
}

#[test]
fn two_cpus_sealing_one_lane_take_its_bytes_once() {
    let written = || {
        let host = booted();
        host.write_pool(Mapping::Registered, 0, 0, b"abcd");
        host
    };
    let own = |host: &Host| host.call(0, Call::Seal, &[0, 4]).map(drop).unwrap();
    let other =
        |host: &Host| host.call(1, Call::Seal, &[0, 2, seal_flags::COPY]).map(drop).unwrap();
    race(written, own, other, |host, (), ()| {
        host.smc(0, &[SYSTEM_OFF]);
        assert_eq!(stored_at_power_off(host).concat(), b"abcd");
    });
}

#[test]
fn a_seal_accepted_before_the_power_goes_is_durable() {
    let seal = |host: &Host| host.record(1, b"last").is_ok() && host.firmware.borrow().is_empty();
    race(
        booted,
        |host| host.smc(0, &[SYSTEM_OFF]),
        seal,
        |host, _, was_in_time| {
            assert!(!was_in_time || stored_at_power_off(host) == [b"last"]);
        },
    );
}

#[test]
fn packing_never_puts_a_seal_after_a_later_generation() {
    let seal_across_generations = |host: &Host| {
        host.record(0, b"old").unwrap();
        host.call(0, Call::Generation, &[]).unwrap();
        host.record(2, b"new").unwrap();
    };
    let busy = || {
        let host = booted();
        host.record(1, b"first").unwrap();
        host
    };
    let pack = |host: &Host| host.call(1, Call::Run, &[]).map(drop).unwrap();
    race(busy, seal_across_generations, pack, |host, (), ()| {
        host.smc(0, &[SYSTEM_OFF]);
        let seals = host.stored().into_iter().filter(|(header, _)| is_requested(header));
        let seals = Vec::from_iter(seals.map(|(header, bytes)| (header.generation, bytes)));
        assert_eq!(seals, [(0, b"first".into()), (0, b"old".into()), (1, b"new".into())]);
    });
}

#[test]
fn a_drain_and_a_power_off_do_not_deadlock() {
    let sealed = || {
        let host = booted();
        host.record(2, b"sealed").unwrap();
        host
    };
    let drain = |host: &Host| host.call(1, Call::Drain, &[]);
    race(
        sealed,
        |host| host.smc(0, &[SYSTEM_OFF]),
        drain,
        |host, _, drained| {
            assert!(drained.is_ok() && stored_at_power_off(host) == [b"sealed"]);
        },
    );
}

#[test]
fn of_two_calls_to_start_a_cpu_one_wins_with_its_own_entry() {
    fn start<const OFFSET: u64>(host: &Host) -> bool {
        host.smc(0, &[CPU_ON, 1, KERNEL.start + OFFSET]) == 0
    }
    race(
        || Host::boot_one_cpu(|_| {}),
        start::<0>,
        start::<4>,
        |host, first, second| {
            let entry = host.monitor.start_cpu(&Cpu(host, 1)).unwrap().pc;
            assert!(first != second && entry == KERNEL.start + 4 * u64::from(second));
        },
    );
}
