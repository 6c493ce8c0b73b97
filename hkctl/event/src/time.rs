//! Wall-clock times as text.

use jiff::Timestamp;
use jiff::tz::Offset;

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// Unix nanoseconds as RFC 3339 in UTC, always with nine decimals so that times sort as text.
pub fn rfc3339(nanos: i64) -> String {
    String::from_utf8_lossy(&stamp(nanos)).into_owned()
}

/// Makes the text of each second once.
#[derive(Default)]
pub(crate) struct Clock(Option<(i64, [u8; 30])>);

impl Clock {
    #[inline]
    pub fn stamp(&mut self, nanos: i64) -> [u8; 30] {
        let second = nanos.div_euclid(NANOS_PER_SECOND);
        self.0.take_if(|(known, _)| *known != second);
        let (_, mut text) = *self.0.get_or_insert_with(|| (second, stamp(nanos)));
        // The leading 1 keeps the zeros.
        let padded = nanos.rem_euclid(NANOS_PER_SECOND) + NANOS_PER_SECOND;
        text[20..29].copy_from_slice(&itoa::Buffer::new().format(padded as u32).as_bytes()[1..]);
        text
    }
}

pub(crate) fn stamp(nanos: i64) -> [u8; 30] {
    let second = Timestamp::from_second(nanos.div_euclid(NANOS_PER_SECOND)).unwrap_or_default();
    let civil = Offset::UTC.to_datetime(second);
    let mut text = *b"0000-00-00T00:00:00.000000000Z";
    for (digits, mut value) in [
        (0..4, civil.year() as u32),
        (5..7, civil.month() as u32),
        (8..10, civil.day() as u32),
        (11..13, civil.hour() as u32),
        (14..16, civil.minute() as u32),
        (17..19, civil.second() as u32),
        (20..29, nanos.rem_euclid(NANOS_PER_SECOND) as u32),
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
