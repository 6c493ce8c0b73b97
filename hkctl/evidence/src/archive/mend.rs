//! Finds damage in a host's folder, and undoes it from the folder's other files or from a source.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use hk_store::tree::Anchor;
use hk_store::{Hash, Stream, checkpoint, sha256};

use super::chunks::{self, Chunks};
use super::custody::{Custody, entry_bytes};
use super::head::Head;
use super::ledgers::{self, LedgerFile};
use super::receipts::Receipts;
use super::source::{Archive, is_host_folder};
use super::{holds, tombstones};
use crate::chain::Step;
use crate::fault::{Fault, Flaw};
use crate::files;
use crate::log::Log;
use crate::source::{self, Window};
use crate::walk::Walk;

/// What was wrong with an archive.
#[derive(Debug, Default)]
pub struct Mending {
    /// What has been repaired.
    pub mended: Vec<Fault>,
    /// What neither the archive's other files nor the source could replace.
    pub lost: Vec<Fault>,
    /// The source has pruned entries that follow the archive's last.
    pub is_overtaken: bool,
}

hk_store::structure! {
    /// Entries that have passed every check. While their digest matches, they need no second one.
    struct CheckedEntries {
        pub start: u64,
        pub end: u64,
        pub digest: Hash,
    }
}

impl CheckedEntries {
    const FILE: &str = "entries-checked";
    const MAGIC: [u8; 3] = *b"HKE";
    const VERSION: u8 = 1;
}

impl Custody {
    /// Checks the small files, and each file of entries that `source` still holds some of. Of older
    /// files, which it could not mend, it checks only that they are there.
    pub fn mend(&self, mut source: Option<&mut Log>) -> Result<Mending> {
        let _lock = self.lock()?;
        let mut mending = Mending::default();
        if !is_host_folder(&self.folder) {
            return Ok(mending);
        }
        // Another fetch may have gone further than the last look at the source.
        source.as_deref_mut().map(Log::refresh).transpose()?;
        let source_start = source.as_ref().map(|log| log.contents.start());
        let stored = match Head::examine(&self.folder)? {
            Ok(head) => {
                Fault::separate(head.check_complete(&self.folder, source_start.unwrap_or(0)))?
                    .map(|()| head)
            }
            damaged => damaged,
        };
        let ledger = self.mend_ledger(stored.as_ref().ok(), source.as_deref(), &mut mending)?;
        let mut head = match &stored {
            Ok(head) => head.clone(),
            Err(_) => {
                let checked = ledgers::check(&ledger).context("the archive's ledger is empty")?;
                Head::rebuild(&self.folder, &checked, ledger.len() as u64)?
            }
        };

        let chunks = Chunks::new(&self.folder);
        if let Some(source) = source {
            ensure!(head.host == source.host_id(), "{} is another host's", self.folder.display());
            self.mend_entries(&head, source, &mut mending)?;
        }
        for held in head.contents().extents {
            let beyond_mending = held.start..held.end.min(source_start.unwrap_or(u64::MAX));
            mending.lost.extend(chunks.lacking(beyond_mending));
        }
        if let Err(fault) = stored {
            self.finish_head(&mut head, source_start, &mut mending)
                .with_context(|| format!("{}, and cannot be rebuilt", fault.detail))?;
            mending.mended.push(fault);
        }

        mending.is_overtaken = !head.extents.is_empty() && source_start > Some(head.end.position);

        let receipts = Receipts::new(&self.folder);
        if let Some(newest) = chunks.checkpoint_before(head.end.position)?
            && let Some(fault) = receipts.damage(&newest.mark)?
        {
            receipts.mend(&newest.mark)?;
            mending.mended.push(fault);
        }
        self.mend_retention(&head, &mut mending)?;
        Ok(mending)
    }

    /// Restores the holds from whichever file is intact, and the tombstones from the head.
    fn mend_retention(&self, head: &Head, mending: &mut Mending) -> Result<()> {
        match Fault::separate(holds::mend(&self.folder))? {
            Ok(damage) => mending.mended.extend(damage),
            Err(fault) => mending.lost.push(fault),
        }
        for order in &head.expiries {
            if let Some(fault) = tombstones::damage(&self.folder, order)? {
                tombstones::write(&self.folder, order)?;
                mending.mended.push(fault);
            }
        }
        Ok(())
    }

    /// Repairs the ledger's two files, and returns the ledger that both then start with.
    fn mend_ledger(
        &self,
        head: Option<&Head>,
        source: Option<&Log>,
        mending: &mut Mending,
    ) -> Result<Vec<u8>> {
        let len = head.map(|head| head.ledger_len);
        let own = LedgerFile::read(&self.folder, len)?;
        let due = len.map_or(own.bytes.len(), |len| len as usize);
        // A source with another history must not replace this one's keys.
        let end = head.map_or(0, |head| head.end.position);
        let newest = Chunks::new(&self.folder).checkpoint_before(end)?;
        let offered = |ours: &[u8]| {
            let ledger = &source?.ledger;
            // The two need not start alike, since a host's ledger can be pruned.
            let starts_alike = ledger.bytes().starts_with(ours)
                && (!ours.is_empty() || ledger.prefaces.is_empty());
            let theirs = match starts_alike {
                true => ledger.bytes().to_vec(),
                false => [ours, ledger.after(ours).filter(|_| ledgers::is_chained(ours))?].concat(),
            };
            let signs_newest = || {
                newest
                    .is_none_or(|it| source.is_some_and(|log| log.ledger.signer_of(&it).is_some()))
            };
            let kept = theirs.get(..len.map_or(theirs.len().max(due), |_| due))?;
            let fits = ours.len() == due || (ledger.after(kept).is_some() && signs_newest());
            fits.then(|| kept.to_vec())
        };
        let ledger = offered(&own.bytes).or_else(|| {
            let intact = ledgers::check(&own.bytes).map(|ledger| ledger.bytes().to_vec());
            let whole = intact.clone().filter(|intact| intact.len() == due);
            whole.or_else(|| offered(&intact.unwrap_or_default()))
        });
        let ledger = ledger.ok_or_else(|| {
            let advice = match source.is_some_and(|log| !log.ledger.prefaces.is_empty()) {
                true => "restore it from a backup, or fetch into a new archive",
                false => "fetch from the host or its newest disk",
            };
            Fault::damaged(&own.path, &format!("is not whole: {advice}"))
        })?;
        mending.mended.extend(ledgers::restore(&self.folder, &ledger, due)?);
        Ok(ledger)
    }

    fn mend_entries(&self, head: &Head, source: &mut Log, mending: &mut Mending) -> Result<()> {
        // Checking starts at the last anchor at or before the first file that the source could
        // mend.
        let first_file = chunks::file_start(source.contents.start());
        let places = source.ledger.anchors().map(|anchor| anchor.position);
        let range =
            places.filter(|&place| place <= first_file).max().unwrap_or(0)..head.end.position;
        if range.is_empty() {
            return Ok(());
        }
        let (mut archive, mut chunks) = (self.read_as(head)?, Chunks::new(&self.folder));
        let note = self.admin.host_folder(&head.host).join(CheckedEntries::FILE);
        let checked = files::read_small(&note).and_then(|bytes| {
            files::unwrap::<CheckedEntries>(
                &bytes,
                CheckedEntries::MAGIC,
                CheckedEntries::VERSION,
                "",
            )
        });
        let from = match checked {
            Ok(CheckedEntries { start, end, digest })
                if start == range.start
                    && end <= range.end
                    && digest == hash(&chunks, start..end)? =>
            {
                end
            }
            _ => range.start,
        };

        let found = holes(&mut archive, from)?;
        let faults = Vec::from_iter(found.iter().map(|hole| hole_fault(&archive, hole)));
        for hole in &found {
            refill(&mut chunks, hole, head, source)?;
        }
        chunks.sync()?;
        let left = if found.is_empty() { Vec::new() } else { holes(&mut archive, from)? };
        let is_mended = |hole: &Range<u64>| !left.iter().any(|left| hole.contains(&left.start));
        let mended = found.iter().zip(faults).filter(|(hole, _)| is_mended(hole));
        mending.mended.extend(mended.map(|(_, fault)| fault));
        mending.lost.extend(left.iter().map(|hole| hole_fault(&archive, hole)));

        if left.is_empty() && from < range.end {
            let digest = hash(&chunks, range.clone())?;
            let checked = CheckedEntries { start: range.start, end: range.end, digest };
            // This only saves time, so a failure to write is ignored.
            let bytes = files::wrap(&checked, CheckedEntries::MAGIC, CheckedEntries::VERSION);
            files::replace(&note, &bytes, files::PUBLIC).ok();
        }
        Ok(())
    }

    /// Gives a rebuilt head the tree at its end, and writes it.
    fn finish_head(
        &self,
        head: &mut Head,
        source_start: Option<u64>,
        mending: &mut Mending,
    ) -> Result<()> {
        let (mut archive, end) = (self.read_as(head)?, head.end.position);
        let receipts = Receipts::new(&self.folder);
        // A later fetch replaces the remembered checkpoint, so a receipt must record the loss.
        if let Some(known) = archive.remembered.filter(|known| known.end() > end) {
            receipts.add(&known.mark)?;
        }
        if source_start.is_none_or(|start| start > end) {
            let newest = Chunks::new(&self.folder).checkpoint_before(end)?;
            let past_end = newest.map_or(0, |newest| newest.mark.size)..u64::MAX;
            let losses = receipts.losses(std::slice::from_ref(&past_end))?;
            match losses.first() {
                Some(loss) if source_start.is_none() => return Err(loss.clone().into()),
                _ => mending.lost.extend(losses),
            }
        }

        let start = archive.ledger.anchors().max_by_key(|anchor| anchor.position);
        let start = start.cloned().unwrap_or_default();
        // If the host has pruned past the end, a fetch goes on from the tombstone's tree.
        if start.position <= end {
            let mut walk = Walk::quick_from(&start);
            let mut reached = Some(start);
            while let Some(step) = walk.next(&mut archive)? {
                if let Step::Checkpoint(_, after) = step {
                    reached = after;
                }
            }
            let is_at_end = |anchor: &Anchor| anchor.position == end;
            head.end = reached.filter(is_at_end).ok_or_else(|| {
                let unknown = || Flaw::Damaged.at("the last checkpoint does not verify");
                archive.faults(&walk).into_iter().next().unwrap_or_else(unknown)
            })?;
        }
        head.write(&self.folder)
    }

    fn read_as(&self, head: &Head) -> Result<Log> {
        Log::open(Box::new(Archive::with_head(&self.folder, head)), self.admin.clone().into())
    }
}

/// The *holes* from `from` on: positions that the head claims, where no intact, signed entry is.
fn holes(archive: &mut Log, from: u64) -> Result<Vec<Range<u64>>> {
    let (mut walk, mut window) = (Walk::thorough_from(from), Window::default());
    let (mut skipped, mut reached) = (Vec::new(), from);
    while let Some(step) = walk.next(archive)? {
        if let Ok(Some((position, bytes))) =
            Fault::separate(entry_bytes(&step, archive, &walk, &mut window))?
        {
            skipped.extend((position > reached).then_some(reached..position));
            reached = position + bytes.len() as u64;
        }
    }
    skipped.push(reached..archive.contents.end);
    let extents = &archive.contents.extents;
    let held = skipped.iter().flat_map(|skipped| {
        extents.iter().map(|held| held.start.max(skipped.start)..held.end.min(skipped.end))
    });
    Ok(held.filter(|hole| !hole.is_empty()).collect())
}

fn hole_fault(archive: &Log, hole: &Range<u64>) -> Fault {
    let place = format!("positions {} to {} do not verify", hole.start, hole.end);
    archive.source.locate(Flaw::Damaged.at(place).within(hole.clone()))
}

/// Copies the source's entries into a hole, as far as they verify.
fn refill(chunks: &mut Chunks, hole: &Range<u64>, head: &Head, source: &mut Log) -> Result<()> {
    // Each entry commits to all before it, so the one after the hole shows a different history.
    let next = hole.end..hole.end + checkpoint::BYTES as u64;
    let holds_next = |held: &Range<u64>| held.start <= next.start && next.end <= held.end;
    if head.contents().extents.iter().any(holds_next)
        && source.contents.extents.iter().any(holds_next)
    {
        let mut theirs = Vec::new();
        source::append(&mut *source.source, Stream::Entries, next.clone(), &mut theirs)?;
        if theirs != chunks.read_all(next)? {
            return Ok(());
        }
    }
    let (mut walk, mut window) = (Walk::thorough_from(hole.start), Window::default());
    while let Some(step) = walk.next(source)? {
        let entry = Fault::separate(entry_bytes(&step, source, &walk, &mut window))?;
        let Ok(Some((position, bytes))) = entry else { continue };
        if position + bytes.len() as u64 > hole.end {
            break;
        }
        chunks.write(position, &bytes)?;
    }
    Ok(())
}

fn hash(chunks: &Chunks, mut range: Range<u64>) -> Result<Hash> {
    let mut digest = Hash::default();
    while !range.is_empty() {
        let bytes = chunks.read(range.start, (range.end - range.start) as usize)?;
        (digest, range.start) = (sha256(&[&digest, &bytes]), range.start + bytes.len() as u64);
    }
    Ok(digest)
}
