//! Drives a disk by replaying a [`template`]: a driver that is data, and not code.
//!
//! The invariant: [`Disk::new`] proves from the template alone that no step can reach outside the
//! controller's registers and the DMA area. Every wait has a time-out and every loop a count, so
//! every operation ends.

#![no_std]
#![forbid(unsafe_code)]

mod check;
mod disk;
mod run;
pub mod template;

pub use disk::{ATTEMPTS, Disk};
pub use run::MAX_REPEATS;

use crate::template::Program;
pub use crate::template::{DATA_OFFSET, DMA_BYTES};

/// The hardware. Widths are in bytes, and accesses are aligned and take effect in order.
pub trait Controller {
    fn read(&mut self, offset: u32, width: u8) -> u64;
    fn write(&mut self, offset: u32, width: u8, value: u64);
    fn load(&mut self, dma_offset: u32, width: u8) -> u64;
    fn store(&mut self, dma_offset: u32, width: u8, value: u64);
    /// Nanoseconds since any fixed moment.
    fn now(&mut self) -> u64;
}

/// A step of a template, counted from zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub program: Program,
    pub step: usize,
}

impl core::fmt::Display for Position {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "step {} of `{}`", self.step, self.program.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{0} in the template {1}")]
    Unsafe(Position, &'static str),
    #[error("the DMA area is not page-aligned and below 4 GiB")]
    DmaAddress,
    #[error("the disk is missing or does not answer (time-out at {0})")]
    TimedOut(Position),
    #[error("the disk is missing or faulty (answer {1:#x} at {0})")]
    Answer(Position, u64),
    #[error("the disk is empty, or its sectors are larger than 4 KiB")]
    Geometry,
    #[error("the disk changed its size")]
    Changed,
    #[error("the controller was reset, so writes since the last flush may be lost")]
    WritesLost,
    #[error("the blocks are not on the disk, or not a whole transfer")]
    Range,
    #[error("an operation is still running")]
    Busy,
    #[error("no operation is running")]
    Idle,
}
