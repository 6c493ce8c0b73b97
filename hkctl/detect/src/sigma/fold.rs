//! Makes one alert of the repeats of an alert.

use std::collections::BTreeMap;

use hk_event::{Field, Value};
use rustc_hash::FxHashMap;

use crate::sigma::Alert;

/// Past this many files or peers, one command's further matches of a rule share an alert.
const MAX_SUBJECTS: usize = 4;
/// Past this many alerts that wait, the oldest is given out.
const MAX_WAITING: usize = 20_000;

/// What repeats have in common: the rule, host, boot, user, login, container and command line.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    rule: usize,
    texts: Vec<Option<Vec<u8>>>,
}

impl Key {
    fn of(alert: &Alert<'_>) -> Self {
        use Field::*;
        let fields = [HostId, Boot, Uid, Session, Container, Exe, CommandLine];
        let texts = fields.map(|field| Some(alert.event.get(field)?.to_bytes().into_owned()));
        Self { rule: std::ptr::from_ref(alert.rule).addr(), texts: texts.into() }
    }
}

/// What an alert is about: its files, its peer, its account or its text.
fn subject(alert: &Alert<'_>) -> Vec<u8> {
    use Field::*;
    let event = &alert.event;
    let fields = [Event, Syscall, Path, Path2, Question, Account, Address, Action];
    let mut subject = Vec::new();
    for value in fields.into_iter().filter_map(|field| event.get(field)) {
        value.write(&mut subject);
        subject.push(0);
    }
    if let Some(remote) = event.socket.as_ref().and_then(|socket| socket.remote) {
        // A client's port differs each time.
        let port = if event.name == hk_event::Name::Accept { 0 } else { remote.port() };
        subject.extend(format!("{}:{port}", remote.ip()).bytes());
    }
    if event.kind == hk_event::Kind::App {
        subject.extend(event.message.as_deref().unwrap_or_default());
    }
    subject
}

struct Waiting<'r> {
    key: Key,
    subject: Vec<u8>,
    /// When it began to wait, on the caller's clock.
    since: i64,
    /// `None` while a live alert that was given out at once has had no repeat.
    alert: Option<Alert<'r>>,
}

/// Folds the repeats of an alert into one, which waits until the caller takes it.
#[derive(Default)]
pub struct Folder<'r> {
    /// A new alert is given out at once, and only its repeats wait.
    is_live: bool,
    /// The alerts that wait, by their serial numbers, and so oldest first.
    waiting: BTreeMap<u64, Waiting<'r>>,
    by_key: FxHashMap<Key, Vec<u64>>,
    serial: u64,
}

impl<'r> Folder<'r> {
    /// A folder that gives each new alert out at once, so that only its repeats wait.
    pub fn live() -> Self {
        Self { is_live: true, ..Self::default() }
    }

    /// Returns what is to be shown now. `now` is on any clock that [`Self::take_before`] shares.
    pub fn add(&mut self, alert: Alert<'r>, now: i64) -> Vec<Alert<'r>> {
        let (key, subject) = (Key::of(&alert), subject(&alert));
        let serials = self.by_key.entry(key.clone()).or_default();
        let same = serials.iter().find(|serial| self.waiting[serial].subject == subject);
        let is_other = same.is_none();
        let serial = same.or(serials.last().filter(|_| serials.len() >= MAX_SUBJECTS));
        if let Some(waiting) = serial.and_then(|serial| self.waiting.get_mut(serial)) {
            match &mut waiting.alert {
                Some(first) => {
                    first.absorb(&alert);
                    if is_other {
                        first.event.set(Field::Others, Value::Flag(true));
                    }
                }
                none => *none = Some(alert),
            }
            return Vec::new();
        }
        self.serial += 1;
        serials.push(self.serial);
        let (shown, alert) = if self.is_live { (Some(alert), None) } else { (None, Some(alert)) };
        self.waiting.insert(self.serial, Waiting { key, subject, since: now, alert });
        let oldest = if self.waiting.len() > MAX_WAITING { self.take_first() } else { None };
        oldest.into_iter().chain(shown).collect()
    }

    /// Whether [`Self::add`] would fold it into an earlier one.
    pub fn is_repeat(&self, alert: &Alert<'_>) -> bool {
        self.by_key.get(&Key::of(alert)).is_some_and(|serials| {
            let subject = subject(alert);
            serials.len() >= MAX_SUBJECTS
                || serials.iter().any(|serial| self.waiting[serial].subject == subject)
        })
    }

    /// The alerts that wait, in their order.
    pub fn waiting(&self) -> impl Iterator<Item = &Alert<'r>> {
        self.waiting.values().filter_map(|waiting| waiting.alert.as_ref())
    }

    /// The alerts that began to wait before this time, in their order.
    pub fn take_before(&mut self, time: i64) -> Vec<Alert<'r>> {
        let mut alerts = Vec::new();
        while self.waiting.first_key_value().is_some_and(|(_, first)| first.since < time) {
            alerts.extend(self.take_first());
        }
        alerts
    }

    fn take_first(&mut self) -> Option<Alert<'r>> {
        let (serial, Waiting { key, alert, .. }) = self.waiting.pop_first()?;
        let serials = self.by_key.get_mut(&key)?;
        serials.retain(|&other| other != serial);
        if serials.is_empty() {
            self.by_key.remove(&key);
        }
        alert
    }
}
