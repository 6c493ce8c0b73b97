//! Reads auditd's raw log.

use std::collections::BTreeMap;

/// A line's `name=value` words.
#[derive(Clone, Copy, Debug)]
pub struct Line<'a>(pub &'a str);

impl<'a> Line<'a> {
    pub fn field(self, name: &str) -> Option<&'a str> {
        self.0.split(' ').find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    pub fn number(self, name: &str) -> Option<i64> {
        self.field(name)?.parse().ok()
    }

    /// A text is in quotes, or else in hexadecimal.
    pub fn text(self, name: &str) -> Option<String> {
        let value = self.field(name)?;
        match value.strip_prefix('"') {
            Some(quoted) => Some(quoted.trim_end_matches('"').into()),
            None => Some(String::from_utf8_lossy(&hex::decode(value).ok()?).into()),
        }
    }
}

/// The lines of one system call. The first is its `SYSCALL`.
#[derive(Debug, Default)]
pub struct Event<'a>(Vec<Line<'a>>);

impl<'a> Event<'a> {
    pub fn call(&self) -> Line<'a> {
        self.0[0]
    }

    pub fn lines(&self, kind: &str) -> impl Iterator<Item = Line<'a>> {
        self.0.iter().copied().filter(move |line| line.field("type") == Some(kind))
    }
}

/// The calls of this login user, in the order in which they returned.
pub fn events(log: &str, login: i64) -> Vec<Event<'_>> {
    let mut events: BTreeMap<u64, Event<'_>> = BTreeMap::new();
    for line in log.lines().map(Line) {
        let serial = line.field("msg").and_then(|stamp| stamp.split([':', ')']).nth(1));
        events.entry(serial.expect(line.0).parse().expect(line.0)).or_default().0.push(line);
    }
    events.into_values().filter(|event| event.call().number("auid") == Some(login)).collect()
}
