//! The consumer's own records, held until the ring has room for them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use hk_abi::note::{self, Field};
use hk_abi::seal::Kind;

use crate::engine::Monitor;

/// The most notes that wait. Later ones are dropped; orders are in the ledger too.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub(crate) struct Notes(VecDeque<Vec<u8>>);

impl Notes {
    pub fn add(&mut self, event: &str, fields: &[Field<'_>]) {
        if self.0.len() < MAX_WAITING {
            self.0.push_back(encode_note(Kind::System, event, fields));
        }
    }

    pub fn stage(&mut self, monitor: &mut impl Monitor) {
        while self.0.pop_front_if(|note| monitor.note(note)).is_some() {}
    }
}

/// Encodes a note as [`Monitor::note`] takes it.
pub fn encode_note(kind: Kind, event: &str, fields: &[Field<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    note::encode(kind, event, fields, |piece| bytes.extend_from_slice(piece));
    bytes
}
