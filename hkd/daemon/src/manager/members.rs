//! The keys that the host accepts, and the names of those that it once accepted.

use alloc::string::String;
use alloc::vec::Vec;

use hk_store::Denied;
use hk_store::keys::PublicKey;
use hk_store::ledger::Body;
use hk_store::order::Action;
use hk_store::roster::{Member, Roster};

use crate::engine::mailbox::Request;
use crate::manager::daemon::{Daemon, ask};
use crate::manager::ledger::LedgerReader;

/// The most names that are kept. Older keys appear in the log by their fingerprints alone.
const MAX_FORMER: usize = 1024;

pub struct Members {
    /// A copy of the consumer's roster. Only an order changes that, and every order passes through
    /// the manager.
    roster: Roster,
    /// Everyone who was ever a member, in as much of the ledger as has been read.
    ever: Vec<Member>,
    ledger: LedgerReader,
}

impl Members {
    pub fn load(daemon: &mut impl Daemon) -> Result<Self, Denied> {
        Ok(Self {
            roster: ask(daemon, Request::Roster)?,
            ever: Vec::new(),
            ledger: LedgerReader::default(),
        })
    }

    /// Reads the roster again. If that fails, nobody is a member.
    pub fn reload(&mut self, daemon: &mut impl Daemon) {
        self.roster = ask(daemon, Request::Roster).unwrap_or_default();
    }

    pub fn find(&self, key: &PublicKey) -> Option<&Member> {
        self.roster.find(key)
    }

    /// The name that a revoked key had. The ledger is read for it only once.
    pub fn former_name(&mut self, key: &PublicKey, daemon: &mut impl Daemon) -> Option<String> {
        // On a failed disk, what was scanned before must do.
        self.ledger.scan(daemon, |record| learn(&mut self.ever, record)).ok();
        self.ever.iter().rfind(|member| member.key == *key).map(|member| member.name.clone())
    }
}

fn learn(ever: &mut Vec<Member>, record: Body) {
    match record {
        Body::Genesis(disk) => ever.extend(disk.roster.members),
        Body::Preface(preface) => ever.extend(preface.past.roster.members),
        Body::Order(order) => match order.terms.action {
            Action::AddKey(member) => ever.push(member),
            Action::PruneLedger(cut) => ever.extend(cut.preface.past.roster.members),
            _ => {}
        },
        Body::Epoch(_) => {}
    }
    ever.drain(..ever.len().saturating_sub(MAX_FORMER));
}
