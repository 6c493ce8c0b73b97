//! Runs the daemon's contexts one step at a time, and restarts the daemon after a crash.

mod calls;
mod disk;
mod drain;

use alloc::sync::Arc;
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use hk_abi::Status;
use hk_abi::daemon::{self, BootInfo, Context};
use hk_abi::linux::{Handoff, Outcome, Space};
use hk_abi::locked::WhenFull;
use hk_abi::note::Value;
use hk_platform::setup::Setup;
use hk_platform::{Entropy, Span};

use self::disk::LogDisk;
use crate::deadline::Deadline;
use crate::hardware::{DaemonCpu, Exit, Hardware, Registers};
use crate::iommu::DmaFaults;
use crate::sealer::Sealer;
use crate::sync::Lock;
use crate::syndrome::is_hypercall;

/// After so many crashes with nothing made durable between them, the daemon stays dead.
const MAX_CRASHES: u32 = 2;
/// The contexts that follow the consumer, by their numbers.
const OTHERS: &[Context] = Context::ALL.split_at(1).1;

hk_abi::coded! {
    pub enum State: u8 {
        /// The consumer has yet to yield, so no other context may run.
        Starting = 0 => "starting",
        Running = 1 => "running",
        Crashed = 2 => "crashed",
        Dead = 3 => "dead",
    }
}

/// How a step of the daemon ended, and after how many nanoseconds its context wants to run again.
pub type StepResult = (Outcome, u64);

/// The daemon as the monitor sees it: its saved contexts, its memory and the log disk.
pub struct Daemon {
    sealer: Arc<Sealer>,
    dma_faults: Arc<DmaFaults>,
    deadline: Arc<Deadline>,
    /// The root of the daemon's stage 2 tables.
    space: u64,
    /// The daemon's image, which is empty if the loader refused it.
    image: Span,
    ram: Span,
    boot_info: u64,
    handoff: u64,
    blocks_when_full: bool,
    disk: Option<Lock<LogDisk>>,
    entropy: Lock<Entropy>,
    consumer: Lock<DaemonCpu>,
    others: [Lock<DaemonCpu>; OTHERS.len()],
    state: AtomicU8,
    restarts: AtomicU32,
    recent_crashes: AtomicU32,
    superseded: AtomicBool,
    /// How many CPUs are in a drain.
    drains: AtomicU32,
}

impl Daemon {
    pub fn new(
        hw: &impl Hardware,
        setup: &Setup,
        sealer: Arc<Sealer>,
        dma_faults: Arc<DmaFaults>,
        deadline: Arc<Deadline>,
    ) -> Self {
        let (boot_info, disk) = (setup.layout.boot_info.start, LogDisk::open(hw, setup));
        let blocks = disk.as_ref().map_or(0, |disk| disk.blocks);
        hw.store(boot_info + offset_of!(BootInfo, disk_blocks) as u64, 8, blocks);
        let mut seed = [0; 32];
        hw.read(setup.seed.0.start, &mut seed);
        hw.zero(setup.seed.0);
        let entropy = Entropy::new(&[&seed]);
        Self {
            sealer,
            dma_faults,
            deadline,
            space: setup.daemon_space,
            image: setup.daemon_image,
            ram: setup.layout.daemon_ram,
            boot_info,
            handoff: setup.layout.handoff.start,
            blocks_when_full: setup.locked.when_full == WhenFull::Block as u8,
            disk: disk.map(Lock::new),
            entropy: Lock::new(entropy),
            consumer: Lock::new(first_state(Context::Consumer)),
            others: core::array::from_fn(|index| Lock::new(first_state(OTHERS[index]))),
            state: AtomicU8::new(State::Starting as u8),
            restarts: AtomicU32::new(0),
            recent_crashes: AtomicU32::new(0),
            superseded: AtomicBool::new(false),
            drains: AtomicU32::new(0),
        }
    }

    fn state(&self) -> State {
        State::from_code(self.state.load(Acquire)).unwrap_or(State::Dead)
    }

    /// Whether the daemon has found that a newer boot image than this one is confirmed.
    pub fn is_superseded(&self) -> bool {
        self.superseded.load(Relaxed)
    }

    /// Moves on to `state`, unless the daemon is past it. Only a restart goes back.
    fn advance_to(&self, state: State) {
        self.state.fetch_max(state as u8, Release);
    }

    fn with_disk<T>(
        &self,
        action: impl FnOnce(&mut LogDisk) -> Result<T, Status>,
    ) -> Result<T, Status> {
        action(&mut self.disk.as_ref().ok_or(Status::Failed)?.lock())
    }

    /// Runs the consumer for one step if Linux should have and has not.
    pub fn run_if_overdue(&self, hw: &impl Hardware) {
        // Every CPU finds it overdue at once, and only the one that gets it does anything.
        if self.deadline.consumer_is_overdue(hw)
            && self.run(hw, Context::Consumer, true).0 != Outcome::Busy
        {
            self.dma_faults.collect(hw, &self.sealer);
        }
    }

    /// Runs one step of a context, unless another CPU has it.
    pub fn run(&self, hw: &impl Hardware, context: Context, atomic: bool) -> StepResult {
        let lock = match context {
            Context::Consumer => &self.consumer,
            _ => &self.others[context as usize - 1],
        };
        // A drain must not have to compete for the consumer.
        let cpu = if self.drains.load(Relaxed) == 0 { lock.try_lock() } else { None };
        match (cpu, context) {
            (None, _) => (Outcome::Busy, 0),
            (Some(mut cpu), Context::Consumer) => self.run_consumer(hw, &mut cpu, atomic),
            (Some(mut cpu), _) => match self.state() {
                State::Running => self.step(hw, context, &mut cpu, atomic),
                State::Starting | State::Crashed => (Outcome::Waiting, 0),
                State::Dead => (Outcome::Dead, 0),
            },
        }
    }

    fn run_consumer(&self, hw: &impl Hardware, cpu: &mut DaemonCpu, atomic: bool) -> StepResult {
        // Seals are packed one at a time, so that neither a tick nor one of Linux's interrupts
        // waits for long.
        while self.sealer.pack_one(hw) {
            self.deadline.tick_if_due(hw);
            if !atomic && hw.interrupt_pending() {
                return (Outcome::Interrupted, 0);
            }
        }
        let ending = match self.state() {
            State::Starting | State::Running => self.step(hw, Context::Consumer, cpu, atomic),
            State::Crashed => self.restart(hw, cpu),
            State::Dead => (Outcome::Dead, 0),
        };
        self.deadline.consumer_stepped(hw.now(), ending);
        ending
    }

    fn step(
        &self,
        hw: &impl Hardware,
        context: Context,
        cpu: &mut DaemonCpu,
        atomic: bool,
    ) -> StepResult {
        hw.enter_daemon(cpu, self.space, !atomic || self.deadline.is_enforced());
        let ending = loop {
            match hw.resume_daemon(&mut cpu.registers) {
                Exit::Interrupt if atomic => self.deadline.interrupt(hw),
                Exit::Interrupt => break (Outcome::Interrupted, 0),
                Exit::Trap { syndrome, .. } if is_hypercall(syndrome) => {
                    if let Some(ending) = self.serve(hw, context, &mut cpu.registers) {
                        break ending;
                    }
                }
                Exit::Trap { syndrome, address, .. } => {
                    let (pc, address) = (cpu.registers.pc, address.0);
                    hw.print(format_args!(
                        "the daemon faulted at {pc:#x}: {syndrome:#x}, {address:#x}"
                    ));
                    break self.crash();
                }
            }
        };
        hw.leave_daemon(cpu);
        ending
    }

    fn crash(&self) -> StepResult {
        self.advance_to(State::Crashed);
        (Outcome::Waiting, 0)
    }

    /// Starts the daemon again from its measured image, which it cannot have changed. The ring
    /// still holds everything that it had not made durable.
    fn restart(&self, hw: &impl Hardware, consumer: &mut DaemonCpu) -> StepResult {
        let mut others = self.others.each_ref().map(Lock::try_lock);
        if others.iter().any(Option::is_none) {
            return (Outcome::Waiting, 0);
        }
        if self.with_disk(|disk| disk.poll(hw)) == Err(Status::Busy) {
            return (Outcome::Waiting, 0);
        }
        if self.recent_crashes.fetch_add(1, Relaxed) + 1 >= MAX_CRASHES {
            hw.print(format_args!("the daemon crashed again, and stays stopped"));
            self.sealer.system_note(hw, "daemon_died", &[]);
            return self.give_up(hw);
        }
        hw.print(format_args!("restarting the daemon"));
        let restarts = self.restarts.fetch_add(1, Relaxed) + 1;
        hw.zero(self.ram);
        hw.store(self.boot_info + offset_of!(BootInfo, restarts) as u64, 4, restarts.into());
        *consumer = first_state(Context::Consumer);
        for (cpu, &context) in others.iter_mut().flatten().zip(OTHERS) {
            **cpu = first_state(context);
        }
        self.sealer.system_note(
            hw,
            "daemon_restarted",
            &[("restarts", Value::Number(restarts.into()))],
        );
        self.state.store(State::Starting as u8, Release);
        (Outcome::More, 0)
    }

    /// Marks the daemon dead for the rest of this boot. Linux is told the same as for a dead disk.
    pub fn give_up(&self, hw: &impl Hardware) -> StepResult {
        self.advance_to(State::Dead);
        // A host that was allowed to boot without a log must not then wait for one.
        self.publish_space(
            hw,
            if self.blocks_when_full && self.has_log() { Space::Block } else { Space::DropNew },
        );
        self.dump(hw);
        (Outcome::Dead, 0)
    }

    /// Whether the daemon has said that the disk holds this host's log.
    fn has_log(&self) -> bool {
        self.with_disk(|disk| Ok(disk.dump_area.is_some())) == Ok(true)
    }

    fn publish_room(&self, hw: &impl Hardware, left: u64, capacity: u64) {
        hw.store(self.handoff + offset_of!(Handoff, room.left) as u64, 8, left);
        hw.store(self.handoff + offset_of!(Handoff, room.capacity) as u64, 8, capacity);
    }

    fn publish_space(&self, hw: &impl Hardware, space: Space) {
        hw.store(self.handoff + offset_of!(Handoff, space) as u64, 8, space as u64);
    }
}

fn first_state(context: Context) -> DaemonCpu {
    let registers = Registers::entering(daemon::IMAGE as u64, context as u64);
    DaemonCpu { registers, ..DaemonCpu::default() }
}
