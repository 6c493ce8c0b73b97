//! What a host's log has shown since an administrator last accepted its state.
//!
//! This is kept in the administrator's folder and comes from verified records, so that a reboot
//! clears nothing.

use std::collections::{BTreeMap, BTreeSet};

use hk_event::{Alarm, Event, Field, Kind, Name, Origin, Value, text};
use serde::{Deserialize, Serialize};

const DIGEST_SUFFIX: &str = "_sha256";
const MAX_SLOWED_NAMES: usize = 16;

/// By the name of what was measured, such as `kernel`.
type Digests = BTreeMap<String, String>;

/// The alarms and the boots' measurements that no administrator has accepted yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Findings {
    pub gaps: u64,
    /// How many records those gaps stand for.
    pub lost: u64,
    pub violations: u64,
    /// How often the monitor began to doubt the collector.
    pub doubts: u64,
    /// Boots in which recording never started.
    pub unrecorded_boots: u64,
    /// How many of each [`Alarm`] there were, by its name.
    #[serde(default)]
    pub alarms: BTreeMap<String, u64>,
    /// The users and containers that were slowed, each with a program of theirs. Safe to print.
    #[serde(default)]
    pub slowed: BTreeSet<String>,
    /// What of the kernel was changed first, and when. Safe to print.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_kernel_change: Option<String>,
    /// Each part whose measurement differed from the accepted one, and the first boot in which it
    /// did.
    pub changed: BTreeMap<String, u64>,
    /// The measurements of the latest boot.
    pub measurements: Digests,
    /// The measurements that count as right: the first boot's, until others are accepted.
    pub accepted: Digests,
}

impl Findings {
    /// Takes in one event, and returns whether it was an alarm or a boot.
    pub fn observe(&mut self, event: &Event) -> bool {
        let add = |total: &mut u64, count: u64| *total = total.saturating_add(count);
        let Some(alarm) = Alarm::of(event) else {
            return is_boot(event).then(|| self.observe_boot(event)).is_some();
        };
        // The monitor reports a burst of violations as one record with a count.
        let count = event.number(Field::Count).filter(|_| alarm == Alarm::Violation).unwrap_or(1);
        add(self.alarms.entry(alarm.name().into()).or_default(), count);
        if let Some(total) = self.own_total(alarm) {
            add(total, count);
        }
        if alarm == Alarm::Gap {
            add(&mut self.lost, event.number(Field::Lost).unwrap_or(0));
        }
        if alarm == Alarm::KernelChanged {
            let (what, time) = (text::kernel_change(event), hk_event::rfc3339(event.time));
            self.first_kernel_change.get_or_insert_with(|| format!("was at {time}, to {what}"));
        }
        if alarm == Alarm::Slowed && self.slowed.len() < MAX_SLOWED_NAMES {
            self.slowed.insert(name_slowed(event));
        }
        true
    }

    /// How many alarms of this kind there have been.
    pub fn count(&self, alarm: Alarm) -> u64 {
        self.alarms.get(alarm.name()).copied().unwrap_or(0)
    }

    /// The field of the JSON status that also counts this alarm, if it has one.
    pub(crate) fn own_total(&mut self, alarm: Alarm) -> Option<&mut u64> {
        match alarm {
            Alarm::Gap => Some(&mut self.gaps),
            Alarm::Violation => Some(&mut self.violations),
            Alarm::Doubt => Some(&mut self.doubts),
            Alarm::UnrecordedBoot => Some(&mut self.unrecorded_boots),
            _ => None,
        }
    }

    fn observe_boot(&mut self, boot: &Event) {
        let digests = boot.fields.iter().filter_map(|(name, value)| match value {
            Value::Binary(digest) => {
                Some((name.name().strip_suffix(DIGEST_SUFFIX)?.to_owned(), hex::encode(digest)))
            }
            _ => None,
        });
        self.measurements = digests.collect();
        for (name, digest) in &self.measurements {
            if self.accepted.entry(name.clone()).or_insert_with(|| digest.clone()) != digest {
                self.changed.entry(name.clone()).or_insert(boot.boot);
            }
        }
    }

    /// Starts the counts again, and takes the latest boot's measurements for the right ones.
    pub fn accept(&mut self) {
        let measurements = std::mem::take(&mut self.measurements);
        *self = Self { accepted: measurements.clone(), measurements, ..Self::default() };
    }
}

/// Such as `user alice (1000) running /usr/bin/dd`.
fn name_slowed(event: &Event) -> String {
    let (process, uid) = (event.process.as_deref(), event.number(Field::SlowedUid));
    let own = process.filter(|process| Some(process.uid.into()) == uid);
    let user = uid.map(|uid| match own.and_then(|process| process.user.as_ref()) {
        Some(name) => format!("user {} ({uid})", text::escaped(name)),
        None => format!("user {uid}"),
    });
    let container = process.and_then(|process| process.container.as_ref());
    let container = container.map(|id| format!("container {}", text::escaped(id)));
    let account = Vec::from_iter(user.into_iter().chain(container)).join(" in ");
    let program = process.and_then(|process| process.exe_path()).unwrap_or(b"a program");
    format!("{account} running {}", text::escaped(program))
}

/// Whether this is a boot's record by the monitor or the external recorder, which Linux cannot
/// forge.
pub fn is_boot(event: &Event) -> bool {
    (event.kind, &event.name, event.verified) == (Kind::System, &Name::Boot, true)
        && event.origin != Origin::Linux
}

/// What a board lacks, as bits of [`hk_abi::daemon::weakness`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weaknesses {
    /// The weaknesses of the latest boot.
    pub latest: u32,
    /// Those of any boot since an administrator last accepted, less those that were accepted then.
    pub unaccepted: u32,
    accepted: u32,
}

impl Weaknesses {
    pub fn observe(&mut self, bits: u32) {
        self.latest = bits;
        self.unaccepted |= bits & !self.accepted;
    }

    pub fn accept(&mut self) {
        (self.accepted, self.unaccepted) = (self.latest, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot(number: u64, origin: Origin, kernel: u8) -> Event {
        let fields =
            vec![(hk_event::Key::of_note("kernel_sha256"), Value::Binary([kernel].into()))];
        let blank = Event::new(Default::default(), Kind::System);
        Event { boot: number, origin, name: Name::Boot, fields, ..blank }
    }

    #[test]
    fn a_change_stays_reported_after_it_is_undone_until_it_is_accepted() {
        let mut findings = Findings::default();
        for (number, kernel) in [(1, 0xA), (2, 0xB), (3, 0xA)] {
            findings.observe(&boot(number, Origin::Monitor, kernel));
        }
        assert_eq!(findings.changed, BTreeMap::from([("kernel".into(), 2)]));
        findings.accept();
        findings.observe(&boot(4, Origin::Monitor, 0xA));
        assert!(findings.changed.is_empty());
    }

    #[test]
    fn linux_cannot_supply_the_measurements() {
        let mut findings = Findings::default();
        findings.observe(&boot(1, Origin::Linux, 0xA));
        assert_eq!(findings, Findings::default());
    }
}
