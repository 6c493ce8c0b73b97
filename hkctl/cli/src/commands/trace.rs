//! `hkctl trace`

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use hk_detect::provenance::{Builder, Detail, Subject, Trace, dot, text};
use hk_event::search::RedactArgs;

use crate::exit::{self, Outcome};
use crate::input::Input;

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

    /// Show routine reads and every log line too, and go on past a login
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

/// A host's paths need not be UTF-8.
pub fn subjects() -> impl TypedValueParser<Value = Subject> {
    OsStringValueParser::new().try_map(|typed| Subject::new(typed.as_encoded_bytes()))
}

/// If evidence failed, that is the news: the subject may lie in what could not be read.
pub fn not_found(subject: &Subject, outcome: Outcome) -> Result<Outcome> {
    let cause = format!("no selected record shows {subject} being used");
    if outcome == Outcome::Success {
        bail!(cause);
    }
    eprintln!("hkctl: {cause}");
    Ok(outcome)
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut builder = Builder::default();
    let outcome = args.input.for_each_redacted(&args.redaction, |event| Ok(builder.add(event)?))?;
    let graph = builder.finish();
    graph.caveats().iter().for_each(|caveat| eprintln!("hkctl: {caveat}"));
    let detail = if args.all { Detail::All } else { Detail::Relevant };
    let Some(trace) = Trace::new(&graph, &args.subject, detail) else {
        return not_found(&args.subject, outcome);
    };
    exit::print(match args.format {
        Format::Text => text::trace(&trace, &args.subject),
        Format::Dot => dot::trace(&trace),
    })?;
    Ok(outcome)
}
