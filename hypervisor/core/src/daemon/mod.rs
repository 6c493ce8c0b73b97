//! The daemon's life: its two contexts, the time that it is lent, and its restart after a crash.

mod calls;

use core::mem::offset_of;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32};

use hk_abi::Status;
use hk_abi::daemon::{self, Brief, Context};
use hk_abi::linux::{Handoff, Outcome, Space};
use hk_abi::locked::WhenFull;
use hk_abi::note::Value;
use hk_board::Span;

use crate::Monitor;
use crate::exit::Syndrome;
use crate::hardware::{DaemonCpu, Exit, Hardware, Registers};
use crate::sync::Lock;

/// After so many crashes with nothing made durable between them, the daemon stays dead.
const CRASHES_TO_DEATH: u32 = 2;

hk_abi::coded! {
    pub enum Life: u8 {
        /// The consumer has yet to yield, so the manager must not run.
        Starting = 0 => "starting",
        Running = 1 => "running",
        Crashed = 2 => "crashed",
        Dead = 3 => "dead",
    }
}

/// How a step ended, and after how many nanoseconds the context wants to run again.
pub type Pause = (Outcome, u64);

pub struct Daemon {
    /// The root of its stage 2.
    space: u64,
    image: Span,
    ram: Span,
    brief: u64,
    pub consumer: Lock<DaemonCpu>,
    manager: Lock<DaemonCpu>,
    life: AtomicU8,
    restarts: AtomicU32,
    recent_crashes: AtomicU32,
    superseded: AtomicBool,
    /// How many CPUs are in a drain.
    pub drains: AtomicU32,
}

impl Daemon {
    pub fn new(space: u64, image: Span, ram: Span, brief: u64) -> Self {
        Self {
            space,
            image,
            ram,
            brief,
            consumer: Lock::new(first_state(Context::Consumer)),
            manager: Lock::new(first_state(Context::Manager)),
            life: AtomicU8::new(Life::Starting as u8),
            restarts: AtomicU32::new(0),
            recent_crashes: AtomicU32::new(0),
            superseded: AtomicBool::new(false),
            drains: AtomicU32::new(0),
        }
    }

    pub fn life(&self) -> Life {
        Life::from_code(self.life.load(Acquire)).unwrap_or(Life::Dead)
    }

    /// Whether it has found that a newer image is confirmed.
    pub fn is_superseded(&self) -> bool {
        self.superseded.load(Relaxed)
    }

    /// Moves on in life. Only a restart goes back.
    fn reach(&self, life: Life) {
        self.life.fetch_max(life as u8, Release);
    }
}

fn first_state(context: Context) -> DaemonCpu {
    let registers = Registers::entering(daemon::IMAGE as u64, context as u64);
    DaemonCpu { registers, ..DaemonCpu::default() }
}

impl Monitor<'_> {
    /// Runs one step of a context, unless another CPU has it.
    pub(crate) fn run_for_linux(
        &self,
        hw: &impl Hardware,
        context: Context,
        atomic: bool,
    ) -> Pause {
        let lock = match context {
            Context::Consumer => &self.daemon.consumer,
            Context::Manager => &self.daemon.manager,
        };
        // A drain must not have to compete for the consumer.
        let cpu = if self.daemon.drains.load(Relaxed) == 0 { lock.try_lock() } else { None };
        match (cpu, context) {
            (None, _) => (Outcome::Busy, 0),
            (Some(mut cpu), Context::Consumer) => self.run_consumer(hw, &mut cpu, atomic),
            (Some(mut cpu), Context::Manager) => match self.daemon.life() {
                Life::Running => self.step(hw, Context::Manager, &mut cpu, atomic),
                Life::Starting | Life::Crashed => (Outcome::Waiting, 0),
                Life::Dead => (Outcome::Dead, 0),
            },
        }
    }

    pub(crate) fn run_consumer(
        &self,
        hw: &impl Hardware,
        cpu: &mut DaemonCpu,
        atomic: bool,
    ) -> Pause {
        // A seal at a time, so that a timer seal waits for neither this CPU nor the lock.
        while self.log.lock().pack_one(hw) {
            self.look_up(hw);
            if !atomic && hw.interrupt_pending() {
                return (Outcome::Interrupted, 0);
            }
        }
        let pause = match self.daemon.life() {
            Life::Starting | Life::Running => self.step(hw, Context::Consumer, cpu, atomic),
            Life::Crashed => self.restart(hw, cpu),
            Life::Dead => (Outcome::Dead, 0),
        };
        self.watch.consumer_paused(hw.now(), pause);
        pause
    }

    fn step(
        &self,
        hw: &impl Hardware,
        context: Context,
        cpu: &mut DaemonCpu,
        atomic: bool,
    ) -> Pause {
        hw.enter_daemon(cpu, self.daemon.space, !atomic || self.owns_deadline());
        let pause = loop {
            match hw.resume_daemon(&mut cpu.registers) {
                Exit::Interrupt if atomic => self.interrupt(hw),
                Exit::Interrupt => break (Outcome::Interrupted, 0),
                Exit::Trap { syndrome, .. } if Syndrome(syndrome).is_hypercall() => {
                    if let Some(pause) = self.daemon_call(hw, context, &mut cpu.registers) {
                        break pause;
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
        pause
    }

    fn crash(&self) -> Pause {
        self.daemon.reach(Life::Crashed);
        (Outcome::Waiting, 0)
    }

    /// Starts the daemon again from its measured image, which it cannot have changed. The ring
    /// still holds everything that it had not made durable.
    fn restart(&self, hw: &impl Hardware, consumer: &mut DaemonCpu) -> Pause {
        let Some(mut manager) = self.daemon.manager.try_lock() else {
            return (Outcome::Waiting, 0);
        };
        if self.with_disk(|disk| disk.poll(hw)) == Err(Status::Busy) {
            return (Outcome::Waiting, 0);
        }
        if self.daemon.recent_crashes.fetch_add(1, Relaxed) + 1 >= CRASHES_TO_DEATH {
            hw.print(format_args!("the daemon crashed again, and stays stopped"));
            self.log.lock().system_note(hw, "daemon_died", &[]);
            return self.bury(hw);
        }
        hw.print(format_args!("restarting the daemon"));
        let restarts = self.daemon.restarts.fetch_add(1, Relaxed) + 1;
        hw.zero(self.daemon.ram);
        hw.store(self.daemon.brief + offset_of!(Brief, restarts) as u64, 4, restarts.into());
        (*consumer, *manager) = (first_state(Context::Consumer), first_state(Context::Manager));
        self.log.lock().system_note(
            hw,
            "daemon_restarted",
            &[("restarts", Value::Number(restarts.into()))],
        );
        self.daemon.life.store(Life::Starting as u8, Release);
        (Outcome::More, 0)
    }

    /// Gives the daemon up for this boot. Producers are told what a dead disk would tell them.
    pub(crate) fn bury(&self, hw: &impl Hardware) -> Pause {
        self.daemon.reach(Life::Dead);
        let blocks = self.locked.when_full == WhenFull::Block as u8;
        // A host that was allowed to boot without a log must not then wait for one.
        self.publish_space(
            hw,
            if blocks && self.has_log() { Space::Block } else { Space::DropNew },
        );
        self.dump(hw);
        (Outcome::Dead, 0)
    }

    /// Whether the daemon has said that the disk holds this host's log.
    pub(crate) fn has_log(&self) -> bool {
        self.with_disk(|disk| Ok(disk.dump_area.is_some())) == Ok(true)
    }

    fn publish_space(&self, hw: &impl Hardware, space: Space) {
        hw.store(self.handoff + offset_of!(Handoff, space) as u64, 8, space as u64);
    }
}
