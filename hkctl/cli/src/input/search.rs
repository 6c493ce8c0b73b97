//! Searches the logs of one host or many, on all cores.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, ensure};
use hk_event::decode::Sieve;
use hk_event::scan::{self, Scan, Scope};
use hk_event::search::{Filter, TimeRange};
use hk_event::text::escaped;
use hk_event::{Event, Operation, parallel};
use hk_fleet::show;
use hk_settings::text::suggestion;

use super::{Background, Findings, Input, Item, Selector};
use crate::exit::{self, Outcome};
use crate::progress::Progress;
use crate::source::SourceArgs;

const MAX_USERS: usize = 65_536;
/// The least unindexed size that is worth a warning. Less is read in a moment.
const MIN_MISSED_INDEX_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// The order in which they happened, by the clocks of all hosts.
    Time,
    /// In time order for one host after another, so that memory does not grow with their number.
    HostByHost,
    /// Any order, which is the quickest.
    Any,
}

type Out<'a> = &'a mut dyn FnMut(Vec<Event>) -> Result<()>;

impl Input {
    pub fn search(
        &self,
        order: Order,
        background: Option<Background>,
        each: &mut dyn FnMut(Item) -> Result<()>,
    ) -> Result<Outcome> {
        let mut selector = Selector::new(self)?;
        let is_selected_late = background.is_some() || selector.filter.needs_order();
        let scope = match is_selected_late {
            true => scope_with(background, selector.filter.clone()),
            false => {
                let kept = selector.clone();
                Scope::of(&selector.filter, Arc::new(move |event| kept.keeps_alone(event)))
            }
        };
        let is_ordered = order != Order::Any || is_selected_late;
        let scope = Scope { uses_index: !self.no_index, is_ordered, ..scope };
        let mut is_empty = true;
        let mut each = |item: Item| {
            is_empty &= !matches!(&item, Item::Selected(events) if !events.is_empty());
            each(item)
        };
        let mut out = |events| match is_selected_late {
            true => selector.split(events, &mut each),
            false => each(Item::Selected(events)),
        };
        let outcome = match order {
            Order::Time => read(&self.source.hosts()?, &scope, &mut out)?,
            _ => self.source.for_each_host(|host| {
                let mut out = |events| out(events).map_err(exit::fatal);
                read(std::slice::from_ref(host), &scope, &mut out)
            })?,
        };
        // With several hosts, a user who is missing from one of them is no mistake.
        if is_empty && outcome == Outcome::Success && self.source.label().is_none() {
            self.check_users(&selector.filter)?;
        }
        Ok(outcome)
    }

    /// Reports a `--user` name that no record has, since it is probably a typo.
    fn check_users(&self, filter: &Filter) -> Result<()> {
        let mut known = BTreeSet::new();
        let unknown = |known: &BTreeSet<hk_event::Bytes>| {
            filter.user_names().find(|name| !known.contains(name.as_bytes()))
        };
        let times = self.filter.time.nanos();
        let scope = Scope { times, is_ordered: false, ..Scope::default() };
        for host in self.source.hosts()?.iter().filter(|_| filter.user_names().count() > 0) {
            let mut scan = Scan::new(host.open()?, scope.clone())?;
            while unknown(&known).is_some()
                && let Some(events) = scan.read()?
            {
                for process in events.iter().filter_map(|event| event.process.as_ref()) {
                    let names = [&process.user, &process.host_user, &process.login_user];
                    known
                        .extend(names.into_iter().flatten().take(MAX_USERS - known.len()).cloned());
                }
            }
        }
        let Some(name) = unknown(&known) else { return Ok(()) };
        let known: Vec<_> = known.iter().map(|name| escaped(name)).collect();
        let hint = suggestion(name, known.iter().map(String::as_str));
        let TimeRange { since, until } = self.filter.time;
        ensure!(since.or(until).is_some(), "no record of this log has the user {name:?}{hint}");
        eprintln!("hkctl: no record of that time has the user {name:?}{hint}");
        Ok(())
    }
}

/// The scope of a search that selects its events after sorting, or that needs background events.
fn scope_with(background: Option<Background>, filter: Filter) -> Scope {
    let (times, boots) = (filter.times(), filter.boots().into());
    let Some(Background { from_start, wanted }) = background else {
        return Scope { times, boots, ..Scope::default() };
    };
    let sieve: Sieve = Arc::new(move |call| {
        (wanted(call) && filter.may_match(call))
            || matches!(call.operation(), Some(Operation::Fork | Operation::Exec | Operation::Exit))
    });
    let times = if from_start { i64::MIN..=*times.end() } else { times };
    Scope { times, boots, sieve: Some(sieve), ..Scope::default() }
}

/// Reads these hosts together. If one of several cannot be opened, it is reported and skipped.
fn read(hosts: &[SourceArgs], scope: &Scope, out: Out<'_>) -> Result<Outcome> {
    let progress = Arc::new(Progress::new(match hosts {
        [host] => host.task("reading"),
        _ => format!("reading {} hosts", hosts.len()),
    }));
    let (mut scope, bar) = (scope.clone().shared(hosts.len()), Arc::downgrade(&progress));
    if hosts.len() == 1 {
        scope.progress =
            Arc::new(move |done, total| _ = bar.upgrade().map(|it| it.show(done, total)));
    }
    let open = |host: &SourceArgs| Scan::new(host.open()?, scope.clone());
    // Open the first host alone, since that may ask for a passphrase.
    let (first, others) = hosts.split_at(1);
    let mut opened = Vec::from_iter(first.iter().map(open));
    opened.extend(parallel::map(others.iter().collect(), open));
    let (mut outcome, mut labels, mut scans) = (Outcome::Success, Vec::new(), Vec::new());
    for (host, scan) in hosts.iter().zip(opened) {
        match scan {
            Ok(scan) => {
                labels.push(host.label());
                scans.push(scan);
            }
            Err(error) if hosts.len() == 1 => return Err(error),
            Err(error) => outcome = outcome.and(exit::explain(host.label(), &error)),
        }
    }
    let (mut done, total) = (0, scans.iter().map(|scan| scan.progress().1).sum());
    scan::merge(&mut scans, &mut |events, bytes| {
        if bytes > 0 {
            done += bytes;
            progress.show(done, total);
        }
        if events.is_empty() { Ok(()) } else { out(events) }
    })?;
    drop(progress);
    let verdicts = labels.into_iter().zip(&scans).map(|(host, scan)| conclude(host, scan, &scope));
    Ok(verdicts.fold(outcome, Outcome::and))
}

fn conclude(host: Option<&str>, scan: &Scan, scope: &Scope) -> Outcome {
    let blocks = scan.blocks();
    if let Some(path) = scan.damaged_index().first() {
        let cause = format!("{} is damaged, and was not used", path.display());
        exit::warn(host, format_args!("{cause}; `hkctl index` mends it"));
    } else if scan.unindexed_bytes() > MIN_MISSED_INDEX_BYTES && !scope.clauses.is_empty() {
        let size = show::size(scan.unindexed_bytes());
        exit::warn(host, format_args!("{size} have no index for this key; `hkctl index` makes it"));
    }
    if let count @ 1.. = scan.unfinished() {
        let cause = "calls are shown as pending, since they return long after --until, or never";
        exit::warn(host, format_args!("{count} {cause}"));
    }
    Findings::new(blocks.absences(), blocks.locked(), &blocks.faults()).report(host)
}
