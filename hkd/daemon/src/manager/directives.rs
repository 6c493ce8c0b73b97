//! Finds the ledger's directives, which are administrators' orders for the collector.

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
    /// Finds the policy in force. Earlier orders to trace are passed over, since their processes
    /// are gone.
    pub fn load(daemon: &mut impl Daemon) -> Self {
        let mut directives = Self::default();
        directives.scan(daemon, |record| {
            let kept = record.preface().map(|preface| &preface.policy[..]);
            kept.or(given(record)).filter(|bytes| directive::purpose(bytes) == Some(Purpose::Watch))
        });
        directives
    }

    /// Looks for a new directive. Call it after each order.
    pub fn reload(&mut self, daemon: &mut impl Daemon) {
        self.scan(daemon, |record| given(record).filter(|it| directive::purpose(it).is_some()));
    }

    fn scan(&mut self, daemon: &mut impl Daemon, wanted: fn(&Body) -> Option<&[u8]>) {
        // A directive that a failed disk hides now is found at the next order.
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
