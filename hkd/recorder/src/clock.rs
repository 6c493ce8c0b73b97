//! The recorder's clock for one boot of a host, and what it knows of the host's own.
//!
//! The consumer goes by the recorder's clock alone, so a host can neither put off a commit nor make
//! its records old enough to prune.

use std::time::{Instant, SystemTime};

pub const SECOND: u64 = 1_000_000_000;

/// The limit on a host's times, so that no sum of two overflows.
pub const MAX_NANOS: u64 = 1 << 61;

const WINDOW_NANOS: u64 = 30 * SECOND;

pub fn unix_now() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i64)
}

/// Nanoseconds since the host's boot began.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    first: u64,
}

impl Clock {
    /// The clock of a boot that began at the Unix time `origin`.
    pub fn since(origin: i64) -> Self {
        Self { started: Instant::now(), first: unix_now().saturating_sub(origin).max(1) as u64 }
    }

    pub fn now(self) -> u64 {
        self.first + self.started.elapsed().as_nanos() as u64
    }
}

/// How far the host's clock is ahead of the recorder's. The network's delay only ever lowers a
/// reading, so the highest of the last two windows is the best.
#[derive(Clone, Copy)]
pub struct Skew {
    highest: [i64; 2],
    window_end: u64,
}

impl Skew {
    pub fn new(nanos: i64, now: u64) -> Self {
        Self { highest: [nanos; 2], window_end: now + WINDOW_NANOS }
    }

    pub fn nanos(self) -> i64 {
        self.highest[0].max(self.highest[1])
    }

    pub fn observe(&mut self, hosts: u64, now: u64) {
        let reading = hosts as i64 - now as i64;
        if now >= self.window_end {
            *self = Self { highest: [self.highest[1], reading], ..Self::new(0, now) };
        }
        self.highest[1] = self.highest[1].max(reading);
    }

    /// What the host's clock shows at `now`.
    pub fn hosts(self, now: u64) -> u64 {
        now.saturating_add_signed(self.nanos())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_message_does_not_move_the_estimate_but_a_paused_clock_soon_does() {
        let mut skew = Skew::new(0, 0);
        skew.observe(5 * SECOND, 10 * SECOND);
        assert_eq!(skew.hosts(10 * SECOND), 10 * SECOND);
        (11..70).for_each(|second| skew.observe((second - 5) * SECOND, second * SECOND));
        assert_eq!(skew.hosts(70 * SECOND), 65 * SECOND);
    }
}
