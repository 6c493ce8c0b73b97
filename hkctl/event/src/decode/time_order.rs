//! Puts events in the order in which they happened, in bounded memory and with no temporary file.
//!
//! Events come nearly in order, so a small window sorts almost all of them. The others are late: a
//! call is dated by its entry, and may return days later or never. A first pass over the log
//! collects the late events, and a second merges them into the stream. If all events fit in memory,
//! the first pass is the only one. If not even the late ones do, the passes repeat for the rest.

use crate::Event;
use crate::decode::doubt::Doubts;
use crate::decode::weight;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    /// Half of the window.
    pub step_bytes: usize,
    pub held_bytes: usize,
}

impl Limits {
    pub const DEFAULT: Self = Self { step_bytes: 2 << 20, held_bytes: 64 << 20 };
}

/// Boot, time, and the event's number in a pass.
type Key = (u64, u64, u64);

const FIRST: Key = (0, 0, 0);
const LAST: Key = (u64::MAX, u64::MAX, u64::MAX);

pub(crate) type Sink<'a, E> = &'a mut dyn FnMut(Event) -> Result<(), E>;

/// Decides which events are late, alike in every pass.
#[derive(Default)]
struct Window {
    count: u64,
    bytes: usize,
    newest: Key,
    newest_a_step_ago: Key,
    /// Events before this are late.
    horizon: Key,
}

impl Window {
    /// The event's key, and whether it is late.
    #[inline]
    fn admit(&mut self, event: &Event, weight: usize, limits: Limits) -> (Key, bool) {
        if self.bytes > limits.step_bytes {
            self.horizon = std::mem::replace(&mut self.newest_a_step_ago, self.newest);
            self.bytes = 0;
        }
        self.count += 1;
        self.bytes += weight;
        let key = (event.boot, event.mono, self.count);
        self.newest = self.newest.max(key);
        (key, key < self.horizon)
    }
}

struct Held {
    key: Key,
    late: bool,
    event: Box<Event>,
}

/// `pass` gives the same events, in the same order, each time that it is called.
pub(crate) fn sort<E>(
    limits: Limits,
    mut pass: impl FnMut(Sink<'_, E>) -> Result<Doubts, E>,
    out: Sink<'_, E>,
) -> Result<(), E> {
    let mut floor = FIRST;
    while floor != LAST {
        let Survey { held, whole, ceiling, doubts } = survey(limits, floor, &mut pass)?;
        let mut out = |mut event: Box<Event>| {
            doubts.mark(&mut event);
            out(*event)
        };
        let mut held = held.into_iter().peekable();
        let mut waiting: Vec<(Key, Box<Event>)> = Vec::new();
        let mut release = |waiting: &mut Vec<(Key, Box<Event>)>, horizon: Key| {
            waiting.sort_by_key(|&(key, _)| key);
            for (key, event) in waiting.drain(..waiting.partition_point(|&(key, _)| key <= horizon))
            {
                while let Some(earlier) = held.next_if(|held| held.key < key) {
                    out(earlier.event)?;
                }
                out(event)?;
            }
            Ok(())
        };
        if !whole {
            let mut window = Window::default();
            pass(&mut |event| {
                let horizon = window.horizon;
                let (key, late) = window.admit(&event, weight::of_event(&event), limits);
                if !late && floor < key && key <= ceiling {
                    waiting.push((key, event.into()));
                }
                if window.horizon == horizon {
                    Ok(())
                } else {
                    release(&mut waiting, window.horizon)
                }
            })?;
            release(&mut waiting, LAST)?;
        }
        held.try_for_each(|held| out(held.event))?;
        floor = ceiling;
    }
    Ok(())
}

struct Survey {
    /// In order.
    held: Vec<Held>,
    /// Whether `held` has every event, and not just the late ones.
    whole: bool,
    /// Late events after this did not fit.
    ceiling: Key,
    doubts: Doubts,
}

fn survey<E>(
    limits: Limits,
    floor: Key,
    pass: &mut impl FnMut(Sink<'_, E>) -> Result<Doubts, E>,
) -> Result<Survey, E> {
    let (mut held, mut whole, mut ceiling) = (Vec::<Held>::new(), true, LAST);
    let (mut window, mut bytes) = (Window::default(), 0);
    let doubts = pass(&mut |event| {
        let weight = weight::of_event(&event);
        let (key, late) = window.admit(&event, weight, limits);
        if (late || whole) && floor < key && key <= ceiling {
            held.push(Held { key, late, event: event.into() });
            bytes += weight;
        }
        if bytes > limits.held_bytes {
            whole = false;
            held.retain(|held| held.late);
            held.sort_by_key(|held| held.key);
            bytes = 0;
            let fitting = held.iter().take_while(|held| {
                let fits = bytes <= limits.held_bytes / 4 * 3;
                bytes += if fits { weight::of_event(&held.event) } else { 0 };
                fits
            });
            let fitting = fitting.count();
            if fitting < held.len() {
                held.truncate(fitting);
                ceiling = held[fitting - 1].key;
            }
        }
        Ok(())
    })?;
    held.sort_by_key(|held| held.key);
    Ok(Survey { held, whole, ceiling, doubts })
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use crate::Kind;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The sorted times with their first places, and the number of passes.
    fn sorted(times: &[u64], step: usize, held: usize) -> (Vec<(u64, u32)>, usize) {
        let blank = Event::new(Default::default(), Kind::Syscall);
        let weight = weight::of_event(&blank);
        let (mut passes, mut sorted) = (0, Vec::new());
        let pass = |sink: Sink<'_, Infallible>| {
            passes += 1;
            for (tid, &mono) in (0..).zip(times) {
                sink(Event { mono, tid, ..blank.clone() })?;
            }
            Ok(Doubts::default())
        };
        let limits = Limits { step_bytes: step * weight, held_bytes: held * weight };
        let Ok(()) = sort(limits, pass, &mut |event| {
            sorted.push((event.mono, event.tid));
            Ok(())
        });
        (sorted, passes)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_disorder_is_sorted_stably_within_any_limits(
            times in prop::collection::vec(0..60_u64, 0..150),
            step in 1..10_usize,
            held in 2..60_usize,
        ) {
            let mut expected: Vec<_> = times.iter().copied().zip(0..).collect();
            expected.sort();
            prop_assert_eq!(sorted(&times, step, held).0, expected);
        }
    }

    #[test]
    fn a_small_log_takes_one_pass_and_a_long_one_with_few_late_calls_two() {
        let times: Vec<_> = (1..1000).chain([0]).collect();
        assert_eq!(sorted(&times, 4, 2000).1, 1);
        assert_eq!(sorted(&times, 4, 20).1, 2);
    }
}
