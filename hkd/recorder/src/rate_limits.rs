//! The limits on what a host can cause by connecting.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

const MINUTE: Duration = Duration::from_secs(60);
/// How many boots may come in quick succession, each of which takes room in the ledger. After those
/// there is one a minute.
const QUICK_BOOTS: u32 = 32;

/// Keeps a host, or whoever claims to be it, from filling its ledger or its log by connecting.
#[derive(Default)]
pub struct RateLimits {
    last_refusal: Option<Instant>,
    /// When the allowance of boots will be full again. Each boot puts this a minute later.
    boots_until: Option<Instant>,
}

impl RateLimits {
    pub fn may_note_refusal(&mut self) -> bool {
        let may = self.last_refusal.is_none_or(|last| last.elapsed() >= MINUTE);
        self.last_refusal = may.then(Instant::now).or(self.last_refusal);
        may
    }

    pub fn count_boot(&mut self) -> Result<()> {
        let now = Instant::now();
        let until = self.boots_until.map_or(now, |until| until.max(now)) + MINUTE;
        ensure!(
            until <= now + QUICK_BOOTS * MINUTE,
            "the host boots too often: try again in a minute"
        );
        self.boots_until = Some(until);
        Ok(())
    }
}
