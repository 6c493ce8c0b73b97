//! Which programs make the most records.

use std::cmp::Reverse;
use std::collections::HashMap;

use hk_event::{Bytes, Event, text};
use serde::Serialize;

const SHOWN: usize = 5;

/// A program, and how many records it made.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Program {
    /// Its path, escaped, and so safe to print.
    pub exe: String,
    pub records: u64,
    /// Its part of the records in the sample, from 0 to 1.
    pub share: f64,
}

/// Counts records by their program.
#[derive(Default)]
pub struct Noise(HashMap<Bytes, u64>);

impl Noise {
    pub fn observe(&mut self, event: &Event) {
        if let Some(process) = &event.process {
            let name = process.exe.as_ref().map_or(&process.comm, |exe| &exe.path);
            *self.0.entry(name.clone()).or_default() += 1;
        }
    }

    pub fn noisiest(self) -> Vec<Program> {
        let total = self.0.values().sum::<u64>() as f64;
        let mut counts = Vec::from_iter(self.0);
        counts.sort_by_key(|(name, records)| (Reverse(*records), name.clone()));
        let describe = |(name, records): (Bytes, u64)| Program {
            exe: text::escaped(&name),
            records,
            share: records as f64 / total,
        };
        counts.into_iter().take(SHOWN).map(describe).collect()
    }
}
