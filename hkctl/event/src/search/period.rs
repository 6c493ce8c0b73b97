//! Dates and times as people type them.

use std::str::FromStr;
use std::sync::LazyLock;

use jiff::civil::{Date, Time, Weekday};
use jiff::tz::{Offset, TimeZone};
use jiff::{Span, Timestamp, ToSpan, ZonedDateTime};
use regex::Regex;

const MONTHS: &str =
    "january february march april may june july august september october november december";
const WEEKDAYS: &str = "monday tuesday wednesday thursday friday saturday sunday";
const EXAMPLES: &str = r#"try "10 min ago", "yesterday 14:30" or "2026-03-01 14:30 UTC""#;

/// Forms from other logs, and how each is rewritten into one that is read below.
const REWRITES: [(&str, &str); 6] = [
    // An auditd stamp ends in a serial number, and may come with the rest of its line.
    (r"^.*audit\(([^)]+):[0-9]+\).*$", "$1"),
    (r"^([0-9]{9,10}\.[0-9]{3}):[0-9]+$", "$1"),
    // A decimal comma. Four digits after it could be a year.
    (r"(:[0-9]{2}:[0-9]{2}|[0-9]{6}),([0-9]{1,3}|[0-9]{5,9})($|[^0-9])", "$1.$2$3"),
    // ISO 8601's basic format, with seconds and without.
    (r"^([0-9]{8})[Tt_ -]?([0-9]{2})([0-9]{2})([0-9]{2})($|[^0-9])", "$1 $2:$3:$4$5"),
    (r"^([0-9]{8})[Tt_ -]?([0-9]{2})([0-9]{2})($|[^0-9])", "$1 $2:$3$4"),
    (r"^([0-9]{8})[Tt]([0-9]{2}:)", "$1 $2"),
];

/// Lengths of time that have two readings.
const AMBIGUOUS: [(&str, &str); 2] = [
    (r"^[^PpHh]*[0-9]\s*M($|[^A-Za-z])", "could be minutes or months; write min or months"),
    (
        r"[0-9],[0-9]{3}\s*[A-Za-z]",
        "could have a decimal comma or a thousands mark; write a decimal point, and no other mark",
    ),
];

fn compiled<const N: usize>(table: [(&str, &'static str); N]) -> [(Regex, &'static str); N] {
    table.map(|(pattern, text)| (Regex::new(pattern).expect("a built-in pattern"), text))
}

/// The stretch that a typed time names, in Unix nanoseconds: a whole day for a date, a minute for
/// `14:30`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period {
    pub first: i64,
    pub last: i64,
}

impl FromStr for Period {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        Self::parse(typed, &ZonedDateTime::now())
    }
}

impl Period {
    /// Parses a time. The parts that are left out, such as the zone, are taken from `now`.
    pub fn parse(typed: &str, now: &ZonedDateTime) -> Result<Self, String> {
        static FORMS: LazyLock<[(Regex, &str); 6]> = LazyLock::new(|| compiled(REWRITES));
        static AMBIGUITIES: LazyLock<[(Regex, &str); 2]> = LazyLock::new(|| compiled(AMBIGUOUS));
        let bare = typed.trim().trim_matches(['"', '\'']).to_owned();
        let typed = &FORMS.iter().fold(bare, |text, (form, new)| form.replace(&text, *new).into());
        if let Some(period) = Self::unix(typed) {
            return Ok(period);
        }
        if let Some(period) = Self::relative(typed, now) {
            let ambiguity = AMBIGUITIES.iter().find(|(form, _)| form.is_match(typed));
            return ambiguity.map_or(Ok(period), |(_, cause)| Err(format!("{typed:?} {cause}")));
        }
        let mut parts = Parts::default();
        let words = words(typed);
        if words.is_empty() {
            return Err(format!("the time is empty; {EXAMPLES}"));
        }
        words.iter().try_for_each(|word| parts.take(word))?;
        parts.period(now)
    }

    fn between(first: Timestamp, last: Timestamp, less: i128) -> Self {
        let clamp = |nanos: i128| nanos.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
        Self { first: clamp(first.as_nanosecond()), last: clamp(last.as_nanosecond() - less) }
    }

    /// Seconds since 1970, or milli-, micro- or nanoseconds, told apart by the number of digits.
    fn unix(typed: &str) -> Option<Self> {
        let number = typed.strip_prefix('@').unwrap_or(typed);
        let (seconds, fraction) = number.split_once('.').unwrap_or((number, ""));
        let (seconds, decimals) = match seconds.len() {
            13 | 16 | 19 => seconds.split_at_checked(10)?,
            9 | 10 => (seconds, ""),
            ..9 if number != typed => (seconds, ""),
            _ => return None,
        };
        let (nanos, step) = nanoseconds(&[decimals, fraction].concat())?;
        let first = Timestamp::new(seconds.parse().ok()?, nanos).ok()?;
        Some(Self::between(first, first.checked_add(step.nanoseconds()).ok()?, 1))
    }

    /// Parses a time before now. A log holds no future, so `10min`, `-10min` and `10 min ago` are
    /// equal.
    fn relative(typed: &str, now: &ZonedDateTime) -> Option<Self> {
        let lower = typed.to_lowercase();
        let words = lower.split_whitespace().filter_map(|word| match word {
            "ago" | "and" => None,
            "a" | "an" | "last" => Some("1"),
            "now" => Some("0s"),
            word => Some(word.trim_start_matches("now").trim_start_matches('-')),
        });
        // A time such as 14:30 would parse as a duration.
        let text = Some(words.collect::<Vec<_>>().join(" ")).filter(|text| !text.contains(':'))?;
        let then = now.checked_sub(text.parse::<Span>().ok()?.abs()).ok()?.timestamp();
        Some(Self::between(then, then, 0))
    }
}

/// A second's decimals as nanoseconds, and the nanoseconds that the last digit stands for.
fn nanoseconds(decimals: &str) -> Option<(i32, i32)> {
    let step = 10i32.pow(9u32.checked_sub(decimals.len() as u32)?);
    Some((format!("{decimals:0<9}").parse::<u32>().ok()? as i32, step))
}

/// Splits at spaces and commas, and wherever a date, a time and a zone are written as one.
fn words(typed: &str) -> Vec<String> {
    let mut words = Vec::new();
    for word in typed.split(|c: char| c.is_whitespace() || ",[]".contains(c)) {
        let mut rest = word;
        let before_time = |&(at, _): &(usize, _)| {
            word[..at].contains(['-', '/']) && word[at + 1..].starts_with(|c: char| c.is_numeric())
        };
        if let Some((at, _)) = word.match_indices(['T', 't', '_', ':']).next().filter(before_time) {
            words.push(&word[..at]);
            rest = &word[at + 1..];
        }
        let lower = rest.to_ascii_lowercase();
        let is_clock = lower.starts_with(char::is_numeric)
            && (lower.contains(':') || lower.ends_with("am") || lower.ends_with("pm"));
        let end = rest.find(|c: char| !c.is_numeric() && !":.".contains(c)).filter(|_| is_clock);
        let (first, second) = rest.split_at(end.unwrap_or(rest.len()));
        words.extend([first, second]);
    }
    words.into_iter().filter(|word| !word.is_empty()).map(String::from).collect()
}

/// A name's place in a list, from 1, if at least its first three letters are given.
fn place(names: &str, word: &str) -> Option<i8> {
    let word = word.trim_end_matches('.');
    let place = names.split(' ').position(|name| word.len() >= 3 && name.starts_with(word))?;
    Some(place as i8 + 1)
}

#[derive(Default)]
struct Parts {
    year: Option<i16>,
    month: Option<i8>,
    day: Option<i8>,
    days_ago: Option<i64>,
    weekday: Option<Weekday>,
    /// The time, and how long the period is that it names.
    clock: Option<(Time, Span)>,
    zone: Option<TimeZone>,
    /// Days, years, and hours that still wait for their `am` or `pm`.
    numbers: Vec<i16>,
}

impl Parts {
    fn take(&mut self, typed: &str) -> Result<(), String> {
        let word = typed.to_lowercase();
        let unknown = || format!("cannot read {typed:?} as part of a date or a time; {EXAMPLES}");
        let ordinal = ["st", "nd", "rd", "th", "."].iter().find_map(|end| word.strip_suffix(end));
        match word.as_str() {
            "at" | "of" | "on" | "last" => {}
            "today" => self.days_ago = Some(0),
            "yesterday" => self.days_ago = Some(1),
            "tomorrow" => self.days_ago = Some(-1),
            "midnight" => self.clock = clock("0:00"),
            "noon" => self.clock = clock("12:00"),
            "am" | "a.m." | "pm" | "p.m." => {
                self.apply_am_pm(word.starts_with('p')).ok_or_else(unknown)?
            }
            "z" | "utc" | "gmt" => _ = self.zone.get_or_insert(TimeZone::UTC),
            _ if let Some(offset) = offset(&word) => self.zone = Some(TimeZone::fixed(offset)),
            _ if let Some(month) = place(MONTHS, &word) => self.month = Some(month),
            _ if let Some(day) = place(WEEKDAYS, &word) => {
                self.weekday = Weekday::from_monday_one_offset(day).ok();
            }
            _ if let Ok(number) = ordinal.unwrap_or(&word).parse() => self.numbers.push(number),
            _ if word.contains(':') && self.clock.is_none() => {
                self.clock = Some(clock(&word).ok_or_else(unknown)?);
            }
            _ if word.starts_with(char::is_numeric) => self.date(&word).ok_or_else(unknown)??,
            // Only a full zone name is accepted, since an abbreviation such as CST names several.
            _ if word.contains('/') => {
                self.zone = Some(TimeZone::get(typed).map_err(|_| unknown())?)
            }
            _ => return Err(unknown()),
        }
        Ok(())
    }

    fn apply_am_pm(&mut self, afternoon: bool) -> Option<()> {
        let (time, length) =
            self.clock.or_else(|| clock(&format!("{}:00", self.numbers.pop()?)))?;
        let hour = Some(time.hour()).filter(|hour| (1..=12).contains(hour))?;
        let hour = hour % 12 + if afternoon { 12 } else { 0 };
        self.clock = Some((time.with().hour(hour).build().ok()?, length));
        Some(())
    }

    /// Parses a date that is written as one word. Returns `None` if the word is no date.
    fn date(&mut self, word: &str) -> Option<Result<(), String>> {
        let pieces = match word.split(['-', '/', '.']).collect::<Vec<_>>()[..] {
            [first, second, third] => [first, second, third],
            [all] if all.len() == 8 => [all.get(..4)?, all.get(4..6)?, all.get(6..)?],
            _ => return None,
        };
        let named_month = place(MONTHS, pieces[1]).map(i16::from);
        let [a, b, c] = pieces.map(|piece| piece.parse::<i16>().ok());
        let (a, b, c) = (a?, b.or(named_month)?, c?);
        let (year, month, day) = match pieces.map(str::len) {
            [4, ..] => (a, b, c),
            [_, _, 4] if named_month.is_some() || word.contains('.') || a > 12 || a == b => {
                (c, b, a)
            }
            [_, _, 4] if b > 12 => (c, a, b),
            [_, _, 4] => {
                let both = format!("{c}-{a:02}-{b:02} or {c}-{b:02}-{a:02}");
                return Some(Err(format!("{word} could be either of two days; write {both}")));
            }
            _ => return Some(Err(format!("{word} needs a year of four digits, as in 2026-03-01"))),
        };
        (self.year, self.month, self.day) =
            (Some(year), month.try_into().ok(), day.try_into().ok());
        self.month.and(self.day).map(|_| Ok(()))
    }

    fn period(mut self, now: &ZonedDateTime) -> Result<Period, String> {
        for number in std::mem::take(&mut self.numbers) {
            match number {
                1..=31 if self.day.is_none() => self.day = Some(number as i8),
                1000.. if self.year.is_none() => self.year = Some(number),
                _ => return Err(format!("{number} is neither a day nor a year; {EXAMPLES}")),
            }
        }
        if self.month.is_none() && (self.day.is_some() || self.year.is_some()) {
            return Err(format!("the number needs a unit, or the date a month; {EXAMPLES}"));
        }
        self.resolve(now).map_err(|error| format!("there is no such time: {error}"))
    }

    fn resolve(self, now: &ZonedDateTime) -> Result<Period, jiff::Error> {
        let zone = self.zone.unwrap_or_else(|| now.time_zone().clone());
        let today = now.with_time_zone(zone.clone()).date();
        let date = match (self.month, self.weekday) {
            (Some(month), _) => {
                let day = self.day.unwrap_or(1);
                let is_ahead = (month, day) > (today.month(), today.day());
                Date::new(self.year.unwrap_or(today.year() - i16::from(is_ahead)), month, day)?
            }
            (None, Some(weekday)) => today.checked_sub(today.weekday().since(weekday).days())?,
            (None, None) => today.checked_sub(self.days_ago.unwrap_or(0).days())?,
        };
        let whole = if self.month.is_some() && self.day.is_none() { 1.month() } else { 1.day() };
        let (time, length) = self.clock.unwrap_or((Time::midnight(), whole));
        // When the clocks go back a time comes twice, and the period covers both.
        let moment = zone.to_ambiguous_zoned_datetime(date.to_datetime(time));
        let (first, end) = (moment.clone().earlier()?, moment.later()?.checked_add(length)?);
        Ok(Period::between(first.timestamp(), end.timestamp(), 1))
    }
}

fn clock(word: &str) -> Option<(Time, Span)> {
    let (whole, decimals) = word.split_once('.').unwrap_or((word, ""));
    let (nanos, step) = nanoseconds(decimals)?;
    match whole.split(':').map(|number| number.parse().ok()).collect::<Option<Vec<i8>>>()?[..] {
        [hour, minute] if decimals.is_empty() => {
            Some((Time::new(hour, minute, 0, 0).ok()?, 1.minute()))
        }
        [hour, minute, second] => {
            Some((Time::new(hour, minute, second, nanos).ok()?, step.nanoseconds()))
        }
        _ => None,
    }
}

/// Parses a zone's offset, such as `+02:00`, `-0530` or `UTC+2`.
fn offset(word: &str) -> Option<Offset> {
    let signed = word.trim_start_matches("utc").trim_start_matches("gmt");
    let digits = signed.strip_prefix(['+', '-'])?.replace(':', "");
    let number = i32::from(digits.parse::<u16>().ok()?);
    let minutes = if digits.len() <= 2 { number * 60 } else { number / 100 * 60 + number % 100 };
    Offset::from_seconds(minutes * if signed.starts_with('-') { -60 } else { 60 }).ok()
}
