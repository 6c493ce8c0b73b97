//! A bundle: a time range of a log in one file, with the keys of those segments alone.
//!
//! `docs/formats/archive.md` has the layout.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hk_abi::dump;
use hk_abi::seal::Kind;
use hk_store::checkpoint::Checkpoint;
use hk_store::keys::DataKey;
use hk_store::segment::Summary;
use hk_store::tree::{Anchor, MAX_COUNT};
use hk_store::{Codec, Hash, Stream, structure};

use crate::chain::Step;
use crate::fault::{Flaw, segments};
use crate::log::{Log, Trust};
use crate::reader::body_fault;
use crate::source::{self, Contents, Medium, Source};
use crate::walk::Walk;
use crate::{files, time};

const MAGIC: [u8; 3] = *b"HKB";
const VERSION: u8 = 2;
/// The preamble is padded to this, and the ledger, the entries and the keys follow.
const PREAMBLE_BYTES: usize = 8192;
const KEY_BYTES: u64 = 16;
const COPY_BYTES: u64 = 1 << 20;

structure! {
    struct Preamble {
        /// Text for people. It comes first, so that a pager shows it.
        pub manifest: String,
        pub host: Hash,
        pub ledger_len: u64,
        /// The tree before the first entry. With the entries it gives the last checkpoint's root.
        pub start: Anchor,
        pub end: u64,
        /// How many segments from the start have their key here.
        pub keys: u64,
    }
}

structure! {
    /// The start of a bundle of version 2. Version 1 has the preamble alone.
    struct Front {
        pub preamble: Preamble,
        /// The epoch and the key of each emergency dump that the readable segments came from.
        pub dump_keys: Vec<DumpKey>,
    }
}

structure! {
    struct DumpKey {
        pub epoch: u64,
        pub secret: [u8; 32],
    }
}

/// A bundle's file, as a source.
pub struct Bundle {
    file: File,
    preamble: Preamble,
    dump_keys: Vec<DumpKey>,
}

impl Bundle {
    pub fn open(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let len = file.metadata()?.len();
        let mut bytes = vec![0; len.min(PREAMBLE_BYTES as u64) as usize];
        file.read_exact_at(&mut bytes, 0).with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.starts_with(&MAGIC), "{name} is no bundle: `hkctl evidence` makes one");
        let Front { preamble, dump_keys } = match bytes.get(MAGIC.len()) {
            Some(1) => {
                Front { preamble: files::unwrap(&bytes, MAGIC, 1, &name)?, dump_keys: Vec::new() }
            }
            _ => files::unwrap(&bytes, MAGIC, VERSION, &name)?,
        };
        let Preamble { ledger_len, ref start, end, keys, .. } = preamble;
        let is_possible = start.position < end && end.max(ledger_len) < MAX_COUNT && keys <= len;
        let bundle = Self { file, preamble, dump_keys };
        if !is_possible || bundle.key_offset(keys) != len {
            return Err(Flaw::CutShort.at(format!("{name} is not as long as it says")).into());
        }
        Ok(bundle)
    }

    fn entry_offset(&self, position: u64) -> u64 {
        PREAMBLE_BYTES as u64 + self.preamble.ledger_len + (position - self.preamble.start.position)
    }

    fn key_offset(&self, number: u64) -> u64 {
        self.entry_offset(self.preamble.end) + number * KEY_BYTES
    }
}

impl Source for Bundle {
    fn host(&self) -> Hash {
        self.preamble.host
    }

    fn contents(&mut self) -> Result<Contents> {
        let Preamble { ledger_len, start, end, .. } = &self.preamble;
        Ok(Contents::contiguous(Medium::Bundle(start.clone()), *ledger_len, start.position..*end))
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        let offset = match stream {
            Stream::Ledger => PREAMBLE_BYTES as u64 + offset,
            Stream::Entries => self.entry_offset(offset),
        };
        let mut bytes = vec![0; len];
        self.file.read_exact_at(&mut bytes, offset).context("cannot read the bundle")?;
        Ok(bytes)
    }

    fn segment_key(&self, index: u64) -> Option<DataKey> {
        let number = index
            .checked_sub(self.preamble.start.tree.size())
            .filter(|&number| number < self.preamble.keys)?;
        let mut key = [0; KEY_BYTES as usize];
        self.file.read_exact_at(&mut key, self.key_offset(number)).ok()?;
        DataKey::decode(&key).ok()
    }

    fn dump_key(&self, epoch: u64) -> Option<dump::Key> {
        let key = self.dump_keys.iter().find(|key| key.epoch == epoch)?;
        Some(dump::Key { epoch, secret: key.secret })
    }
}

/// The whole generations that touch a time range, and the first checkpoint that covers them.
struct Excerpt {
    start: Anchor,
    indices: Range<u64>,
    summary: Summary,
    checkpoint: Checkpoint,
}

impl Log {
    /// Writes a bundle, verifies it with the public key alone, and returns its manifest.
    pub fn write_bundle(&mut self, times: &RangeInclusive<i64>, path: &Path) -> Result<String> {
        ensure!(files::is_replaceable(path), "{} is not a regular file", path.display());
        let excerpt = self.excerpt(times)?;
        let (manifest, end) = (self.manifest(times, &excerpt)?, excerpt.checkpoint.end());
        let Excerpt { start, indices, .. } = excerpt;
        let first = start.position;
        let whole = self.contents.extents.iter().any(|held| held.start <= first && end <= held.end);
        ensure!(whole, "a part of that range was deleted: make a bundle of each side");
        let (host, ledger_len) = (self.host_id(), self.ledger.bytes().len() as u64);
        let preamble =
            Preamble { manifest, host, ledger_len, start, end, keys: indices.end - indices.start };
        let front = Front { preamble, dump_keys: self.dump_keys(first, &indices)? };
        let mut bytes = files::wrap(&front, MAGIC, VERSION);
        ensure!(bytes.len() <= PREAMBLE_BYTES, "that range has too many emergency dumps: split it");

        files::replace_with(path, files::SECRET, |file| {
            let mut out = BufWriter::new(file);
            bytes.resize(PREAMBLE_BYTES, 0);
            out.write_all(&bytes)?;
            out.write_all(self.ledger.bytes())?;
            for from in (first..end).step_by(COPY_BYTES as usize) {
                bytes.clear();
                source::append(
                    &mut *self.source,
                    Stream::Entries,
                    from..end.min(from + COPY_BYTES),
                    &mut bytes,
                )?;
                out.write_all(&bytes)?;
            }
            for index in indices {
                let key = self
                    .segment_key(index)?
                    .with_context(|| format!("this key cannot open segment {index}"))?;
                out.write_all(&key.encode())?;
            }
            Ok(out.flush()?)
        })?;

        let public_key = self.ledger.disks.first().map(|disk| disk.root);
        let trust = Trust { public_key, ..Trust::default() };
        let report = Log::open(Box::new(Bundle::open(path)?), trust)?.verify(|_| {})?;
        if let Some(fault) = report.faults.into_iter().next() {
            std::fs::remove_file(path).ok();
            return Err(fault.into());
        }
        Ok(front.preamble.manifest)
    }

    /// The keys of the encrypted dumps that the segments at `indices` came from. The first of
    /// those segments is at position `from`.
    fn dump_keys(&mut self, from: u64, indices: &Range<u64>) -> Result<Vec<DumpKey>> {
        let (mut walk, mut keys) = (Walk::quick(from, false), Vec::<DumpKey>::new());
        while let Some(step) = walk.next(self)? {
            let Step::Segment(judged) = step else { continue };
            let header = judged.header;
            if header.index >= indices.end {
                break;
            }
            if !header.recovered || header.index < indices.start {
                continue;
            }
            let locked = || format!("this key cannot open segment {}", header.index);
            let key = self.segment_key(header.index)?.with_context(locked)?;
            let (range, mut body) = (header.body_position()..header.end(), Vec::new());
            source::append(&mut *self.source, Stream::Entries, range, &mut body)?;
            let content =
                header.open(&mut body, &key).map_err(|error| body_fault(&header, error))?;
            if let Some(epoch) = content.dump_epoch
                && keys.iter().all(|key| key.epoch != epoch)
            {
                let secret = self.dump_key(epoch)?.with_context(locked)?.secret;
                keys.push(DumpKey { epoch, secret });
            }
        }
        Ok(keys)
    }

    fn excerpt(&mut self, times: &RangeInclusive<i64>) -> Result<Excerpt> {
        let mut walk = Walk::quick_whole();
        // The start of the current generation, whether that is wanted, and the summary of all
        // segments from the first wanted generation on.
        let (mut generation, mut wanted, mut since) = (None, false, Summary::EMPTY);
        let mut chosen: Option<(Anchor, u64, Summary)> = None;
        let mut excerpt: Option<Excerpt> = None;
        while let Some(step) = walk.next(self)? {
            match step {
                Step::Segment(judged) => {
                    let summary = judged.header.summary;
                    if judged.header.starts_generation() {
                        (generation, wanted) = (judged.cut, false);
                        since = if chosen.is_some() { since } else { Summary::EMPTY };
                    }
                    since = since.merge(summary);
                    // A segment without times matches only the range of all times.
                    wanted |= summary.earliest <= *times.end() && *times.start() <= summary.latest
                        || *times == (i64::MIN..=i64::MAX);
                    if let Some(start) = generation.as_ref().filter(|_| wanted && judged.signed) {
                        let (_, end, all) =
                            chosen.get_or_insert_with(|| (start.clone(), 0, Summary::EMPTY));
                        (*end, *all) = (judged.header.index + 1, all.merge(since));
                    }
                }
                Step::Checkpoint(checkpoint, _) => {
                    if let Some((start, end, summary)) = chosen.clone()
                        && excerpt.as_ref().is_none_or(|excerpt| excerpt.indices.end < end)
                    {
                        excerpt = Some(Excerpt {
                            indices: start.tree.size()..end,
                            start,
                            summary,
                            checkpoint,
                        });
                    }
                }
            }
        }
        self.ensure_no_fault(&walk)?;
        let excerpt = excerpt
            .with_context(|| format!("the log has no signed record {}", time::range(times)))?;
        self.remember(&walk)?;
        Ok(excerpt)
    }

    fn manifest(&self, asked: &RangeInclusive<i64>, excerpt: &Excerpt) -> Result<String> {
        let Excerpt { indices, summary, checkpoint, .. } = excerpt;
        let kinds = Kind::ALL.iter().filter(|kind| summary.may_hold(**kind));
        let kinds: Vec<_> = kinds.map(|kind| kind.name()).collect();
        Ok(format!(
            "\nHitchhiker evidence from {name}, host {id}\n\
             Made at:   {now}\n\
             Asked for: {asked}\n\
             Readable:  {readable}, {times}\n\
             Kinds:     {kinds}\n\n\
             Segments cannot be cut without breaking their signatures. So this bundle discloses every\n\
             record in them, of all users and processes, those outside the range asked for included.\n\
             It also discloses the host's ledger: its boots, its keys' names, and each order and its reason.\n\
             {sealed} more segments are here only to reach the checkpoint, and stay encrypted.\n\n\
             This text is its maker's word. `hkctl verify --bundle FILE --public-key KEY` checks the rest.\n\n\
             {note}",
            name = self.host_name(),
            id = hex::encode(self.host_id()),
            now = time::text(time::now()),
            asked = time::range(asked),
            readable = segments(indices.start, indices.end),
            times = time::range(&(summary.earliest..=summary.latest)),
            kinds = kinds.join(", "),
            sealed = checkpoint.mark.size - indices.end,
            note = self.note(checkpoint)?,
        ))
    }
}
