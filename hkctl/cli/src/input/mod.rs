//! Gives a command the filtered events of a source, and says what verification found.

mod follow;
mod search;
mod selector;

use std::path::PathBuf;

use anyhow::Result;
use hk_event::decode::{Sieve, Tail};
use hk_event::search::{FilterArgs, RedactArgs};
use hk_event::{Cursor, Event};
use hk_evidence::{Absence, Fault, Reader};

pub use self::search::Order;
use self::selector::Selector;
pub use self::selector::load_rules;
use crate::exit::Outcome;
use crate::source::SourceArgs;

#[derive(Clone, clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub source: SourceArgs,

    /// Read every block of an archive, whatever its index says
    #[arg(long, help_heading = "Source")]
    no_index: bool,

    #[command(flatten)]
    pub filter: FilterArgs,

    /// Keep the calls that these rules of auditd's select, and give them the rules' keys
    #[arg(long, value_name = "FILE|DIR", help_heading = "Audit rules")]
    audit_rules: Option<PathBuf>,

    /// Keep the records that no rule selects too
    #[arg(long, requires = "audit_rules", help_heading = "Audit rules")]
    tag_only: bool,
}

/// The flags that read in the store's order.
#[derive(clap::Args)]
pub struct Position {
    /// Go on with records as the host stores them, in the store's order
    #[arg(long, short)]
    pub follow: bool,

    /// Start behind the record with this `cursor`, in the store's order
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
}

/// What a reader is given.
pub enum Item {
    Selected(Vec<Event>),
    /// The filters leave them out, but they may say who started whom.
    Background(Vec<Event>),
    /// A follower has no more for now.
    CaughtUp,
}

/// What a command needs besides the selected records, to know each process and its parents.
#[derive(Clone)]
pub struct Background {
    /// Also from before `--since`.
    pub from_start: bool,
    /// Calls that this turns down are of no use to the command, even if they are selected.
    pub wanted: Sieve,
}

impl Input {
    /// Gives `each` the selected events.
    pub fn for_each(
        &self,
        order: Order,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<Outcome> {
        self.search(order, None, &mut |item| match item {
            Item::Selected(events) => events.into_iter().try_for_each(&mut each),
            _ => Ok(()),
        })
    }

    /// The same, with each event masked first.
    pub fn for_each_redacted(
        &self,
        order: Order,
        redaction: &RedactArgs,
        mut each: impl FnMut(&Event) -> Result<()>,
    ) -> Result<Outcome> {
        let redactor = redaction.redactor(false)?;
        self.search(order, None, &mut |item| {
            let Item::Selected(mut events) = item else { return Ok(()) };
            events.iter_mut().try_for_each(|event| {
                redactor.apply(event);
                each(event)
            })
        })
    }

    /// In the order that `position` asks for.
    pub fn read(
        &self,
        position: &Position,
        background: Option<Background>,
        mut each: impl FnMut(Item) -> Result<()>,
    ) -> Result<Outcome> {
        match (position.follow, position.after) {
            (true, after) => self.follow(after, &mut each),
            (false, None) => self.search(Order::Time, background, &mut each),
            (false, after) => {
                let (mut selector, log) = (Selector::new(self)?, self.source.open()?);
                let reader = Tail::new(log, after, false)
                    .finish(|event| selector.sort(vec![event], &mut each))?;
                Ok(Findings::of(&reader).tell(None))
            }
        }
    }

    /// Runs a command that is about one host for each host in turn.
    pub fn for_each_host(&self, mut run: impl FnMut(&Self) -> Result<Outcome>) -> Result<Outcome> {
        self.source.for_each_host(|source| run(&Self { source: source.clone(), ..self.clone() }))
    }

    /// Whether audit rules decide which calls matter, and whether they leave the others out.
    pub fn audit_rules(&self) -> (bool, bool) {
        (self.audit_rules.is_some(), self.audit_rules.is_some() && !self.tag_only)
    }
}

/// What a reader had to leave out.
struct Findings {
    lines: Vec<String>,
    has_faults: bool,
}

impl Findings {
    fn new(absences: &[Absence], locked: u64, faults: &[Fault]) -> Self {
        let absences = absences.iter().map(ToString::to_string);
        let locked = (locked > 0)
            .then(|| format!("this key cannot open {locked} segments, whose records are left out"));
        let failures = faults.iter().map(|fault| format!("verification failed: {fault}"));
        let lines = absences.chain(locked).chain(failures).collect();
        Self { lines, has_faults: !faults.is_empty() }
    }

    fn of(reader: &Reader) -> Self {
        Self::new(reader.absences(), reader.locked(), &reader.faults())
    }

    fn tell(&self, host: Option<&str>) -> Outcome {
        self.lines.iter().for_each(|line| crate::exit::warn(host, line));
        if self.has_faults { Outcome::Unverified } else { Outcome::Success }
    }
}
