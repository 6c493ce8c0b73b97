//! Linux's calls to the firmware: a short allowlist, and the power policy.
//!
//! Under stage 2 no entry address of Linux's ever reaches the firmware, which would jump to it at
//! EL2. The last CPU that is awake stays so, or drains first.

use alloc::sync::Arc;
use alloc::vec::Vec;

use hk_abi::locked::MAX_VENDOR_CALLS;
use hk_platform::psci::*;

use crate::daemon::Daemon;
use crate::deadline::Deadline;
use crate::filter::{Gic, LinuxRam};
use crate::firmware::Firmware;
use crate::hardware::{Hardware, Protect, Registers};
use crate::sealer::Sealer;
use crate::sync::Lock;
use crate::violation::Violation;

/// `MIGRATE_INFO_TYPE`: no trusted OS needs moving.
const NO_MIGRATION: i64 = 2;

/// What the monitor does with a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Forward,
    Answer(i64),
    /// Forward if the function that it asks about is allowed.
    Query,
    Suspend,
    CpuOn,
    CpuOff,
    /// Drain, with this event as the last record, and then forward.
    End(&'static str),
}

/// Where a CPU enters Linux, and what it has in `x0`.
pub type Entry = (u64, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Off,
    Starting(Entry),
    Awake,
    Suspended(Entry),
}

/// Which CPUs run, by index.
pub struct Cpus {
    states: Vec<State>,
    awake: usize,
}

impl Cpus {
    /// The state at boot, when the first CPU is about to start Linux.
    pub fn new(count: usize, entry: Entry) -> Self {
        let state = |index| if index == 0 { State::Starting(entry) } else { State::Off };
        Self { states: (0..count).map(state).collect(), awake: 0 }
    }

    /// Sets a CPU's state, and returns the previous one.
    fn set(&mut self, index: usize, state: State) -> Option<State> {
        let last = core::mem::replace(self.states.get_mut(index)?, state);
        self.awake += usize::from(state == State::Awake);
        self.awake -= usize::from(last == State::Awake);
        Some(last)
    }
}

pub struct Power {
    pub sealer: Arc<Sealer>,
    pub gic: Arc<Gic>,
    pub deadline: Arc<Deadline>,
    pub daemon: Arc<Daemon>,
    pub linux_ram: Arc<LinuxRam>,
    pub firmware: Firmware,
    pub vendor_calls: [u32; MAX_VENDOR_CALLS],
    /// Each CPU's affinity, by index.
    pub affinities: Vec<u64>,
    pub cpus: Lock<Cpus>,
    /// Held from a power-off's drain until the firmware acts or refuses.
    pub power_off: Lock<()>,
}

impl Power {
    /// The registers with which this CPU enters Linux, now that the firmware has started or resumed
    /// it; or `None` if nobody asked for that.
    pub fn enter_linux(&self, hw: &impl Hardware) -> Option<Registers> {
        if self.cpus.lock().states.get(hw.cpu()) == Some(&State::Off) {
            self.firmware.stay_off(hw)?;
        }
        let (entry, argument) = {
            let mut cpus = self.cpus.lock();
            let &(State::Starting(entry) | State::Suspended(entry)) = cpus.states.get(hw.cpu())?
            else {
                return None;
            };
            cpus.set(hw.cpu(), State::Awake);
            entry
        };
        self.start_ticking(hw);
        Some(Registers::entering(entry, argument))
    }

    fn start_ticking(&self, hw: &impl Hardware) {
        if let Some(&affinity) =
            self.affinities.get(hw.cpu()).filter(|_| self.deadline.is_enforced())
        {
            self.gic.wake(hw, affinity);
            hw.start_interrupts();
            self.catch_up(hw);
        }
    }

    fn catch_up(&self, hw: &impl Hardware) {
        self.deadline.resume(hw);
        self.daemon.run_if_overdue(hw);
    }

    pub fn serve(&self, hw: &impl Hardware, linux: &mut Registers) {
        let function = FUNCTION_ID::SVE_HINT::CLEAR.modify(linux.x[0] as u32);
        let mut arguments = linux.arguments();
        if !FUNCTION_ID::SMC64.is_set(function) {
            arguments = arguments.map(|argument| u64::from(argument as u32));
        }
        arguments[0] = function.into();
        let refuse = |status| {
            self.sealer.violation(hw, Violation::FirmwareCall { function: linux.x[0] as u32 });
            only(status)
        };
        let [_, target, entry, argument, ..] = arguments;
        let is_linux = || self.linux_ram.holds(entry, 4);
        let results = match self.rule(function) {
            None => refuse(NOT_SUPPORTED),
            Some(Rule::Forward) => self.firmware.call(hw, arguments),
            Some(Rule::Answer(answer)) => only(answer),
            Some(Rule::Query) => self.query(hw, arguments),
            // A state that keeps the CPU's context has no use for an address.
            Some(Rule::Suspend) if entry == 0 || is_linux() => {
                only(self.suspend(hw, target, (entry, argument)))
            }
            Some(Rule::CpuOn) if is_linux() => {
                match self.affinities.iter().position(|&id| id == target) {
                    Some(index) => only(self.cpu_on(hw, target, index, (entry, argument))),
                    None => refuse(INVALID_PARAMETERS),
                }
            }
            Some(Rule::Suspend | Rule::CpuOn) => refuse(INVALID_ADDRESS),
            Some(Rule::CpuOff) => self.cpu_off(hw, arguments),
            Some(Rule::End(event)) => self.end(hw, event, arguments),
        };
        linux.x[..4].copy_from_slice(&results);
    }

    fn rule(&self, function: u32) -> Option<Rule> {
        Some(match (function, FUNCTION_ID::SMC64::CLEAR.modify(function)) {
            (PSCI_VERSION | SMCCC_VERSION | TRNG_VERSION, _) | (_, AFFINITY_INFO | TRNG_RND) => {
                Rule::Forward
            }
            (PSCI_FEATURES | SMCCC_ARCH_FEATURES | TRNG_FEATURES, _) => Rule::Query,
            (MIGRATE_INFO_TYPE, _) => Rule::Answer(NO_MIGRATION),
            // An honest kernel asks for these, and takes no for an answer.
            (FFA_VERSION | EM_VERSION, _) => Rule::Answer(NOT_SUPPORTED),
            (_, CPU_SUSPEND) => Rule::Suspend,
            (_, CPU_ON) => Rule::CpuOn,
            (CPU_OFF, _) => Rule::CpuOff,
            (SYSTEM_OFF, _) | (_, SYSTEM_OFF2) => Rule::End("power_off"),
            (SYSTEM_RESET, _) | (_, SYSTEM_RESET2) => Rule::End("reset"),
            _ if SMCCC_ARCH_WORKAROUNDS.contains(&function) || self.is_vendor_call(function) => {
                Rule::Forward
            }
            _ => return None,
        })
    }

    /// Whether the settings allow this call. They cannot allow a standard service, since those
    /// calls have entry addresses.
    fn is_vendor_call(&self, function: u32) -> bool {
        let is_listed = function != 0 && self.vendor_calls.contains(&function);
        is_listed && !FUNCTION_ID::OWNER::StandardService.matches_all(function)
    }

    fn query(&self, hw: &impl Hardware, arguments: [u64; 8]) -> [u64; 4] {
        match self.rule(arguments[1] as u32) {
            None | Some(Rule::Answer(NOT_SUPPORTED)) => only(NOT_SUPPORTED),
            Some(Rule::Answer(_)) => only(SUCCESS),
            // The firmware must go on choosing the state of a cluster, by all of its CPUs' wishes.
            Some(Rule::Suspend) => match u32::try_from(status(self.firmware.call(hw, arguments))) {
                Ok(features) => only(SUSPEND_FEATURES::OS_INITIATED::CLEAR.modify(features).into()),
                Err(_) => only(NOT_SUPPORTED),
            },
            Some(_) => self.firmware.call(hw, arguments),
        }
    }

    fn cpu_on<H: Hardware>(&self, hw: &H, affinity: u64, index: usize, entry: Entry) -> i64 {
        let mut cpus = self.cpus.lock();
        match cpus.states.get(index) {
            Some(State::Off) => {}
            Some(State::Starting(_)) => return ON_PENDING,
            _ => return ALREADY_ON,
        }
        let (at, id) = if H::Protect::HAS_STAGE_2 { (hw.cpu_entry(), index as u64) } else { entry };
        let status = status(self.firmware.call(hw, [smc64(CPU_ON), affinity, at, id, 0, 0, 0, 0]));
        // The new CPU waits for the lock, so it cannot look too early.
        if status == SUCCESS {
            cpus.set(index, State::Starting(entry));
        }
        status
    }

    /// Emulates `CPU_SUSPEND`. PSCI lets any state be entered as a shallower one, so a CPU only
    /// stands by if its lane is not sealed, if it holds interrupts that a power-down would lose, or
    /// if it is the last one awake. The last one keeps the monitor's timer going, and keeps the
    /// firmware from turning the log disk off.
    fn suspend(&self, hw: &impl Hardware, power_state: u64, entry: Entry) -> i64 {
        let may_sleep = self.deadline.is_lane_sealed(hw) && !hw.holds_interrupts() && {
            let mut cpus = self.cpus.lock();
            cpus.awake > 1 && cpus.set(hw.cpu(), State::Suspended(entry)).is_some()
        };
        if !may_sleep {
            self.deadline.idle(hw);
            self.daemon.run_if_overdue(hw);
            return SUCCESS;
        }
        self.deadline.slow_down(hw);
        // After a power-down this does not return, and the CPU comes to `enter_linux`.
        let results = self.firmware.call(
            hw,
            [smc64(CPU_SUSPEND), power_state, hw.cpu_entry(), hw.cpu() as u64, 0, 0, 0, 0],
        );
        self.cpus.lock().set(hw.cpu(), State::Awake);
        self.catch_up(hw);
        status(results)
    }

    fn cpu_off(&self, hw: &impl Hardware, arguments: [u64; 8]) -> [u64; 4] {
        // Nothing watches this lane while its CPU is off.
        self.sealer.snapshot(hw, hw.cpu());
        let (all_are_off, none_is_awake) = {
            let mut cpus = self.cpus.lock();
            cpus.set(hw.cpu(), State::Off);
            (cpus.states.iter().all(|&state| state == State::Off), cpus.awake == 0)
        };
        let refusal = if all_are_off {
            self.end(hw, "power_off", arguments)
        } else {
            // The suspended CPUs may never wake.
            if none_is_awake {
                self.daemon.drain(hw, "drain");
            }
            if self.deadline.is_enforced() {
                hw.stop_interrupts();
            }
            self.firmware.call(hw, arguments)
        };
        self.cpus.lock().set(hw.cpu(), State::Awake);
        self.start_ticking(hw);
        refusal
    }

    /// Drains, and then forwards a power-off or reset. Returns only if the firmware refuses.
    fn end(&self, hw: &impl Hardware, event: &str, arguments: [u64; 8]) -> [u64; 4] {
        // With two at a time, a refusal would reopen the log under the other CPU's power-off.
        let _power_off = self.deadline.lock_ticking(hw, &self.power_off);
        self.sealer.set_closed(true);
        self.daemon.drain(hw, event);
        let refusal = self.firmware.call(hw, arguments);
        self.sealer.set_closed(false);
        self.sealer.droppable_note(hw, "power_call_refused");
        refusal
    }
}

fn only(status: i64) -> [u64; 4] {
    [status as u64, 0, 0, 0]
}

fn status(results: [u64; 4]) -> i64 {
    (results[0] as i32).into()
}
