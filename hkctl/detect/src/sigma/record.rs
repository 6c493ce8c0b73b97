//! What a rule is tried on: an event as one log source shows it, and the values of its fields.

use std::net::SocketAddr;

use hk_event::search::{Selector, succeeded};
use hk_event::{Abi, Alarm, Event, Field, Name, Side, ValueRef, Visitor, audit};

use crate::sigma::auditd::Line;
use crate::sigma::operand::{AuditField, Operand, SigmaField};
use crate::sigma::programs::{Program, Programs, Run};
use crate::sigma::source::Source;

/// An event as one log source shows it.
pub struct Record<'a> {
    pub source: Source,
    pub event: &'a Event,
    /// Which of the event's two files it is about.
    pub side: Side,
    /// The host's processes, with this event taken in already.
    pub programs: &'a Programs,
}

impl Record<'_> {
    fn program(&self) -> Option<&Program> {
        self.programs.get(self.event.pid()?)
    }

    /// A connection's source and destination.
    fn ends(&self) -> [Option<SocketAddr>; 2] {
        let Some(socket) = &self.event.socket else { return [None; 2] };
        let is_incoming = self.event.name == Name::Accept;
        if is_incoming { [socket.remote, socket.local] } else { [socket.local, socket.remote] }
    }

    /// Shows `each` the values of a field.
    pub fn values(&self, operand: &Operand, each: &mut dyn FnMut(ValueRef<'_>)) {
        match (operand, self.source) {
            (Operand::Sigma(SigmaField::Keywords), Source::Audit(line)) => {
                line.keywords(self, each)
            }
            (Operand::Sigma(own), _) => own.values(self, each),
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

impl SigmaField {
    /// A field can have several values, such as a path as it was named and as it was resolved.
    fn values(self, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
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

/// Where a keyword is looked for: in a line's text, and in every field of anything else.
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
        return SigmaField::Message.values(record, each);
    }
    record.event.visit(&mut Every(each));
    [
        SigmaField::Image,
        SigmaField::CommandLine,
        SigmaField::ParentImage,
        SigmaField::ParentCommandLine,
    ]
    .into_iter()
    .for_each(|own| own.values(record, each));
}

impl Line {
    /// Where a keyword is looked for.
    fn keywords(self, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
        let fields: &[_] = match self {
            Self::Syscall | Self::WatchedCall => &[],
            Self::Execve => {
                return record.event.get(Field::Argv).into_iter().for_each(each);
            }
            Self::User => {
                return record.event.get(Field::Message).into_iter().for_each(each);
            }
            Self::Path => &[AuditField::Name],
            Self::Cwd => &[AuditField::Cwd],
            Self::Proctitle => &[AuditField::Proctitle, AuditField::Exe, AuditField::Key],
        };
        fields.iter().for_each(|field| field.values(self, record, each));
    }

    fn argument(self, number: u8, event: &Event, each: &mut dyn FnMut(ValueRef<'_>)) {
        let index = usize::from(number);
        if self == Self::Execve {
            event
                .argv
                .iter()
                .filter_map(|argv| argv.get(index))
                .for_each(|a| each(ValueRef::Text(a)));
        } else if let Some(register) = event.call.as_ref().and_then(|call| call.args().get(index)) {
            each(ValueRef::Text(format!("{register:x}").as_bytes()));
        }
    }
}

impl AuditField {
    fn values(self, line: Line, record: &Record<'_>, each: &mut dyn FnMut(ValueRef<'_>)) {
        let event = record.event;
        let word = |word: &'static str| ValueRef::Text(word.as_bytes());
        let process = event.process_after();
        let id = |id: fn(&hk_event::Process) -> Option<u32>| {
            process.map(|process| ValueRef::Number(id(process).unwrap_or(u32::MAX).into()))
        };
        let value = match self {
            Self::Type => line.type_name().or_else(|| audit::user_type(event)).map(word),
            Self::Arch => event
                .call
                .as_ref()
                .map(|c| word(if c.abi == Abi::Arm64 { "aarch64" } else { "arm" })),
            Self::Syscall => event.get(Field::Syscall),
            Self::Success => succeeded(event).map(|yes| word(if yes { "yes" } else { "no" })),
            Self::Result => {
                succeeded(event).map(|yes| word(if yes { "success" } else { "failed" }))
            }
            Self::Exit => event.get(Field::Ret),
            Self::Pid => event.get(Field::Pid),
            Self::Ppid => event.get(Field::Ppid),
            Self::Uid => id(|process| Some(process.uid)),
            Self::Euid => id(|process| Some(process.euid)),
            Self::Gid => id(|process| Some(process.gid)),
            Self::Egid => id(|process| Some(process.egid)),
            Self::Auid => id(|process| process.auid),
            Self::Session => id(|process| process.session),
            Self::Tty => event.get(Field::Tty),
            Self::Comm => process.map(|process| ValueRef::Text(&process.comm)),
            Self::Exe => process.and_then(|process| process.exe_path()).map(ValueRef::Text),
            Self::Key => {
                let keys = event.text(Field::Key).into_iter();
                return keys
                    .flat_map(|keys| keys.split(|&byte| byte == b','))
                    .map(ValueRef::Text)
                    .for_each(each);
            }
            Self::Argc => event.argv.as_ref().map(|argv| ValueRef::Number(argv.len() as u64)),
            Self::Name => return record.side.paths(event).map(ValueRef::Text).for_each(each),
            Self::NameType => Some(word(audit::name_type(event, record.side))),
            Self::Cwd => event.get(Field::Cwd),
            Self::Proctitle => return SigmaField::CommandLine.values(record, each),
            Self::Operation => event.get(Field::Operation),
            Self::Account => event.get(Field::Account),
            Self::Id => event.get(Field::AccountId),
            Self::Address => event.get(Field::Address),
            Self::Terminal => event.get(Field::Terminal),
            Self::Command => event.get(Field::Command),
            Self::Unit => event.get(Field::Service),
        };
        value.into_iter().for_each(each);
    }
}
