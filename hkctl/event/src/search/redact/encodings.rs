//! Undoes the encodings in which logs and command lines carry text.

use std::ops::Range;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD_INDIFFERENT as BASE64;
use regex::bytes::Regex;

/// The escapes of URLs, C, JSON and shells, and the octal ones of sudo and rsyslog.
const ESCAPE: &str = r"(?-u)(?:%|\\x|\\u00)[[:xdigit:]]{2}|[\\#][0-3][0-7]{2}|\\[[:punct:] nrt]";
/// sudo's own log file breaks a long line at a space, and indents the rest.
const LINE_BREAK: &str = "\n    ";
const HEX: &str = r"(?-u)(?:[[:xdigit:]]{2}){3,}";
const BASE64_WORD: &str = r"(?-u)[A-Za-z0-9+/]{8,}";

static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    [ESCAPE, LINE_BREAK, HEX, BASE64_WORD]
        .map(|pattern| Regex::new(pattern).expect("a built-in pattern"))
});

/// A decoded part of a text, and where it came from.
pub struct Decoded {
    pub text: Vec<u8>,
    source: Source,
}

enum Source {
    /// Where each byte came from, and then where the last one ended.
    Escapes(Vec<usize>),
    /// Where the digits start.
    Hex(usize),
    Base64(Range<usize>),
}

impl Decoded {
    /// The part of the encoded text that holds these bytes.
    pub fn encoded(&self, span: Range<usize>) -> Range<usize> {
        match &self.source {
            Source::Escapes(starts) => starts[span.start]..starts[span.end],
            Source::Hex(start) => start + 2 * span.start..start + 2 * span.end,
            // Neighbouring bytes share a character, so the whole word goes.
            Source::Base64(word) => word.clone(),
        }
    }

    pub fn is_hex(&self) -> bool {
        matches!(self.source, Source::Hex(_))
    }
}

/// A quick test of whether a name may be encoded. Every record has several names, and few are.
pub fn may_be_encoded(name: &[u8]) -> bool {
    let mut digits = 0;
    name.iter().any(|byte| {
        digits = if byte.is_ascii_hexdigit() { digits + 1 } else { 0 };
        digits == 6 || matches!(byte, b'%' | b'\\' | b'#' | b'=')
    })
}

/// The text without one layer of escapes, the text with its lines joined, and each word of it that is hexadecimal or Base64.
pub fn decodings(text: &[u8]) -> impl Iterator<Item = Decoded> {
    let [escape, line_break, hex, base64] = &*PATTERNS;
    let hex = hex.find_iter(text).filter_map(|digits| {
        let text = hex::decode(digits.as_bytes()).ok()?;
        Some(Decoded { text, source: Source::Hex(digits.start()) })
    });
    let base64 = base64.find_iter(text).filter_map(|word| {
        // Any long word decodes to something, but seldom to text.
        let text = BASE64.decode(word.as_bytes()).ok().filter(|t| str::from_utf8(t).is_ok())?;
        Some(Decoded { text, source: Source::Base64(word.range()) })
    });
    [escape, line_break]
        .into_iter()
        .filter_map(|escape| unescaped(escape, text))
        .chain(hex)
        .chain(base64)
}

fn unescaped(escape: &Regex, encoded: &[u8]) -> Option<Decoded> {
    let (mut text, mut starts, mut done) = (Vec::new(), Vec::new(), 0);
    for found in escape.find_iter(encoded) {
        let number = |digits, radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
        let byte = match found.as_bytes() {
            [b'\n', ..] => b' ',
            b"\\n" => b'\n',
            b"\\r" => b'\r',
            b"\\t" => b'\t',
            &[b'\\', byte] => byte,
            [b'%', digits @ ..] | [b'\\', b'x' | b'u', digits @ ..] => number(digits, 16)?,
            octal => number(&octal[1..], 8)?,
        };
        text.extend(&encoded[done..found.start()]);
        text.push(byte);
        starts.extend(done..=found.start());
        done = found.end();
    }
    (done > 0).then(|| {
        text.extend(&encoded[done..]);
        starts.extend(done..=encoded.len());
        Decoded { text, source: Source::Escapes(starts) }
    })
}
