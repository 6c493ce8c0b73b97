//! The traits through which the monitor's decisions reach the machine.

use hk_abi::Status;
use hk_platform::{Platform, Span};
use tock_registers::register_bitfields;

/// An intermediate physical address: the input of stage 2. For Linux it equals the physical
/// address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipa(pub u64);

/// A virtual address of Linux's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Va(pub u64);

register_bitfields![u64,
    SPSR_EL2 [
        M OFFSET(0) NUMBITS(5) [EL1t = 0b0_0100, EL1h = 0b0_0101],
        DAIF OFFSET(6) NUMBITS(4) [],
    ]
];

/// A guest's general registers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Registers {
    pub x: [u64; 31],
    pub pc: u64,
    pub pstate: u64,
}

impl Registers {
    /// The state in which a guest starts: at `entry` in EL1, with `argument` in `x0` and every
    /// interrupt masked.
    pub fn entering(entry: u64, argument: u64) -> Self {
        let pstate = (SPSR_EL2::M::EL1h + SPSR_EL2::DAIF::SET).value;
        let mut registers = Self { pc: entry, pstate, ..Self::default() };
        registers.x[0] = argument;
        registers
    }

    pub(crate) fn is_in_user_space(&self) -> bool {
        ![SPSR_EL2::M::EL1t, SPSR_EL2::M::EL1h].iter().any(|mode| mode.matches_all(self.pstate))
    }

    /// Reads a register by its number in a syndrome, where 31 is the zero register.
    pub(crate) fn get(&self, number: u64) -> u64 {
        self.x.get(number as usize).copied().unwrap_or(0)
    }

    /// The arguments of a call, with its function id first.
    pub(crate) fn arguments(&self) -> [u64; 8] {
        let [a, b, c, d, e, f, g, h, ..] = self.x;
        [a, b, c, d, e, f, g, h]
    }

    /// Sets `x0` to the status of a call, and `x1` and up to its results.
    pub(crate) fn answer<const N: usize>(&mut self, result: Result<[u64; N], Status>) {
        self.x[0] = result.err().unwrap_or(Status::Ok) as u64;
        self.x[1..=N].copy_from_slice(&result.unwrap_or([0; N]));
    }
}

/// The saved registers of one of the daemon's contexts.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct DaemonCpu {
    pub vectors: [u128; 32],
    pub fpsr: u64,
    pub fpcr: u64,
    pub sp_el1: u64,
    pub tpidr_el1: u64,
    pub registers: Registers,
}

/// Why a guest stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Interrupt,
    /// A synchronous exception. `address` and `virtual_address` are valid only for an abort.
    Trap {
        syndrome: u64,
        address: Ipa,
        virtual_address: Va,
    },
}

/// Which of Linux's TLB entries to invalidate, on every CPU, once pages are out of stage 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation<'a> {
    /// Those of these pages, which Linux maps only once: `pool_start` is at `mapped_at`.
    Pages {
        pages: &'a [Span],
        pool_start: u64,
        mapped_at: Va,
    },
    Everything,
}

/// The CPU that the monitor is running on.
pub trait Hardware: Platform {
    type Protect: Protect;

    /// This CPU's index, which is also its lane. The boot CPU's is 0.
    fn cpu(&self) -> usize;
    /// Where firmware must start or resume a CPU, with its index as the context id.
    fn cpu_entry(&self) -> u64;
    fn invalidate(&self, what: Invalidation<'_>);
    /// Translates a kernel read through Linux's stage 1 on this CPU.
    fn translate(&self, address: Va) -> Option<Ipa>;

    /// Saves Linux's state and loads the daemon's. `space` is the root of the daemon's stage 2
    /// tables.
    fn enter_daemon(&self, cpu: &DaemonCpu, space: u64, interruptible: bool);
    /// Runs the daemon, between `enter_daemon` and `leave_daemon`.
    fn resume_daemon(&self, registers: &mut Registers) -> Exit;
    fn leave_daemon(&self, cpu: &mut DaemonCpu);

    fn interrupt_pending(&self) -> bool;
    /// Sleeps until Linux or the monitor has an interrupt, unless none could wake this CPU.
    fn wait_for_interrupt(&self);

    // These are used only on a board with a spin-table.

    /// The entry point for a CPU that leaves a spin-table, and so is not told its index.
    fn spin_table_entry(&self) -> u64;
    /// Sends this CPU to [`Self::cpu_entry`], with its stack empty.
    fn restart_cpu(&self) -> !;
    fn send_event(&self);
    /// Sleeps until another CPU sends an event. It may wake early.
    fn wait_for_event(&self);

    // The rest is used only when the monitor owns the deadline.

    /// Makes this CPU's interrupts come to the monitor, and reach Linux through the list registers.
    fn start_interrupts(&self);
    /// Takes the pending interrupt, and hands it on to Linux unless it is the monitor's own.
    fn forward_interrupt(&self);
    /// Whether this CPU has acknowledged an interrupt that Linux has yet to end.
    fn holds_interrupts(&self) -> bool;
    /// Interrupts this CPU after so many nanoseconds.
    fn set_alarm(&self, nanos: u32);
    /// Emulates Linux's write to `ICC_SGI1R_EL1`.
    fn send_sgi(&self, value: u64);
    /// Stops the alarm and gives back Linux's unhandled interrupts, before the CPU goes off.
    fn stop_interrupts(&self);
}

/// How the pool's pages leave Linux's reach, and return to it. A page is named by the address of
/// its descriptor, among the `Setup`'s `pool_descriptors`.
pub trait Protect {
    /// Whether Linux runs at EL1 under the monitor. If not, it has EL2 itself.
    const HAS_STAGE_2: bool;

    /// Takes pages from Linux. When this returns, only the monitor reaches them, on every CPU.
    fn take(hw: &impl Hardware, pages: impl Iterator<Item = u64>, stale: Invalidation<'_>);
    fn give_back(hw: &impl Hardware, pages: impl Iterator<Item = u64>);
}
