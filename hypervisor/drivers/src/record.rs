//! The tracer, which runs on the build machine.
//!
//! The recording monitor knows no controller. It stops Linux at each register access, reports it on
//! the console, and does as it is told. Lines from the machine start with `hitchhiker: `.
//!
//! | Line | From | Meaning |
//! | --- | --- | --- |
//! | `@read OFFSET WIDTH VALUE` | monitor | The controller has given this answer |
//! | `@write OFFSET WIDTH VALUE` | monitor | Linux is about to write this |
//! | `peek ADDRESS` | here | Asks for the word at this physical address |
//! | `@word VALUE` | monitor | That word |
//! | `go VALUE` | here | Completes the access with this value |
//! | `@sample …`, `@end` | sampler | A sample starts; the last one is over |

use std::collections::BTreeMap;
use std::io::{BufRead, Write};

use anyhow::{Context, Result, bail, ensure};

use crate::class::{Class, Layout, Tap};
use crate::compile::number;
use crate::trace::{Event, Snapshot, Trace};

/// Records until the sampler ends. The console's other lines go to `log`.
pub fn record(
    class: &'static Class,
    from_machine: &mut dyn BufRead,
    to_machine: &mut dyn Write,
    log: &mut dyn Write,
) -> Result<Trace> {
    let console = Console { from_machine, to_machine, log };
    let mut tap = Tracer { class, console, addresses: BTreeMap::new(), seen: Vec::new() };
    let mut events = Vec::new();
    loop {
        let line = tap.console.receive()?;
        if line == "end" {
            return Ok(Trace { class, events });
        }
        let mut event = Event::parse(&line, class)?;
        match &mut event {
            Event::Read(access) => access.value &= !class.register(access.offset).hidden,
            Event::Write(access) => (class.follow)(&mut tap, access.offset, access.value as u32)?,
            _ => {}
        }
        if let Event::Read(access) | Event::Write(access) = event {
            tap.console.send("go", access.value)?;
        }
        // A structure's address comes before the pointer that gave it away.
        tap.seen.sort_by_key(|event| !matches!(event, Event::Located(..)));
        events.append(&mut tap.seen);
        events.push(event);
    }
}

struct Console<'a> {
    from_machine: &'a mut dyn BufRead,
    to_machine: &'a mut dyn Write,
    log: &'a mut dyn Write,
}

impl Console<'_> {
    fn receive(&mut self) -> Result<String> {
        loop {
            let mut line = Vec::new();
            let read = self.from_machine.read_until(b'\n', &mut line)?;
            ensure!(read > 0, "the machine stopped before the last sample");
            // Linux may be in the middle of a line of its own.
            match String::from_utf8_lossy(&line).split_once("hitchhiker: @") {
                Some((_, message)) => return Ok(message.trim().into()),
                None => self.log.write_all(&line)?,
            }
        }
    }

    fn send(&mut self, verb: &str, value: u64) -> Result<()> {
        self.to_machine.write_all(format!("{verb} {value:#x}\n").as_bytes())?;
        Ok(self.to_machine.flush()?)
    }

    fn peek(&mut self, address: u64) -> Result<u32> {
        self.send("peek", address)?;
        let reply = self.receive()?;
        number(reply.strip_prefix("word ").with_context(|| format!("{address:#x}: {reply}"))?)
    }
}

/// The stopped machine, whose memory is all below 4 GiB.
struct Tracer<'a> {
    class: &'static Class,
    console: Console<'a>,
    addresses: BTreeMap<&'static str, u64>,
    seen: Vec<Event>,
}

impl Tap for Tracer<'_> {
    fn locate(&mut self, name: &str, address: u32) -> Result<()> {
        let area = self.class.area(name)?;
        self.addresses.insert(area.name, address.into());
        self.seen.push(Event::Located(area, address.into()));
        Ok(())
    }

    fn command(&mut self, opcode: u32) {
        self.seen.push(Event::Command(opcode));
    }

    fn filled(&mut self, name: &str, offset: u32, bytes: u32) -> Result<Vec<u32>> {
        let snapshot = self.snapshot(name, offset, bytes)?;
        self.seen.push(Event::Filled(snapshot.clone()));
        Ok(snapshot.words)
    }

    fn filled_before(&mut self, ring: &str, position: u32) -> Result<Vec<u32>> {
        let (offset, bytes) = self.entry_before(ring, position)?;
        self.filled(ring, offset, bytes)
    }

    fn answered_before(&mut self, ring: &str, position: u32) -> Result<()> {
        let (offset, bytes) = self.entry_before(ring, position)?;
        let snapshot = self.snapshot(ring, offset, bytes)?;
        self.seen.push(Event::Answered(snapshot));
        Ok(())
    }
}

impl Tracer<'_> {
    fn entry_before(&self, ring: &str, position: u32) -> Result<(u32, u32)> {
        let Layout::Ring { entries, entry_bytes } = self.class.area(ring)?.layout else {
            bail!("{ring} is not a ring");
        };
        Ok((position.wrapping_sub(1) % entries * entry_bytes, entry_bytes))
    }

    fn snapshot(&mut self, name: &str, offset: u32, bytes: u32) -> Result<Snapshot> {
        let base =
            self.addresses.get(name).with_context(|| format!("{name} has no address yet"))?;
        let start = base + u64::from(offset);
        let words = (start..start + u64::from(bytes)).step_by(4).map(|at| self.console.peek(at));
        Ok(Snapshot { words: words.collect::<Result<_>>()?, area: self.class.area(name)?, offset })
    }
}
