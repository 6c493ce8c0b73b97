//! Schedules recurring work for each host on a few shared workers.
//!
//! Hosts take turns in the order in which they fell due. Only one worker at a time has a host.

use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, bail};

use super::host::Host;
use crate::export::{Busy, Refused};
use crate::lock;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
/// The longest pauses between retries: of a destination, of a host's turn, and as a server asks.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
const LONGEST_HOST_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_ASKED_PAUSE: Duration = Duration::from_secs(300);
/// With `--once`, a destination is given up after this many tries.
const TRIES_ONCE: u32 = 4;
/// The same warning is not printed again for this long.
const WARN_AGAIN_AFTER: Duration = Duration::from_secs(600);

/// What a host needs after a turn.
pub enum Next {
    /// Another turn, after the hosts that are waiting.
    More,
    /// No turn until it is woken, or until this time.
    Wait(Option<Instant>),
}

pub struct Job {
    pub name: String,
    /// The least time between two turns of a host that has caught up.
    pace: Duration,
    once: bool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    hosts: Vec<Entry>,
    queue: BTreeSet<(Instant, usize)>,
    is_closed: bool,
    /// Why the destination's last try failed.
    last_error: Option<String>,
    is_given_up: bool,
    last_warning: Option<(String, Instant)>,
    errors: Vec<Error>,
}

#[derive(Clone, Default)]
struct Entry {
    due: Option<Instant>,
    not_before: Option<Instant>,
    is_taken: bool,
    /// The pause after its last turn, if that failed.
    pause: Duration,
    failures: u64,
}

impl State {
    fn wake(&mut self, number: usize, at: Instant) {
        let entry = &mut self.hosts[number];
        let at = entry.not_before.map_or(at, |earliest| earliest.max(at));
        if entry.due.is_none_or(|due| at < due) {
            let former = entry.due.replace(at);
            if !entry.is_taken {
                former.map(|former| self.queue.remove(&(former, number)));
                self.queue.insert((at, number));
            }
        }
    }

    fn take_due(&mut self) -> Option<usize> {
        self.queue.first().filter(|(due, _)| *due <= Instant::now())?;
        let (_, number) = self.queue.pop_first()?;
        (self.hosts[number].due, self.hosts[number].is_taken) = (None, true);
        Some(number)
    }

    /// Prints a warning unless it was just printed, since a thousand hosts may fail for one cause.
    fn warn_once(&mut self, subject: &str, cause: String) {
        if self.last_warning.as_ref().is_none_or(|(last_warning, when)| {
            *last_warning != cause || when.elapsed() > WARN_AGAIN_AFTER
        }) {
            eprintln!("hkctl: {subject}: {cause}; trying again");
            self.last_warning = Some((cause, Instant::now()));
        }
    }
}

impl Job {
    pub fn new(name: String, hosts: usize, pace: Duration, once: bool) -> Self {
        let state = Mutex::new(State { hosts: vec![Entry::default(); hosts], ..State::default() });
        Self { name, pace, once, state, changed: Condvar::new() }
    }

    pub fn wake(&self, number: usize) {
        lock(&self.state).wake(number, Instant::now());
        self.changed.notify_one();
    }

    /// Lets the workers end once the queue is empty.
    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.changed.notify_all();
    }

    /// Waits for a host that is due. The caller must [`Self::finish`] its turn.
    pub fn take(&self) -> Option<usize> {
        let mut state = lock(&self.state);
        loop {
            if let Some(number) = state.take_due() {
                // Wake another worker to wait for the next host.
                self.changed.notify_one();
                return Some(number);
            }
            let wait = match state.queue.first() {
                Some((due, _)) => due.saturating_duration_since(Instant::now()),
                None if state.is_closed => return None,
                None => WARN_AGAIN_AFTER,
            };
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
    }

    pub fn take_if_due(&self) -> Option<usize> {
        lock(&self.state).take_due()
    }

    pub fn finish(&self, number: usize, host: &Host, turn: Result<Next>) {
        let (now, mut state) = (Instant::now(), lock(&self.state));
        let entry = &mut state.hosts[number];
        entry.failures += u64::from(turn.is_err());
        entry.pause = match turn {
            Ok(_) => Duration::ZERO,
            Err(_) => (2 * entry.pause).clamp(FIRST_PAUSE, LONGEST_HOST_PAUSE),
        };
        let (rest, again) = match turn {
            Ok(Next::More) => (Duration::ZERO, Some(now)),
            _ if self.once => (Duration::ZERO, None),
            Ok(Next::Wait(again)) => (self.pace, again),
            Err(_) => (entry.pause.max(self.pace.min(LONGEST_HOST_PAUSE)), Some(now)),
        };
        (entry.is_taken, entry.not_before) = (false, Some(now + rest));
        let woken = entry.due.take();
        woken.into_iter().chain(again).for_each(|at| state.wake(number, at));
        self.changed.notify_one();

        let subject = || format!("{}: {}", host.label(), self.name);
        match turn {
            Err(error) if self.once => state.errors.push(error.context(subject())),
            Err(error) => state.warn_once(&subject(), format!("{error:#}")),
            Ok(_) => {}
        }
    }

    /// Tries a destination until it works or [refuses](Refused). Each failure goes to `count`.
    pub fn retry<T>(&self, count: impl Fn(), mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let (mut pause, mut tries) = (FIRST_PAUSE, 0);
        loop {
            if let State { is_given_up: true, last_error: Some(cause), .. } = &*lock(&self.state) {
                bail!("{cause}");
            }
            let error = match attempt() {
                Err(error) if !error.is::<Refused>() => error,
                answered => {
                    answered.as_ref().inspect_err(|_| count()).ok();
                    let mut state = lock(&self.state);
                    if state.last_error.take().is_some() && state.last_warning.take().is_some() {
                        eprintln!("{} answers again.", self.name);
                    }
                    return answered;
                }
            };
            count();
            tries += 1;
            let mut state = lock(&self.state);
            state.last_error = Some(format!("{error:#}"));
            if self.once && tries == TRIES_ONCE {
                state.is_given_up = true;
                return Err(error);
            }
            state.warn_once(&self.name, format!("{error:#}"));
            drop(state);
            let asked = error.downcast_ref().map(|Busy(_, asked)| LONGEST_ASKED_PAUSE.min(*asked));
            thread::sleep(pause.max(asked.unwrap_or_default()));
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    pub fn warn(&self, error: &Error) {
        lock(&self.state).warn_once(&self.name, format!("{error:#}"));
    }

    pub fn is_failing(&self) -> bool {
        lock(&self.state).last_error.is_some()
    }

    /// How many of the host's turns have failed.
    pub fn failures(&self, number: usize) -> u64 {
        lock(&self.state).hosts[number].failures
    }

    pub fn add_error(&self, error: Error) {
        lock(&self.state).errors.push(error);
    }

    pub fn take_errors(&self) -> Vec<Error> {
        std::mem::take(&mut lock(&self.state).errors)
    }
}
