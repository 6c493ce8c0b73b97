//! The manager's notes of who read the log, and who was refused.

use hk_abi::note::{Field, Value};
use hk_abi::seal::Kind;

use crate::engine::encode_note;
use crate::manager::Daemon;

const WINDOW_NANOS: u64 = 60_000_000_000;
/// The most refusals that are recorded in a window. Anyone who reaches the port can cause one, and
/// must not fill the disk that way.
const REFUSALS_A_WINDOW: u32 = 16;

#[derive(Default)]
pub struct AccessLog {
    window_end: u64,
    refusals: u32,
    /// Refusals past the limit, and notes for which a full or failed disk left no room.
    unrecorded: u64,
}

impl AccessLog {
    /// Stages a note, or counts it if there is no room. The request is served either way, since
    /// that is how a full disk is freed.
    pub fn record(&mut self, daemon: &mut impl Daemon, event: &str, fields: &[Field<'_>]) {
        self.unrecorded += u64::from(!write(daemon, event, fields));
    }

    pub fn refusal(&mut self, daemon: &mut impl Daemon, event: &str, fields: &[Field<'_>]) {
        self.record_due(daemon);
        if self.refusals < REFUSALS_A_WINDOW {
            self.refusals += 1;
            self.record(daemon, event, fields);
        } else {
            self.unrecorded += 1;
        }
    }

    /// At a window's end, records how much went unrecorded. Returns the nanoseconds until that is
    /// next due, or zero.
    pub fn record_due(&mut self, daemon: &mut impl Daemon) -> u64 {
        let now = daemon.now();
        if now >= self.window_end {
            (self.window_end, self.refusals) = (now + WINDOW_NANOS, 0);
            let count = [("count", Value::Number(self.unrecorded))];
            if self.unrecorded > 0 && write(daemon, "admin_unrecorded", &count) {
                self.unrecorded = 0;
            }
        }
        if self.unrecorded > 0 { self.window_end - now } else { 0 }
    }
}

fn write(daemon: &mut impl Daemon, event: &str, fields: &[Field<'_>]) -> bool {
    daemon.note(&encode_note(Kind::System, event, fields))
}
