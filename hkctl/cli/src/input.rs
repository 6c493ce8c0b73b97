//! Gives a command the filtered events of a source, and says what verification found.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hk_event::audit::Rules;
use hk_event::decode::{Scope, Sieve, Tail, in_time_order};
use hk_event::search::{Filter, FilterArgs, RedactArgs, TimeRange};
use hk_event::text::escaped;
use hk_event::{Cursor, Event, Operation};
use hk_evidence::{Log, Reader};
use hk_fleet::remote::is_outage;
use hk_settings::text::suggestion;

use crate::exit::Outcome;
use crate::source::SourceArgs;

const POLL: Duration = Duration::from_millis(250);
const RETRY: Duration = Duration::from_secs(1);
const MAX_USERS: usize = 65_536;
/// Of audit rules. Every call is tried against each one.
const MAX_RULES: usize = 10_000;

#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub source: SourceArgs,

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
#[allow(clippy::large_enum_variant, reason = "nearly all are events")]
pub enum Item {
    Selected(Event),
    /// The filters leave it out, but it may say who started whom.
    Background(Event),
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
    /// In the order in which they happened.
    pub fn for_each(&self, mut each: impl FnMut(Event) -> Result<()>) -> Result<Outcome> {
        self.in_time_order(None, &mut |item| match item {
            Item::Selected(event) => each(event),
            _ => Ok(()),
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
            (false, None) => self.in_time_order(background, &mut each),
            (false, after) => {
                let mut selector = self.selector()?;
                let tail = Tail::new(self.source.open()?, after, false);
                Ok(conclude(&tail.finish(|event| each(selector.sort(event)))?))
            }
        }
    }

    pub fn in_time_order(
        &self,
        background: Option<Background>,
        each: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Outcome> {
        let mut selector = self.selector()?;
        let filter = selector.filter.clone();
        let is_selected_late = background.is_some() || filter.needs_order();
        let (scope, mut is_empty) = (scope(filter, background), true);
        let mut each = |item: Item| {
            is_empty &= !matches!(item, Item::Selected(_));
            each(item)
        };
        let log = self.source.open()?;
        let reader = if is_selected_late {
            in_time_order(log, &scope, &mut |_| true, &mut |event| each(selector.sort(event)))?
        } else {
            let mut each = |event| each(Item::Selected(event));
            in_time_order(log, &scope, &mut |event| selector.keeps(event), &mut each)?
        };
        let outcome = conclude(&reader);
        drop(reader);
        if is_empty && outcome == Outcome::Success {
            self.check_users(&selector.filter)?;
        }
        Ok(outcome)
    }

    /// A user's name can be checked only against the log.
    fn check_users(&self, filter: &Filter) -> Result<()> {
        if filter.user_names().next().is_none() {
            return Ok(());
        }
        let mut known = BTreeSet::new();
        let mut learn = |event: &mut Event| {
            let Some(process) = event.process.as_ref().filter(|_| known.len() < MAX_USERS) else {
                return false;
            };
            let names = [&process.user, &process.host_user, &process.login_user];
            known.extend(names.into_iter().flatten().cloned());
            false
        };
        let only_time = FilterArgs { time: self.filter.time.clone(), ..FilterArgs::default() };
        let scope = scope(Filter::new(only_time), None);
        in_time_order(self.source.open()?, &scope, &mut learn, &mut |_| Ok(()))?;
        let Some(name) = filter.user_names().find(|name| !known.contains(name.as_bytes())) else {
            return Ok(());
        };
        let known: Vec<_> = known.iter().map(|name| escaped(name)).collect();
        let hint = suggestion(name, known.iter().map(String::as_str));
        let TimeRange { since, until } = self.filter.time;
        ensure!(since.or(until).is_some(), "no record of this log has the user {name:?}{hint}");
        eprintln!("hkctl: no record of that time has the user {name:?}{hint}");
        Ok(())
    }

    /// The same, with each event masked first.
    pub fn for_each_redacted(
        &self,
        redaction: &RedactArgs,
        mut each: impl FnMut(&Event) -> Result<()>,
    ) -> Result<Outcome> {
        let redactor = redaction.redactor(false)?;
        self.for_each(|mut event| {
            redactor.apply(&mut event);
            each(&event)
        })
    }

    /// In the store's order, without end. Damage is named and stepped over, and a host that goes
    /// down is waited for.
    fn follow(
        &self,
        mut after: Option<Cursor>,
        each: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Outcome> {
        let mut selector = self.selector()?;
        // A host that has no connection to spare hangs up, even on the first try.
        let log = self.source.open().or_else(|error| self.wait_for_host(error, each))?;
        let mut tail = Tail::new(log, after, true);
        let mut said = Vec::new();
        loop {
            let polled = tail.poll(|event| {
                after = Some(event.cursor);
                each(selector.sort(event))
            });
            each(Item::CaughtUp)?;
            if let Err(error) = polled {
                tail = Tail::new(self.wait_for_host(error, each)?, after, true);
            }
            for finding in findings(tail.reader()) {
                if !said.contains(&finding) {
                    eprintln!("hkctl: {finding}");
                    said.push(finding);
                }
            }
            std::thread::sleep(POLL);
        }
    }

    /// Passes on any error but an outage.
    fn wait_for_host(
        &self,
        error: anyhow::Error,
        each: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Log> {
        if !is_outage(&error) {
            return Err(error);
        }
        eprintln!("hkctl: {error:#}; waiting for the host");
        loop {
            std::thread::sleep(RETRY);
            each(Item::CaughtUp)?;
            match self.source.open() {
                Err(error) if is_outage(&error) => {}
                opened => return opened.inspect(|_| eprintln!("hkctl: the host is back")),
            }
        }
    }

    /// Whether audit rules decide which calls matter, and whether they leave the others out.
    pub fn audit_rules(&self) -> (bool, bool) {
        (self.audit_rules.is_some(), self.audit_rules.is_some() && !self.tag_only)
    }

    fn selector(&self) -> Result<Selector> {
        let rules = self.audit_rules.as_deref().map(load_rules).transpose()?;
        Ok(Selector { filter: Filter::new(self.filter.clone()), rules, tag_only: self.tag_only })
    }
}

/// What need not be read at all.
fn scope(filter: Filter, background: Option<Background>) -> Scope {
    let (times, boots) = (filter.times(), filter.boots().into());
    let Some(Background { from_start, wanted }) = background else {
        let (kinds, pids) = (filter.kinds().into(), filter.pids().into());
        let sieve: Sieve = Arc::new(move |call| filter.may_match(call));
        return Scope { times, boots, kinds, pids, sieve: Some(sieve) };
    };
    let sieve: Sieve = Arc::new(move |call| {
        (wanted(call) && filter.may_match(call))
            || matches!(call.operation(), Some(Operation::Fork | Operation::Exec | Operation::Exit))
    });
    let times = if from_start { i64::MIN..=*times.end() } else { times };
    Scope { times, boots, kinds: Vec::new(), pids: Vec::new(), sieve: Some(sieve) }
}

struct Selector {
    filter: Filter,
    rules: Option<Rules>,
    tag_only: bool,
}

impl Selector {
    #[inline]
    fn sort(&mut self, mut event: Event) -> Item {
        if self.keeps(&mut event) { Item::Selected(event) } else { Item::Background(event) }
    }

    #[inline]
    fn keeps(&mut self, event: &mut Event) -> bool {
        let selected = self.rules.as_ref().is_none_or(|rules| rules.tag(event));
        // The filter comes first, since it must see every event to follow a subtree.
        self.filter.matches(event) && (selected || self.tag_only)
    }
}

/// Of a folder such as `rules.d`, it takes the `.rules` files by their names, as `augenrules` does.
/// It names each line that cannot be used.
pub fn load_rules(path: &Path) -> Result<Rules> {
    let unreadable = |path: &Path| format!("cannot read {path:?}");
    let mut files = BTreeSet::from([path.to_owned()]);
    if path.is_dir() {
        let entries = path.read_dir().and_then(|all| all.map(|entry| Ok(entry?.path())).collect());
        files = entries.with_context(|| unreadable(path))?;
        files.retain(|file| file.is_file() && file.extension().is_some_and(|end| end == "rules"));
    }
    let (mut rules, mut count) = (Rules::default(), 0);
    for file in files {
        let text = hk_settings::text::read(&file).with_context(|| unreadable(&file))?;
        let lines = text.lines().map(str::trim);
        count += lines.filter(|line| !line.is_empty() && !line.starts_with('#')).count();
        ensure!(count <= MAX_RULES, "{} has over {MAX_RULES} rules", path.display());
        for hk_event::audit::Unused { line, reason } in rules.add(&text) {
            eprintln!("hkctl: {}:{line}: not used: {reason}", file.display());
        }
    }
    ensure!(!rules.is_empty(), "{} has no rule that can be used", path.display());
    Ok(rules)
}

/// Says what a reader had to leave out.
pub fn conclude(reader: &Reader) -> Outcome {
    for finding in findings(reader) {
        eprintln!("hkctl: {finding}");
    }
    if reader.faults().is_empty() { Outcome::Success } else { Outcome::Unverified }
}

fn findings(reader: &Reader) -> Vec<String> {
    let absences = reader.absences().iter().map(ToString::to_string);
    let locked = (reader.locked() > 0).then(|| {
        format!("this key cannot open {} segments, whose records are left out", reader.locked())
    });
    let faults = reader.faults().into_iter().map(|fault| format!("verification failed: {fault}"));
    absences.chain(locked).chain(faults).collect()
}
