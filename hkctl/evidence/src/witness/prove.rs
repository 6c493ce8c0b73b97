//! Finds a log's newest checkpoint, and proves that it extends an earlier one.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hk_store::Stream;
use hk_store::checkpoint::{self, Checkpoint};
use hk_store::consistency::Prover;
use hk_store::order::Action;
use hk_store::tree::Anchor;

use super::{Cosigned, Proof};
use crate::chain::Step;
use crate::fault::segments;
use crate::files;
use crate::log::Log;
use crate::source::{self, Medium};
use crate::walk::Walk;

const MAGIC: [u8; 3] = *b"HKW";
const VERSION: u8 = 1;

impl Log {
    /// The newest checkpoint, with only the host's signature, and the tree at its own position.
    pub fn newest_checkpoint(&mut self) -> Result<(Cosigned, Anchor)> {
        const NONE: &str = "the log has no checkpoint yet";
        let start = self.anchor_before(u64::MAX)?.context(NONE)?;
        let (mut walk, mut newest) = (Walk::quick_from(&start), None);
        while let Some(step) = walk.next(self)? {
            if let Step::Checkpoint(checkpoint, Some(after)) = step {
                newest = Some((checkpoint, Anchor { position: checkpoint.mark.position, ..after }));
            }
        }
        self.ensure_no_fault(&walk)?;
        let (checkpoint, anchor) = newest.context(NONE)?;
        let note = self.note(&checkpoint)?;
        Ok((Cosigned { host: self.host_id(), checkpoint, note, proof: None }, anchor))
    }

    /// The proof that checkpoint `to` extends the first `old` segments. The log must hold every
    /// segment in between.
    pub fn prove(&mut self, old: u64, to: &Checkpoint) -> Result<Proof> {
        let size = to.mark.size;
        ensure!(old <= size, "the log has {size} segments, and not yet {old}");
        if old == 0 || old == size {
            return Ok(Proof { old, hashes: Vec::new() });
        }
        let lacking = || {
            format!(
                "a proof needs {}, and this source lacks some: use an archive",
                segments(old, size)
            )
        };
        let start = self.anchor_before(old)?.with_context(lacking)?;
        let (mut walk, mut tree, mut prover) = (Walk::quick_from(&start), start.tree, None);
        while tree.size() < size
            && let Some(step) = walk.next(self)?
        {
            let Step::Segment(judged) = step else { continue };
            if judged.header.index != tree.size() {
                break;
            }
            if tree.size() >= old {
                prover.get_or_insert_with(|| Prover::new(tree.clone())).push(judged.header.leaf());
            }
            tree.push(judged.header.leaf());
        }
        self.ensure_no_fault(&walk)?;
        let prover = prover.filter(|_| tree.root() == to.mark.root).with_context(lacking)?;
        Ok(Proof { old, hashes: prover.finish() })
    }

    /// Has the next proof start from `anchor`. That only saves time, so a failure to write is
    /// ignored.
    pub fn cache_cosigned_anchor(&self, anchor: &Anchor) {
        let bytes = files::wrap(anchor, MAGIC, VERSION);
        self.anchor_cache_path().map(|path| files::replace(&path, &bytes, files::PUBLIC));
    }

    fn anchor_cache_path(&self) -> Option<PathBuf> {
        Some(self.admin.as_ref()?.host_folder(&self.host_id()).join("last-cosigned"))
    }

    /// The last held place with a known tree of at most `size` segments.
    fn anchor_before(&mut self, size: u64) -> Result<Option<Anchor>> {
        let noted = self.cached_anchor()?;
        let expired = self.contents.expiries.iter().filter_map(|order| match &order.terms.action {
            Action::Expire(tombstone) => Some(&tombstone.until),
            _ => None,
        });
        let bundled = match &self.contents.medium {
            Medium::Bundle(start) => Some(start),
            _ => None,
        };
        let known = self.ledger.anchors().chain(expired).chain(bundled).chain(&noted);
        let usable = known.filter(|it| it.tree.size() <= size && self.holds(it.position));
        Ok(usable.max_by_key(|anchor| anchor.position).cloned())
    }

    /// The anchor of [`Self::cache_cosigned_anchor`], if this log has the same checkpoint there.
    fn cached_anchor(&mut self) -> Result<Option<Anchor>> {
        let read =
            |path: PathBuf| files::unwrap(&files::read_small(&path).ok()?, MAGIC, VERSION, "").ok();
        let Some(anchor): Option<Anchor> = self.anchor_cache_path().and_then(read) else {
            return Ok(None);
        };
        let range = anchor.position..anchor.position.saturating_add(checkpoint::BYTES as u64);
        let mut bytes = Vec::new();
        if self.holds(range.start) && self.holds(range.end - 1) {
            source::append(&mut *self.source, Stream::Entries, range, &mut bytes)?;
        }
        Ok(Checkpoint::parse(&bytes).is_ok_and(|it| it.mark == anchor.mark()).then_some(anchor))
    }

    fn holds(&self, position: u64) -> bool {
        self.contents.extents.iter().any(|held| held.contains(&position))
    }
}
