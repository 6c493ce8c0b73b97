//! What a rule is tried on: an event as one log source shows it, and the values of its fields.

use std::net::SocketAddr;
use std::ops::Range;

use hk_event::search::Selector;
use hk_event::{Alarm, Event, Field, Name, Side, ValueRef, Visitor};
use rustc_hash::FxHashMap;

use crate::sigma::auditd;
use crate::sigma::detection::{Check, Test};
use crate::sigma::programs::{Program, Programs, Run};
use crate::sigma::source::Source;

hk_abi::coded! {
    /// The fields of Sigma's taxonomy, and a few in its style that need more than one event.
    pub enum Own: u8 {
        Keywords = 0 => "",
        Computer = 1 => "Computer",
        Image = 2 => "Image",
        ImageName = 3 => "ImageName",
        CommandLine = 4 => "CommandLine",
        CurrentDirectory = 5 => "CurrentDirectory",
        User = 6 => "User",
        ProcessId = 7 => "ProcessId",
        LogonId = 8 => "LogonId",
        LoginAddress = 9 => "LoginAddress",
        ParentImage = 10 => "ParentImage",
        ParentImageName = 11 => "ParentImageName",
        ParentCommandLine = 12 => "ParentCommandLine",
        ParentUser = 13 => "ParentUser",
        ParentProcessId = 14 => "ParentProcessId",
        AncestorName = 15 => "AncestorName",
        LineageName = 16 => "LineageName",
        Listener = 17 => "Listener",
        Hashes = 18 => "Hashes",
        TargetFilename = 19 => "TargetFilename",
        FileName = 20 => "FileName",
        SourceFilename = 21 => "SourceFilename",
        Change = 22 => "Change",
        Initiated = 23 => "Initiated",
        Protocol = 24 => "Protocol",
        SourceIp = 25 => "SourceIp",
        SourcePort = 26 => "SourcePort",
        SourceIsIpv6 = 27 => "SourceIsIpv6",
        DestinationIp = 28 => "DestinationIp",
        DestinationPort = 29 => "DestinationPort",
        DestinationIsIpv6 = 30 => "DestinationIsIpv6",
        DestinationHostname = 31 => "DestinationHostname",
        QueryName = 32 => "QueryName",
        QueryResults = 33 => "QueryResults",
        Message = 34 => "Message",
        LogName = 35 => "LogName",
        Alarm = 36 => "Alarm",
        UtcTime = 37 => "UtcTime",
        ImageInRoot = 38 => "ImageInRoot",
        FilenameInRoot = 39 => "FilenameInRoot",
    }
}

/// A field that a rule names.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Own(Own),
    Json(Selector),
    Audit(auditd::Field),
    /// `a0`, `a1` and so on.
    Argument(u8),
}

/// An operand's place among all that the rules name.
pub type Slot = usize;

#[derive(Default)]
pub struct Operands {
    pub all: Vec<Operand>,
    slots: FxHashMap<Operand, Slot>,
}

impl Operands {
    pub fn slot(&mut self, operand: Operand) -> Slot {
        *self.slots.entry(operand).or_insert_with_key(|operand| {
            self.all.push(operand.clone());
            self.all.len() - 1
        })
    }
}

pub struct Record<'a> {
    pub source: Source,
    pub event: &'a Event,
    /// Which file it is about.
    pub side: Side,
    /// These have seen the event already.
    pub programs: &'a Programs,
}

impl Record<'_> {
    fn program(&self) -> Option<&Program> {
        self.programs.get(self.event.pid()?)
    }

    /// Who called, and who was called.
    fn ends(&self) -> [Option<SocketAddr>; 2] {
        let Some(socket) = &self.event.socket else { return [None; 2] };
        let is_incoming = self.event.name == Name::Accept;
        if is_incoming { [socket.remote, socket.local] } else { [socket.local, socket.remote] }
    }

    fn values(&self, operand: &Operand, each: &mut dyn FnMut(ValueRef<'_>)) {
        match (operand, self.source) {
            (Operand::Own(Own::Keywords), Source::Audit(line)) => line.keywords(self, each),
            (Operand::Own(own), _) => own.values(self, each),
            (Operand::Json(selector), _) => selector.for_each_value(self.event, each),
            (Operand::Audit(field), Source::Audit(line)) => field.values(line, self, each),
            (&Operand::Argument(number), Source::Audit(line)) => {
                line.argument(number, self.event, each)
            }
            (&Operand::Argument(number), _) => {
                let Some(call) = self.event.call.as_ref().filter(|_| self.event.op.is_none())
                else {
                    return;
                };
                let roles = call.syscall().map_or(&[][..], |syscall| syscall.args);
                if let Some((&role, &register)) = roles.iter().zip(call.args()).nth(number.into()) {
                    let mut text = Vec::new();
                    hk_event::names::write_argument(role, register, &mut text);
                    each(ValueRef::Text(&text));
                }
            }
            (Operand::Audit(_), _) => {}
        }
    }
}

impl Own {
    /// A field can have several values, such as a path as it was named and as it was resolved.
    pub fn values(self, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
        use ValueRef::{Flag, Number, Text};
        let event = record.event;
        let run = || record.program().map(|program| &*program.run);
        let parent = || record.program().and_then(Program::parent);
        let ancestors = || {
            record
                .program()
                .into_iter()
                .flat_map(|program| program.ancestors.iter().map(|a| &*a.run))
        };
        let json = |field| Operand::Json(Selector::Field(field));
        let images = |run: Option<&Run>, each: &mut dyn FnMut(ValueRef<'_>)| {
            run.iter().flat_map(|run| &run.images).for_each(|image| each(Text(image)));
        };
        let names = |runs: &mut dyn Iterator<Item = &Run>, each: &mut dyn FnMut(ValueRef<'_>)| {
            runs.flat_map(Run::names).for_each(|name| each(Text(name)));
        };
        let end = || record.ends()[usize::from(self >= Self::DestinationIp)];
        let value = match self {
            Self::Keywords => return keywords(record, each),
            Self::Image => return images(run(), each),
            Self::ImageInRoot => {
                let images = run().into_iter().flat_map(|run| &run.images);
                return images.map(|image| Text(in_root(event, image))).for_each(each);
            }
            Self::FilenameInRoot => {
                let paths = record.side.paths(event);
                return paths.map(|path| Text(in_root(event, path))).for_each(each);
            }
            Self::ParentImage => return images(parent().map(|parent| &*parent.run), each),
            Self::ImageName => return names(&mut run().into_iter(), each),
            Self::ParentImageName => {
                return names(&mut parent().into_iter().map(|p| &*p.run), each);
            }
            Self::AncestorName => return names(&mut ancestors(), each),
            Self::LineageName => return names(&mut run().into_iter().chain(ancestors()), each),
            Self::Listener => {
                let nearest = run().into_iter().chain(ancestors()).find(|run| run.has_accepted());
                return names(&mut nearest.into_iter(), each);
            }
            Self::TargetFilename | Self::FileName => {
                return record.side.paths(event).map(Text).for_each(each);
            }
            Self::SourceFilename if record.side == Side::First => None,
            Self::SourceFilename => return record.values(&json(Field::Path), each),
            Self::Message => return record.values(&json(Field::Message), each),
            Self::QueryResults => return record.values(&json(Field::Answers), each),
            Self::LogName => {
                return [Field::Comm, Field::Path]
                    .into_iter()
                    .filter_map(|f| event.get(f))
                    .for_each(each);
            }
            Self::Hashes => {
                let Some(digest) = event.get(Field::Sha256) else { return };
                return each(Text(&[b"SHA256=", &*digest.to_bytes()].concat()));
            }
            Self::SourceIp | Self::DestinationIp => {
                let Some(address) = end() else { return };
                return each(Text(address.ip().to_canonical().to_string().as_bytes()));
            }
            Self::SourcePort | Self::DestinationPort => end().map(|end| Number(end.port().into())),
            Self::SourceIsIpv6 | Self::DestinationIsIpv6 => {
                end().map(|end| Flag(end.ip().to_canonical().is_ipv6()))
            }
            Self::CommandLine => run().and_then(|run| run.argv.as_deref()).map(ValueRef::Texts),
            Self::ParentCommandLine => {
                parent().and_then(|p| p.run.argv.as_deref()).map(ValueRef::Texts)
            }
            Self::User => event.process_after().map(|process| user(process)),
            Self::ParentUser => parent().map(|parent| user(&parent.process)),
            Self::ParentProcessId => event.get(Field::Ppid),
            Self::LoginAddress => record.programs.login_address(event).map(|address| Text(address)),
            Self::Change => {
                let change = event.changes().find(|&(side, _)| side == record.side);
                change.map(|(_, change)| Text(change.name().as_bytes()))
            }
            Self::Initiated => Some(Flag(event.name != Name::Accept)),
            Self::Alarm => Alarm::of(event).map(|alarm| Text(alarm.name().as_bytes())),
            Self::Computer => event.get(Field::Host),
            Self::CurrentDirectory => event.get(Field::Cwd),
            Self::ProcessId => event.get(Field::Pid),
            Self::LogonId => event.get(Field::Auid),
            Self::Protocol => event.get(Field::Proto),
            Self::DestinationHostname => {
                event.get(Field::RemoteName).filter(|_| event.name != Name::Accept)
            }
            Self::QueryName => event.get(Field::Question),
            Self::UtcTime => event.get(Field::Time),
        };
        value.into_iter().for_each(each);
    }
}

/// The path as the event's process knows it. Records have it from the host's root.
fn in_root<'a>(event: &Event, path: &'a [u8]) -> &'a [u8] {
    let root = event.process.as_ref().and_then(|process| process.root.as_deref());
    let inside = root.and_then(|root| path.strip_prefix(root));
    inside.filter(|inside| inside.starts_with(b"/")).unwrap_or(path)
}

fn user(process: &hk_event::Process) -> ValueRef<'_> {
    process.user.as_deref().map_or(ValueRef::Number(process.uid.into()), ValueRef::Text)
}

/// Of a line, its text. Of anything else, every field.
fn keywords(record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
    struct Every<'a>(&'a mut dyn FnMut(ValueRef<'_>));

    impl<'e> Visitor<'e> for Every<'_> {
        fn field(&mut self, _: Field, value: ValueRef<'e>) {
            self.unlisted("", value);
        }

        fn unlisted(&mut self, _: &'e str, value: ValueRef<'e>) {
            if !matches!(
                value,
                ValueRef::Time(_)
                    | ValueRef::Cursor(_)
                    | ValueRef::CallId(..)
                    | ValueRef::Numbers(_)
            ) {
                self.0(value);
            }
        }
    }

    if matches!(record.source, Source::Lines | Source::Login) {
        return Own::Message.values(record, each);
    }
    record.event.visit(&mut Every(each));
    [Own::Image, Own::CommandLine, Own::ParentImage, Own::ParentCommandLine]
        .into_iter()
        .for_each(|own| own.values(record, each));
}

/// The fields of one record. Each is worked out when a rule first asks for it.
#[derive(Default)]
pub struct Values {
    text: Vec<u8>,
    /// The same, with ASCII's letters in lower case.
    lower: Vec<u8>,
    /// Each value's place in those two.
    items: Vec<Range<usize>>,
    /// For each slot, the record that it was last worked out for, and its items.
    slots: Vec<(u64, Range<usize>)>,
    record: u64,
}

impl Values {
    #[inline]
    pub fn start_record(&mut self, operands: &[Operand]) {
        self.record += 1;
        self.slots.resize(operands.len(), (0, 0..0));
        self.text.clear();
        self.lower.clear();
        self.items.clear();
    }

    #[inline]
    fn fill(&mut self, slot: Slot, operands: &[Operand], record: &Record<'_>) -> Range<usize> {
        if self.slots[slot].0 != self.record {
            let first = self.items.len();
            record.values(&operands[slot], &mut |value| {
                let start = self.text.len();
                value.write(&mut self.text);
                self.items.push(start..self.text.len());
            });
            self.lower.extend(self.text[self.lower.len()..].iter().map(u8::to_ascii_lowercase));
            self.slots[slot] = (self.record, first..self.items.len());
        }
        self.slots[slot].1.clone()
    }

    /// Each item as it is, and in lower case.
    #[inline]
    fn items(&self, items: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.items[items].iter().map(|item| (&self.text[item.clone()], &self.lower[item.clone()]))
    }

    #[inline]
    pub fn of(
        &mut self,
        slot: Slot,
        operands: &[Operand],
        record: &Record<'_>,
    ) -> impl Iterator<Item = (&[u8], &[u8])> + use<'_> {
        let items = self.fill(slot, operands, record);
        self.items(items)
    }

    pub fn pass(&mut self, test: &Test, operands: &[Operand], record: &Record<'_>) -> bool {
        let items = self.fill(test.slot, operands, record);
        match &test.check {
            Check::Exists => !items.is_empty(),
            Check::AnyOf(patterns) => self
                .items(items)
                .any(|(text, lower)| patterns.iter().any(|pattern| pattern.matches(text, lower))),
            &Check::Reference { other, place, is_cased } => {
                let others = self.fill(other, operands, record);
                let form = |(text, lower)| if is_cased { text } else { lower };
                let holds =
                    |text| self.items(others.clone()).any(|other| place.finds(form(other), text));
                self.items(items).map(form).any(holds)
            }
        }
    }
}
