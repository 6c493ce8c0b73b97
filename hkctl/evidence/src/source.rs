//! Where a log's bytes come from. Nothing that a source says is trusted.

use std::ops::Range;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use hk_store::keys::DataKey;
use hk_store::order::{Action, Order};
use hk_store::tree::Anchor;
use hk_store::{Hash, Stream, Synced, entry};

use crate::fault::Fault;

const SKIM_WINDOW_BYTES: u64 = 16 * 1024;
/// Behind a long body, only a checkpoint and the next header are worth reading.
const SHORT_SKIM_WINDOW_BYTES: u64 = 2 * entry::MAX_HEAD_BYTES as u64;
const LONG_BODY_BYTES: u64 = 4096;
/// One skim goes no further, since a search may want only the next block.
const SKIM_SPAN_BYTES: u64 = 2 << 20;
const SKIM_BYTES: usize = 64 * 1024;

/// The kinds of source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Medium {
    /// A log disk. It is `stopped` if its last boot ended in a power-off or a reset.
    Disk { stopped: bool },
    /// A running host.
    Host,
    /// One host's folder of an archive.
    Archive,
    /// A bundle, with the place of its first entry.
    Bundle(Anchor),
}

/// What a source holds at one moment.
#[derive(Clone, Debug)]
pub struct Contents {
    pub medium: Medium,
    /// The position at which the ledger starts. Each medium counts ledger positions for itself.
    pub ledger_start: u64,
    /// The position at which the ledger ends.
    pub ledger_len: u64,
    /// The runs of entries that it holds, in order, with gaps between them.
    pub extents: Vec<Range<u64>>,
    /// Where its entries end.
    pub end: u64,
    /// The orders by which an archive's old entries were deleted.
    pub expiries: Vec<Order>,
}

impl Contents {
    pub(crate) fn contiguous(medium: Medium, ledger_len: u64, held: Range<u64>) -> Self {
        let (end, expiries) = (held.end, Vec::new());
        Self { medium, ledger_start: 0, ledger_len, end, extents: vec![held], expiries }
    }

    /// Where its entries start.
    pub fn start(&self) -> u64 {
        self.extents.first().map_or(0, |first| first.start)
    }

    /// The end of each gap in an archive where the host pruned entries before they were fetched.
    pub fn missed(&self) -> impl Iterator<Item = u64> {
        let resumed = self.extents.iter().skip(1).map(|held| held.start);
        resumed.filter(|&start| !is_expired_until(&self.expiries, start))
    }

    /// What a running host says that it holds.
    pub fn of_host(&Synced { status, ledger_start }: &Synced) -> Self {
        let end = ledger_start.saturating_add(status.ledger_len);
        Self { ledger_start, ..Self::contiguous(Medium::Host, end, status.start..status.end) }
    }
}

/// The positions that an order deleted from an archive, if it is an order to expire.
pub(crate) fn expired_span(order: &Order) -> Option<Range<u64>> {
    match &order.terms.action {
        Action::Expire(tombstone) => Some(tombstone.from..tombstone.until.position),
        _ => None,
    }
}

/// Whether one of these orders to expire deleted the entries just before `position`.
pub(crate) fn is_expired_until(expiries: &[Order], position: u64) -> bool {
    expiries.iter().filter_map(expired_span).any(|expired| expired.end == position)
}

/// A disk, a running host, an archive or a bundle: anything that holds a log's bytes.
pub trait Source: Send {
    /// The id of the host whose log this claims to be.
    fn host(&self) -> Hash;

    /// Looks at what it holds now. A host first stores and signs what is sealed.
    fn contents(&mut self) -> Result<Contents>;

    /// Reads from 1 to `len` bytes, within what [`Self::contents`] gave.
    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>>;

    /// The headers of the first entries from `from` to `until`, as [`entry::skim`] gives them. It
    /// is empty only if the entry at `from` is damaged.
    fn skim(&mut self, mut from: u64, until: u64) -> Result<Vec<u8>> {
        let (mut heads, mut len) = (Vec::new(), SHORT_SKIM_WINDOW_BYTES);
        let far = until.min(from.saturating_add(SKIM_SPAN_BYTES));
        while from < far && heads.len() < SKIM_BYTES {
            let mut window = Vec::new();
            append(self, Stream::Entries, from..until.min(from + len), &mut window)?;
            let next = entry::skim(&window, from, &mut heads);
            if next == from {
                break;
            }
            let is_long = next - from > len + LONG_BODY_BYTES;
            (from, len) = (next, if is_long { SHORT_SKIM_WINDOW_BYTES } else { SKIM_WINDOW_BYTES });
        }
        Ok(heads)
    }

    /// The canonical path of the host's folder, if this is an archive.
    fn archive_path(&self) -> Option<&Path> {
        None
    }

    /// Damage to the source's own files that reading works around.
    fn damage(&self) -> &[Fault] {
        &[]
    }

    /// Adds the name of the file that a fault is in.
    fn locate(&self, fault: Fault) -> Fault {
        fault
    }

    /// Checks the files that reading does not need. `pruned` are the segments that the log lacks as
    /// pruned by the host: it is a fault if this source once held them.
    fn audit(&self, _pruned: &[Range<u64>]) -> Result<Vec<Fault>> {
        Ok(Vec::new())
    }

    /// The key of segment `index`, if the source itself discloses it.
    fn segment_key(&self, _index: u64) -> Option<DataKey> {
        None
    }

    /// The key of an emergency dump of `epoch`, if the source itself discloses it.
    fn dump_key(&self, _epoch: u64) -> Option<hk_abi::dump::Key> {
        None
    }

    /// Has the host carry out an order, and returns when that is durable.
    fn order(&mut self, _order: &Order) -> Result<()> {
        bail!("only a running host takes orders: use --host")
    }
}

/// Reads all of `range` onto the end of `out`.
pub(crate) fn append<S: Source + ?Sized>(
    source: &mut S,
    stream: Stream,
    mut range: Range<u64>,
    out: &mut Vec<u8>,
) -> Result<()> {
    const MAX_READ_BYTES: u64 = 1024 * 1024;
    while !range.is_empty() {
        let len = (range.end - range.start).min(MAX_READ_BYTES) as usize;
        let bytes = source.read(stream, range.start, len)?;
        ensure!(
            (1..=len).contains(&bytes.len()),
            "the source gave {} bytes for {len}",
            bytes.len()
        );
        range.start += bytes.len() as u64;
        out.extend_from_slice(&bytes);
    }
    Ok(())
}

/// Reads entries ahead, so that a run of small segments takes one request.
#[derive(Default)]
pub(crate) struct Window {
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    const AHEAD_BYTES: u64 = 512 * 1024;

    /// The bytes of `range`. The caller expects to want those up to `horizon` next.
    pub fn get(
        &mut self,
        source: &mut dyn Source,
        range: Range<u64>,
        horizon: impl FnOnce() -> u64,
    ) -> Result<&[u8]> {
        if range.start < self.start || range.end > self.start + self.bytes.len() as u64 {
            let end = horizon().min(range.start + Self::AHEAD_BYTES).max(range.end);
            self.start = range.start;
            self.bytes.clear();
            append(source, Stream::Entries, range.start..end, &mut self.bytes)?;
        }
        Ok(&self.bytes[(range.start - self.start) as usize..(range.end - self.start) as usize])
    }
}
