//! Remembers how much of a ledger has had its signatures checked.
//!
//! A ledger gains an epoch an hour, and every command starts by reading it. Without this cache,
//! each would check a year's signatures again.

use std::path::PathBuf;

use hk_store::ledger::records;
use hk_store::{Hash, sha256};

use crate::admin::Admin;
use crate::files;

const MAGIC: [u8; 3] = *b"HKV";
const VERSION: u8 = 1;
/// Checking fewer bytes than this is quicker than writing the file.
const STEP_BYTES: usize = 32 * 1024;

hk_store::structure! {
    struct Prefix {
        pub len: u64,
        pub hash: Hash,
    }
}

/// The cache's file in the admin folder. If it cannot be read or written, everything is checked.
pub(crate) struct LedgerCache(PathBuf);

impl LedgerCache {
    /// The cache for this ledger. A pruned ledger starts at another record than its archive's, so
    /// each has its own.
    pub fn of(admin: &Admin, host: &Hash, ledger: &[u8]) -> Self {
        let name = match records(ledger).next().filter(|first| first.previous != [0; 32]) {
            Some(first) => format!("ledger-checked-{}", hex::encode(&first.previous[..4])),
            None => "ledger-checked".into(),
        };
        Self(admin.host_folder(host).join(name))
    }

    /// How many of the ledger's first bytes are those that were checked.
    pub fn covers(&self, ledger: &[u8]) -> usize {
        let matching = || {
            let file = files::read_small(&self.0).ok()?;
            let Prefix { len, hash } = files::unwrap(&file, MAGIC, VERSION, "").ok()?;
            ledger.get(..len as usize).filter(|prefix| sha256(&[prefix]) == hash)
        };
        matching().map_or(0, <[u8]>::len)
    }

    /// Records that all of `checked` has passed, if that is much more than the cache `covered`.
    pub fn renew(&self, checked: &[u8], covered: usize) {
        if checked.len() >= covered + STEP_BYTES {
            let prefix = Prefix { len: checked.len() as u64, hash: sha256(&[checked]) };
            files::replace(&self.0, &files::wrap(&prefix, MAGIC, VERSION), files::PUBLIC).ok();
        }
    }
}
