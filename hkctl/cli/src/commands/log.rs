//! `hkctl log`

use std::io::IsTerminal;

use anyhow::Result;
use hk_event::search::{RedactArgs, Redactor};
use hk_event::text::{self, Style};
use hk_event::{Cursor, Event, json};

use crate::exit::{self, Outcome};
use crate::input::{Followed, Input};

/// As much as a pipe holds.
const BUFFER_BYTES: usize = 64 * 1024;

const EXAMPLES: &str = "\
Examples:
  hkctl log --disk log.img --admin admin --since '10 min ago' --path /etc/shadow
  hkctl log --host web:4242 --admin admin --follow --kind auth
  hkctl log --archive logs --admin admin --format json | jq -r .exe
  hkctl log --archive logs --admin admin --audit-rules audit.rules --format audit | aureport -k";

/// Prints records in the order in which they happened
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Go on printing records as the host stores them, in the store's order
    #[arg(long, short)]
    follow: bool,

    /// Print what was stored after the record with this `cursor`, in the store's order
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,

    /// When to colour text
    #[arg(long, alias = "colour", value_name = "WHEN", default_value = "auto")]
    color: clap::ColorChoice,

    #[command(flatten)]
    input: Input,

    #[command(flatten)]
    redaction: RedactArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// One line a record, for people
    Text,
    /// One JSON object a line
    Json,
    /// auditd's log, for ausearch, aureport and Laurel
    Audit,
}

pub fn run(args: Args) -> Result<Outcome> {
    let mut printer = Printer {
        format: args.format,
        style: style(args.color),
        redactor: args.redaction.redactor(false)?,
        audit: hk_event::audit::Writer::default(),
        buffer: Vec::new(),
    };
    let outcome = match (args.follow, args.after) {
        (true, after) => args.input.follow(after, |followed| match followed {
            Followed::Event(event) => printer.print(event),
            Followed::CaughtUp => printer.flush(),
        }),
        (false, Some(after)) => args.input.for_each_after(after, |mut e| printer.print(&mut e)),
        (false, None) => args.input.for_each(|mut event| printer.print(&mut event)),
    };
    printer.flush().and(outcome)
}

fn style(color: clap::ColorChoice) -> Style {
    let declined = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty())
        || std::env::var_os("TERM").is_some_and(|terminal| terminal == "dumb");
    match (color, std::io::stdout().is_terminal()) {
        (clap::ColorChoice::Always, _) => Style::Coloured,
        (clap::ColorChoice::Auto, true) if !declined => Style::Coloured,
        (_, true) => Style::Aligned,
        (_, false) => Style::Plain,
    }
}

struct Printer {
    format: Format,
    style: Style,
    redactor: Redactor,
    audit: hk_event::audit::Writer,
    buffer: Vec<u8>,
}

impl Printer {
    fn print(&mut self, event: &mut Event) -> Result<()> {
        self.redactor.apply(event);
        match self.format {
            Format::Text => text::write(event, self.style, &mut self.buffer),
            Format::Json => json::write(event, &mut self.buffer),
            Format::Audit => self.audit.write(event, &mut self.buffer),
        }
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }

    fn flush(&mut self) -> Result<()> {
        let printed = exit::print(&self.buffer);
        self.buffer.clear();
        printed
    }
}
