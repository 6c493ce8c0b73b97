//! Lengths of time and sizes, read as people type them and written one way.

use std::net::SocketAddr;
use std::time::Duration;

use crate::text;

/// A unit's worth and its spellings, the canonical one first. Tables go from small to large.
type Unit = (u64, &'static [&'static str]);

const SECOND: u64 = 1_000_000_000;
const DAY: u64 = 86_400 * SECOND;

const TIME: &[Unit] = &[
    (1, &["ns", "nsec", "nanosecond", "nanoseconds"]),
    // The micro sign and the Greek letter look the same.
    (1_000, &["us", "\u{b5}s", "\u{3bc}s", "usec", "microsecond", "microseconds"]),
    (1_000_000, &["ms", "msec", "millisecond", "milliseconds"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (60 * SECOND, &["min", "m", "mins", "minute", "minutes"]),
    (3600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (DAY, &["d", "day", "days"]),
    (7 * DAY, &["w", "week", "weeks"]),
    (365 * DAY, &["y", "year", "years"]),
];

const SIZE: &[Unit] = &[
    (1, &["B", "byte", "bytes"]),
    (1 << 10, &["KiB", "K", "KB"]),
    (1 << 20, &["MiB", "M", "MB"]),
    (1 << 30, &["GiB", "G", "GB"]),
    (1 << 40, &["TiB", "T", "TB"]),
];

/// Reads `1ms`, `1 MS`, `100µs`, `0.5 ms` or `90 days`.
pub fn parse_duration(typed: &str) -> Result<Duration, String> {
    if typed.trim().strip_suffix('M').is_some_and(|rest| !rest.ends_with(char::is_alphabetic)) {
        return Err(format!("{typed:?} could be minutes or months: write min, or give days"));
    }
    parse(typed, TIME, "\"1ms\" or \"90 days\"").map(Duration::from_nanos)
}

/// Reads `64M`, `1 MiB` or `1.5GB`. Every unit is a power of 1024.
pub fn parse_size(typed: &str) -> Result<u64, String> {
    parse(typed, SIZE, "\"64MiB\"")
}

pub fn format_duration(duration: Duration) -> String {
    match u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX) {
        0 => "0s".into(),
        nanos => format(nanos, TIME),
    }
}

pub fn format_size(bytes: u64) -> String {
    format(bytes, SIZE)
}

fn parse(typed: &str, units: &[Unit], example: &str) -> Result<u64, String> {
    let trimmed = typed.trim();
    let (number, unit) =
        trimmed.split_at(trimmed.find(char::is_alphabetic).unwrap_or(trimmed.len()));
    let number = number.trim_end();
    if number.contains(',') {
        return Err(format!("{typed:?} has a comma: write a decimal point, and no other mark"));
    }
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits = [whole, fraction].concat();
    if digits.is_empty() || !digits.bytes().all(|digit| digit.is_ascii_digit()) {
        return Err(format!("{typed:?} is not a number with a unit, such as {example}"));
    }
    if unit.is_empty() {
        let is_zero = digits.bytes().all(|digit| digit == b'0');
        return is_zero.then_some(0).ok_or(format!("{typed:?} needs a unit, as in {example}"));
    }
    let folded = text::fold(unit);
    let is_it = |(_, names): &&Unit| names.iter().any(|name| text::fold(name) == folded);
    let Some(&(worth, _)) = units.iter().find(is_it) else {
        let canonical: Vec<_> = units.iter().map(|(_, names)| names[0]).collect();
        let hint = text::suggestion(unit, units.iter().flat_map(|(_, names)| *names).copied());
        return Err(format!("the unit {unit:?} is not one of {}{hint}", canonical.join(", ")));
    };
    let exact = || {
        let scaled = digits.parse::<u128>().ok()?.checked_mul(worth.into())?;
        u64::try_from(scaled / 10u128.checked_pow(fraction.len().try_into().ok()?)?).ok()
    };
    exact().ok_or(format!("{typed:?} is too large"))
}

/// In the largest unit that divides the amount.
fn format(amount: u64, units: &[Unit]) -> String {
    let fits = |(worth, _): &&Unit| amount >= *worth && amount.is_multiple_of(*worth);
    let (worth, names) = units.iter().rfind(fits).unwrap_or(&units[0]);
    format!("{}{}", amount / worth, names[0])
}

/// Reads `ADDRESS[:PORT]`, where the address may be a DNS name, and writes it with its port.
pub fn parse_endpoint(typed: &str, default_port: u16) -> Result<String, String> {
    let place = typed.trim();
    let bare = place.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(place);
    if let Ok(socket) = place.parse().or(bare.parse().map(|ip| SocketAddr::new(ip, default_port))) {
        return Ok(socket.to_string());
    }
    let (name, port) = match place.split_once(':').filter(|_| !place.contains('/')) {
        Some((name, port)) => (name, port.parse().map_err(|_| format!("{port:?} is not a port"))?),
        None => (place, default_port),
    };
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match (1..=253).contains(&name.len()) && name.bytes().all(allowed) {
        true => Ok(format!("{name}:{port}")),
        false => Err(format!("{place:?} is not an address: write ADDRESS[:PORT]")),
    }
}
