//! What the tracer and the synthesizer must be told about a class of controllers.
//!
//! A description says where things are and which answers matter. It holds no sequence of accesses
//! and no command's layout: those come from the trace.

use anyhow::{Context, Result};

pub struct Class {
    pub name: &'static str,
    /// The PCI BAR that holds the registers.
    pub bar: u8,
    /// The registers that matter. Any other is [`Role::Setup`], and its answers are ignored.
    pub registers: &'static [Register],
    pub areas: &'static [Area],
    /// Where commands live in memory. It sees each register write before the controller does, and
    /// names the structures and the command that the write hands over.
    pub follow: fn(&mut dyn Tap, offset: u32, value: u32) -> Result<()>,
    /// Of the commands that Linux sends on finding the disk, those that a template needs, in order.
    pub initialise: &'static [Keep],
    pub identify: &'static [Keep],
    pub ports: Option<Ports>,
}

/// Like sets of registers, of which a trace has the first and a template uses the one with a disk.
#[derive(Clone, Copy)]
pub struct Ports {
    /// Where the first set starts. It and the others take up all further offsets.
    pub first: u32,
    /// The field that moves an offset of the first set into the chosen one.
    pub offset: &'static str,
    /// The steps that choose. They come before the first access to a port.
    pub choose: fn() -> Vec<String>,
}

impl Class {
    pub fn register(&self, offset: u32) -> Register {
        let listed = self.registers.iter().find(|register| register.offset == offset);
        listed.copied().unwrap_or(Register::new(offset, Role::Setup))
    }

    pub fn area(&self, name: &str) -> Result<&'static Area> {
        let area = self.areas.iter().find(|area| area.name == name);
        area.with_context(|| format!("{} has no structure named {name:?}", self.name))
    }
}

/// Which command an access belongs to, so that it goes when that command is left out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// None: it is always replayed.
    Setup,
    /// None, and the register just holds a value: a write is replayed only if it changes a bit
    /// that is not ignored.
    Setting { ignored: u64 },
    /// None: it is never replayed.
    Skipped,
    /// The next one.
    Argument,
    /// The one that it starts or ends.
    Command,
    /// The same, and a write has one bit for each of [`Layout::Slots`].
    SlotBits,
}

/// What a template does where Linux read a register, or the controller wrote a structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Waits until the bits are as Linux last saw them.
    Awaited { mask: u64, millis: u16 },
    /// The same, for those of the bits that Linux saw clear: it never waits for them to be set.
    Cleared { mask: u64, millis: u16 },
    /// Interrupt causes: waits for those that Linux saw, and fails on an error.
    Events { mask: u64, errors: u64 },
    /// The same, for the highest cause alone.
    HighestEvent { mask: u64, errors: u64 },
    /// Fails unless the bits are as recorded.
    Compared(u64),
    /// The same, in reads, writes and flushes only.
    ComparedInTransfers(u64),
}

#[derive(Clone, Copy)]
pub struct Register {
    pub offset: u32,
    pub role: Role,
    pub answer: Option<Answer>,
    /// Bits that Linux reads as zeros while recording, so that it uses no optional feature.
    pub hidden: u64,
    /// Bits that a template sets in every write. Linux sets them only if it reads that it must,
    /// so they are missing from a recording of a controller that needs less.
    pub forced: u64,
    /// The pause after a write. Linux's own sleeps leave no mark in a trace.
    pub settle_millis: u16,
}

impl Register {
    pub const fn new(offset: u32, role: Role) -> Self {
        Self { offset, role, answer: None, hidden: 0, forced: 0, settle_millis: 0 }
    }

    pub const fn answer(self, answer: Answer) -> Self {
        Self { answer: Some(answer), ..self }
    }

    pub const fn hide(self, hidden: u64) -> Self {
        Self { hidden, ..self }
    }

    pub const fn force(self, forced: u64) -> Self {
        Self { forced, ..self }
    }

    pub const fn settle(self, settle_millis: u16) -> Self {
        Self { settle_millis, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    Plain,
    /// Entries that are used in turn. Both numbers are powers of two.
    Ring {
        entries: u32,
        entry_bytes: u32,
    },
    /// Entries of which any will do. A template uses the first.
    Slots,
}

/// A DMA structure of at most a page.
#[derive(Debug, PartialEq, Eq)]
pub struct Area {
    pub name: &'static str,
    pub layout: Layout,
    /// Bits of Linux's own choosing, by the offset of their word in an entry. They become zeros.
    pub ignored: &'static [(u32, u32)],
    /// By the offset of their word in an entry.
    pub answers: &'static [(u32, Answer)],
}

impl Area {
    pub const fn new(name: &'static str, layout: Layout) -> Self {
        Self { name, layout, ignored: &[], answers: &[] }
    }

    pub const fn ignore(self, ignored: &'static [(u32, u32)]) -> Self {
        Self { ignored, ..self }
    }

    pub const fn answers(self, answers: &'static [(u32, Answer)]) -> Self {
        Self { answers, ..self }
    }
}

/// Bits of a 32-bit register.
#[derive(Clone, Copy)]
pub struct Bits {
    pub offset: u32,
    pub mask: u64,
}

#[derive(Clone, Copy)]
pub enum Then {
    Nothing,
    /// Keeps the bits in a variable, which stands in wherever Linux wrote them back.
    Capture(&'static str, Bits),
    /// Sends the last so many commands again until the bits are set.
    RepeatUntil(Bits, usize),
    /// Steps that work out the disk's size from the reply, which Linux does unseen.
    Compute(&'static [&'static str]),
}

/// A command to keep, by the opcode that [`Class::follow`] gives it, and what to do with its reply.
#[derive(Clone, Copy)]
pub struct Keep(pub u32, pub Then);

/// What [`Class::follow`] can read of the stopped machine, and add to the trace.
pub trait Tap {
    /// Says where Linux keeps a structure from now on.
    fn locate(&mut self, name: &str, address: u32) -> Result<()>;
    /// Says that this write starts a command.
    fn command(&mut self, opcode: u32);
    /// Records and returns what the driver has written.
    fn filled(&mut self, name: &str, offset: u32, bytes: u32) -> Result<Vec<u32>>;
    /// Records and returns the entry of a ring that comes before this position.
    fn filled_before(&mut self, ring: &str, position: u32) -> Result<Vec<u32>>;
    /// Records the entry before this position as the controller's.
    fn answered_before(&mut self, ring: &str, position: u32) -> Result<()>;
}
