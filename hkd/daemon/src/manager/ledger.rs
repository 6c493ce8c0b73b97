//! Reads the ledger through the consumer, each record once.

use alloc::vec::Vec;

use hk_store::ledger::{Body, Record};
use hk_store::{Denied, Stream, Synced};

use crate::engine::mailbox::{MAX_BYTES, Request};
use crate::manager::daemon::{Daemon, ask};

#[derive(Default)]
pub struct LedgerReader {
    scanned: u64,
}

impl LedgerReader {
    /// Gives `each` the records that are new since the last call.
    pub fn scan(
        &mut self,
        daemon: &mut impl Daemon,
        mut each: impl FnMut(Body),
    ) -> Result<(), Denied> {
        let Synced { status, ledger_start } = ask(daemon, Request::Status)?;
        let end = ledger_start + status.ledger_len;
        self.scanned = self.scanned.max(ledger_start);
        let mut window = Vec::new();
        // No record is as long as a read, so a window that fills up holds a damaged one.
        while self.scanned + (window.len() as u64) < end && window.len() < MAX_BYTES {
            let offset = self.scanned + window.len() as u64;
            let len = (end - offset).min(MAX_BYTES as u64) as u32;
            window.extend(daemon.call(Request::Read { stream: Stream::Ledger, offset, len }, &[])?);
            let (mut rest, mut used) = (&window[..], 0);
            while let Ok(record) = Record::take(&mut rest) {
                used = window.len() - rest.len();
                each(record.body);
            }
            window.drain(..used);
            self.scanned += used as u64;
        }
        Ok(())
    }
}
