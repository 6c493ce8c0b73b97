//! Calls to the firmware: a short allowlist, and the power policy.
//!
//! No entry address of Linux's ever reaches the firmware, which would jump to it at EL2.

use alloc::vec::Vec;

use hk_board::Span;

use crate::Monitor;
use crate::hardware::{Hardware, Registers};
use crate::log::Violation;

/// Set in the 64-bit form of a function id.
const WIDE: u32 = 1 << 30;
/// From SMCCC 1.3 on, a caller may add this to any function id: it has no SVE state to keep.
const HINT: u32 = 1 << 16;

const VERSION: u32 = 0x8400_0000;
const CPU_SUSPEND: u32 = 0x8400_0001;
const CPU_OFF: u32 = 0x8400_0002;
const CPU_ON: u32 = 0x8400_0003;
const AFFINITY_INFO: u32 = 0x8400_0004;
const MIGRATE_INFO_TYPE: u32 = 0x8400_0006;
pub const SYSTEM_OFF: u32 = 0x8400_0008;
pub const SYSTEM_RESET: u32 = 0x8400_0009;
const FEATURES: u32 = 0x8400_000a;
const SYSTEM_RESET2: u32 = 0x8400_0012;
const SYSTEM_OFF2: u32 = 0x8400_0015;

const SMCCC_VERSION: u32 = 0x8000_0000;
const ARCH_FEATURES: u32 = 0x8000_0001;
/// The firmware's mitigations of speculation.
const WORKAROUNDS: [u32; 3] = [0x8000_8000, 0x8000_7fff, 0x8000_3fff];
const TRNG_VERSION: u32 = 0x8400_0050;
const TRNG_FEATURES: u32 = 0x8400_0051;
const TRNG_RANDOM: u32 = 0x8400_0053;
/// Of FF-A and of the errata interface: an honest kernel asks, and takes no for an answer.
const OTHER_VERSIONS: [u32; 2] = [0x8400_0063, 0x8400_00f0];

const SUCCESS: i64 = 0;
const NOT_SUPPORTED: i64 = -1;
const INVALID_PARAMETERS: i64 = -2;
const ALREADY_ON: i64 = -4;
const ON_PENDING: i64 = -5;
const INVALID_ADDRESS: i64 = -9;
/// `MIGRATE_INFO_TYPE`: no trusted OS needs moving.
const NO_MIGRATION: i64 = 2;

/// What the monitor does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Forward,
    Answer(i64),
    /// Forward if the function that it asks about is allowed.
    Query,
    Standby,
    CpuOn,
    CpuOff,
    /// Drain, with this event as the last record, and then forward.
    End(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Off,
    Starting { entry: u64, argument: u64 },
    On,
}

/// Which CPUs run.
#[derive(Debug)]
pub struct Cpus {
    /// By index, each with its affinity.
    states: Vec<(u64, State)>,
    linux_ram: Vec<Span>,
}

impl Cpus {
    /// The first CPU is about to start Linux at `entry`.
    pub fn new(affinities: &[u64], linux_ram: Vec<Span>, entry: u64, argument: u64) -> Self {
        let state =
            |index| if index == 0 { State::Starting { entry, argument } } else { State::Off };
        let states = affinities.iter().enumerate().map(|(index, &id)| (id, state(index))).collect();
        Self { states, linux_ram }
    }

    pub fn affinity(&self, index: usize) -> Option<u64> {
        self.states.get(index).map(|&(affinity, _)| affinity)
    }

    fn set(&mut self, index: usize, state: State) -> Option<State> {
        Some(core::mem::replace(&mut self.states.get_mut(index)?.1, state))
    }

    fn running(&self) -> usize {
        self.states.iter().filter(|(_, state)| *state != State::Off).count()
    }
}

impl Monitor<'_> {
    /// The registers with which this CPU enters Linux, or `None` if nobody asked for it.
    pub fn start_cpu(&self, hw: &impl Hardware) -> Option<Registers> {
        let State::Starting { entry, argument } = self.cpus.lock().set(hw.cpu(), State::On)? else {
            return None;
        };
        self.start_watch(hw);
        Some(Registers::entering(entry, argument))
    }

    pub(crate) fn firmware_call(&self, hw: &impl Hardware, linux: &mut Registers) {
        let function = linux.x[0] as u32 & !HINT;
        let mut arguments = linux.arguments();
        if function & WIDE == 0 {
            arguments = arguments.map(|argument| u64::from(argument as u32));
        }
        arguments[0] = function.into();
        let refuse = |status| {
            self.violation(hw, Violation::FirmwareCall { function: linux.x[0] as u32 });
            only(status)
        };
        let results = match self.rule(function) {
            None => refuse(NOT_SUPPORTED),
            Some(Rule::Forward) => hw.firmware(arguments),
            Some(Rule::Answer(answer)) => only(answer),
            Some(Rule::Query) => match self.rule(arguments[1] as u32) {
                None | Some(Rule::Answer(NOT_SUPPORTED)) => only(NOT_SUPPORTED),
                Some(Rule::Standby | Rule::Answer(_)) => only(SUCCESS),
                Some(_) => hw.firmware(arguments),
            },
            // PSCI lets any state be entered as a shallower one, and standby needs no address.
            Some(Rule::Standby) => {
                self.rest(hw);
                only(SUCCESS)
            }
            Some(Rule::CpuOn) => match self.cpu_on(hw, arguments) {
                status @ (INVALID_ADDRESS | INVALID_PARAMETERS) => refuse(status),
                status => only(status),
            },
            Some(Rule::CpuOff) => self.cpu_off(hw, arguments),
            Some(Rule::End(event)) => self.end(hw, event, arguments),
        };
        linux.x[..4].copy_from_slice(&results);
    }

    fn rule(&self, function: u32) -> Option<Rule> {
        Some(match (function, function & !WIDE) {
            (VERSION | SMCCC_VERSION | TRNG_VERSION, _) | (_, AFFINITY_INFO | TRNG_RANDOM) => {
                Rule::Forward
            }
            (FEATURES | ARCH_FEATURES | TRNG_FEATURES, _) => Rule::Query,
            (MIGRATE_INFO_TYPE, _) => Rule::Answer(NO_MIGRATION),
            (_, CPU_SUSPEND) => Rule::Standby,
            (_, CPU_ON) => Rule::CpuOn,
            (CPU_OFF, _) => Rule::CpuOff,
            (SYSTEM_OFF, _) | (_, SYSTEM_OFF2) => Rule::End("power_off"),
            (SYSTEM_RESET, _) | (_, SYSTEM_RESET2) => Rule::End("reset"),
            _ if WORKAROUNDS.contains(&function) => Rule::Forward,
            _ if OTHER_VERSIONS.contains(&function) => Rule::Answer(NOT_SUPPORTED),
            _ if self.is_vendor_call(function) => Rule::Forward,
            _ => return None,
        })
    }

    /// The settings cannot open a standard service, where the calls with entry addresses are.
    fn is_vendor_call(&self, function: u32) -> bool {
        const STANDARD_SERVICE: u32 = 4;
        let listed = function != 0 && self.locked.vendor_calls.contains(&function);
        listed && (function >> 24) & 0x3f != STANDARD_SERVICE
    }

    fn cpu_on(&self, hw: &impl Hardware, [_, affinity, entry, argument, ..]: [u64; 8]) -> i64 {
        let mut cpus = self.cpus.lock();
        if !cpus.linux_ram.iter().any(|ram| ram.contains(entry)) {
            return INVALID_ADDRESS;
        }
        let mut states = cpus.states.iter_mut().enumerate();
        let Some((index, (_, state))) = states.find(|(_, cpu)| cpu.0 == affinity) else {
            return INVALID_PARAMETERS;
        };
        match state {
            State::On => ALREADY_ON,
            State::Starting { .. } => ON_PENDING,
            State::Off => {
                let call =
                    [(CPU_ON | WIDE).into(), affinity, hw.cpu_entry(), index as u64, 0, 0, 0, 0];
                let status = i64::from(hw.firmware(call)[0] as i32);
                // The new CPU waits for the lock, so it cannot look too early.
                if status == SUCCESS {
                    *state = State::Starting { entry, argument };
                }
                status
            }
        }
    }

    fn cpu_off(&self, hw: &impl Hardware, arguments: [u64; 8]) -> [u64; 4] {
        // Nothing watches this lane while its CPU is off.
        self.log.lock().snapshot(hw, hw.cpu());
        let was_last = {
            let mut cpus = self.cpus.lock();
            cpus.set(hw.cpu(), State::Off);
            cpus.running() == 0
        };
        let refusal = if was_last {
            self.end(hw, "power_off", arguments)
        } else {
            if self.owns_deadline() {
                hw.stop_interrupts();
            }
            hw.firmware(arguments)
        };
        self.cpus.lock().set(hw.cpu(), State::On);
        self.start_watch(hw);
        refusal
    }

    /// Returns only if the firmware refuses.
    fn end(&self, hw: &impl Hardware, event: &str, arguments: [u64; 8]) -> [u64; 4] {
        // One at a time, or a refusal would reopen the log under another CPU's power-off.
        let _ending = self.lock_watchfully(hw, &self.ending);
        self.log.lock().closed = true;
        self.drain(hw, event);
        let refusal = hw.firmware(arguments);
        let mut log = self.log.lock();
        log.closed = false;
        log.rationed_note(hw, "power_call_refused");
        refusal
    }
}

fn only(status: i64) -> [u64; 4] {
    [status as u64, 0, 0, 0]
}

/// What the firmware's random number generator gives, if there is one.
pub fn firmware_entropy(hw: &impl Hardware) -> Option<[u64; 3]> {
    let call = |function: u32, argument: u32| {
        hw.firmware([function.into(), argument.into(), 0, 0, 0, 0, 0, 0])
    };
    // Older firmware may take an unknown call badly, so each step asks for the next.
    let offered = call(VERSION, 0)[0] as i32 >= 0x1_0000
        && call(FEATURES, SMCCC_VERSION)[0] as i32 >= 0
        && call(TRNG_VERSION, 0)[0] as i32 > 0;
    let [status, words @ ..] = offered.then(|| call(TRNG_RANDOM | WIDE, 192))?;
    (status == 0).then_some(words)
}
