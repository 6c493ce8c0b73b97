//! Wall-clock times as text.

use std::cell::Cell;

use jiff::Timestamp;
use jiff::tz::Offset;

use crate::digits;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Unix nanoseconds as RFC 3339 in UTC, always with nine decimals so that times sort as text.
pub fn rfc3339(nanos: i64) -> String {
    String::from_utf8_lossy(&stamp(nanos)).into_owned()
}

thread_local! {
    /// The second that was written last, and its text. Most events share it.
    static LAST: Cell<(i64, [u8; 30])> = const { Cell::new((0, *b"1970-01-01T00:00:00.000000000Z")) };
}

#[inline]
pub(crate) fn stamp(nanos: i64) -> [u8; 30] {
    let second = nanos.div_euclid(NANOS_PER_SECOND);
    if LAST.get().0 != second {
        LAST.set((second, of_second(second)));
    }
    let ((_, mut text), fraction) = (LAST.get(), nanos.rem_euclid(NANOS_PER_SECOND).unsigned_abs());
    text[20] = b'0' + (fraction / 100_000_000) as u8;
    text[21..29].copy_from_slice(&digits::last_eight(fraction));
    text
}

fn of_second(second: i64) -> [u8; 30] {
    let second = Timestamp::from_second(second).unwrap_or_default();
    let civil = Offset::UTC.to_datetime(second);
    let mut text = *b"0000-00-00T00:00:00.000000000Z";
    for (digits, mut value) in [
        (0..4, civil.year() as u32),
        (5..7, civil.month() as u32),
        (8..10, civil.day() as u32),
        (11..13, civil.hour() as u32),
        (14..16, civil.minute() as u32),
        (17..19, civil.second() as u32),
    ] {
        for digit in text[digits].iter_mut().rev() {
            *digit = b'0' + (value % 10) as u8;
            value /= 10;
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_time_that_a_host_can_claim_has_a_text() {
        assert_eq!(rfc3339(1_700_000_000_000_000_042), "2023-11-14T22:13:20.000000042Z");
        assert_eq!(rfc3339(-1), "1969-12-31T23:59:59.999999999Z");
        assert_eq!(rfc3339(i64::MIN), "1677-09-21T00:12:43.145224192Z");
        assert_eq!(rfc3339(i64::MAX), "2262-04-11T23:47:16.854775807Z");
    }
}
