//! Sigma's log sources: which events each one sees, and which fields it has.

use hk_event::search::{is_exec, succeeded};
use hk_event::{Alarm, Change, Event, Field, Kind, Name, Operation, Side};
use hk_settings::text::{fold, suggestion};
use serde_norway::Value;

use crate::sigma::auditd::Line;
use crate::sigma::operand::{AuditField, Operand, SigmaField};

/// One kind of record that a rule can be tried on. An event may make several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    ProcessCreation,
    FileEvent,
    FileChange,
    FileAccess,
    FileDelete,
    FileRename,
    NetworkConnection,
    DnsQuery,
    Lines,
    Login,
    Alarm,
    /// Every event, under its JSON fields.
    Any,
    Audit(Line),
}

impl Source {
    pub const COUNT: usize = Self::Audit(Line::User).number() + 1;

    #[inline]
    pub const fn number(self) -> usize {
        match self {
            Self::ProcessCreation => 0,
            Self::FileEvent => 1,
            Self::FileChange => 2,
            Self::FileAccess => 3,
            Self::FileDelete => 4,
            Self::FileRename => 5,
            Self::NetworkConnection => 6,
            Self::DnsQuery => 7,
            Self::Lines => 8,
            Self::Login => 9,
            Self::Alarm => 10,
            Self::Any => 11,
            Self::Audit(line) => 12 + line as usize,
        }
    }

    /// Whether this source's records have the field.
    pub fn has(self, operand: &Operand) -> bool {
        use SigmaField::*;
        let own = match (self, operand) {
            (Self::Audit(line), operand) => return line.has(operand),
            (_, Operand::Audit(_)) => return false,
            (_, &Operand::Argument(number)) => return self == Self::Any && number < 6,
            (_, Operand::Json(_)) => return true,
            (_, Operand::Sigma(own)) => own,
        };
        let is_of_file = matches!(
            self,
            Self::FileEvent
                | Self::FileChange
                | Self::FileAccess
                | Self::FileDelete
                | Self::FileRename
        );
        match own {
            Hashes => self == Self::ProcessCreation,
            TargetFilename | FileName | FilenameInRoot | Change => is_of_file,
            SourceFilename => self == Self::FileRename || self == Self::FileChange,
            Initiated | Protocol | SourceIp | SourcePort | SourceIsIpv6 | DestinationIp
            | DestinationPort | DestinationIsIpv6 | DestinationHostname => {
                self == Self::NetworkConnection
            }
            QueryName | QueryResults => self == Self::DnsQuery,
            Message | LogName => self == Self::Lines || self == Self::Login,
            Alarm => self == Self::Alarm,
            _ => true,
        }
    }

    /// Shows `each` the records of an event. `is_watched` means that an audit rule selected it.
    #[inline]
    pub fn for_each(event: &Event, is_watched: bool, mut each: impl FnMut(Self, Side)) {
        let mut first = |source| each(source, Side::First);
        first(Self::Any);
        match event.kind {
            Kind::Syscall => Self::for_each_of_call(event, is_watched, each),
            Kind::App => first(Self::Lines),
            Kind::Auth => [Self::Login, Self::Audit(Line::User)].into_iter().for_each(first),
            Kind::Net => match event.name {
                Name::Connect | Name::Send | Name::Accept => first(Self::NetworkConnection),
                Name::Dns => first(Self::DnsQuery),
                _ => {}
            },
            _ if is_exec(event) => first(Self::ProcessCreation),
            _ if Alarm::of(event).is_some() => first(Self::Alarm),
            _ => {}
        }
    }

    #[inline]
    fn for_each_of_call(event: &Event, mut is_watched: bool, mut each: impl FnMut(Self, Side)) {
        let operation = event.operation();
        if operation == Some(Operation::Open) {
            each(Self::FileAccess, Side::First);
        } else if operation == Some(Operation::Exec) && succeeded(event) == Some(true) {
            each(Self::ProcessCreation, Side::First);
            is_watched = true;
        }
        for (side, change) in event.changes().filter(|_| operation.is_some_and(concerns_files)) {
            is_watched = true;
            each(Self::FileChange, side);
            match change {
                Change::Made if matches!(event.call_name(), Some("mkdir" | "mkdirat")) => {}
                Change::Made | Change::Linked => each(Self::FileEvent, side),
                Change::MovedIn => [Self::FileEvent, Self::FileRename]
                    .into_iter()
                    .for_each(|source| each(source, side)),
                Change::Deleted => each(Self::FileDelete, side),
                _ => {}
            }
        }
        is_watched |= event.field(Field::Key).is_some();
        Line::for_each(event, is_watched, |line, side| each(Self::Audit(line), side));
    }
}

/// Whether the sources of files and programs see such calls. They leave out each read and write,
/// since the open before it says as much.
pub fn concerns_files(operation: Operation) -> bool {
    use Operation::*;
    !matches!(operation, Read | Write | Copy | Map | Fork | Exit)
}

/// A rule's `logsource`.
#[derive(Clone, Debug)]
pub struct LogSource {
    pub sources: Vec<Source>,
    /// The application whose lines it is limited to.
    pub service: Option<String>,
}

const CATEGORIES: [(&str, Source); 11] = [
    ("process_creation", Source::ProcessCreation),
    ("file_event", Source::FileEvent),
    ("file_create", Source::FileEvent),
    ("file_change", Source::FileChange),
    ("file_access", Source::FileAccess),
    ("file_delete", Source::FileDelete),
    ("file_rename", Source::FileRename),
    ("network_connection", Source::NetworkConnection),
    ("dns_query", Source::DnsQuery),
    ("authentication", Source::Login),
    ("alarm", Source::Alarm),
];

impl LogSource {
    pub fn new(logsource: &Value) -> Result<Self, String> {
        let [product, category, service] =
            ["product", "category", "service"].map(|key| logsource[key].as_str().map(fold));
        if let Some(product) = product.filter(|product| product != "linux") {
            return Err(format!("it is for {product:?}, not for Linux"));
        }
        let sources = match (category, service.as_deref()) {
            (Some(category), _) => match CATEGORIES.iter().find(|(name, _)| *name == category) {
                Some(&(_, source)) => vec![source],
                None => {
                    let hint = suggestion(&category, CATEGORIES.map(|(name, _)| name));
                    return Err(format!("no record has the category {category:?}{hint}"));
                }
            },
            (None, Some("hitchhiker")) => vec![Source::Any],
            (None, Some("auditd")) => Line::ALL.map(Source::Audit).into(),
            (None, Some("auth")) => vec![Source::Lines, Source::Login],
            (None, None | Some("syslog")) => vec![Source::Lines],
            (None, Some(_)) => {
                let service = logsource["service"].as_str().map(String::from);
                return Ok(Self { sources: vec![Source::Lines], service });
            }
        };
        Ok(Self { sources, service: None })
    }

    /// The log source of a filter that names none.
    pub fn all_but_auditd() -> Self {
        let sources =
            CATEGORIES.iter().map(|&(_, source)| source).chain([Source::Lines, Source::Any]);
        Self { sources: sources.collect(), service: None }
    }

    /// The field of this name. It is an error if no record has it, since such a rule could never
    /// fire.
    pub fn operand(&self, name: &str) -> Result<Operand, String> {
        let has = |operand: &Operand| self.sources.iter().any(|source| source.has(operand));
        let found = |name: &str| {
            let number = name.strip_prefix('a').and_then(|number| number.parse().ok());
            let readings = [
                SigmaField::from_name(name).map(Operand::Sigma),
                AuditField::named(name).map(Operand::Audit),
                number.map(Operand::Argument),
                name.parse().ok().map(Operand::Json),
            ];
            readings.into_iter().flatten().find(has)
        };
        found(name).ok_or_else(|| {
            let known = SigmaField::ALL.iter().map(|own| own.name());
            let known = known.chain(AuditField::ALL.iter().map(|field| field.name()));
            let known = known.chain(Field::ALL.iter().map(|field| field.name()));
            let hint = suggestion(name, known.filter(|name| found(name).is_some()));
            format!("its log source has no field {name:?}{hint}")
        })
    }
}
