//! `hkctl trace`

use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hk_detect::provenance::{Detail, Direction, Inquiry, Reach, Subject, dot, text};
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::{Input, Order};

const EXAMPLES: &str = "\
Examples:
  hkctl trace /tmp/.cache/stolen.tar --disk log.img --admin admin
  hkctl trace 203.0.113.7 --archive logs --admin admin --since yesterday
  hkctl trace 4127 --disk log.img --admin admin --format dot | dot -Tsvg > trace.svg";

/// Shows what led to a file, a process or an address, and what came of it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A path as --path takes it, a pid, or an address as --address takes it
    #[arg(value_name = "PATH|PID|ADDRESS", value_parser = subjects())]
    subject: Subject,

    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Show only what led to it, or only what came of it
    #[arg(long, value_enum, default_value_t = DirectionArg::Both)]
    direction: DirectionArg,

    /// Go at most this many steps from it
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,

    /// Fold nothing, and show all of a server's clients, routine reads and what lies past a login
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// One line a step, in the order in which they happened
    Text,
    /// A graph for Graphviz
    #[value(alias = "graphviz")]
    Dot,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum DirectionArg {
    Both,
    #[value(alias = "back", alias = "causes")]
    Backward,
    #[value(alias = "effects")]
    Forward,
}

/// Parses a subject from raw bytes, since a host's paths need not be UTF-8.
pub fn subjects() -> impl TypedValueParser<Value = Subject> {
    OsStringValueParser::new().try_map(|typed| Subject::new(typed.as_encoded_bytes()))
}

/// Reports a subject that no record mentions. A failed verification keeps its exit code, since the
/// subject may be in the part that could not be read.
pub fn not_found(subject: &Subject, outcome: Outcome) -> Result<Outcome> {
    let cause = format!("no selected record shows {subject} being used");
    if outcome == Outcome::Success {
        bail!(cause);
    }
    eprintln!("hkctl: {cause}");
    Ok(outcome)
}

pub fn run(args: Args) -> Result<Outcome> {
    let reach = Reach {
        detail: if args.all { Detail::All } else { Detail::Relevant },
        direction: match args.direction {
            DirectionArg::Both => Direction::Both,
            DirectionArg::Backward => Direction::Backward,
            DirectionArg::Forward => Direction::Forward,
        },
        depth: args.depth.map(NonZeroUsize::get),
    };
    let mut is_found = false;
    let outcome = args.input.for_each_host(|input| {
        let (mut inquiry, host) = (Inquiry::new(args.subject.clone(), reach), input.source.label());
        let outcome = loop {
            let add = |event: &_| Ok(inquiry.add(event)?);
            let outcome = input.for_each_redacted(Order::Time, &args.redaction, add)?;
            if !inquiry.wants_another_pass() {
                break outcome;
            }
        };
        inquiry.graph().caveats().iter().for_each(|caveat| exit::warn(host, caveat));
        let Some(trace) = inquiry.trace() else { return Ok(outcome) };
        is_found = true;
        // Graphviz takes such a line as a comment.
        host.into_iter().try_for_each(|host| exit::print(format!("# {host}\n")))?;
        exit::print(match args.format {
            Format::Text => text::trace(&trace, &args.subject),
            Format::Dot => dot::trace(&trace),
        })?;
        Ok(outcome)
    })?;
    if is_found { Ok(outcome) } else { not_found(&args.subject, outcome) }
}
