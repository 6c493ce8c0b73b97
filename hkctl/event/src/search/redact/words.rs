//! Where a value or a command ends, in a list of arguments, a script or a log line.

use std::ops::Range;

/// A text in which to look for secrets. A NUL divides arguments, as in audit's `proctitle`.
pub struct Line<'a> {
    pub text: &'a [u8],
    /// Whether its arguments were joined with spaces and no quotes, as in audit's `cmd`.
    pub is_joined: bool,
}

fn is_gap(byte: &u8) -> bool {
    byte.is_ascii_whitespace() || *byte == 0
}

fn is_quote(byte: &u8) -> bool {
    matches!(byte, b'"' | b'\'')
}

/// Whether the text ends with a shell's `-c` or `-ec` and a gap, so that a script follows.
fn announces_script(before: &[u8]) -> bool {
    matches!(before.rsplit(is_gap).nth(1), Some([b'-', b'c'] | [b'-', b'a'..=b'z', b'c']))
}

impl Line<'_> {
    /// The span of the value that starts here. Where its end is unclear, the longer reading wins.
    pub fn value(&self, start: usize) -> Range<usize> {
        let text = self.text;
        let word = text[..start].iter().rposition(is_gap).map_or(0, |gap| gap + 1);
        // A member of a URL's query or of a form ends where the next one starts.
        let is_member = text[word..start].iter().any(|byte| matches!(byte, b'?' | b'&'));
        if self.starts_argument(word) {
            return start..self.until(start, |&byte| byte == 0 || (is_member && byte == b'&'));
        }
        if is_member && !text.get(start).is_some_and(is_quote) {
            return start..self.until(start, |byte| is_gap(byte) || *byte == b'&');
        }
        let is_quoted = word < start && is_quote(&text[word]) && !announces_script(&text[..word]);
        let mut end = self.word_end(start);
        if is_quoted && let Some(closing) = self.closing_quote(word).filter(|&at| at >= start) {
            end = self.word_end(closing + 1);
        } else if text.get(start).is_some_and(is_quote) && self.closing_quote(start).is_none() {
            // The line was cut inside the quotes.
            end = self.until(start, |&byte| byte == 0);
        } else if self.is_joined && end > start && !announces_script(&text[..word]) {
            end += text[end..].windows(2).take_while(|pair| pair != b" -").count();
            end += usize::from(end + 1 == text.len());
        }
        // The mark that ends the command, or the quotes around it, is no part of the value.
        let is_surplus = |value: &[u8]| match value.last() {
            Some(last) if is_quote(last) => value.iter().filter(|&b| b == last).count() % 2 == 1,
            last => last == Some(&b';'),
        };
        if is_surplus(&text[start..end]) {
            end -= 1;
        }
        start..end
    }

    /// The end of the command whose program is named here.
    pub fn command_end(&self, program: usize) -> usize {
        let text = self.text;
        let word = text[..program].iter().rposition(is_gap).map_or(0, |gap| gap + 1);
        if self.is_joined || self.starts_argument(word) {
            return text.len();
        }
        let mut at = program;
        loop {
            let end = self.word_end(at);
            let is_last = matches!(&text[at..end], b"|" | b"||" | b"&&" | [.., b';']);
            if is_last || text.get(end).is_none_or(|&gap| gap == 0 || gap == b'\n') {
                return end;
            }
            at = end + 1;
        }
    }

    /// Whether an argument starts here, and is not a script.
    fn starts_argument(&self, word: usize) -> bool {
        match self.text[..word].last() {
            Some(&gap) => gap == 0 && !announces_script(&self.text[..word]),
            None => self.text.contains(&0),
        }
    }

    /// Reads one word as a shell does. A quote that is never closed is a plain character.
    fn word_end(&self, mut at: usize) -> usize {
        while let Some(byte) = self.text.get(at).filter(|byte| !is_gap(byte)) {
            at = match byte {
                b'\\' if self.text.get(at + 1).is_some_and(|&next| next != 0) => at + 1,
                b'"' | b'\'' => self.closing_quote(at).unwrap_or(at),
                _ => at,
            } + 1;
        }
        at
    }

    /// Finds the closing quote. A backslash escapes a single quote too, as it does in sudo's log.
    fn closing_quote(&self, opening: usize) -> Option<usize> {
        let mut at = opening + 1;
        loop {
            match *self.text.get(at).filter(|&&byte| byte != 0)? {
                byte if byte == self.text[opening] => return Some(at),
                b'\\' => at += 2,
                _ => at += 1,
            }
        }
    }

    fn until(&self, start: usize, is_end: impl Fn(&u8) -> bool) -> usize {
        self.text[start..].iter().position(is_end).map_or(self.text.len(), |len| start + len)
    }
}
