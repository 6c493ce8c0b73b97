//! A busy host with no guest, for logs that would take a guest days to record.
//!
//! The records come from the real encoder, and the disk from the real daemon's engine. Only the
//! activity is made up, from a seed: a web server, a database, builds, and some calls that block.

mod activity;
mod lanes;
mod monitor;

use std::path::Path;

use anyhow::Result;
use hk_evidence::provision::{Target, provision};

use self::activity::Activity;
pub use self::activity::{INTRUDER_ADDRESS, INTRUDER_HASH, INTRUDER_PATH, INTRUDER_PROGRAM};
use self::lanes::Lanes;
use self::monitor::Daemon;

const RECORDS_A_SECOND: u64 = 29_000;
/// More than any record of the activity takes, as stored.
const MAX_BYTES_A_RECORD: u64 = 64;

/// One boot's log.
#[derive(Clone, Copy)]
pub struct Boot {
    pub seed: u64,
    /// The least number of records. They come at about 29,000 a second.
    pub records: u64,
    /// When it starts, in Unix seconds.
    pub start: i64,
    /// The size of a generation, for each lane.
    pub generation_bytes: u64,
    /// Halfway through, the intruder does what no other process ever does.
    pub has_intruder: bool,
    /// At its end, the monitor doubts all from this second of the boot on.
    pub doubts_from: Option<u64>,
}

impl Default for Boot {
    fn default() -> Self {
        Self {
            seed: 1,
            records: 100_000,
            start: 1_800_000_000,
            generation_bytes: 512 << 10,
            has_intruder: false,
            doubts_from: None,
        }
    }
}

/// Makes a host's keys in `admin`, and a log disk with room for so many records.
pub fn provision_host(disk: &Path, admin: &Path, name: &str, records: u64) -> Result<()> {
    let size = (32 << 20) + records * MAX_BYTES_A_RECORD;
    let target = Target { path: disk, size: Some(size), stub: false, force: false };
    provision(&target, admin, name, "admin", None).map(drop)
}

impl Boot {
    /// Roughly how long it lasts.
    pub fn seconds(&self) -> u64 {
        self.records / RECORDS_A_SECOND
    }

    /// Adds it to a log disk, and returns how many records Linux made.
    pub fn record(&self, disk: &Path) -> Result<u64> {
        let lanes = Lanes::new(Daemon::open(disk)?, self.start, self.generation_bytes);
        let mut activity = Activity::new(lanes, self.seed);
        activity.run_until(self.records / 2);
        if self.has_intruder {
            activity.intrude();
        }
        activity.run_until(self.records);
        activity.lanes.shut_down(self.doubts_from)
    }
}
