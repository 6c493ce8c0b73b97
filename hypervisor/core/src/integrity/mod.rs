//! Watches the kernel's code and read-only data, the collector's module and `VBAR_EL1`.
//!
//! Their pages are read-only in stage 2, so each write traps. The monitor classifies the write,
//! records it and then carries it out. It refuses none, because a mistake would crash the kernel.

mod kernel;
mod patching;
mod permissions;

use alloc::sync::Arc;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::Status;
use hk_abi::kernel::{MAX_VECTORS, Symbol};
use hk_abi::linux::HEARTBEAT_MILLIS;
use hk_abi::note::Value::{Address, Number, Text};
use hk_platform::setup::Setup;
use hk_platform::{PAGE, Span};

use self::kernel::Kernel;
use self::patching::{Patching, Verdict};
use self::permissions::Permissions;
use crate::deadline::Deadline;
use crate::filter::LinuxRam;
use crate::hardware::{Hardware, Invalidation, Ipa, Registers, Va};
use crate::sealer::{RateLimit, Sealer};
use crate::sync::Lock;
use crate::syndrome::{ESR_EL2, Syndrome};

/// How many pages each heartbeat checks for still being mapped where they were.
const SWEEP_PAGES: usize = 256;
const SWEEP_PAUSE_NANOS: u64 = HEARTBEAT_MILLIS as u64 * 1_000_000 / 2;

pub struct Integrity {
    sealer: Arc<Sealer>,
    deadline: Arc<Deadline>,
    pub linux_ram: Arc<LinuxRam>,
    /// The allowed values of `VBAR_EL1`, or zeros while nothing is watched. With KPTI most exits
    /// read them, so they take no lock.
    vectors: [AtomicU64; MAX_VECTORS],
    state: Lock<State>,
}

struct State {
    phase: Phase,
    kernel: Kernel,
    patching: Patching,
    permissions: Permissions,
    sweep: Sweep,
    /// Hooks and changes have separate limits, so that a flood of hooks cannot crowd out a change.
    hooks: RateLimit,
    changes: RateLimit,
}

#[derive(Clone, Copy)]
enum Phase {
    Off,
    On,
    /// This change was made while the kernel was no longer mapped, as in a kexec. It is reported
    /// only if that kernel sends another heartbeat.
    Replaced(Change),
}

#[derive(Clone, Copy, Default)]
struct Change {
    cause: &'static str,
    address: u64,
    /// The old value and the new one.
    values: Option<[u64; 2]>,
    /// The instruction that wrote.
    pc: Option<u64>,
    /// The earliest time at which the change can have been made.
    since: u64,
}

/// One pass over all the watched pages' mappings.
#[derive(Default)]
struct Sweep {
    run: usize,
    offset: u64,
    /// When the last pass began, and when this one did.
    began: [u64; 2],
    resumes: u64,
}

impl Integrity {
    pub fn new(
        setup: &Setup,
        sealer: Arc<Sealer>,
        deadline: Arc<Deadline>,
        linux_ram: Arc<LinuxRam>,
    ) -> Self {
        let (kernel, patching, permissions) =
            (Kernel::new(), Patching::new(), Permissions::new(setup));
        let (sweep, hooks, changes) = Default::default();
        let state =
            State { phase: Phase::Off, kernel, patching, permissions, sweep, hooks, changes };
        Self { sealer, deadline, linux_ram, vectors: Default::default(), state: Lock::new(state) }
    }

    /// Begins to watch what the map at this address names. Each kernel can ask once.
    pub fn start(&self, hw: &impl Hardware, map: Va) -> Result<(), Status> {
        let state = &mut *self.state.lock();
        if state.permissions.root == 0 {
            return Ok(());
        }
        if !(matches!(state.phase, Phase::Off) && self.sealer.is_registered()) {
            return Err(Status::BadState);
        }
        state.kernel.locate(hw, &self.linux_ram, map).ok_or(Status::BadArgument)?;
        if !state.kernel.runs.iter().all(|run| state.permissions.set(hw, run.pages, false)) {
            self.release(hw, state, Phase::Off);
            return Err(Status::Busy);
        }
        hw.invalidate(Invalidation::Everything);
        state.patching.kprobes.clear();
        (state.phase, state.sweep) =
            (Phase::On, Sweep { began: [hw.now(); 2], ..Sweep::default() });
        // The first is stored last, because readers take it as the sign that all are set.
        self.vectors
            .iter()
            .zip(state.kernel.map.vectors)
            .rev()
            .for_each(|(to, at)| to.store(at, Relaxed));
        let bytes = state.kernel.runs.iter().map(|run| run.pages.len()).sum();
        self.sealer.attest_note(hw, false, "kernel_watched", &[("bytes", Number(bytes))]);
        Ok(())
    }

    /// Stops watching, because another kernel has registered. That raises an alarm of its own.
    pub fn forget(&self, hw: &impl Hardware) {
        let state = &mut *self.state.lock();
        if !matches!(state.phase, Phase::Off) {
            self.release(hw, state, Phase::Off);
        }
    }

    fn release(&self, hw: &impl Hardware, state: &mut State, next: Phase) {
        self.vectors[0].store(0, Relaxed);
        state.kernel.runs.iter().for_each(|run| _ = state.permissions.set(hw, run.pages, true));
        hw.invalidate(Invalidation::Everything);
        state.phase = next;
    }

    /// Handles a write that stage 2 did not permit. Returns whether the instruction is done and
    /// need not run again, or `None` if it was not to Linux's own memory.
    pub fn write(
        &self,
        hw: &impl Hardware,
        linux: &Registers,
        syndrome: Syndrome,
        walked: Ipa,
        at: Va,
    ) -> Option<bool> {
        // With the lock, no block is being split, which could fail the translation.
        let state = &mut *self.state.lock();
        let is_walk = syndrome.is_set(ESR_EL2::S1PTW);
        let Ipa(physical) = if is_walk { walked } else { hw.translate(at)? };
        self.linux_ram.holds(physical, 1).then_some(())?;
        let (Phase::On, Some(address)) = (state.phase, state.kernel.address_of(physical)) else {
            return Some(false);
        };
        // Invalidating a cache line needs the permission, and would find nothing to drop.
        if syndrome.is_set(ESR_EL2::CM) && !is_walk {
            return Some(true);
        }
        let width = 1u8 << syndrome.read(ESR_EL2::SAS);
        let is_plain = syndrome.is_set(ESR_EL2::ISV) && physical.is_multiple_of(width.into());
        let new = linux.get(syndrome.read(ESR_EL2::SRT)) & u64::MAX >> (64 - 8 * width);
        let values = is_plain.then(|| [hw.load(physical, width), new]);
        let is_code = state.kernel.is_code(address);
        let verdict = match values {
            Some([old, _]) if old == new => Verdict::Routine,
            Some(values) if is_code => {
                state.patching.classify(hw, &state.kernel, address, width, values)
            }
            _ => Verdict::Foreign(if is_code { "code" } else { "data" }),
        };
        let change = |cause| Change { cause, address, values, pc: Some(linux.pc), since: hw.now() };
        match verdict {
            Verdict::Routine => {}
            Verdict::Hook(cause) => self.note(hw, state, change(cause), false),
            Verdict::Foreign(cause) => self.suspect(hw, state, linux, change(cause)),
        }
        if is_plain {
            hw.store(physical, width, new);
        } else {
            // The syndrome does not describe the store, so the page is made writable and Linux
            // repeats it.
            state.permissions.set(hw, Span::new(physical, 1).pages(), true);
            hw.invalidate(Invalidation::Everything);
        }
        Some(is_plain)
    }

    /// Handles a change of `VBAR_EL1` from the first value to the second, made after `since`.
    pub fn vectors_moved(
        &self,
        hw: &impl Hardware,
        linux: &Registers,
        values: [u64; 2],
        since: u64,
    ) {
        let address = self.vectors[0].load(Relaxed);
        if address != 0 && self.vectors.iter().all(|own| own.load(Relaxed) != values[1]) {
            let state = &mut *self.state.lock();
            if matches!(state.phase, Phase::On) && !state.kernel.map.vectors.contains(&values[1]) {
                let change =
                    Change { cause: "vectors", address, values: Some(values), pc: None, since };
                self.suspect(hw, state, linux, change);
            }
        }
    }

    /// Checks the mappings of the next few pages. A kernel could run a changed copy of a page
    /// without ever writing to the original.
    pub fn on_heartbeat(&self, hw: &impl Hardware) {
        let (state, now) = (&mut *self.state.lock(), hw.now());
        if let Phase::Replaced(change) = state.phase {
            state.phase = Phase::Off;
            self.note(hw, state, change, true);
        }
        if !matches!(state.phase, Phase::On) || now < state.sweep.resumes {
            return;
        }
        state.sweep.resumes = now.saturating_add(SWEEP_PAUSE_NANOS);
        for _ in 0..SWEEP_PAGES {
            let Sweep { run: index, offset, began: [since, began], resumes } = state.sweep;
            let Some(&run) = state.kernel.runs.get(index) else {
                state.sweep = Sweep { run: 0, offset: 0, began: [began, now], resumes };
                return;
            };
            if !run.is_mapped(hw, offset) {
                // Stop checking, or each pass would report it again.
                state.sweep.resumes = u64::MAX;
                let address = run.mapped_at + offset;
                return self.note(
                    hw,
                    state,
                    Change { cause: "mapping", address, since, ..Change::default() },
                    true,
                );
            }
            state.sweep.offset = (offset + PAGE) % run.pages.len();
            state.sweep.run += usize::from(state.sweep.offset == 0);
        }
    }

    /// Records a change that is not the kernel's own patching, unless it may be part of a kexec.
    fn suspect(&self, hw: &impl Hardware, state: &mut State, linux: &Registers, change: Change) {
        // With KPTI, user space does not have the kernel mapped either.
        if linux.is_in_user_space() || state.kernel.is_mapped(hw) {
            return self.note(hw, state, change, true);
        }
        self.release(hw, state, Phase::Replaced(change));
        self.sealer.attest_note(hw, false, "kernel_replaced", &[]);
    }

    fn note(&self, hw: &impl Hardware, state: &mut State, change: Change, is_foreign: bool) {
        let Change { cause, address, values, pc, since } = change;
        let is_first = is_foreign && self.deadline.doubt_kernel(hw, since);
        if is_first {
            // What was recorded up to here is still true, and the change could wipe it.
            self.sealer.snapshot_all(hw);
        }
        let limit = if is_foreign { &mut state.changes } else { &mut state.hooks };
        if !limit.try_take(hw.now()) {
            limit.unstored += 1;
            return;
        }
        let [symbol, writer] = [Some(address), pc].map(|at| state.kernel.symbol(hw, at?));
        let known = [
            Some(("cause", Text(cause))),
            symbol.as_ref().map(|symbol| ("symbol", Text(name(symbol)))),
            symbol.map(|symbol| ("offset", Address(address.wrapping_sub(symbol.bounds[0])))),
            state.kernel.is_modules(address).then_some(("module", Text("hitchhiker"))),
            Some(("address", Address(address))),
            values.map(|[old, _]| ("old", Address(old))),
            values.map(|[_, new]| ("new", Address(new))),
            pc.map(|pc| ("pc", Address(pc))),
            writer.as_ref().map(|writer| ("writer", Text(name(writer)))),
            Some(("cpu", Number(hw.cpu() as u64))),
            (limit.unstored > 0).then_some(("skipped", Number(limit.unstored))),
        ];
        let (mut fields, count) = (known.map(|_| ("", Number(0))), known.iter().flatten().count());
        fields.iter_mut().zip(known.into_iter().flatten()).for_each(|(to, field)| *to = field);
        let event = if is_foreign { "kernel_changed" } else { "kernel_patched" };
        let is_stored = self.sealer.attest_note(hw, is_first, event, &fields[..count]);
        limit.unstored = if is_stored { 0 } else { limit.unstored + 1 };
    }
}

fn name(symbol: &Symbol) -> &str {
    symbol
        .name
        .split(|byte| !byte.is_ascii_graphic())
        .next()
        .and_then(|name| str::from_utf8(name).ok())
        .unwrap_or_default()
}
