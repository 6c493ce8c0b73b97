//! The administrators' orders that are for the collector.

use alloc::vec::Vec;

use hk_abi::directive::{self, Purpose};
use hk_store::ledger::Body;
use hk_store::order::Action;

use crate::manager::Daemon;
use crate::manager::ledger::LedgerReader;

#[derive(Default)]
pub struct Directives {
    ledger: LedgerReader,
    unposted: Option<Vec<u8>>,
}

impl Directives {
    /// A policy holds from boot to boot. An order to trace was for a process that is gone.
    pub fn load(daemon: &mut impl Daemon) -> Self {
        let mut directives = Self::default();
        directives.scan(daemon, |record| {
            let kept = record.preface().map(|preface| &preface.policy[..]);
            kept.or(given(record)).filter(|bytes| directive::purpose(bytes) == Some(Purpose::Watch))
        });
        directives
    }

    /// To be called after each order.
    pub fn reload(&mut self, daemon: &mut impl Daemon) {
        self.scan(daemon, |record| given(record).filter(|it| directive::purpose(it).is_some()));
    }

    fn scan(&mut self, daemon: &mut impl Daemon, wanted: fn(&Body) -> Option<&[u8]>) {
        // What a failed disk keeps back now is found at the next order.
        let _ = self.ledger.scan(daemon, |record| {
            if let Some(bytes) = wanted(&record) {
                self.unposted = Some(bytes.to_vec());
            }
        });
    }

    pub fn take(&mut self) -> Option<Vec<u8>> {
        self.unposted.take()
    }
}

/// The directive that a record orders.
fn given(record: &Body) -> Option<&[u8]> {
    let Body::Order(order) = record else { return None };
    let Action::Direct(bytes) = &order.terms.action else { return None };
    Some(bytes)
}
