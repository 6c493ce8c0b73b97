//! Checks entries in order: each against the one before, and all against signatures.

use std::collections::VecDeque;

use hk_store::Hash;
use hk_store::checkpoint::{Checkpoint, MAX_UNSIGNED};
use hk_store::segment::Header;
use hk_store::tree::{Anchor, Frontier, Mark};

use crate::fault::{Fault, Flaw, segments};
use crate::ledger::Ledger;

/// Further faults are dropped, since a longer list would tell nobody more.
const MAX_FAULTS: usize = 1000;

/// A segment's header, and what its checks found.
pub(crate) struct Judged {
    pub header: Header,
    /// A checked signature covers the header.
    pub signed: bool,
    /// The place just before it, if it starts a generation and the tree is known. A log can be cut
    /// there.
    pub cut: Option<Anchor>,
}

/// An entry whose checks are complete.
pub(crate) enum Step {
    Segment(Judged),
    /// A checkpoint that passed, and the place just past it if the tree is known.
    Checkpoint(Checkpoint, Option<Anchor>),
}

/// The state of the checks. Entries go in in order, and come out as `steps` once a signature has
/// covered them or none can.
#[derive(Default)]
pub(crate) struct Chain {
    /// The number of segments so far and the last one's leaf; unknown when starting midway.
    tip: Option<(u64, Hash)>,
    tree: Option<Frontier>,
    /// Bytes were skipped since the tip.
    broken: bool,
    /// Segments that await a signature.
    pending: Vec<Judged>,
    /// How many of them lie before a break, so that only the tree's root can vouch for them.
    unlinked: usize,
    since_checkpoint: u64,
    pub steps: VecDeque<Step>,
    pub faults: Vec<Fault>,
}

impl Chain {
    pub fn fault(&mut self, fault: Fault) {
        if self.faults.len() < MAX_FAULTS {
            self.faults.push(fault);
        }
    }

    pub fn size(&self) -> Option<u64> {
        self.tip.map(|(size, _)| size)
    }

    pub fn last(&self) -> Option<Hash> {
        self.tip.map(|(_, last)| last)
    }

    /// Goes on from `anchor`. Without one, the next entry is believed about what preceded it.
    pub fn restart(&mut self, anchor: Option<&Anchor>) {
        self.tip = anchor.map(|anchor| (anchor.tree.size(), anchor.last));
        self.tree = anchor.map(|anchor| anchor.tree.clone());
        self.broken = false;
    }

    /// Notes that bytes are skipped, for a fault that is reported already.
    pub fn skip(&mut self) {
        self.broken = true;
        self.since_checkpoint = 0;
    }

    pub fn segment(&mut self, header: Header, ledger: &Ledger) {
        let (index, position) = (header.index, header.position);
        self.link(index, header.previous, position);
        // A later epoch's key must not vouch for an earlier epoch's segments.
        if self.pending.last().is_some_and(|last| last.header.epoch != header.epoch) {
            self.reject_pending();
        }
        let cut = self.anchor(position).filter(|_| header.starts_generation());
        let leaf = header.leaf();
        self.tip = Some((index + 1, leaf));
        self.tree.iter_mut().for_each(|tree| tree.push(leaf));
        self.pending.push(Judged { header, signed: false, cut });
        self.since_checkpoint += 1;
        if ledger.epoch_of(index).is_none_or(|epoch| epoch.number != header.epoch) {
            let claim = format!("it claims epoch {}, and the ledger says otherwise", header.epoch);
            self.fault(
                Flaw::Rewritten.at(format!("segment {index} at position {position}: {claim}")),
            );
            self.release(|_| false);
        } else if self.since_checkpoint > MAX_UNSIGNED {
            self.reject_pending();
        }
    }

    /// Takes a checkpoint. Without `check` its signature is skipped, because a later checkpoint of
    /// the same epoch will cover the same segments.
    pub fn checkpoint(&mut self, checkpoint: Checkpoint, check: bool, ledger: &Ledger) {
        let Mark { size, position, last, .. } = checkpoint.mark;
        self.since_checkpoint = 0;
        if !check {
            return;
        }
        if ledger.signer_of(&checkpoint).is_none() {
            let place = format!("the checkpoint at position {position}");
            let after = self.size().map_or(size, |size| size).saturating_sub(1);
            let cause = "it has no valid signature of its epoch's key";
            let fault = Flaw::Unsigned.at(format!("{place}, after segment {after}: {cause}"));
            return self.fault(fault.within(position..checkpoint.end()));
        }
        if self.broken || self.tip.is_none() {
            self.link(size, last, position);
        }
        if self.vouch(&checkpoint.mark, "the checkpoint") {
            self.steps.push_back(Step::Checkpoint(checkpoint, self.anchor(checkpoint.end())));
        }
    }

    /// Compares the log so far with a signed mark, releases the pending segments, and returns
    /// whether the two agree. `signer` names the mark in a fault.
    pub fn vouch(&mut self, mark: &Mark, signer: &str) -> bool {
        let linked = self.tip == Some((mark.size, mark.last));
        let rooted = self.tree.as_ref().map(|tree| tree.root() == mark.root);
        let agrees = linked && rooted != Some(false);
        if !agrees {
            let first = self
                .pending
                .first()
                .map_or(mark.size.saturating_sub(1), |first| first.header.index);
            let (what, position) = (segments(first, mark.size), mark.position);
            self.fault(
                Flaw::Rewritten
                    .at(format!("{what}: {signer} at position {position} signs other contents")),
            );
            (self.tip, self.tree) = (Some((mark.size, mark.last)), None);
        }
        let unlinked = if rooted == Some(true) { 0 } else { self.unlinked };
        self.release(|place| agrees && place >= unlinked);
        agrees
    }

    /// Checks that the entry at `position` follows `size` segments that end in `last`.
    pub fn link(&mut self, size: u64, last: Hash, position: u64) {
        let broken = std::mem::take(&mut self.broken);
        match self.tip.replace((size, last)) {
            None => return,
            Some(tip) if tip == (size, last) => return,
            // One segment's header is lost, and this entry gives its leaf.
            Some((before, _)) if broken && before + 1 == size => {
                self.tree.iter_mut().for_each(|tree| tree.push(last));
            }
            Some((before, _)) => {
                self.tree = None;
                let place = format!("segment {size} at position {position}");
                match before.checked_sub(1) {
                    _ if broken => {}
                    Some(earlier) if before == size => self.fault(Flaw::Rewritten.at(format!(
                        "{place} was written after another segment {earlier} than the one here"
                    ))),
                    _ => self.fault(
                        Flaw::Reordered.at(format!("{place}: segment {before} belongs there")),
                    ),
                }
            }
        }
        self.unlinked = self.pending.len();
        if self.tree.is_none() {
            self.release(|_| false);
        }
    }

    /// Releases the pending segments as unsigned, which is a fault.
    pub fn reject_pending(&mut self) {
        if let (Some(first), Some(last)) = (self.pending.first(), self.pending.last()) {
            let what = segments(first.header.index, last.header.index + 1);
            let position = first.header.position;
            self.fault(
                Flaw::Unsigned
                    .at(format!("{what}, from position {position}: no checkpoint follows")),
            );
        }
        self.since_checkpoint = 0;
        self.release(|_| false);
    }

    /// Turns the pending segments into steps. `signed` gets each one's place among them.
    pub fn release(&mut self, signed: impl Fn(usize) -> bool) {
        self.unlinked = 0;
        for (place, judged) in self.pending.drain(..).enumerate() {
            self.steps.push_back(Step::Segment(Judged { signed: signed(place), ..judged }));
        }
    }

    fn anchor(&self, position: u64) -> Option<Anchor> {
        Some(Anchor { position, last: self.last()?, tree: self.tree.clone()? })
    }
}
