//! What each workload left on the log disk, read from the seals themselves.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use hk_abi::seal::{Method, Origin, Seal};
use hk_evidence::{Admin, Disk, Log, Selection};
use hk_record::{Body, Parser};
use xtask::Machine;

const GETPID: u32 = 172;

/// What the log holds between the two marks of one run of `measure`.
#[derive(Clone, Default)]
pub struct Stored {
    /// System calls, log lines and network events.
    pub events: u64,
    pub getpids: u64,
    /// Branches of a traced process.
    pub edges: u64,
    /// On the disk, with headers and checkpoints.
    pub bytes: u64,
    /// For each record, the nanoseconds until its seal.
    pub waits: Vec<u64>,
}

#[derive(Default)]
struct Scan {
    parsers: BTreeMap<u16, Parser>,
    runs: Vec<Stored>,
    is_running: bool,
}

pub fn open(machine: &Machine) -> Result<Log> {
    Log::open(Box::new(Disk::open(&machine.log())?), Admin::open(&machine.admin())?.into())
}

/// Reads every run of the machine's log. It fails on a gap, and on a log that does not verify.
pub fn read(machine: &Machine) -> Result<Vec<Stored>> {
    read_from(machine, 0)
}

/// The same from the position `from` on, which is that of a boot's first entry.
pub fn read_from(machine: &Machine, from: u64) -> Result<Vec<Stored>> {
    let mut reader = open(machine)?.read(Selection { from, ..Selection::default() });
    let (mut scan, mut position) = (Scan::default(), 0);
    while let Some(segment) = reader.next_segment()? {
        ensure!(segment.verified, "a segment is not verified");
        // A segment's size is known only when the next begins.
        if let Some(run) = scan.running() {
            run.bytes += segment.header.position - position;
        }
        position = segment.header.position;
        segment.seals().try_for_each(|seal| scan.seal(seal))?;
    }
    Ok(scan.runs)
}

impl Scan {
    fn running(&mut self) -> Option<&mut Stored> {
        self.runs.last_mut().filter(|_| self.is_running)
    }

    fn seal(&mut self, Seal { header, mut bytes }: Seal<'_>) -> Result<()> {
        // An honest kernel seals the bytes of a snapshot again.
        if header.origin != Origin::Linux as u8 || header.method == Method::Snapshot as u8 {
            return Ok(());
        }
        let mut parser = self.parsers.remove(&header.lane).unwrap_or_default();
        while let Some(record) = parser.parse(&mut bytes)? {
            match record.body {
                Body::Gap { lost, cause } => bail!("{lost} records were lost: {}", cause.name()),
                Body::Name { name, .. } if name.starts_with(b"/measure/") => {
                    let starts = name.starts_with(b"/measure/start/");
                    self.runs.extend((starts && !self.is_running).then(Stored::default));
                    self.is_running = starts;
                }
                body => {
                    if let Some(run) = self.running() {
                        run.count(body);
                        run.waits.push(header.sealed.saturating_sub(record.mono));
                    }
                }
            }
        }
        ensure!(bytes.is_empty(), "a seal holds bytes that are no records");
        self.parsers.insert(header.lane, parser);
        Ok(())
    }
}

impl Stored {
    /// What two runs left together.
    pub fn and(mut self, other: Self) -> Self {
        self.events += other.events;
        self.getpids += other.getpids;
        self.edges += other.edges;
        self.bytes += other.bytes;
        self.waits.extend(other.waits);
        self
    }

    fn count(&mut self, body: Body<'_>) {
        match body {
            Body::Enter { call, .. } | Body::Query { call, .. } => {
                self.events += 1;
                self.getpids += u64::from(call.number == GETPID);
            }
            Body::Message { .. } | Body::Net(_) | Body::Attempt { .. } | Body::Submit { .. } => {
                self.events += 1
            }
            Body::Edge(_) => self.edges += 1,
            _ => {}
        }
    }
}
