//! What one value of a rule matches, as Sigma's specification and its modifiers say.

use std::cmp::Ordering;
use std::net::SocketAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use hk_event::search::{AddressPattern, Budget};
use hk_settings::text::suggestion;
use memchr::memmem;
use regex::bytes::Regex;

/// The memory that a plain value takes once it is indexed.
const VALUE_BYTES: usize = 256;
/// The memory that each byte of a value adds.
const BYTES_PER_BYTE: usize = 64;
const DASHES: &str = "-/–—―";

#[rustfmt::skip]
const MODIFIERS: [&str; 30] = [
    "all", "startswith", "endswith", "contains", "exists", "cased", "neq", "windash", "re", "i", "m",
    "s", "base64", "base64offset", "utf16le", "utf16be", "utf16", "wide", "lt", "lte", "gt", "gte",
    "minute", "hour", "day", "week", "month", "year", "cidr", "expand",
];

/// The words behind a field's name, in their order.
pub struct Modifiers<'a>(Vec<&'a str>);

impl<'a> Modifiers<'a> {
    pub fn new(words: impl Iterator<Item = &'a str>) -> Result<Self, String> {
        let check = |word: &'a str| match word {
            _ if word == "fieldref" || MODIFIERS.contains(&word) => Ok(word),
            _ => Err(format!("there is no modifier {word:?}{}", suggestion(word, MODIFIERS))),
        };
        words.map(check).collect::<Result<_, _>>().map(Self)
    }

    pub fn has(&self, word: &str) -> bool {
        self.0.contains(&word)
    }

    /// Where in a field the value may lie. A keyword may lie anywhere.
    pub fn place(&self, is_keyword: bool) -> Place {
        let (at_start, at_end) = (self.has("startswith"), self.has("endswith"));
        let anywhere = self.has("contains") || (is_keyword && !at_start && !at_end);
        Place { open_start: anywhere || at_end, open_end: anywhere || at_start }
    }

    fn orders(&self) -> Option<&'static [Ordering]> {
        self.0.iter().find_map(|word| orders(word).filter(|_| *word != "neq"))
    }
}

/// The orders that satisfy a comparison such as `gte`.
pub fn orders(word: &str) -> Option<&'static [Ordering]> {
    use Ordering::*;
    Some(match word {
        "lt" => &[Less],
        "lte" => &[Less, Equal],
        "gt" => &[Greater],
        "gte" => &[Greater, Equal],
        "eq" => &[Equal],
        "neq" => &[Less, Greater],
        _ => return None,
    })
}

/// Whether anything may come before a text, and after it.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    open_start: bool,
    open_end: bool,
}

impl Place {
    #[inline]
    pub fn finds(self, needle: &[u8], text: &[u8]) -> bool {
        match (self.open_start, self.open_end) {
            (false, false) => text == needle,
            (false, true) => text.starts_with(needle),
            (true, false) => text.ends_with(needle),
            (true, true) => memmem::find(text, needle).is_some(),
        }
    }
}

/// One value of a rule, compiled.
#[derive(Debug)]
pub enum Pattern {
    /// Plain text, which is in lower case unless it is cased.
    Text {
        needle: Vec<u8>,
        place: Place,
        is_cased: bool,
    },
    /// A regex, and a text that every match holds, which may be empty.
    Regex(Regex, Vec<u8>),
    Network(AddressPattern),
    Compare(&'static [Ordering], f64),
    /// Compares a part of a time, which this `strftime` format gives.
    TimePart(&'static str, &'static [Ordering], f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Piece {
    Plain(char),
    AnyOne,
    AnyRun,
    Dash,
}

impl Pattern {
    /// Compiles a value. It can give several patterns, of which any may match, since an encoding
    /// can have several forms.
    pub fn parse(
        value: &str,
        modifiers: &Modifiers<'_>,
        is_keyword: bool,
        budget: &mut Budget,
    ) -> Result<Vec<Self>, String> {
        budget.spend(VALUE_BYTES + BYTES_PER_BYTE * value.len())?;
        let number = || parse_number(value.as_bytes()).ok_or(format!("{value:?} is not a number"));
        let parts = [
            ("minute", "%M"),
            ("hour", "%H"),
            ("day", "%d"),
            ("week", "%V"),
            ("month", "%m"),
            ("year", "%Y"),
        ];
        if let Some((_, format)) = parts.iter().find(|(part, _)| modifiers.has(part)) {
            let orders = modifiers.orders().unwrap_or(&[Ordering::Equal]);
            return Ok(vec![Self::TimePart(format, orders, number()?)]);
        }
        if let Some(orders) = modifiers.orders() {
            return Ok(vec![Self::Compare(orders, number()?)]);
        }
        if modifiers.has("cidr") {
            let network = value.parse().map_err(|_| format!("{value:?} is not a network"))?;
            return Ok(vec![Self::Network(network)]);
        }
        if modifiers.has("re") {
            let flags = ["i", "m", "s"].into_iter().filter(|flag| modifiers.has(flag));
            let pattern: String =
                flags.map(|flag| format!("(?{flag})")).chain([value.into()]).collect();
            return Ok(vec![Self::Regex(regex(&pattern, budget)?, Vec::new())]);
        }
        let mut forms = vec![pieces(value)];
        for &word in &modifiers.0 {
            let transformed = forms.into_iter().map(|form| transform(form, word));
            forms = transformed.collect::<Result<Vec<_>, _>>()?.concat();
            budget.spend(BYTES_PER_BYTE * forms.iter().map(Vec::len).sum::<usize>())?;
        }
        let (place, is_cased) = (modifiers.place(is_keyword), modifiers.has("cased"));
        forms.iter().map(|form| Self::of_pieces(form, place, is_cased, budget)).collect()
    }

    fn of_pieces(
        mut form: &[Piece],
        mut place: Place,
        is_cased: bool,
        budget: &mut Budget,
    ) -> Result<Self, String> {
        while let [Piece::AnyRun, rest @ ..] = form {
            (form, place.open_start) = (rest, true);
        }
        while let [rest @ .., Piece::AnyRun] = form {
            (form, place.open_end) = (rest, true);
        }
        let ascii = |piece: &Piece| match *piece {
            Piece::Plain(character) if character.is_ascii() => Some(character as u8),
            _ => None,
        };
        let runs = form.split(|piece| ascii(piece).is_none());
        let longest = runs.max_by_key(|run| run.len()).unwrap_or_default();
        let mut needle: Vec<_> = longest.iter().filter_map(ascii).collect();
        if longest.len() == form.len() {
            if !is_cased {
                needle.make_ascii_lowercase();
            }
            return Ok(Self::Text { needle, place, is_cased });
        }
        let mut pattern = String::from(if is_cased { "" } else { "(?i)" });
        pattern.push_str(if place.open_start { "" } else { "^" });
        for piece in form {
            match piece {
                Piece::Plain(character) => pattern.push_str(&regex::escape(&character.to_string())),
                // A host's text need not be UTF-8.
                Piece::AnyOne => pattern.push_str(r"(?:(?s:.)|(?-u:[\x80-\xff]))"),
                Piece::AnyRun => pattern.push_str("(?s-u:.)*"),
                Piece::Dash => pattern.extend(["[", DASHES, "]"]),
            }
        }
        pattern.push_str(if place.open_end { "" } else { "$" });
        Ok(Self::Regex(regex(&pattern, budget)?, needle))
    }

    /// A text that every match holds, in either case.
    pub fn literal(&self) -> Option<&[u8]> {
        match self {
            Self::Text { needle, .. } | Self::Regex(_, needle) if !needle.is_empty() => {
                Some(needle)
            }
            _ => None,
        }
    }

    /// Whether `text` matches. `lower` is the same text with its ASCII letters in lower case.
    #[inline]
    pub fn matches(&self, text: &[u8], lower: &[u8]) -> bool {
        let compares = |orders: &[Ordering], number: Option<f64>, limit| {
            number.and_then(|n| n.partial_cmp(limit)).is_some_and(|order| orders.contains(&order))
        };
        let as_str = || str::from_utf8(text).unwrap_or_default();
        match self {
            Self::Text { needle, place, is_cased } => {
                place.finds(needle, if *is_cased { text } else { lower })
            }
            Self::Regex(regex, _) => regex.is_match(text),
            Self::Network(network) => {
                let address = as_str().parse().map(|ip| SocketAddr::new(ip, 0));
                address.or_else(|_| as_str().parse()).is_ok_and(|address| network.matches(address))
            }
            Self::Compare(orders, limit) => compares(orders, parse_number(text), limit),
            Self::TimePart(format, orders, limit) => {
                let time = as_str().parse::<jiff::Timestamp>().ok();
                let part = time.and_then(|time| time.strftime(format).to_string().parse().ok());
                compares(orders, part, limit)
            }
        }
    }
}

/// The number that a text is. Words such as `nan` and `inf` are none: one of them in a host's text
/// would pass any comparison, or make every later sum of its group fail all.
pub fn parse_number(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.parse().ok().filter(|number: &f64| number.is_finite())
}

fn regex(pattern: &str, budget: &mut Budget) -> Result<Regex, String> {
    budget.spend_on_regex(pattern)?;
    Regex::new(pattern).map_err(|error| error.to_string())
}

/// Splits a value into characters and wildcards. A backslash escapes a wildcard or a backslash, and
/// stands for itself before anything else.
fn pieces(value: &str) -> Vec<Piece> {
    let mut characters = value.chars().peekable();
    let next = || {
        Some(match characters.next()? {
            '\\' => Piece::Plain(characters.next_if(|next| "*?\\".contains(*next)).unwrap_or('\\')),
            '*' => Piece::AnyRun,
            '?' => Piece::AnyOne,
            character => Piece::Plain(character),
        })
    };
    std::iter::from_fn(next).collect()
}

/// The forms of a value after one modifier.
fn transform(mut form: Vec<Piece>, modifier: &str) -> Result<Vec<Vec<Piece>>, String> {
    let plain = |form: &[Piece]| {
        let characters = form.iter().map(|piece| match *piece {
            Piece::Plain(character) => Ok(character),
            _ => Err(format!("`{modifier}` cannot encode a wildcard or a choice of dashes")),
        });
        characters.collect::<Result<String, _>>()
    };
    let of_text = |text: &str| text.chars().map(Piece::Plain).collect::<Vec<_>>();
    Ok(match modifier {
        "windash" => {
            let is_word = |piece: &Piece| matches!(piece, Piece::Plain(c) if c.is_alphanumeric());
            for at in 0..form.len() {
                // Only a flag's own dash changes, and not one inside a word.
                if matches!(form[at], Piece::Plain(character) if DASHES.contains(character))
                    && !form[..at].last().is_some_and(is_word)
                    && form.get(at + 1).is_none_or(is_word)
                {
                    form[at] = Piece::Dash;
                }
            }
            vec![form]
        }
        "utf16le" | "utf16be" | "utf16" | "wide" => {
            let text = plain(&form)?;
            let units =
                (modifier == "utf16").then_some(0xfeff).into_iter().chain(text.encode_utf16());
            let bytes = if modifier == "utf16be" { u16::to_be_bytes } else { u16::to_le_bytes };
            vec![units.flat_map(bytes).map(|byte| Piece::Plain(raw(byte))).collect()]
        }
        "base64" => vec![of_text(&BASE64_STANDARD.encode(bytes_of(&plain(&form)?)))],
        "base64offset" => {
            let bytes = bytes_of(&plain(&form)?);
            // These digits depend on the value alone, whatever lies around it.
            let shifted = |shift: usize| {
                let text = BASE64_STANDARD.encode([&[0, 0][..shift], &bytes].concat());
                of_text(
                    text.get((shift * 8).div_ceil(6)..(shift + bytes.len()) * 8 / 6).unwrap_or(""),
                )
            };
            (0..3).map(shifted).filter(|form| !form.is_empty()).collect()
        }
        _ => vec![form],
    })
}

/// Between two encodings, a byte outside ASCII stands as a character of this private plane.
const RAW_BYTES: u32 = 0x10_ff00;

fn raw(byte: u8) -> char {
    let code = if byte.is_ascii() { byte.into() } else { RAW_BYTES + u32::from(byte) };
    char::from_u32(code).unwrap_or_default()
}

fn bytes_of(text: &str) -> Vec<u8> {
    let bytes = |character: char| match u32::from(character).checked_sub(RAW_BYTES) {
        Some(byte) => vec![byte as u8],
        None => character.to_string().into_bytes(),
    };
    text.chars().flat_map(bytes).collect()
}
