//! From a trace's events to moves: the accesses that matter, freed of Linux's addresses.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::class::{Answer, Area, Class, Layout, Register, Role, Then};
use crate::trace::{Access, Event, Sample, Snapshot, Trace};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Register {
        offset: u32,
        width: u8,
    },
    /// A word; in a ring, of the current entry.
    Memory {
        area: &'static Area,
        offset: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// Moves on to the ring's next entry.
    Advance,
    /// Zeroes as many bytes as the value says.
    Clear,
    Put,
    Wait {
        mask: u64,
        errors: u64,
        millis: u16,
    },
    Expect {
        mask: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    Number(u64),
    /// The address of a structure.
    Pointer(&'static Area),
    /// An address this far into the sample's buffer.
    Data(u64),
    /// What an earlier reply gave.
    Captured(&'static str),
}

#[derive(Clone, Copy, Debug)]
pub struct Move {
    pub verb: Verb,
    pub place: Place,
    pub value: Value,
    /// The index of the command that it belongs to.
    pub command: Option<usize>,
    /// The ring used last, and how many of its entries have been.
    pub ring: Option<(&'static Area, u64)>,
    pub sample: Option<Sample>,
}

pub struct Moves {
    /// Everything before the first sample.
    pub bring_up: Vec<Move>,
    /// The opcodes of the commands in `bring_up`.
    pub opcodes: Vec<u32>,
    pub samples: Vec<(Sample, Vec<Move>)>,
}

pub fn moves(trace: &Trace) -> Result<Moves> {
    let mut reader = Reader {
        class: trace.class,
        moves: Moves { bring_up: Vec::new(), opcodes: Vec::new(), samples: Vec::new() },
        meanings: BTreeMap::new(),
        used: BTreeMap::new(),
        settings: BTreeMap::new(),
        ring: None,
        has_written: false,
    };
    for event in &trace.events {
        reader.event(event)?;
    }
    Ok(reader.moves)
}

struct Reader {
    class: &'static Class,
    moves: Moves,
    /// The numbers that stand for something else.
    meanings: BTreeMap<u64, Value>,
    /// How many entries of each ring.
    used: BTreeMap<&'static str, u64>,
    /// What each register of [`Role::Setting`] holds.
    settings: BTreeMap<u32, u64>,
    ring: Option<(&'static Area, u64)>,
    has_written: bool,
}

impl Reader {
    fn event(&mut self, event: &Event) -> Result<()> {
        match *event {
            Event::Read(access) => self.read(access),
            Event::Write(access) => self.write(access),
            Event::Located(area, address) => self.give_meaning(address, Value::Pointer(area)),
            Event::Filled(ref snapshot) => self.filled(snapshot)?,
            Event::Answered(ref snapshot) => self.answered(snapshot)?,
            Event::Command(opcode) if self.sample().is_none() => self.moves.opcodes.push(opcode),
            Event::Command(_) => {}
            Event::Sample(sample) => self.moves.samples.push((sample, Vec::new())),
        }
        Ok(())
    }

    fn read(&mut self, Access { offset, width, value }: Access) {
        let mut kept = self.class.initialise.iter().chain(self.class.identify);
        if let Some(keep) = kept.find(|keep| Some(&keep.0) == self.moves.opcodes.last())
            && let Then::Capture(name, bits) = keep.1
            && bits.offset == offset
        {
            self.give_meaning(value & bits.mask, Value::Captured(name));
        }
        let register = self.class.register(offset);
        if let Some(answer) = register.answer {
            self.answer(answer, Place::Register { offset, width }, value, register.role);
        }
    }

    fn write(&mut self, Access { offset, width, value }: Access) {
        self.has_written = true;
        let Register { role, forced, .. } = self.class.register(offset);
        let value = match role {
            Role::Setting { ignored } => {
                let setting = value & !ignored;
                if self.settings.insert(offset, setting) == Some(setting) {
                    return;
                }
                Value::Number(setting)
            }
            Role::SlotBits => Value::Number(1),
            _ => self.meaning(value | forced),
        };
        self.push(Verb::Put, Place::Register { offset, width }, value, role);
    }

    fn filled(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (area, start) = (snapshot.area, self.enter(snapshot, Role::Argument)?);
        let bytes = Value::Number(snapshot.words.len() as u64 * 4);
        self.push(Verb::Clear, Place::Memory { area, offset: start }, bytes, Role::Argument);
        for (&word, offset) in snapshot.words.iter().zip((start..).step_by(4)) {
            let ignored =
                area.ignored.iter().find(|(at, _)| *at == offset).map_or(0, |bits| bits.1);
            let value = self.meaning((word & !ignored).into());
            self.push(Verb::Put, Place::Memory { area, offset }, value, Role::Argument);
        }
        Ok(())
    }

    fn answered(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (area, start) = (snapshot.area, self.enter(snapshot, Role::Command)?);
        for (&word, offset) in snapshot.words.iter().zip((start..).step_by(4)) {
            for &(_, answer) in area.answers.iter().filter(|(at, _)| *at == offset) {
                self.answer(answer, Place::Memory { area, offset }, word.into(), Role::Command);
            }
        }
        Ok(())
    }

    /// Returns where the snapshot starts in a template's own copy of the structure or entry.
    fn enter(&mut self, &Snapshot { area, offset, .. }: &Snapshot, role: Role) -> Result<u32> {
        ensure!((offset as usize) < hk_abi::PAGE_BYTES, "{} is larger than a page", area.name);
        let Layout::Ring { entries, entry_bytes } = area.layout else {
            return Ok(if area.layout == Layout::Slots { 0 } else { offset });
        };
        let used = self.used.entry(area.name).or_default();
        let due = *used % u64::from(entries) * u64::from(entry_bytes);
        ensure!(due == offset.into(), "Linux did not use {} one entry at a time", area.name);
        *used += 1;
        self.ring = Some((area, *used));
        self.push(Verb::Advance, Place::Memory { area, offset: 0 }, Value::Number(1), role);
        Ok(0)
    }

    fn answer(&mut self, answer: Answer, place: Place, seen: u64, role: Role) {
        let (verb, mask) = match answer {
            // Before the first write, the controller is as the boot loader left it.
            Answer::Awaited { mask, millis } if self.has_written => {
                (Verb::Wait { mask, errors: 0, millis }, mask)
            }
            Answer::Cleared { mask, millis } if mask & !seen != 0 => {
                return self.answer(Answer::Awaited { mask: mask & !seen, millis }, place, 0, role);
            }
            Answer::Events { mask, errors }
                if seen & mask != 0 && !self.moves.opcodes.is_empty() =>
            {
                (Verb::Wait { mask: seen & mask, errors, millis: 30_000 }, mask)
            }
            Answer::HighestEvent { mask, errors } if seen & mask != 0 => {
                let mask = 1 << (seen & mask).ilog2();
                return self.answer(Answer::Events { mask, errors }, place, seen, role);
            }
            Answer::Compared(mask) => (Verb::Expect { mask }, mask),
            Answer::ComparedInTransfers(mask) if self.sample().is_some() => {
                (Verb::Expect { mask }, mask)
            }
            _ => return,
        };
        // Polling becomes one wait, for the answer that ended it.
        self.current().pop_if(|last| (last.verb, last.place) == (verb, place));
        self.push(verb, place, Value::Number(seen & mask), role);
    }

    fn give_meaning(&mut self, number: u64, meaning: Value) {
        self.meanings.retain(|_, earlier| *earlier != meaning);
        self.meanings.insert(number, meaning);
    }

    fn meaning(&self, number: u64) -> Value {
        match self.sample() {
            Some(Sample { buffer, bytes, .. }) if number.wrapping_sub(buffer) < bytes => {
                Value::Data(number - buffer)
            }
            _ => self.meanings.get(&number).copied().unwrap_or(Value::Number(number)),
        }
    }

    fn push(&mut self, verb: Verb, place: Place, value: Value, role: Role) {
        let command = match role {
            Role::Skipped => return,
            Role::Setup | Role::Setting { .. } => None,
            Role::Argument => Some(self.moves.opcodes.len()),
            Role::Command | Role::SlotBits => self.moves.opcodes.len().checked_sub(1),
        };
        let next = Move { verb, place, value, command, ring: self.ring, sample: self.sample() };
        self.current().push(next);
    }

    fn sample(&self) -> Option<Sample> {
        self.moves.samples.last().map(|(sample, _)| *sample)
    }

    fn current(&mut self) -> &mut Vec<Move> {
        self.moves.samples.last_mut().map_or(&mut self.moves.bring_up, |(_, moves)| moves)
    }
}
