//! Runs the rules over one host's records, and keeps a noisy rule from drowning the others.

use std::collections::BTreeMap;
use std::time::Instant;

use hk_detect::sigma::{Detector, Folder, Level, Rules};
use hk_event::{Alarm, Bytes, Cursor, Event, Field, Value, rfc3339};

/// Repeats are gathered for this long, and the rate limit counts over it.
const WINDOW_SECONDS: i64 = 60;

pub struct Alerting {
    pub rules: Rules,
    pub level: Level,
    /// The most alerts a minute for each rule on each host. The rest become one alert.
    pub rate_limit: u32,
}

pub struct Alerter<'r> {
    alerting: &'r Alerting,
    detector: Detector<'r>,
    folder: Folder<'r>,
    /// The rate limit's state for each rule, by its title.
    quotas: BTreeMap<Bytes, Quota>,
    started: Instant,
    /// How many alerts have been over the limit.
    pub limited: u64,
}

struct Quota {
    since: i64,
    used: u32,
    /// The first alert over the limit, which stands for all of them.
    held: Option<Event>,
    /// The lowest cursor of the alerts over the limit.
    oldest: Option<Cursor>,
}

impl<'r> Alerter<'r> {
    pub fn new(alerting: &'r Alerting) -> Self {
        let (detector, folder) = (Detector::new(&alerting.rules), Folder::live());
        Self {
            alerting,
            detector,
            folder,
            quotas: BTreeMap::new(),
            started: Instant::now(),
            limited: 0,
        }
    }

    fn now(&self) -> i64 {
        self.started.elapsed().as_secs().cast_signed()
    }

    /// Checks a record, and returns the alerts to send now. One that is not new only adds to the
    /// rules' state.
    pub fn check(&mut self, event: &Event, is_selected: bool, is_new: bool) -> Vec<Event> {
        if !is_selected {
            self.detector.observe(event);
            return Vec::new();
        }
        let mut alerts = self.detector.check(event);
        alerts.retain(|alert| is_new && alert.rule.level >= self.alerting.level);
        let is_raised = alerts.iter().any(|alert| alert.event.cursor == event.cursor);
        let alarm = Alarm::of(event).filter(|_| is_new && !is_raised);
        let mut due = Vec::from_iter(alarm.and_then(|it| self.admit(alarm_alert(it, event))));
        for alert in alerts {
            let now = self.now();
            // An alert over the limit is not kept for folding, so the limit bounds that memory too.
            let folded = match self.folder.is_repeat(&alert) || self.has_room(&alert.event) {
                true => self.folder.add(alert, now),
                false => vec![alert],
            };
            due.extend(folded.into_iter().filter_map(|alert| self.admit(alert.event)));
        }
        due
    }

    /// Returns the held alerts whose window has ended, or `all` of them.
    pub fn release(&mut self, all: bool) -> Vec<Event> {
        let before = if all { i64::MAX } else { self.now() - WINDOW_SECONDS + 1 };
        let mut due = self.end_quotas(before);
        let repeats = self.folder.take_before(before);
        due.extend(repeats.into_iter().filter_map(|alert| self.admit(alert.event)));
        due.extend(self.end_quotas(before));
        due
    }

    pub fn oldest_held(&self) -> Option<Cursor> {
        let repeats = self.folder.waiting().map(|alert| alert.event.cursor);
        repeats.chain(self.quotas.values().filter_map(|quota| quota.oldest)).min()
    }

    fn end_quotas(&mut self, before: i64) -> Vec<Event> {
        let ended = self.quotas.extract_if(.., |_, quota| quota.since < before);
        ended.filter_map(|(_, quota)| quota.held).collect()
    }

    fn has_room(&self, alert: &Event) -> bool {
        let quota = self.quotas.get(alert.text(Field::Rule).unwrap_or_default());
        quota.is_none_or(|quota| quota.used < self.alerting.rate_limit)
    }

    fn admit(&mut self, alert: Event) -> Option<Event> {
        let (has_room, since) = (self.has_room(&alert), self.now());
        let title = alert.text(Field::Rule).unwrap_or_default().into();
        let quota =
            self.quotas.entry(title).or_insert(Quota { since, used: 0, held: None, oldest: None });
        if has_room {
            quota.used += 1;
            return Some(alert);
        }
        self.limited += 1;
        quota.oldest = quota.oldest.into_iter().chain([alert.cursor]).min();
        let Some(held) = &mut quota.held else {
            quota.held = Some(alert);
            return None;
        };
        let repeats = |alert: &Event| alert.number(Field::Repeats).unwrap_or(1);
        held.set(Field::Repeats, Value::Number(repeats(held) + repeats(&alert)));
        held.set(Field::LastTime, Value::text(rfc3339(alert.time)));
        held.set(Field::Others, Value::Flag(true));
        held.verified &= alert.verified;
        held.in_doubt |= alert.in_doubt;
        None
    }
}

/// Makes the alert for a recorder's alarm, which is sent whatever the rules and the level are.
fn alarm_alert(alarm: Alarm, event: &Event) -> Event {
    let is_attack = matches!(alarm, Alarm::Tamper | Alarm::Violation | Alarm::KernelChanged);
    let mut alert = event.clone();
    alert.set(Field::Rule, Value::text(format!("Recorder alarm: {}", alarm.name())));
    alert.set(
        Field::Level,
        Value::text(if is_attack { Level::Critical } else { Level::High }.name()),
    );
    alert
}
