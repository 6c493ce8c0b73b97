//! Between UEFI's dates and the seconds since 1970.
//!
//! This is also compiled into the runtime services, whose code is copied out of the loader. So it is
//! always inlined and uses no table. Years start in March here, which puts the leap day last.

use uefi_raw::time::{Daylight, Time};

const SECONDS_A_DAY: u64 = 24 * 60 * 60;
const DAYS_IN_400_YEARS: u64 = 146_097;
/// From 1 March of the year 0.
const DAYS_TO_1970: u64 = 719_468;

/// The seconds since 1970. It is `None` for no date, or one that a 1 GHz counter could not reach in
/// 64 bits.
#[inline(always)]
pub fn seconds(time: &Time) -> Option<u64> {
    let (year, month) = (u64::from(time.year), u64::from(time.month));
    let is_valid = (1970..2500).contains(&year)
        && (1..=12).contains(&month)
        && time.day > 0
        && time.hour < 24
        && time.minute < 60
        && time.second < 60;
    if !is_valid {
        return None;
    }
    let (year, month) = if month > 2 { (year, month - 3) } else { (year - 1, month + 9) };
    let days = days_before_year(year) + days_before_month(month) + u64::from(time.day) - 1;
    let minutes = 60 * u64::from(time.hour) + u64::from(time.minute);
    let seconds = (days - DAYS_TO_1970) * SECONDS_A_DAY + 60 * minutes + u64::from(time.second);
    (date(seconds).day == time.day).then_some(seconds)
}

#[inline(always)]
pub fn date(seconds: u64) -> Time {
    let days = seconds / SECONDS_A_DAY + DAYS_TO_1970;
    let latest = days * 400 / DAYS_IN_400_YEARS + 1;
    let year = latest - u64::from(days_before_year(latest) > days);
    let day_of_year = days - days_before_year(year);
    let month = (5 * day_of_year + 2) / 153;
    Time {
        year: (year + u64::from(month >= 10)) as u16,
        month: ((month + 2) % 12 + 1) as u8,
        day: (day_of_year - days_before_month(month) + 1) as u8,
        hour: (seconds / 3600 % 24) as u8,
        minute: (seconds / 60 % 60) as u8,
        second: (seconds % 60) as u8,
        pad1: 0,
        nanosecond: 0,
        time_zone: Time::UNSPECIFIED_TIMEZONE,
        daylight: Daylight::empty(),
        pad2: 0,
    }
}

#[inline(always)]
fn days_before_year(year: u64) -> u64 {
    365 * year + year / 4 - year / 100 + year / 400
}

/// From March on, each five months have 153 days.
#[inline(always)]
fn days_before_month(month: u64) -> u64 {
    (153 * month + 2) / 5
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_day_agrees_with_a_real_calendar() {
        for second in (0..16_700_000_000).step_by(SECONDS_A_DAY as usize - 1) {
            let real = jiff::Timestamp::from_second(second).unwrap();
            let real = jiff::tz::Offset::UTC.to_datetime(real);
            let ours = date(second as u64);
            let parts = [real.month(), real.day(), real.hour(), real.minute(), real.second()];
            assert_eq!(
                (ours.year, [ours.month, ours.day, ours.hour, ours.minute, ours.second]),
                (real.year() as u16, parts.map(|part| part as u8))
            );
            assert_eq!(seconds(&ours), Some(second as u64));
        }
    }

    #[test]
    fn what_is_no_date_is_refused() {
        for (year, month, day) in [(2027, 2, 29), (2027, 13, 1), (2027, 1, 0), (1969, 12, 31)] {
            assert_eq!(seconds(&Time { year, month, day, ..date(0) }), None);
        }
    }
}
