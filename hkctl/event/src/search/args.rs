//! The flags that select records.

use std::ops::RangeInclusive;

use clap::builder::{OsStringValueParser, PossibleValuesParser, TypedValueParser};
use regex::bytes::Regex;

use crate::search::patterns::{
    AddressPattern, CallPattern, DigestPattern, PathPattern, ResultPattern, UserPattern, event_name,
};
use crate::search::{Condition, Period};
use crate::{Kind, Name};

#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct TimeRange {
    /// From this time: "10 min ago", yesterday, 14:30, "2026-03-01 14:30 UTC". Local unless it
    /// names a zone
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Filters")]
    pub since: Option<Period>,

    /// Up to and including this time; a date alone includes its whole day
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, help_heading = "Filters")]
    pub until: Option<Period>,
}

impl TimeRange {
    /// The range in Unix nanoseconds.
    pub fn nanos(&self) -> RangeInclusive<i64> {
        self.since.map_or(i64::MIN, |since| since.first)
            ..=self.until.map_or(i64::MAX, |until| until.last)
    }
}

/// A record must pass every flag, and one value of a flag that is repeated.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Filters")]
pub struct FilterArgs {
    #[command(flatten)]
    pub time: TimeRange,

    /// In this boot, counted from 1
    #[arg(long, value_name = "N", value_delimiter = ',')]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub boot: Vec<u64>,

    /// Of this kind
    #[arg(long, value_delimiter = ',', ignore_case = true, value_parser = kinds())]
    pub kind: Vec<Kind>,

    /// With this event name, such as connect or boot
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = event_name)]
    pub event: Vec<Name>,

    /// Of this process
    #[arg(long, value_delimiter = ',')]
    pub pid: Vec<u32>,

    /// Of this process or any of its descendants
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pub subtree: Vec<u32>,

    /// In this login session
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub session: Vec<u32>,

    /// By this user: a name, or a real or effective id
    #[arg(long, alias = "uid", value_delimiter = ',')]
    pub user: Vec<UserPattern>,

    /// By whoever logged in as this user, whatever they became afterwards
    #[arg(long, alias = "auid", value_name = "USER", value_delimiter = ',')]
    pub login_user: Vec<UserPattern>,

    /// By this executable, in any form that --path takes
    #[arg(long, value_name = "PATH", value_parser = paths())]
    pub exe: Vec<PathPattern>,

    /// By a process with this name
    #[arg(long, value_name = "NAME")]
    pub comm: Vec<String>,

    /// This system call or io_uring operation; * is a wildcard
    #[arg(long, alias = "call", value_name = "NAME", value_delimiter = ',')]
    pub syscall: Vec<CallPattern>,

    /// With this result: success, failure, an error such as EACCES, or a number
    #[arg(long, value_delimiter = ',', allow_hyphen_values = true)]
    pub result: Vec<ResultPattern>,

    /// On this file or anything below this folder; a bare name or a * pattern works too
    #[arg(long, value_parser = paths())]
    pub path: Vec<PathPattern>,

    /// To or from this ADDRESS, ADDRESS:PORT, :PORT or NETWORK/BITS
    #[arg(long, value_delimiter = ',')]
    pub address: Vec<AddressPattern>,

    /// With this SHA-256, or one that starts so: of a program, a library, a module or a boot's part
    #[arg(long, alias = "hash", value_name = "HASH", value_delimiter = ',')]
    pub sha256: Vec<DigestPattern>,

    /// In a container that has this name, or whose id starts so
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    pub container: Vec<String>,

    /// Tagged with this key by an audit rule
    #[arg(long, short = 'k', value_delimiter = ',')]
    pub key: Vec<String>,

    /// With this text in a path, a command line, a message, a name or a hash, in either case
    #[arg(long, alias = "grep", allow_hyphen_values = true, value_parser = literal)]
    pub text: Vec<Regex>,

    /// The same, with a regular expression
    #[arg(long, value_name = "PATTERN", allow_hyphen_values = true)]
    pub regex: Vec<Regex>,

    /// For which this holds, such as "syscall = execve and (uid = 0 or not exe = '/usr/*')"
    #[arg(long = "where", value_name = "EXPRESSION")]
    pub conditions: Vec<Condition>,
}

fn kinds() -> impl TypedValueParser<Value = Kind> {
    PossibleValuesParser::new(Kind::ALL.iter().map(|kind| kind.name()))
        .try_map(|name| Kind::from_name(&name.to_lowercase()).ok_or("not a kind"))
}

/// Parses a path from raw bytes, since a host's paths need not be UTF-8.
fn paths() -> impl TypedValueParser<Value = PathPattern> {
    OsStringValueParser::new().try_map(|typed| PathPattern::new(typed.as_encoded_bytes()))
}

fn literal(text: &str) -> Result<Regex, regex::Error> {
    Regex::new(&format!("(?i){}", regex::escape(text)))
}
