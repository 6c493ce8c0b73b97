//! Runs rules over events.

use std::sync::Arc;

use hk_event::{Event, Field, Host, Value};
use rustc_hash::FxHashMap;

use crate::sigma::correlation::{Hit, Windows};
use crate::sigma::index::Scratch;
use crate::sigma::programs::Programs;
use crate::sigma::record::Record;
use crate::sigma::source::Source;
use crate::sigma::{Alert, Rules, alert};

/// The most calls to remember that have raised an alert and not yet returned.
const MAX_PENDING: usize = 100_000;

#[derive(Default)]
struct HostState {
    programs: Programs,
    /// The rules that each pending call has matched already, by its boot, thread and start.
    pending: FxHashMap<(u64, u32, u64), Vec<usize>>,
}

/// Runs rules over events. It needs each host's events in order; those of several hosts may be
/// mixed.
pub struct Detector<'r> {
    rules: &'r Rules,
    /// Whether audit rules have chosen each call that is checked, so that `PATH` rules see all.
    pub is_all_watched: bool,
    host: Arc<Host>,
    state: HostState,
    other_hosts: FxHashMap<String, HostState>,
    windows: Vec<Windows>,
    next_deadline: i64,
    scratch: Scratch,
    found: Vec<usize>,
    alerts: Vec<Alert<'r>>,
}

impl<'r> Detector<'r> {
    pub fn new(rules: &'r Rules) -> Self {
        Self {
            rules,
            is_all_watched: false,
            host: Arc::default(),
            state: HostState::default(),
            other_hosts: FxHashMap::default(),
            windows: rules.correlations.iter().map(|_| Windows::default()).collect(),
            next_deadline: i64::MAX,
            scratch: Scratch::default(),
            found: Vec::new(),
            alerts: Vec::new(),
        }
    }

    /// Learns who started whom from an event that is to raise no alert.
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        if !Arc::ptr_eq(&self.host, &event.host) {
            let former = std::mem::replace(&mut self.host, event.host.clone());
            if former.id != event.host.id {
                let state = self.other_hosts.remove(&event.host.id).unwrap_or_default();
                self.other_hosts
                    .insert(former.id.clone(), std::mem::replace(&mut self.state, state));
            }
        }
        self.state.programs.observe(event);
    }

    /// The event's alerts, and those of correlations whose span ended before it.
    #[inline]
    pub fn check(&mut self, event: &Event) -> Vec<Alert<'r>> {
        self.observe(event);
        if event.time > self.next_deadline {
            self.expire(event.time);
        }
        // A pending call may never return, so it is judged now, and again with its result.
        let key = (event.boot, event.tid, event.mono);
        let mut matched = match self.state.pending.is_empty() {
            true => Vec::new(),
            false => self.state.pending.remove(&key).unwrap_or_default(),
        };
        let (rules, mut hits) = (self.rules, Vec::new());
        Source::for_each(event, self.is_all_watched, |source, side| {
            if !rules.index.has_rules(source) {
                return;
            }
            let record = Record { source, event, side, programs: &self.state.programs };
            rules.index.find(&record, &mut self.scratch, &mut self.found);
            for rule in self.found.drain(..) {
                if matched.contains(&rule) {
                    continue;
                }
                matched.push(rule);
                let values = rules.rules[rule].kept.iter().filter_map(|(name, slot)| {
                    let (first, _) =
                        self.scratch.values.of(*slot, &rules.index.operands, &record).next()?;
                    Some((name.clone(), first.into()))
                });
                let values = values.collect();
                hits.push((
                    rule,
                    Hit { event: alert::with_context(event, record.programs), values },
                ));
            }
        });
        if !matched.is_empty()
            && event.get(Field::Pending).is_some()
            && self.state.pending.len() < MAX_PENDING
        {
            self.state.pending.insert(key, matched);
        }
        for (rule, hit) in hits {
            self.raise(rule, hit.into(), None);
        }
        std::mem::take(&mut self.alerts)
    }

    /// The alerts of correlations that wait for their span's end, judged by the matches so far.
    pub fn finish(mut self) -> Vec<Alert<'r>> {
        self.expire(i64::MAX);
        self.alerts
    }

    /// Ends the groups whose span is over. One pass is enough, since each correlation comes after
    /// all that it counts.
    fn expire(&mut self, now: i64) {
        for (number, correlation) in self.rules.correlations.iter().enumerate() {
            for (hit, matches) in self.windows[number].expire(correlation, now) {
                self.raise(correlation.rule, hit, Some(matches));
            }
        }
        self.next_deadline =
            self.windows.iter().map(Windows::next_deadline).min().unwrap_or(i64::MAX);
    }

    fn raise(&mut self, number: usize, hit: Arc<Hit>, correlated: Option<usize>) {
        let rule = &self.rules.rules[number];
        if rule.raises_alerts {
            let mut event = hit.event.clone();
            correlated.inspect(|&count| event.set(Field::Correlated, Value::Number(count as u64)));
            self.alerts.push(Alert::new(rule, event));
        }
        for &(number, input) in &rule.counted_by {
            let correlation = &self.rules.correlations[number];
            let fired = self.windows[number].add(correlation, input, &hit);
            self.next_deadline = self.next_deadline.min(self.windows[number].next_deadline());
            if let Some((hit, matches)) = fired {
                self.raise(correlation.rule, hit, Some(matches));
            }
        }
    }
}
