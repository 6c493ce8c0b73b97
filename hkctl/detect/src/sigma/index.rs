//! The rules compiled together, so that a record is tried only against the few that could match it.
//!
//! Most rules cannot match unless some field holds one of a few texts. For each log source and
//! field, one automaton looks for all of those texts at once.

use std::collections::BTreeMap;

use aho_corasick::AhoCorasick;
use hk_event::search::{Logic, Selector};
use hk_event::{Abi, Field, Operation};
use rustc_hash::FxHashSet;

use crate::sigma::auditd::Line;
use crate::sigma::detection::{Check, Detection};
use crate::sigma::operand::{AuditField, Operand, SigmaField, Slot};
use crate::sigma::record::Record;
use crate::sigma::source::{Source, concerns_files};
use crate::sigma::values::Values;

/// All detections, by their log source.
pub struct Index {
    pub operands: Vec<Operand>,
    /// By the source's number.
    groups: Vec<Group>,
}

/// The rules of one source.
#[derive(Default)]
struct Group {
    /// Each with its rule's number.
    detections: Vec<(usize, Detection)>,
    /// The detections that need no particular text.
    always: Vec<usize>,
    scans: Vec<Scan>,
}

/// A search of one field for the texts that detections need.
struct Scan {
    slot: Slot,
    texts: AhoCorasick,
    /// For each text, the detections that are worth trying if it is found.
    needed_by: Vec<Vec<usize>>,
}

/// Buffers that are kept from record to record, so that matching allocates nothing.
#[derive(Default)]
pub struct Scratch {
    pub values: Values,
    candidates: Vec<usize>,
    is_candidate: Vec<bool>,
}

impl Index {
    pub fn new<'a>(
        operands: Vec<Operand>,
        detections: impl Iterator<Item = (usize, &'a [Source], &'a Detection)>,
    ) -> Result<Self, String> {
        let mut groups: Vec<_> = (0..Source::COUNT).map(|_| Group::default()).collect();
        for (rule, sources, detection) in detections {
            let mut names_calls = false;
            detection.substitute(&mut |test| {
                names_calls |= operands[test.slot] == Operand::Audit(AuditField::Syscall);
                Logic::Test(())
            });
            let unused = Source::Audit(if names_calls { Line::WatchedCall } else { Line::Syscall });
            for &source in sources.iter().filter(|&&source| source != unused) {
                let detection = assuming(detection, &operands, |operand| match (source, operand) {
                    _ if !source.has(operand) => Some(None),
                    (Source::Audit(line), Operand::Audit(AuditField::Type)) => {
                        line.type_name().map(Some)
                    }
                    _ => None,
                });
                if detection.as_constant() != Some(false) {
                    groups[source.number()].detections.push((rule, detection));
                }
            }
        }
        groups.iter_mut().try_for_each(|group| group.index(&operands))?;
        Ok(Self { operands, groups })
    }

    #[inline]
    pub fn has_rules(&self, source: Source) -> bool {
        !self.groups[source.number()].detections.is_empty()
    }

    /// Appends the number of each rule that matches. The scratch then holds this record's values.
    #[inline]
    pub fn find(&self, record: &Record<'_>, scratch: &mut Scratch, found: &mut Vec<usize>) {
        let group = &self.groups[record.source.number()];
        let Scratch { values, candidates, is_candidate } = scratch;
        values.start_record(&self.operands);
        is_candidate.resize(is_candidate.len().max(group.detections.len()), false);
        candidates.extend(&group.always);
        for scan in &group.scans {
            for (_, lower) in values.of(scan.slot, &self.operands, record) {
                for hit in scan.texts.find_overlapping_iter(lower) {
                    let detections = scan.needed_by[hit.pattern().as_usize()].iter();
                    candidates.extend(
                        detections.filter(|&&n| !std::mem::replace(&mut is_candidate[n], true)),
                    );
                }
            }
        }
        candidates.sort_unstable();
        for candidate in candidates.drain(..) {
            is_candidate[candidate] = false;
            let (rule, detection) = &group.detections[candidate];
            if detection.holds(&mut |test| values.pass(test, &self.operands, record)) {
                found.push(*rule);
            }
        }
    }

    /// The calls that no rule can match, unless audit rules watch them.
    pub fn unwanted_calls(&self) -> FxHashSet<(u8, u32)> {
        let of_every_call = [Source::Any, Source::Audit(Line::Syscall)];
        let is_wanted = |name: &'static str| {
            let known = |operand: &Operand| match operand {
                Operand::Json(Selector::Field(Field::Syscall))
                | Operand::Audit(AuditField::Syscall) => Some(Some(name)),
                Operand::Json(Selector::Field(Field::Kind)) => Some(Some("syscall")),
                Operand::Json(Selector::Field(Field::Event)) => Some(None),
                _ => None,
            };
            let mut detections =
                of_every_call.iter().flat_map(|s| &self.groups[s.number()].detections);
            Operation::named(name).is_some_and(concerns_files)
                || detections
                    .any(|(_, d)| assuming(d, &self.operands, known).as_constant() != Some(false))
        };
        let calls = [Abi::Arm64, Abi::Arm32].into_iter().flat_map(|abi| {
            let unwanted = hk_record::syscalls::all(abi).filter(|(_, call)| !is_wanted(call.name));
            unwanted.map(move |(number, _)| (abi as u8, number))
        });
        calls.collect()
    }
}

impl Group {
    fn index(&mut self, operands: &[Operand]) -> Result<(), String> {
        let mut texts = BTreeMap::<Slot, BTreeMap<Vec<u8>, Vec<usize>>>::new();
        for (number, (_, detection)) in self.detections.iter().enumerate() {
            let Some(required) = required(detection, operands) else {
                self.always.push(number);
                continue;
            };
            for (slot, text) in required {
                texts
                    .entry(slot)
                    .or_default()
                    .entry(text.to_ascii_lowercase())
                    .or_default()
                    .push(number);
            }
        }
        for (slot, texts) in texts {
            let (texts, needed_by): (Vec<_>, _) = texts.into_iter().unzip();
            let texts = AhoCorasick::new(texts).map_err(|error| error.to_string())?;
            self.scans.push(Scan { slot, texts, needed_by });
        }
        Ok(())
    }
}

/// The detection with the tests of some fields worked out. For such a field, `known` gives its
/// value or its absence.
fn assuming(
    detection: &Detection,
    operands: &[Operand],
    known: impl Fn(&Operand) -> Option<Option<&'static str>>,
) -> Detection {
    detection.substitute(&mut |test| match (known(&operands[test.slot]), &test.check) {
        (Some(None), _) => Logic::constant(false),
        (Some(Some(_)), Check::Exists) => Logic::constant(true),
        (Some(Some(value)), Check::AnyOf(patterns)) => {
            let lower = value.to_lowercase();
            Logic::constant(patterns.iter().any(|p| p.matches(value.as_bytes(), lower.as_bytes())))
        }
        _ => Logic::Test(test.clone()),
    })
}

/// Texts of which a matching record must hold at least one, each with its field.
fn required<'d>(detection: &'d Detection, operands: &[Operand]) -> Option<Vec<(Slot, &'d [u8])>> {
    match detection {
        Logic::Test(test) => match &test.check {
            Check::AnyOf(patterns) => {
                patterns.iter().map(|p| Some((test.slot, p.literal()?))).collect()
            }
            _ => None,
        },
        Logic::Not(_) => None,
        Logic::Any(parts) => {
            let each = parts.iter().map(|part| required(part, operands));
            Some(each.collect::<Option<Vec<_>>>()?.concat())
        }
        Logic::All(parts) => {
            let rarity = |&(slot, text): &(Slot, &[u8])| rarity(&operands[slot], text);
            let choices = parts.iter().filter_map(|part| required(part, operands));
            choices.max_by_key(|texts| texts.iter().map(rarity).min())
        }
    }
}

/// A guess at how few records hold the text, and how cheap the field is to look at.
fn rarity(operand: &Operand, text: &[u8]) -> (u8, usize) {
    use SigmaField::*;
    let rank = match operand {
        Operand::Json(Selector::Field(Field::Syscall | Field::Event))
        | Operand::Audit(AuditField::Syscall) => 3,
        Operand::Sigma(TargetFilename | FileName | FilenameInRoot) => 3,
        Operand::Sigma(AncestorName | LineageName | Listener) | Operand::Argument(_) => 1,
        Operand::Sigma(Change | Initiated | Protocol | User)
        | Operand::Audit(AuditField::Success) => 0,
        Operand::Json(Selector::Field(Field::Flags | Field::Kind | Field::Result | Field::Ret)) => {
            0
        }
        _ => 2,
    };
    (rank, text.len())
}
