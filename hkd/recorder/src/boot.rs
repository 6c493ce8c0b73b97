//! What the recorder must remember of a host's boot, beside its store.
//!
//! The store numbers the host's seals and the recorder's notes in one sequence. The marks lead from
//! the store's last seal back to the host's number for it, so that after any crash the host sends
//! exactly what is missing. They are made durable before the seals that they describe.

use std::path::Path;

use anyhow::{Context, Result};
use hk_store::codec::take_tag;
use hk_store::{Codec, Hash, structure};
use hk_wire::link::BootId;

use crate::folder;

const TAG: [u8; 4] = *b"HKB\x01";

/// How many past boots are remembered. An honest host sends each once, so a few suffice.
const MAX_EARLIER: usize = 64;

structure! {
    /// Maps the store's numbers to the host's: the note numbered `stored` came after the host's
    /// seal `sent`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Mark {
        pub stored: u64,
        pub sent: u64,
    }
}

structure! {
    #[derive(Clone, Default)]
    pub struct Boot {
        /// The store's number for it, or zero until the store is opened.
        pub number: u64,
        /// Linux's id for it, or `None` until the host first connects.
        pub id: Option<BootId>,
        pub earlier: Vec<BootId>,
        /// The digest of the settings that the host says it runs with.
        pub settings: Hash,
        /// The Unix time at which it began.
        pub origin: i64,
        pub skew: i64,
        pub is_shut_down: bool,
        /// The time of the last heartbeat, once the silence has been noted.
        pub silent_since: Option<u64>,
        pub marks: Vec<Mark>,
        /// The host's last durable seal when the recorder last stopped. A new store goes on there.
        pub stopped_at: u64,
    }
}

impl Boot {
    pub fn load(path: &Path) -> Result<Self> {
        let Some(bytes) = folder::read_optional(path)? else { return Ok(Self::default()) };
        let mut input = &bytes[..];
        take_tag(&mut input, TAG).and_then(|()| Self::decode(input)).with_context(|| {
            format!("cannot read {}; without it a new boot begins", path.display())
        })
    }

    pub fn save(&self, path: &Path) -> Result<()> {
        folder::replace(path, &[&TAG[..], &self.encode()].concat())
    }

    /// The boot that follows this one.
    pub fn next(&self) -> Self {
        let earlier = self.id.iter().chain(&self.earlier).take(MAX_EARLIER).copied().collect();
        Self { earlier, ..Self::default() }
    }

    /// The host's last seal among the store's first `stored`.
    pub fn sent_by(&self, stored: u64) -> u64 {
        let mark = self.marks.iter().rfind(|mark| mark.stored <= stored);
        mark.map_or(stored, |mark| mark.sent + (stored - mark.stored))
    }

    /// Drops the marks that no seal from `stored` on needs.
    pub fn forget_before(&mut self, stored: u64) {
        let passed = self.marks.partition_point(|mark| mark.stored <= stored);
        self.marks.drain(..passed.saturating_sub(1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn notes_and_breaks_do_not_shift_the_hosts_numbers() {
        // A note, the host's 1 and 2, a note of a break, and the host's 10 and 11.
        let marks = vec![Mark { stored: 1, sent: 0 }, Mark { stored: 4, sent: 9 }];
        let mut boot = Boot { marks, ..Boot::default() };
        assert_eq!(
            [0, 1, 2, 3, 4, 5, 6].map(|stored| boot.sent_by(stored)),
            [0, 0, 1, 2, 9, 10, 11]
        );
        boot.forget_before(5);
        assert_eq!((boot.marks.len(), boot.sent_by(5)), (1, 10));
    }
}
