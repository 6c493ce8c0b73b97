//! A recording: what Linux's driver and the controller did, one event a line.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};
use hk_abi::daemon::Operation;

use crate::class::{Area, Class};
use crate::classes;
use crate::compile::number;

const FIRST_WORDS: &str = "hitchhiker-trace 1 ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub offset: u32,
    pub width: u8,
    pub value: u64,
}

/// Part of a DMA structure, as 32-bit words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub area: &'static Area,
    pub offset: u32,
    pub words: Vec<u32>,
}

/// What the sampler asked of Linux. A flush has zeros.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sample {
    pub operation: Operation,
    /// In units of 512 bytes.
    pub sector: u64,
    pub bytes: u64,
    /// A physical address.
    pub buffer: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Read(Access),
    Write(Access),
    /// Linux keeps this structure at this address from now on.
    Located(&'static Area, u64),
    /// Written by the driver.
    Filled(Snapshot),
    /// Written by the controller.
    Answered(Snapshot),
    /// The next write starts the command with this opcode.
    Command(u32),
    /// Everything up to the next sample serves this one.
    Sample(Sample),
}

pub struct Trace {
    pub class: &'static Class,
    pub events: Vec<Event>,
}

impl Trace {
    pub fn parse(text: &str) -> Result<Self> {
        let mut lines = text.lines();
        let name = lines.next().and_then(|line| line.strip_prefix(FIRST_WORDS));
        let class = classes::named(name.context("this is not a trace of version 1")?)?;
        let parse = |(line, at)| Event::parse(line, class).with_context(|| format!("line {at}"));
        Ok(Self { class, events: lines.zip(2u32..).map(parse).collect::<Result<_>>()? })
    }
}

impl Event {
    pub fn parse(line: &str, class: &'static Class) -> Result<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        Ok(match words[..] {
            [kind @ ("read" | "write"), offset, width, value] => {
                let access = Access {
                    offset: number(offset)?,
                    width: number(width)?,
                    value: number(value)?,
                };
                ensure!(matches!(access.width, 1 | 2 | 4 | 8), "no access is {width} bytes wide");
                if kind == "read" { Self::Read(access) } else { Self::Write(access) }
            }
            ["located", area, address] => Self::Located(class.area(area)?, number(address)?),
            [kind @ ("filled" | "answered"), area, offset, ref words @ ..] => {
                let words = words.iter().map(|word| number(word)).collect::<Result<_>>()?;
                let snapshot = Snapshot { area: class.area(area)?, offset: number(offset)?, words };
                if kind == "filled" { Self::Filled(snapshot) } else { Self::Answered(snapshot) }
            }
            ["command", opcode] => Self::Command(number(opcode)?),
            ["sample", operation, sector, bytes, buffer] => Self::Sample(Sample {
                operation: Operation::from_name(operation).context("an unknown operation")?,
                sector: number(sector)?,
                bytes: number(bytes)?,
                buffer: number(buffer)?,
            }),
            _ => bail!("{line:?} is not an event"),
        })
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FIRST_WORDS}{}", self.class.name)?;
        self.events.iter().try_for_each(|event| writeln!(f, "{event}"))
    }
}

impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Read(access) => write!(f, "read {access}"),
            Self::Write(access) => write!(f, "write {access}"),
            Self::Located(area, address) => write!(f, "located {} {address:#x}", area.name),
            Self::Filled(snapshot) => write!(f, "filled {snapshot}"),
            Self::Answered(snapshot) => write!(f, "answered {snapshot}"),
            Self::Command(opcode) => write!(f, "command {opcode:#x}"),
            Self::Sample(Sample { operation, sector, bytes, buffer }) => {
                write!(f, "sample {} {sector:#x} {bytes:#x} {buffer:#x}", operation.name())
            }
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x} {} {:#x}", self.offset, self.width, self.value)
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.area.name, self.offset)?;
        self.words.iter().try_for_each(|word| write!(f, " {word:#x}"))
    }
}
