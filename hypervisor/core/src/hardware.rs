//! The one seam between the monitor's decisions and the machine.

use hk_abi::Status;
use hk_platform::{Platform, Span};
use tock_registers::register_bitfields;

/// An address as a guest sees it: stage 2's input. Linux's equal their physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipa(pub u64);

/// An address in Linux's own page tables.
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
    /// About to run at EL1 from `entry`, with every interrupt masked.
    pub fn entering(entry: u64, argument: u64) -> Self {
        let pstate = (SPSR_EL2::M::EL1h + SPSR_EL2::DAIF::SET).value;
        let mut registers = Self { pc: entry, pstate, ..Self::default() };
        registers.x[0] = argument;
        registers
    }

    pub(crate) fn is_in_user_space(&self) -> bool {
        ![SPSR_EL2::M::EL1t, SPSR_EL2::M::EL1h].iter().any(|mode| mode.matches_all(self.pstate))
    }

    /// Number 31 is the zero register.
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

/// All that one of the daemon's contexts has in the CPU.
#[derive(Clone, Debug, Default)]
#[repr(C)]
pub struct DaemonCpu {
    pub vectors: [u128; 32],
    pub float_status: u64,
    pub float_control: u64,
    pub stack: u64,
    pub thread: u64,
    pub registers: Registers,
}

/// Why a guest stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Interrupt,
    /// `address` and `virtual_address` mean something only if the syndrome is an abort's.
    Trap {
        syndrome: u64,
        address: Ipa,
        virtual_address: Va,
    },
}

/// Which of Linux's translations to drop, on every CPU, once pages are out of stage 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalidation<'a> {
    /// These pages, and their one mapping: `pool_start` is at `mapped_at`.
    Pages {
        pages: &'a [Span],
        pool_start: u64,
        mapped_at: Va,
    },
    Everything,
}

/// The CPU that the monitor is running on.
pub trait Hardware: Platform {
    type Protect: crate::Protect;

    /// This CPU's index, which is also its lane. The boot CPU's is 0.
    fn cpu(&self) -> usize;
    /// Where firmware must start or resume a CPU, with its index as the context id.
    fn cpu_entry(&self) -> u64;
    fn invalidate(&self, what: Invalidation<'_>);
    /// Where Linux's own tables, as this CPU has them now, lead a read by the kernel.
    fn translate(&self, address: Va) -> Option<Ipa>;

    /// Puts Linux's state aside and the daemon's in its place. `space` is the root of its stage 2.
    fn enter_daemon(&self, cpu: &DaemonCpu, space: u64, interruptible: bool);
    /// Runs the daemon, between `enter_daemon` and `leave_daemon`.
    fn resume_daemon(&self, registers: &mut Registers) -> Exit;
    fn leave_daemon(&self, cpu: &mut DaemonCpu);

    fn interrupt_pending(&self) -> bool;
    /// Sleeps until Linux or the monitor has an interrupt, unless none could wake this CPU.
    fn wait_for_interrupt(&self);

    // These are used only on a board with a spin-table.

    /// Where a CPU that is not told its index must start.
    fn spin_table_entry(&self) -> u64;
    /// Sends this CPU to [`Self::cpu_entry`], with its stack empty.
    fn restart_cpu(&self) -> !;
    fn send_event(&self);
    /// Sleeps until another CPU sends an event, or for less.
    fn wait_for_event(&self);

    // The rest is used only when the monitor owns the deadline.

    /// Makes this CPU's interrupts come to the monitor, and reach Linux through the list registers.
    fn start_interrupts(&self);
    /// Takes the pending interrupt, and hands it on to Linux unless it is the monitor's own.
    fn relay_interrupt(&self);
    /// Whether it has taken an interrupt that Linux has yet to end.
    fn holds_interrupts(&self) -> bool;
    /// Interrupts this CPU after so many nanoseconds.
    fn set_alarm(&self, nanos: u32);
    /// Does what Linux's write to `ICC_SGI1R_EL1` would have done.
    fn send_sgi(&self, value: u64);
    /// Stops the alarm and gives back Linux's unhandled interrupts, before the CPU goes off.
    fn stop_interrupts(&self);
}
