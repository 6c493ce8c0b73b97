//! `hkctl log`

use std::io::IsTerminal;

use anyhow::{Result, ensure};
use hk_event::schema::Schema;
use hk_event::search::{RedactArgs, Redactor};
use hk_event::text::{self, Style};
use hk_event::{Event, Kind, json};

use crate::exit::{self, Outcome};
use crate::input::{Input, Item, Position};

/// As much as a pipe holds.
const BUFFER_BYTES: usize = 64 * 1024;

const EXAMPLES: &str = "\
Examples:
  hkctl log --disk log.img --admin admin --since '10 min ago' --path /etc/shadow
  hkctl log --host web:4242 --admin admin --follow --kind auth
  hkctl log --disk log.img --admin admin --path /var/log/auth.log --format raw > auth.log
  hkctl log --archive logs --admin admin --format json | jq -r .exe
  hkctl log --archive logs --admin admin --audit-rules audit.rules --format audit | aureport -k";

/// Prints records in the order in which they happened
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    position: Position,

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
    /// The same in the Elastic Common Schema
    Ecs,
    /// The same in the Open Cybersecurity Schema Framework
    Ocsf,
    /// auditd's log, for ausearch, aureport and Laurel
    Audit,
    /// Only applications' log lines, as their own bytes
    Raw,
}

pub fn run(mut args: Args) -> Result<Outcome> {
    if args.format == Format::Raw {
        let kinds = &mut args.input.filter.kind;
        ensure!(kinds.iter().all(|&kind| kind == Kind::App), "only the kind app has raw bytes");
        *kinds = vec![Kind::App];
    }
    let mut printer = Printer {
        format: args.format,
        style: style(args.color),
        redactor: args.redaction.redactor(false)?,
        audit: hk_event::audit::Writer::default(),
        buffer: Vec::new(),
        is_terminal: std::io::stdout().is_terminal(),
        incomplete: 0,
        doubtful: 0,
    };
    let outcome = args.input.read(&args.position, None, |item| match item {
        Item::Selected(mut event) => printer.print(&mut event),
        Item::Background(_) => Ok(()),
        Item::CaughtUp => printer.flush(),
    });
    let outcome = printer.flush().and(outcome);
    for (count, fault) in [
        (printer.incomplete, "cut short or left out"),
        (printer.doubtful, "unverified or in doubt"),
    ] {
        if count > 0 {
            eprintln!("hkctl: writes that are {fault}: {count}; --format text marks them");
        }
    }
    outcome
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
    is_terminal: bool,
    /// Raw bytes have no place for a mark, so such records are counted.
    incomplete: u64,
    doubtful: u64,
}

impl Printer {
    fn print(&mut self, event: &mut Event) -> Result<()> {
        self.redactor.apply(event);
        match self.format {
            Format::Text => text::write(event, self.style, &mut self.buffer),
            Format::Json => json::write(event, &mut self.buffer),
            Format::Ecs => Schema::Ecs.write(event, &mut self.buffer),
            Format::Ocsf => Schema::Ocsf.write(event, &mut self.buffer),
            Format::Audit => self.audit.write(event, &mut self.buffer),
            Format::Raw => self.raw(event),
        }
        if self.buffer.len() < BUFFER_BYTES { Ok(()) } else { self.flush() }
    }

    fn raw(&mut self, event: &Event) {
        let message = event.message.as_deref().unwrap_or_default();
        let is_whole = !event.truncated && event.message.is_some();
        self.incomplete += u64::from(!is_whole);
        self.doubtful += u64::from(!event.verified || event.in_doubt);
        if self.is_terminal {
            // A terminal would act on what the host wrote.
            let lines: Vec<_> = message.split(|&byte| byte == b'\n').map(text::escaped).collect();
            self.buffer.extend(lines.join("\n").bytes());
        } else {
            self.buffer.extend_from_slice(message);
        }
        let is_datagram = event.file.as_ref().is_none_or(|file| !file.is_regular());
        if (is_datagram || !is_whole) && !message.ends_with(b"\n") {
            self.buffer.push(b'\n');
        }
    }

    fn flush(&mut self) -> Result<()> {
        let printed = exit::print(&self.buffer);
        self.buffer.clear();
        printed
    }
}
