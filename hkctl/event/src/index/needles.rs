//! Searches the raw bytes of a block that has no index entry, to avoid decoding it.
//!
//! A block describes every name that it uses, so one that lacks a name's bytes lacks that name.

use hk_evidence::Encrypted;
use memchr::memmem;

use crate::index::terms::Clause;

/// For each clause, whether the block may have one of its terms. A damaged one may.
pub(super) fn may_hold(segments: &[Encrypted], clauses: &[&Clause]) -> Vec<bool> {
    let mut answers = Vec::from_iter(clauses.iter().map(|clause| clause.needles.is_none()));
    for segment in segments {
        let Ok(segment) = segment.open() else { return vec![true; clauses.len()] };
        for (answer, clause) in answers.iter_mut().zip(clauses) {
            let mut needles = clause.needles.iter().flatten();
            *answer = *answer || needles.any(|needle| memmem::find(&segment.run, needle).is_some());
        }
        if !answers.contains(&false) {
            break;
        }
    }
    answers
}
