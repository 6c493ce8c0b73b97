//! The administrator's clock, in Unix nanoseconds.

use jiff::Timestamp;

/// The time now.
pub fn now() -> i64 {
    i64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX)
}

/// A time as RFC 3339 text, in UTC, to the second.
pub fn text(nanos: i64) -> String {
    let time = Timestamp::from_second(nanos.div_euclid(1_000_000_000));
    time.map_or_else(|_| nanos.to_string(), |time| time.to_string())
}

/// A range as text, such as `from 2026-03-01T00:00:00Z to the end`.
pub(crate) fn range(times: &std::ops::RangeInclusive<i64>) -> String {
    let bound = |nanos: i64, open: &str| {
        if matches!(nanos, i64::MIN | i64::MAX) { open.into() } else { text(nanos) }
    };
    format!("from {} to {}", bound(*times.start(), "the start"), bound(*times.end(), "the end"))
}
