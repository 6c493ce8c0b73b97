//! Appends segments, checkpoints and ledger records to the store. It holds the epoch's keys.

use alloc::borrow::Cow;
use alloc::vec;
use alloc::vec::Vec;

use hk_abi::dump;
use hk_abi::seal::{Kind, Origin, Seals, stored_bytes};
use hk_store::checkpoint::{self, Checkpoint, MAX_UNSIGNED};
use hk_store::commit::Progress;
use hk_store::dump::{LABEL_BYTES, labelled};
use hk_store::keys::{Envelope, Random, Ratchet, SecretKey};
use hk_store::ledger::{self, Body, Cause, Epoch, MAX_EPOCH_SEGMENTS, Record};
use hk_store::segment::{Header, MAX_BODY_BYTES, Summary, max_stored_bytes};
use hk_store::{Denied, Stream, sha256};

use crate::engine::SECOND;
use crate::engine::segments::segment_len;
use crate::engine::store::Store;

/// How long a stored segment waits for its signature, which costs as much as some thousand records.
const SIGNING_NANOS: u64 = SECOND;

/// An upper bound on the size of an epoch's record in the ledger.
pub(crate) const EPOCH_BYTES: u64 = 4096;

/// Where a run of seals comes from.
#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// The staging ring.
    Ring,
    /// An emergency dump, whose seals are under the dump key of `epoch` unless it is of format 1.
    Dump { boot: u64, epoch: Option<u64> },
}

impl Source {
    fn is_ring(self) -> bool {
        matches!(self, Self::Ring)
    }
}

pub(crate) struct Writer {
    pub store: Store,
    pub random: Random,
    key: SecretKey,
    ratchet: Ratchet,
    /// The dump key of an epoch that is not yet durable. It is the monitor's once the epoch is.
    pub dump_key: Option<dump::Key>,
    scratch: Vec<u8>,
    /// The disk's time in service when the monitor's clock was zero. It wraps below zero.
    runtime_base: u64,
    /// When the epoch began, and the tree's size and the stream's position then.
    pub epoch_began: u64,
    epoch_start: (u64, u64),
    /// When the oldest unsigned segment was stored, and how many there are.
    unsigned: Option<(u64, u64)>,
    wall_offset: i64,
    /// How many seals held a gap record, and when the last was sealed.
    pub gaps: (u64, u64),
    /// Whether Linux has sealed anything in this boot.
    pub is_recording: bool,
}

impl Writer {
    /// Makes a writer, which must begin an epoch before anything else: the last epoch's secret is
    /// gone.
    pub fn new(store: Store, key: SecretKey, mut random: Random, now: u64) -> Self {
        let state = &store.state;
        Self {
            ratchet: Ratchet::new(random.secret()),
            dump_key: None,
            scratch: vec![0; MAX_BODY_BYTES],
            runtime_base: state.runtime.wrapping_sub(now),
            epoch_began: now,
            epoch_start: (state.end.tree.size(), state.end.position),
            unsigned: None,
            wall_offset: 0,
            gaps: (0, 0),
            is_recording: false,
            store,
            random,
            key,
        }
    }

    pub fn runtime(&self, now: u64) -> u64 {
        self.runtime_base.wrapping_add(now)
    }

    /// The segments and the bytes of this epoch so far.
    pub fn epoch_size(&self) -> (u64, u64) {
        let end = &self.store.state.end;
        (end.tree.size() - self.epoch_start.0, end.position - self.epoch_start.1)
    }

    pub fn signature_due(&self) -> Option<u64> {
        self.unsigned.map(|(since, _)| since + SIGNING_NANOS)
    }

    /// Appends the first seals of `run` as a segment, or passes over those that are stored already.
    /// Returns how many bytes of `run` that took: none if there is no whole seal, or no room.
    ///
    /// `compress` does what [`hk_store::compress::compress`] does, but may have its result ready.
    pub fn append(
        &mut self,
        run: &[u8],
        source: Source,
        now: u64,
        compress: impl FnOnce(&[u8], &mut [u8]) -> usize,
    ) -> usize {
        let boot = match source {
            Source::Ring => self.store.state.boot,
            Source::Dump { boot, .. } => boot,
        };
        let before = self.store.state.progress;
        let stored = Seals::new(run)
            .take_while(|seal| (boot, seal.header.sequence) <= (before.boot, before.sequence))
            .map(|seal| stored_bytes(seal.bytes.len()))
            .sum();
        if stored > 0 {
            return stored;
        }
        let mut progress = Progress { boot, ..before };
        let (len, mut summary) = (segment_len(run), Summary::EMPTY);
        let (mut wall_offset, mut gaps) = (self.wall_offset, self.gaps);
        for seal in Seals::new(&run[..len]) {
            let header = &seal.header;
            summary.add(header, wall_offset);
            self.is_recording |= source.is_ring() && header.origin == Origin::Linux as u8;
            if header.declares(Kind::Gap) && source.is_ring() {
                gaps = (gaps.0 + 1, header.sealed);
            }
            (progress.sequence, progress.generation) = (header.sequence, header.generation);
            wall_offset = header.wall_offset;
        }
        // Room for a checkpoint on either side, so that a full store can still be signed.
        let needed = (max_stored_bytes(LABEL_BYTES + len) + 2 * checkpoint::BYTES) as u64;
        if len == 0
            || self.store.room(Stream::Entries) < needed
            || self.epoch_size().0 >= MAX_EPOCH_SEGMENTS
        {
            return 0;
        }

        let new_generation = before.sequence == 0
            || (progress.boot, progress.generation) != (before.boot, before.generation);
        // Archives are cut where a checkpoint meets a new generation, so sign a little early there.
        let delay = if new_generation { SIGNING_NANOS / 2 } else { SIGNING_NANOS };
        if self.unsigned.is_some_and(|(since, count)| count >= MAX_UNSIGNED || now >= since + delay)
        {
            self.sign();
        }
        if new_generation {
            progress.generation_position = self.store.state.end.position;
        }
        let plain = match source {
            Source::Dump { epoch: Some(epoch), .. } => Cow::Owned(labelled(epoch, &run[..len])),
            _ => Cow::Borrowed(&run[..len]),
        };
        self.append_segment(&plain, summary, progress, source, now, compress);
        (self.wall_offset, self.gaps) = (wall_offset, gaps);
        len
    }

    fn append_segment(
        &mut self,
        plain: &[u8],
        summary: Summary,
        progress: Progress,
        source: Source,
        now: u64,
        compress: impl FnOnce(&[u8], &mut [u8]) -> usize,
    ) {
        let state = &self.store.state;
        let mut header = Header {
            position: state.end.position,
            index: state.end.tree.size(),
            epoch: state.epoch,
            boot: progress.boot,
            generation: progress.generation,
            generation_position: progress.generation_position,
            runtime: self.runtime(now),
            summary,
            recovered: !source.is_ring(),
            previous: state.end.last,
            body_len: 0,
            plain_len: plain.len() as u32,
            body_hash: [0; 32],
        };
        let len = compress(plain, &mut self.scratch);
        let body = header.encrypt(len, self.ratchet.next_key(), &mut self.scratch);
        self.store.append(Stream::Entries, &header.to_bytes());
        self.store.append(Stream::Entries, body);
        let state = &mut self.store.state;
        state.end.last = header.leaf();
        state.end.tree.push(state.end.last);
        (state.progress, state.stopped, state.runtime) = (progress, false, header.runtime);
        self.unsigned.get_or_insert((now, 0)).1 += 1;
    }

    /// Appends a checkpoint, unless the last entry is one.
    pub fn sign(&mut self) {
        let Store { state, layout, .. } = &self.store;
        if state.signed < state.end.position {
            let checkpoint =
                Checkpoint::sign(&layout.host, state.end.mark(), state.epoch, &self.key);
            self.store.append(Stream::Entries, &checkpoint.to_bytes());
            self.store.state.signed = checkpoint.end();
        }
        self.unsigned = None;
    }

    /// Begins an epoch: the old key signs the log so far and the new key, and is then forgotten.
    pub fn begin_epoch(&mut self, cause: Cause, now: u64) -> Result<(), Denied> {
        self.sign();
        let (secret, key, ephemeral) = (self.random.secret(), self.random.key(), self.random.key());
        let state = &self.store.state;
        let number = state.epoch + 1;
        let envelopes =
            state.roster.members.iter().flat_map(|member| Envelope::to(&member.key, &ephemeral));
        self.record(&Body::Epoch(Epoch {
            number,
            boot: state.boot,
            cause,
            start: state.end.mark(),
            key: key.public(),
            ephemeral: ephemeral.public(),
            wraps: envelopes.map(|envelope| envelope.wrap(number, &secret)).collect(),
        }))?;
        let runtime = self.runtime(now);
        let state = &mut self.store.state;
        (state.epoch, state.epoch_key, state.runtime) = (number, key.to_secret(), runtime);
        self.dump_key = Some(secret.dump_key(number));
        (self.key, self.ratchet) = (key, Ratchet::new(secret));
        (self.epoch_began, self.epoch_start) = (now, (state.end.tree.size(), state.end.position));
        self.store.mark_both_dirty();
        Ok(())
    }

    pub fn record(&mut self, body: &Body) -> Result<(), Denied> {
        let record = Record::write(&self.store.state.ledger_hash, body, &self.key);
        if self.store.room(Stream::Ledger) < record.len() as u64 {
            return Err(Denied::LedgerFull);
        }
        self.store.append(Stream::Ledger, &record);
        self.store.state.ledger_hash = sha256(&[&record]);
        Ok(())
    }

    pub fn ledger_is_low(&self) -> bool {
        ledger::is_low(self.store.used(Stream::Ledger), self.store.layout.ledger.bytes())
    }
}
