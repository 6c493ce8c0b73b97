//! A rule's match, with what is needed to judge it.

use hk_event::search::is_exec;
use hk_event::text::{self, Style, escaped};
use hk_event::{Bytes, Event, Field, Value, ValueRef, rfc3339};

use crate::sigma::Rule;
use crate::sigma::programs::{Ancestor, Programs};

const MAX_PARENTS: usize = 8;

/// The fields that an alert has besides its record's own.
const ADDED: [Field; 11] = {
    use Field::*;
    [
        Parents,
        LoginAddress,
        Correlated,
        Rule,
        RuleId,
        RuleName,
        Level,
        Tags,
        Repeats,
        LastTime,
        Others,
    ]
};

/// A rule, and the event that it matched.
pub struct Alert<'r> {
    pub rule: &'r Rule,
    /// The event, with the alert's fields added, so that redaction and every output treat them like
    /// any others.
    pub event: Event,
}

/// The event, with its process's command line, its parents and the address of its login.
pub(crate) fn with_context(event: &Event, programs: &Programs) -> Event {
    let mut event = event.clone();
    if let Some(program) = event.pid().and_then(|pid| programs.get(pid)) {
        if let Some(argv) = &program.run.argv {
            event.set(Field::CommandLine, Value::text(quoted(argv)));
        }
        let parents = program.ancestors.iter().take(MAX_PARENTS).map(described);
        event.set(Field::Parents, Value::Texts(parents.collect()));
    }
    if let Some(address) = programs.login_address(&event).cloned() {
        event.set(Field::LoginAddress, Value::Text(address));
    }
    event
}

/// Such as `sudo[412] sudo -i`.
fn described(Ancestor { process, run }: &Ancestor) -> Bytes {
    let command = run.argv.as_deref().map(quoted).or(process.exe_path().map(Vec::from));
    let name = process.comm.iter().map(|&byte| if byte == b' ' { b'_' } else { byte });
    name.chain(format!("[{}] ", process.pid).bytes()).chain(command.unwrap_or_default()).collect()
}

/// A command line quoted as for a shell, so that a reader and redaction can both tell where an
/// argument ends.
fn quoted(argv: &[Bytes]) -> Vec<u8> {
    let word = |argument: &Bytes| {
        let is_special = |byte: &u8| byte.is_ascii_whitespace() || b"'\";|&<>".contains(byte);
        if !argument.is_empty() && !argument.iter().any(is_special) {
            return argument.to_vec();
        }
        let pieces: Vec<_> = argument.split(|&byte| byte == b'\'').collect();
        [b"'", &pieces.join(&br"'\''"[..])[..], b"'"].concat()
    };
    argv.iter().map(word).collect::<Vec<_>>().join(&b' ')
}

impl<'r> Alert<'r> {
    pub(crate) fn new(rule: &'r Rule, mut event: Event) -> Self {
        for (field, text) in [
            (Field::Rule, Some(rule.title.as_str())),
            (Field::RuleId, rule.id.as_deref()),
            (Field::RuleName, rule.name.as_deref()),
            (Field::Level, Some(rule.level.name())),
        ] {
            text.inspect(|text| event.set(field, Value::text(text)));
        }
        event.set(
            Field::Tags,
            Value::Texts(rule.tags.iter().map(|tag| tag.as_bytes().into()).collect()),
        );
        Self { rule, event }
    }

    /// How many matches it stands for.
    pub fn repeats(&self) -> u64 {
        self.event.number(Field::Repeats).unwrap_or(1)
    }

    /// Counts a later alert as a repeat of this one.
    pub(crate) fn absorb(&mut self, later: &Self) {
        let repeats = self.repeats() + later.repeats();
        let event = &mut self.event;
        event.set(Field::Repeats, Value::Number(repeats));
        event.set(Field::LastTime, Value::text(rfc3339(later.event.time)));
        event.verified &= later.event.verified;
        event.in_doubt |= later.event.in_doubt;
        event.spooled |= later.event.spooled;
    }

    /// The event without the alert's fields. An exec gets the process as it was after the call.
    pub fn record(&self) -> Event {
        let mut record = self.event.clone();
        ADDED.into_iter().for_each(|field| record.remove(field));
        if record.process.is_some() {
            record.remove(Field::CommandLine);
        }
        if is_exec(&record) {
            record.process = record.process_after().cloned();
        }
        record
    }

    /// The names of its parents, the nearest first, such as `sh[12] < php-fpm[7]`.
    pub fn parents(&self) -> String {
        let Some(ValueRef::Texts(parents)) = self.event.get(Field::Parents) else {
            return String::new();
        };
        let name =
            |parent: &Bytes| cell(parent.split(|&byte| byte == b' ').next().unwrap_or_default());
        parents.iter().map(name).collect::<Vec<_>>().join(" < ")
    }

    /// The login that the process belongs to, such as `alice from 203.0.113.7, session 3`.
    pub fn login(&self) -> Option<String> {
        let process = self.event.process.as_ref()?;
        let id = process.auid?;
        let mut text = process.login_user.as_deref().map_or(id.to_string(), cell);
        text.extend(
            self.event.text(Field::LoginAddress).map(|from| format!(" from {}", cell(from))),
        );
        text.extend(process.session.map(|session| format!(", session {session}")));
        Some(text)
    }

    /// What it stands for besides its own record, such as `12 times, last at TIME`.
    pub fn counts(&self) -> Option<String> {
        let event = &self.event;
        let correlated = event
            .number(Field::Correlated)
            .map(|count| format!("the last of {count} related records"));
        let repeats = event.text(Field::LastTime).map(|last| {
            let others = if event.get(Field::Others).is_some() { ", on others too" } else { "" };
            format!("{} times{others}, last at {}", self.repeats(), escaped(last))
        });
        correlated.into_iter().chain(repeats).reduce(|first, second| format!("{first}; {second}"))
    }

    /// Appends one line: the level, the title and the record, and then its context.
    pub fn write_text(&self, names_host: bool, out: &mut Vec<u8>) {
        let Self { rule, event } = self;
        out.extend(escaped(format!("[{}] {}: ", rule.level.name(), rule.title).as_bytes()).bytes());
        let write = if names_host { text::write_with_host } else { text::write };
        write(&self.record(), Style::Plain, out);
        out.pop();
        let has_process = event.process.is_some();
        let command =
            event.text(Field::CommandLine).filter(|_| has_process && event.argv.is_none());
        let parts = [
            ("command: ", command.map(cell)),
            ("parents: ", Some(self.parents())),
            ("login: ", self.login().or(has_process.then(|| "none".into()))),
            (
                "container: ",
                event
                    .get(Field::ContainerName)
                    .or(event.get(Field::Container))
                    .map(|name| cell(&name.to_bytes())),
            ),
            ("", Some(cell(rule.techniques().collect::<Vec<_>>().join(" ").as_bytes()))),
            ("", self.counts()),
        ];
        for (label, text) in parts {
            if let Some(text) = text.filter(|text| !text.is_empty()) {
                out.extend(format!(" | {label}{text}").bytes());
            }
        }
        out.push(b'\n');
    }
}

/// A host's text, escaped so that it cannot pose as the line's next part.
fn cell(bytes: &[u8]) -> String {
    escaped(bytes).replace('|', "\\x7c")
}
