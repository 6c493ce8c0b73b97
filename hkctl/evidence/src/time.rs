//! The administrator's clock, in Unix nanoseconds.

use jiff::Timestamp;

pub(crate) fn now() -> i64 {
    i64::try_from(Timestamp::now().as_nanosecond()).unwrap_or(i64::MAX)
}

/// RFC 3339, in UTC, to the second.
pub(crate) fn text(nanos: i64) -> String {
    let time = Timestamp::from_second(nanos.div_euclid(1_000_000_000));
    time.map_or_else(|_| nanos.to_string(), |time| time.to_string())
}
