//! The warnings of a read: missing, locked and damaged parts of the log.

use hk_evidence::{Absence, Fault, Reader};

use crate::exit::Outcome;

pub struct Findings {
    pub lines: Vec<String>,
    has_faults: bool,
}

impl Findings {
    pub fn new(absences: &[Absence], locked: u64, faults: &[Fault]) -> Self {
        let absences = absences.iter().map(ToString::to_string);
        let locked = (locked > 0)
            .then(|| format!("this key cannot open {locked} segments, whose records are left out"));
        let failures = faults.iter().map(|fault| format!("verification failed: {fault}"));
        let lines = absences.chain(locked).chain(failures).collect();
        Self { lines, has_faults: !faults.is_empty() }
    }

    pub fn of(reader: &Reader) -> Self {
        Self::new(reader.absences(), reader.locked(), &reader.faults())
    }

    pub fn report(&self, host: Option<&str>) -> Outcome {
        self.lines.iter().for_each(|line| crate::exit::warn(host, line));
        if self.has_faults { Outcome::Unverified } else { Outcome::Success }
    }
}
