//! The moments from which the monitor doubts what Linux wrote.

use std::collections::BTreeMap;

use hk_store::segment::Header;

use crate::{Event, Field, Kind, Name, Origin};

pub(crate) fn may_hold_doubt(header: &Header) -> bool {
    header.summary.kinds & Kind::System.bit() != 0
}

pub(crate) fn is_doubt(event: &Event) -> bool {
    event.origin == Origin::Monitor && event.name == Name::Doubt
}

/// For each boot, the time from which Linux is in doubt. Doubt lasts until the boot ends.
#[derive(Clone, Default)]
pub(crate) struct Doubts(BTreeMap<u64, u64>);

impl Doubts {
    #[inline]
    pub fn learn(&mut self, event: &Event) {
        if is_doubt(event) {
            let since = event.number(Field::Since).unwrap_or(event.mono);
            let earliest = self.0.entry(event.boot).or_insert(since);
            *earliest = since.min(*earliest);
        }
    }

    #[inline]
    pub fn mark(&self, event: &mut Event) {
        let is_after = |&since: &u64| event.mono > since;
        event.in_doubt =
            event.origin == Origin::Linux && self.0.get(&event.boot).is_some_and(is_after);
    }
}
