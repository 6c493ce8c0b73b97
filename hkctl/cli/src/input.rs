//! Gives a command the filtered events of a source, and says what verification found.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hk_event::audit::Rules;
use hk_event::decode::{Scope, Tail};
use hk_event::search::{Filter, FilterArgs, RedactArgs};
use hk_event::{Cursor, Event};
use hk_evidence::Reader;

use crate::exit::Outcome;
use crate::source::SourceArgs;

const POLL: Duration = Duration::from_millis(250);
/// Of audit rules. Every call is tried against each one.
const MAX_RULES: usize = 10_000;

#[derive(clap::Args)]
pub struct Input {
    #[command(flatten)]
    pub source: SourceArgs,

    #[command(flatten)]
    pub filter: FilterArgs,

    /// Keep the calls that these rules of auditd's select, and give them the rules' keys
    #[arg(long, value_name = "FILE", help_heading = "Audit rules")]
    audit_rules: Option<PathBuf>,

    /// Keep the records that no rule selects too
    #[arg(long, requires = "audit_rules", help_heading = "Audit rules")]
    tag_only: bool,
}

/// What a follower is given.
pub enum Followed<'a> {
    Event(&'a mut Event),
    /// There is no more for now.
    CaughtUp,
}

impl Input {
    /// In the order in which they happened.
    pub fn for_each(&self, mut each: impl FnMut(Event) -> Result<()>) -> Result<Outcome> {
        let mut selector = self.selector()?;
        let (filter, needs_order) = (selector.filter.clone(), selector.filter.needs_order());
        let scope = Scope {
            times: filter.times(),
            boots: filter.boots().into(),
            kinds: filter.kinds().into(),
            pids: filter.pids().into(),
            sieve: Some(Arc::new(move |call| filter.may_match(call))),
        };
        let log = self.source.open()?;
        let reader = if needs_order {
            let mut each =
                |mut event| if selector.keeps(&mut event) { each(event) } else { Ok(()) };
            hk_event::decode::in_time_order(log, &scope, &mut |_| true, &mut each)?
        } else {
            hk_event::decode::in_time_order(
                log,
                &scope,
                &mut |event| selector.keeps(event),
                &mut each,
            )?
        };
        Ok(conclude(&reader))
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

    /// In the store's order, up to its present end.
    pub fn for_each_after(
        &self,
        after: Cursor,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<Outcome> {
        let mut selector = self.selector()?;
        let each = |mut event| if selector.keeps(&mut event) { each(event) } else { Ok(()) };
        Ok(conclude(&Tail::new(self.source.open()?, Some(after), false).finish(each)?))
    }

    /// In the store's order, until an error. Damage is named and stepped over.
    pub fn follow(
        &self,
        after: Option<Cursor>,
        mut each: impl FnMut(Followed<'_>) -> Result<()>,
    ) -> Result<Outcome> {
        let mut selector = self.selector()?;
        let mut tail = Tail::new(self.source.open()?, after, true);
        let mut said = Vec::new();
        loop {
            tail.poll(|mut event| match selector.keeps(&mut event) {
                true => each(Followed::Event(&mut event)),
                false => Ok(()),
            })?;
            each(Followed::CaughtUp)?;
            for finding in findings(tail.reader()) {
                if !said.contains(&finding) {
                    eprintln!("hkctl: {finding}");
                    said.push(finding);
                }
            }
            std::thread::sleep(POLL);
        }
    }

    fn selector(&self) -> Result<Selector> {
        let rules = self.audit_rules.as_deref().map(load_rules).transpose()?;
        Ok(Selector { filter: Filter::new(self.filter.clone()), rules, tag_only: self.tag_only })
    }
}

struct Selector {
    filter: Filter,
    rules: Option<Rules>,
    tag_only: bool,
}

impl Selector {
    #[inline]
    fn keeps(&mut self, event: &mut Event) -> bool {
        let selected = self.rules.as_ref().is_none_or(|rules| rules.tag(event));
        // The filter comes first, since it must see every event to follow a subtree.
        self.filter.matches(event) && (selected || self.tag_only)
    }
}

/// Names each line that cannot be used.
pub fn load_rules(path: &Path) -> Result<Rules> {
    let text = hk_settings::text::read(path).with_context(|| format!("cannot read {path:?}"))?;
    let lines =
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    ensure!(lines.count() <= MAX_RULES, "{} has over {MAX_RULES} rules", path.display());
    let (rules, unused) = Rules::parse(&text);
    for hk_event::audit::Unused { line, reason } in unused {
        eprintln!("hkctl: {}:{line}: not used: {reason}", path.display());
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
