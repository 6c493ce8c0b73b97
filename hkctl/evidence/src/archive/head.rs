//! The head: the file that says how much of an archive's other files counts. It can be rebuilt.

use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use hk_store::entry::MAX_HEAD_BYTES;
use hk_store::order::Order;
use hk_store::tree::Anchor;
use hk_store::{Hash, structure};

use super::chunks::Chunks;
use super::tombstones;
use crate::fault::{Fault, Flaw};
use crate::ledger::Ledger;
use crate::source::{Contents, Medium, expired_span, is_expired_until};
use crate::{absence, files};

pub const FILE: &str = "head";
const MAGIC: [u8; 3] = *b"HKA";
const VERSION: u8 = 1;

structure! {
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Extent {
        pub start: u64,
        pub end: u64,
    }
}

structure! {
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Head {
        pub host: Hash,
        pub ledger_len: u64,
        /// Just past the last checkpoint: where the next fetch goes on.
        pub end: Anchor,
        pub extents: Vec<Extent>,
        pub expiries: Vec<Order>,
    }
}

impl Head {
    /// The head of a host's folder. One that is missing or damaged is a [`Fault`].
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        let bytes = files::read_optional(&path)?.ok_or_else(|| Fault::missing(&path))?;
        let head: Self = files::unwrap(&bytes, MAGIC, VERSION, &path.display().to_string())?;
        let bounds = head.extents.iter().flat_map(|extent| [extent.start, extent.end]);
        if !bounds.is_sorted_by(|earlier, later| earlier < later) {
            return Err(Fault::damaged(&path, "has extents that overlap").into());
        }
        Ok(head)
    }

    /// Like [`Self::read`], but it separates faults from other errors, and a damaged version byte
    /// is a fault too.
    pub fn examine(folder: &Path) -> Result<Result<Self, Fault>> {
        let path = folder.join(FILE);
        match files::read_optional(&path)? {
            Some(bytes) if files::has_false_version::<Self>(&bytes, MAGIC, VERSION) => {
                Ok(Err(Fault::damaged(&path, "does not match its checksum")))
            }
            _ => Fault::separate(Self::read(folder)),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::replace(&folder.join(FILE), &files::wrap(self, MAGIC, VERSION), files::PUBLIC)
    }

    pub fn contents(&self) -> Contents {
        Contents {
            medium: Medium::Archive,
            ledger_start: 0,
            ledger_len: self.ledger_len,
            extents: self.extents.iter().map(|extent| extent.start..extent.end).collect(),
            end: self.end.position,
            expiries: self.expiries.clone(),
        }
    }

    /// The positions before the end that it does not hold.
    pub fn gaps(&self) -> impl Iterator<Item = Range<u64>> {
        let ends = std::iter::once(0).chain(self.extents.iter().map(|extent| extent.end));
        ends.zip(&self.extents).map(|(end, next)| end..next.start)
    }

    /// Fails if the chunks hold checkpoints that it leaves out, in a gap or from its end to `until`.
    /// That is so when an older head was put back, or when a fetch began again without one.
    pub fn check_complete(&self, folder: &Path, until: u64) -> Result<()> {
        let is_expired = |gap: &Range<u64>| is_expired_until(&self.expiries, gap.end);
        let past_end = std::iter::once(self.end.position..until);
        for gap in self.gaps().filter(|gap| !is_expired(gap)).chain(past_end) {
            if Chunks::new(folder).runs(gap)?.iter().any(|run| run.signed.is_some()) {
                let path = folder.join(FILE);
                let cause = format!("{} leaves out entries that the archive holds", path.display());
                return Err(Flaw::CutShort.at(cause).into());
            }
        }
        Ok(())
    }

    /// Rebuilds a head from the chunks and the tombstones. Its `end` has only a position.
    ///
    /// Where entries are absent and no signed order accounts for that, the head claims them, so
    /// that verification names the loss.
    pub fn rebuild(folder: &Path, ledger: &Ledger, ledger_len: u64) -> Result<Self> {
        let chunks = Chunks::new(folder);
        let expiries = tombstones::read_all(folder, ledger)?;
        let mut head = Self { host: ledger.host(), ledger_len, expiries, ..Self::default() };
        let mut reached = 0;
        for run in chunks.runs(0..u64::MAX)? {
            let is_clean = head.ends_cleanly(&chunks, reached)?;
            let resumed = head.resumption(ledger, reached..run.start).filter(|_| is_clean);
            let start = resumed.unwrap_or_else(|| head.extents.pop().map_or(0, |last| last.start));
            head.extents.push(Extent { start, end: run.end });
            (head.end.position, reached) = (run.signed.unwrap_or(head.end.position), run.end);
        }
        // The next fetch copies an unsigned end again, unless the host has pruned it.
        if !head.ends_cleanly(&chunks, reached)? {
            let places = ledger.anchors().map(|anchor| anchor.position);
            let pruned = places.filter(|&place| place > head.end.position).min();
            head.end.position = pruned.unwrap_or(head.end.position);
        }
        let (start, end) = (head.extents.pop().map_or(0, |last| last.start), head.end.position);
        head.extents.extend((start < end).then_some(Extent { start, end }));
        let gaps = Vec::from_iter(head.gaps());
        let is_in_gap = |span: Range<u64>| gaps.iter().any(|gap| gap.contains(&(span.end - 1)));
        head.expiries.retain(|order| expired_span(order).is_some_and(is_in_gap));
        Ok(head)
    }

    /// Whether the entries found up to `reached` end on a checkpoint, with nothing written after it.
    fn ends_cleanly(&self, chunks: &Chunks, reached: u64) -> Result<bool> {
        let next = chunks.read(reached, MAX_HEAD_BYTES)?;
        Ok(reached == self.end.position && next.iter().all(|&byte| byte == 0))
    }

    /// The last place in `absent` up to which signed orders account for the entries after the end.
    fn resumption(&self, ledger: &Ledger, absent: Range<u64>) -> Option<u64> {
        let expired = self.expiries.iter().filter_map(expired_span).map(|span| span.end);
        let places = ledger.anchors().map(|anchor| anchor.position).chain(expired);
        let contents = self.contents();
        places
            .filter(|&place| absent.start < place && place <= absent.end)
            .filter(|&place| {
                absence::explain(ledger, &contents, self.end.position, place).is_some()
            })
            .max()
    }
}
