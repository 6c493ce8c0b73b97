//! The consumer's own records, held until the ring has room for them.

use alloc::collections::VecDeque;
use alloc::vec::Vec;

use hk_abi::note::{self, Field};
use hk_abi::seal::Kind;

use crate::engine::Monitor;

/// Orders are in the ledger too, so nothing that matters is lost past this.
const MAX_WAITING: usize = 256;

#[derive(Default)]
pub(crate) struct Notes(VecDeque<Vec<u8>>);

impl Notes {
    pub fn add(&mut self, event: &str, fields: &[Field<'_>]) {
        let mut bytes = Vec::new();
        note::encode(Kind::System, event, fields, |piece| bytes.extend_from_slice(piece));
        if self.0.len() < MAX_WAITING {
            self.0.push_back(bytes);
        }
    }

    pub fn stage(&mut self, monitor: &mut impl Monitor) {
        while self.0.pop_front_if(|note| monitor.note(note)).is_some() {}
    }
}
