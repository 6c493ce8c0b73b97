//! `hkctl log`

use std::io::IsTerminal;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hk_event::schema::Schema;
use hk_event::search::{RedactArgs, Redactor};
use hk_event::text::{self, Style};
use hk_event::{Event, Kind, ThreadPool, audit, json, parallel};

use crate::exit::{self, Outcome};
use crate::input::{Input, Item, Position};

const MIN_PAGE_EVENTS: usize = 64;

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
    let printer = Printer {
        format: args.format,
        style: style(args.color),
        names_host: args.input.source.hosts()?.len() > 1,
        redactor: Arc::new(args.redaction.redactor(false)?),
        is_terminal: std::io::stdout().is_terminal(),
    };
    // One core decodes and this thread sorts, so two cores leave none to format on. Moving an event
    // to another core costs half as much as printing it. auditd's format numbers its events, so one
    // thread must see them all.
    let threads = match parallel::cores() {
        ..=2 => 0,
        _ if args.format == Format::Audit => 1,
        cores => cores - 1,
    };
    let workers = ThreadPool::new(threads, || printer.clone().worker());
    let mut output = Output { workers, spare: Page::default(), incomplete: 0, doubtful: 0 };
    let outcome = args.input.read(&args.position, None, |item| match item {
        Item::Selected(events) => output.add(events),
        Item::Background(_) => Ok(()),
        Item::CaughtUp => output.flush(),
    });
    let outcome = output.flush().and(outcome);
    for (count, fault) in
        [(output.incomplete, "cut short or left out"), (output.doubtful, "unverified or in doubt")]
    {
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

/// A batch of events, and the text that a worker makes of them.
#[derive(Default)]
struct Page {
    events: Vec<Event>,
    text: Vec<u8>,
    /// Raw output cannot mark a record as incomplete or untrusted, so these two count them.
    incomplete: u64,
    doubtful: u64,
}

struct Output {
    workers: ThreadPool<Page>,
    spare: Page,
    incomplete: u64,
    doubtful: u64,
}

impl Output {
    fn add(&mut self, events: Vec<Event>) -> Result<()> {
        // A search with few matches prints each at once.
        let is_sparse = events.len() < MIN_PAGE_EVENTS;
        let page = Page { events, ..std::mem::take(&mut self.spare) };
        self.workers.give(page).map_or(Ok(()), |oldest| self.print(oldest))?;
        if is_sparse { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        while let Some(page) = self.workers.take() {
            self.print(page)?;
        }
        Ok(())
    }

    fn print(&mut self, Page { mut text, incomplete, doubtful, .. }: Page) -> Result<()> {
        (self.incomplete, self.doubtful) = (self.incomplete + incomplete, self.doubtful + doubtful);
        exit::print(&text)?;
        text.clear();
        self.spare.text = text;
        Ok(())
    }
}

#[derive(Clone)]
struct Printer {
    format: Format,
    style: Style,
    names_host: bool,
    redactor: Arc<Redactor>,
    is_terminal: bool,
}

impl Printer {
    fn worker(self) -> impl FnMut(&mut Page) {
        let (mut json, mut audit) = (json::Writer::default(), audit::Writer::new(self.names_host));
        move |page| {
            Event::prefetch(&page.events);
            for event in &mut std::mem::take(&mut page.events) {
                self.redactor.apply(event);
                let out = &mut page.text;
                match self.format {
                    Format::Text if self.names_host => {
                        text::write_with_host(event, self.style, out)
                    }
                    Format::Text => text::write(event, self.style, out),
                    Format::Json => json.write(event, out),
                    Format::Ecs => Schema::Ecs.write(event, out),
                    Format::Ocsf => Schema::Ocsf.write(event, out),
                    Format::Audit => audit.write(event, out),
                    Format::Raw => self.raw(event, page),
                }
            }
        }
    }

    fn raw(&self, event: &Event, page: &mut Page) {
        let message = event.message.as_deref().unwrap_or_default();
        let is_whole = !event.truncated && event.message.is_some();
        page.incomplete += u64::from(!is_whole);
        page.doubtful += u64::from(!event.verified || event.in_doubt);
        if self.is_terminal {
            // Escape the bytes, since a terminal would act on control characters.
            let lines: Vec<_> = message.split(|&byte| byte == b'\n').map(text::escaped).collect();
            page.text.extend(lines.join("\n").bytes());
        } else {
            page.text.extend_from_slice(message);
        }
        let is_datagram = event.file.as_ref().is_none_or(|file| !file.is_regular());
        if (is_datagram || !is_whole) && !message.ends_with(b"\n") {
            page.text.push(b'\n');
        }
    }
}
