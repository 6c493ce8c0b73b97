//! A disk driver: five short programs of register and memory accesses.
//!
//! This is the compiled form, which the boot image carries: a [`Header`], then the [`Step`]s of
//! each [`Program`] in turn. `docs/formats/template.md` is the prose.

mod step;

use hk_abi::coded;
use hk_abi::daemon::TRANSFER_BYTES;
pub use step::{Action, Guard, Operand, Space, Step, VARIABLES, Variable};
use zerocopy::{FromBytes, Immutable, IntoBytes, TryFromBytes};

pub const MAGIC: [u8; 8] = *b"HKDRIVE\x01";

/// The most steps in one program.
pub const MAX_STEPS: usize = 1024;

/// Where the data starts in the DMA area. A template keeps its own structures below it.
pub const DATA_OFFSET: usize = 32 * 1024;
pub const DMA_BYTES: usize = DATA_OFFSET + TRANSFER_BYTES;
/// How much one step moves through a controller's data port: one sector.
pub const PORT_BYTES: u32 = 512;
/// Where the chip's clock controller sets a card's clock, a write to this register goes there: zero
/// asks for at most 400 kHz, and one for at most 25 MHz.
pub const CARD_CLOCK: u32 = 0xfffc;

coded! {
    pub enum Program: u8 {
        /// Takes the controller from any state to ready.
        Initialise = 0 => "initialise",
        /// Sets [`Variable::Capacity`], [`Variable::SectorShift`] and [`Variable::AddressShift`].
        Identify = 1 => "identify",
        Read = 2 => "read",
        Write = 3 => "write",
        Flush = 4 => "flush",
    }
}

const PROGRAMS: usize = Program::ALL.len();

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub magic: [u8; 8],
    /// How many steps each [`Program`] has.
    pub steps: [u16; PROGRAMS],
    /// Which of a PCI controller's BARs holds its registers.
    pub bar: u8,
    pub reserved: [u8; 5],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("this is not a disk driver template of version 1")]
    Magic,
    #[error("the template names a BAR that PCI does not have")]
    Bar,
    #[error("a program of the template has more than {MAX_STEPS} steps")]
    TooLong,
    #[error("the template's length disagrees with its header")]
    Length,
    #[error("the template holds an unknown step")]
    Step,
}

/// A template whose every step decodes. [`crate::Disk::new`] checks that the steps are safe.
#[derive(Clone, Copy, Debug)]
pub struct Template<'a> {
    bar: u8,
    programs: [&'a [[u8; size_of::<Step>()]]; PROGRAMS],
}

impl<'a> Template<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (header, body) = Header::read_from_prefix(bytes).map_err(|_| Malformed::Magic)?;
        if header.magic != MAGIC {
            return Err(Malformed::Magic);
        }
        if header.bar > 5 {
            return Err(Malformed::Bar);
        }
        let (mut steps, excess) = body.as_chunks();
        let mut programs = [&steps[..0]; PROGRAMS];
        for (program, count) in programs.iter_mut().zip(header.steps.map(usize::from)) {
            if count > MAX_STEPS {
                return Err(Malformed::TooLong);
            }
            (*program, steps) = steps.split_at_checked(count).ok_or(Malformed::Length)?;
            if program.iter().any(|step| Step::try_read_from_bytes(step).is_err()) {
                return Err(Malformed::Step);
            }
        }
        if !steps.is_empty() || !excess.is_empty() {
            return Err(Malformed::Length);
        }
        Ok(Self { bar: header.bar, programs })
    }

    pub fn bar(&self) -> u8 {
        self.bar
    }

    /// A program's step, or `None` past its end.
    pub fn step(&self, program: Program, index: usize) -> Option<Step> {
        Step::try_read_from_bytes(self.programs[program as usize].get(index)?).ok()
    }

    pub fn steps(&self, program: Program) -> impl Iterator<Item = Step> {
        (0..).map_while(move |index| self.step(program, index))
    }
}
