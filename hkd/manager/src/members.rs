//! Whose keys the host takes, and what it called those that it once took.

use alloc::string::String;
use alloc::vec::Vec;

use hk_engine::mailbox::{MAX_BYTES, Request};
use hk_store::keys::PublicKey;
use hk_store::ledger::{Body, Record};
use hk_store::order::Action;
use hk_store::roster::{Member, Roster};
use hk_store::{Denied, Status, Stream};

use crate::{Daemon, ask};

/// Past this many, the oldest are known in the log by their fingerprints alone.
const MAX_FORMER: usize = 1024;

pub struct Members {
    /// Only an order changes it, and every order passes through the manager.
    roster: Roster,
    /// Everyone in the first `scanned` bytes of the ledger.
    ever: Vec<Member>,
    scanned: u64,
}

impl Members {
    pub fn load(daemon: &mut impl Daemon) -> Result<Self, Denied> {
        Ok(Self { roster: ask(daemon, Request::Roster)?, ever: Vec::new(), scanned: 0 })
    }

    /// If the consumer cannot say, nobody is a member.
    pub fn reload(&mut self, daemon: &mut impl Daemon) {
        self.roster = ask(daemon, Request::Roster).unwrap_or_default();
    }

    pub fn find(&self, key: &PublicKey) -> Option<&Member> {
        self.roster.find(key)
    }

    /// The name that a revoked key had. The ledger is read for it only once.
    pub fn former_name(&mut self, key: &PublicKey, daemon: &mut impl Daemon) -> Option<String> {
        // On a failed disk, what was scanned before must do.
        self.scan(daemon).ok();
        self.ever.iter().rfind(|member| member.key == *key).map(|member| member.name.clone())
    }

    fn scan(&mut self, daemon: &mut impl Daemon) -> Result<(), Denied> {
        let end = ask::<Status>(daemon, Request::Status)?.ledger_len;
        let mut window = Vec::new();
        // No record is as long as a read, so a window that fills up holds a damaged one.
        while self.scanned + (window.len() as u64) < end && window.len() < MAX_BYTES {
            let offset = self.scanned + window.len() as u64;
            let len = (end - offset).min(MAX_BYTES as u64) as u32;
            window.extend(daemon.call(Request::Read { stream: Stream::Ledger, offset, len }, &[])?);
            let (mut rest, mut used) = (&window[..], 0);
            while let Ok(record) = Record::take(&mut rest) {
                used = window.len() - rest.len();
                self.learn(record.body);
            }
            window.drain(..used);
            self.scanned += used as u64;
        }
        Ok(())
    }

    fn learn(&mut self, record: Body) {
        match record {
            Body::Genesis(disk) => self.ever.extend(disk.roster.members),
            Body::Order(order) => {
                if let Action::AddKey(member) = order.terms.action {
                    self.ever.push(member);
                }
            }
            Body::Epoch(_) => {}
        }
        self.ever.drain(..self.ever.len().saturating_sub(MAX_FORMER));
    }
}
