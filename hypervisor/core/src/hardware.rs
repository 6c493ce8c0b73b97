//! The one seam between the monitor's decisions and the machine.

use core::fmt;

use hk_board::Span;

/// An address as a guest sees it: stage 2's input. Linux's equal their physical addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ipa(pub u64);

/// An address in Linux's own page tables. The monitor never follows one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Va(pub u64);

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
        const EL1_MASKED: u64 = 0x3c5;
        let mut registers = Self { pc: entry, pstate: EL1_MASKED, ..Self::default() };
        registers.x[0] = argument;
        registers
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

/// Physical memory and device registers. Callers pass only addresses from the monitor's own
/// layout or the trusted device tree, never one that Linux chose and nobody checked.
pub trait Bus {
    fn read(&self, address: u64, into: &mut [u8]);
    fn write(&self, address: u64, bytes: &[u8]);
    /// An aligned access of 1, 2, 4 or 8 bytes that other CPUs and devices see whole and in order.
    fn load(&self, address: u64, width: u8) -> u64;
    fn store(&self, address: u64, width: u8, value: u64);
    fn copy(&self, from: Span, to: u64);
    /// Fills whole pages with zeros.
    fn zero(&self, pages: Span);
    /// The address after the last byte that is not zero.
    fn end_of_data(&self, span: Span) -> Option<u64>;
    /// Cleans and invalidates to the point of coherency, so that every observer agrees on the
    /// bytes, whatever cache attributes it uses.
    fn synchronise(&self, span: Span);
}

/// The CPU that the monitor is running on.
pub trait Hardware: Bus {
    /// This CPU's index, which is also its lane. The boot CPU's is 0.
    fn cpu(&self) -> usize;
    /// Nanoseconds since the monitor started.
    fn now(&self) -> u64;
    fn print(&self, line: fmt::Arguments<'_>);
    /// Makes an SMC.
    fn firmware(&self, arguments: [u64; 8]) -> [u64; 4];
    /// Where firmware must start a CPU, with its index as the context id.
    fn cpu_entry(&self) -> u64;
    fn invalidate(&self, what: Invalidation<'_>);

    /// Puts Linux's state aside and the daemon's in its place. `space` is the root of its stage 2.
    fn enter_daemon(&self, cpu: &DaemonCpu, space: u64, interruptible: bool);
    /// Runs the daemon, between `enter_daemon` and `leave_daemon`.
    fn resume_daemon(&self, registers: &mut Registers) -> Exit;
    fn leave_daemon(&self, cpu: &mut DaemonCpu);

    fn interrupt_pending(&self) -> bool;
    /// Sleeps until Linux or the monitor has an interrupt.
    fn wait_for_interrupt(&self);

    // The rest is used only when the monitor owns the deadline.

    /// Makes this CPU's interrupts come to the monitor, and reach Linux through the list registers.
    fn start_interrupts(&self);
    /// Takes the pending interrupt, and hands it on to Linux unless it is the monitor's own.
    fn relay_interrupt(&self);
    /// Interrupts this CPU after so many nanoseconds.
    fn set_alarm(&self, nanos: u32);
    /// Does what Linux's write to `ICC_SGI1R_EL1` would have done.
    fn send_sgi(&self, value: u64);
    /// Stops the alarm and gives back Linux's unhandled interrupts, before the CPU goes off.
    fn stop_interrupts(&self);
}
