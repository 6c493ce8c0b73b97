//! A host's staging ring: its seals and the recorder's notes, from their arrival until they are
//! durable. Everything that the host says of a seal is checked or stamped anew here.

use std::collections::VecDeque;

use anyhow::{Result, bail, ensure};
use hk_abi::MAX_CPUS;
use hk_abi::linux::{Room, Space};
use hk_abi::note::Value::Number;
use hk_abi::note::{self, Field};
use hk_abi::seal::{self, Kind, Method, Origin, Seal, SealHeader, Seals};
use hk_store::commit;
use hk_wire::link::{BatchHeader, Progress, WINDOW_BYTES};
use hkd::engine::encode_note;
use zerocopy::IntoBytes;

use crate::boot::{Boot, Mark};
use crate::clock::{Clock, MAX_NANOS, SECOND, Skew, unix_now};
use crate::journal::Journal;

/// The room for notes, beside the host's window.
const NOTE_BYTES: usize = 256 * 1024;
/// Seals that arrive within this time share one time of arrival.
const ARRIVAL_NANOS: u64 = 2_000_000;
/// The most lines that one host puts in the system's log. All hosts share that, and it drops lines
/// in a flood.
const LINES_A_MINUTE: u32 = 60;
/// An idle ring keeps no more memory than this.
pub const IDLE_BYTES: usize = 128 * 1024;

pub struct Ring {
    pub name: String,
    /// The current minute, and how many lines this host has had for the system's log in it.
    logged: (i64, u32),
    pub boot: Boot,
    /// Whether [`Ring::boot`] has changed since it was saved.
    pub is_unsaved: bool,
    pub clock: Clock,
    skew: Skew,
    /// The seals that are not yet durable, and how many bytes of them are notes.
    pub bytes: Vec<u8>,
    note_bytes: usize,
    journal: Journal,
    /// The store's numbers of some seals, each with the time at which it came.
    arrivals: VecDeque<(u64, u64)>,
    /// The store's number and the generation of the newest seal.
    stored: u64,
    generation: u32,
    /// The newest seal that is received, acknowledged and durable, in the host's numbers.
    pub received: u64,
    acknowledged: u64,
    durable: u64,
    pub space: Space,
    pub room: Room,
    pub last_seal: u64,
    /// The host's claim of Unix time, less the recorder's clock.
    pub wall_offset: i64,
}

impl Ring {
    pub fn new(name: String, boot: Boot, journal: Journal) -> Self {
        let clock = Clock::since(boot.origin);
        Self {
            name,
            logged: (0, 0),
            is_unsaved: false,
            clock,
            skew: Skew::new(boot.skew, clock.now()),
            boot,
            bytes: Vec::new(),
            note_bytes: 0,
            journal,
            arrivals: VecDeque::new(),
            stored: 0,
            generation: 0,
            received: 0,
            acknowledged: 0,
            durable: 0,
            space: Space::Enough,
            room: Room::default(),
            last_seal: 0,
            wall_offset: 0,
        }
    }

    /// Starts from a store that was last opened in boot `number`. Returns whether that boot goes on.
    pub fn load(&mut self, number: u64, last: commit::Progress) -> bool {
        // A new store, or one that replaces another, has had no boot of its own.
        let is_new = (last.boot, last.sequence) == (number, 0);
        let goes_on = self.boot.number == number && !is_new;
        if !goes_on {
            // The host must not send again what the store before this one has.
            let is_mid_boot = is_new && self.boot.number != 0 && !self.boot.is_shut_down;
            if self.boot.number != 0 && !is_mid_boot {
                self.boot = Boot { earlier: self.boot.earlier.clone(), ..Boot::default() };
            }
            let start = is_mid_boot.then_some(Mark { stored: 0, sent: self.boot.stopped_at });
            (self.boot.number, self.boot.marks) = (number + 1, Vec::from_iter(start));
        }
        if self.boot.id.is_none() {
            self.boot.origin = unix_now();
        }
        self.clock = Clock::since(self.boot.origin);
        self.skew = Skew::new(self.boot.skew, self.clock.now());
        let has_seals = last.boot == self.boot.number;
        (self.stored, self.generation) =
            if has_seals { (last.sequence, last.generation) } else { (0, 0) };
        self.boot.marks.retain(|mark| mark.stored <= self.stored);
        self.durable = self.boot.sent_by(self.stored);
        (self.received, self.acknowledged) = (self.durable, self.durable);
        (self.bytes, self.note_bytes, self.is_unsaved) = (Vec::new(), 0, true);
        (self.last_seal, self.wall_offset) = (0, 0);
        self.arrivals.clear();
        self.journal.forget();
        if goes_on {
            for seal in Seals::new(&self.journal.read(number)) {
                if seal.header.sequence == self.stored + 1 {
                    self.push(seal);
                }
            }
        }
        goes_on
    }

    fn push(&mut self, Seal { header, bytes }: Seal<'_>) {
        let now = self.clock.now();
        if self.arrivals.back().is_none_or(|&(_, time)| now >= time + ARRIVAL_NANOS) {
            self.arrivals.push_back((header.sequence, now));
        }
        let end = self.bytes.len() + seal::stored_bytes(bytes.len());
        self.bytes.extend_from_slice(header.as_bytes());
        self.bytes.extend_from_slice(bytes);
        self.bytes.resize(end, 0);
        (self.stored, self.generation) = (header.sequence, header.generation);
        if header.origin == Origin::Linux as u8 {
            (self.received, self.last_seal) = (self.received + 1, now);
        } else {
            // A note has no place in a lane, so its `position` carries its mark through the journal.
            self.received = header.position;
            self.boot.marks.push(Mark { stored: header.sequence, sent: header.position });
            self.note_bytes += seal::stored_bytes(bytes.len());
            self.is_unsaved = true;
        }
    }

    /// Stages an encoded note, and returns whether there was room.
    pub fn stage_note(&mut self, bytes: &[u8]) -> bool {
        self.stage_note_after(self.received, bytes)
    }

    fn stage_note_after(&mut self, sent: u64, bytes: &[u8]) -> bool {
        let has_room = self.note_bytes + seal::stored_bytes(bytes.len()) <= NOTE_BYTES;
        if has_room {
            let sealed = self.boot.id.map_or(0, |_| self.skew.hosts(self.clock.now()));
            let header = SealHeader {
                len: bytes.len() as u32,
                origin: Origin::Daemon as u8,
                method: Method::Copy as u8,
                sequence: self.stored + 1,
                sealed,
                opened: sealed,
                position: sent,
                generation: self.generation,
                kinds: Kind::System.bit(),
                // So a note's time is the recorder's, whatever the host's clock says.
                wall_offset: unix_now().saturating_sub_unsigned(sealed),
                ..SealHeader::default()
            };
            self.push(Seal { header, bytes });
        }
        has_room
    }

    /// Records an event in the host's log and in the system's. Returns whether there was room.
    pub fn note(&mut self, event: &str, fields: &[Field<'_>]) -> bool {
        self.note_after(self.received, event, fields)
    }

    fn note_after(&mut self, sent: u64, event: &str, fields: &[Field<'_>]) -> bool {
        let words = fields.iter().map(|(name, value)| match value {
            Number(number) | note::Value::Address(number) => format!(" {name}={number}"),
            note::Value::Text(text) => format!(" {name}={text:?}"),
            note::Value::Bytes(bytes) => format!(" {name}={}", hex::encode(bytes)),
        });
        let minute = unix_now() / 60_000_000_000;
        self.logged =
            (minute, if self.logged.0 == minute { self.logged.1.saturating_add(1) } else { 1 });
        if self.logged.1 <= LINES_A_MINUTE {
            crate::log(format_args!("{}: {event}{}", self.name, words.collect::<String>()));
        }
        self.stage_note_after(sent, &encode_note(Kind::System, event, fields))
    }

    /// Records a break unless `found` is the number of the host's next seal. It fails unless the
    /// number is that, or ahead of it.
    pub fn expect(&mut self, found: u64) -> Result<()> {
        let expected = self.received + 1;
        if found != expected {
            let is_ahead = (expected..MAX_NANOS).contains(&found);
            let sent = if is_ahead { found - 1 } else { self.received };
            let fields = [("expected", Number(expected)), ("found", Number(found))];
            ensure!(self.note_after(sent, "sequence_broken", &fields), "the store takes no more");
            ensure!(is_ahead, "seal {found} came in place of {expected}");
        }
        Ok(())
    }

    /// Stages a host's seals. One is marked as spooled if its first record is older than `in_time`,
    /// or if that is `None`.
    pub fn receive(&mut self, batch: BatchHeader, run: &[u8], in_time: Option<u64>) -> Result<()> {
        ensure!(batch.now < MAX_NANOS, "the host's clock is out of range");
        let held = self.bytes.len() - self.note_bytes;
        ensure!(held + run.len() <= WINDOW_BYTES, "more than {WINDOW_BYTES} bytes are not durable");
        let now = self.clock.now();
        self.skew.observe(batch.now, now);
        let hosts = self.skew.hosts(now);
        let mut seals = Seals::new(run);
        for Seal { header: claimed, bytes } in seals.by_ref() {
            ensure!(usize::from(claimed.lane) < MAX_CPUS, "there is no lane {}", claimed.lane);
            self.expect(claimed.sequence)?;
            let sealed = claimed.sealed.min(hosts);
            let opened = claimed.opened.min(sealed);
            let is_late = claimed.method != Method::Sent as u8
                || in_time.is_none_or(|nanos| hosts - opened > nanos);
            let header = SealHeader {
                origin: Origin::Linux as u8,
                method: if is_late { Method::Spooled } else { Method::Sent } as u8,
                sequence: self.stored + 1,
                sealed,
                opened,
                generation: claimed.generation.max(self.generation),
                reserved: 0,
                ..claimed
            };
            self.push(Seal { header, bytes });
            self.wall_offset = claimed.wall_offset.saturating_add(self.skew.nanos());
        }
        if !seals.rest().is_empty() {
            bail!("a seal is cut short or too long");
        }
        Ok(())
    }

    /// Notes a jump of the host's clock, as after a pause of its virtual machine.
    pub fn check_clock(&mut self) {
        let (before, skew) = (self.boot.skew, self.skew.nanos());
        if before.abs_diff(skew) > SECOND {
            self.boot.skew = skew;
            let way = if skew > before { "ahead" } else { "behind" };
            self.note("host_clock_slipped", &[(way, Number(before.abs_diff(skew)))]);
        }
    }

    /// Puts all that has come into the journal, and says how far things are.
    pub fn acknowledge(&mut self) -> Progress {
        // Without a journal, a seal is acknowledged only once it is durable.
        if self.journal.keep(self.boot.number, &self.bytes).is_ok() {
            self.acknowledged = self.received;
        }
        let acknowledged = self.acknowledged.max(self.durable);
        let Room { left, capacity } = self.room;
        Progress { acknowledged, durable: self.durable, space: self.space, left, capacity }
    }

    /// Drops the first `len` bytes, which are durable.
    pub fn release(&mut self, len: usize) {
        let mut stored = 0;
        for Seal { header, bytes } in Seals::new(&self.bytes[..len]) {
            stored = header.sequence;
            if header.origin != Origin::Linux as u8 {
                self.note_bytes -= seal::stored_bytes(bytes.len());
            }
        }
        self.durable = self.boot.sent_by(stored);
        self.boot.forget_before(stored);
        self.bytes.drain(..len);
        self.journal.release(len, self.bytes.len());
        let passed = self.arrivals.partition_point(|&(first, _)| first <= stored + 1);
        self.arrivals.drain(..passed.saturating_sub(1));
        if self.bytes.is_empty() {
            self.arrivals.clear();
            self.bytes.shrink_to(IDLE_BYTES);
        }
    }

    /// When the seal with the store's number `stored` came.
    pub fn arrival(&self, stored: u64) -> u64 {
        let passed = self.arrivals.partition_point(|&(first, _)| first <= stored);
        self.arrivals.get(passed.saturating_sub(1)).map_or(0, |&(_, time)| time)
    }

    /// The boot as it is to be saved when the recorder stops.
    pub fn stop(&mut self) -> &Boot {
        self.boot.stopped_at = self.durable;
        &self.boot
    }

    pub fn is_durable(&self) -> bool {
        self.durable == self.received && !self.is_unsaved
    }
}
