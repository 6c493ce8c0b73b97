//! Sigma's correlations: counts of other rules' matches within a span of time.

use std::cmp::Ordering;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use hk_event::{Bytes, Event};
use hk_settings::text::suggestion;
use rustc_hash::FxHashMap;
use serde_norway::Value;

use crate::sigma::detection::{scalar, scalars};
use crate::sigma::pattern::{orders, parse_number};

/// The most groups of one correlation. Past that, the one that ends soonest is dropped.
const MAX_GROUPS: usize = 50_000;
/// The most matches in one group. Past that, the oldest are dropped.
const MAX_MATCHES: usize = 100_000;

hk_abi::coded! {
    /// A correlation's `type`: what it works out from a group's matches.
    pub enum Measure: u8 {
        EventCount = 0 => "event_count",
        ValueCount = 1 => "value_count",
        Temporal = 2 => "temporal",
        TemporalOrdered = 3 => "temporal_ordered",
        ValueSum = 4 => "value_sum",
        ValueAverage = 5 => "value_avg",
        ValuePercentile = 6 => "value_percentile",
    }
}

/// The `correlation` section of a rule.
pub struct Correlation {
    /// Its own number among the rules.
    pub rule: usize,
    measure: Measure,
    pub inputs: Vec<Input>,
    /// Its `timespan`, in nanoseconds.
    span: i64,
    /// Its `condition`: each number, and how the measure must compare with it.
    limits: Vec<(&'static [Ordering], f64)>,
    /// Whether the rules that it counts raise their own alerts too.
    pub generates: bool,
}

/// A rule that is counted, with the fields under the names that they have there.
pub struct Input {
    pub reference: String,
    pub group_by: Vec<String>,
    pub measured: Vec<String>,
}

impl Correlation {
    pub fn new(document: &Value) -> Result<Self, String> {
        let section = &document["correlation"];
        let name = scalar(&section["type"]).ok_or("the correlation has no type")?;
        let measure = Measure::from_name(&name).ok_or_else(|| {
            let hint = suggestion(&name, Measure::ALL.iter().map(|measure| measure.name()));
            format!("there is no type of correlation {name:?}{hint}")
        })?;
        let span = scalar(&section["timespan"]).ok_or("the correlation has no timespan")?;
        let span = hk_settings::units::parse_duration(&span)
            .map_err(|cause| format!("in its timespan, {cause}"))?;

        let mut limits = Vec::new();
        for (word, limit) in section["condition"].as_mapping().into_iter().flatten() {
            let word = scalar(word).unwrap_or_default();
            let limit = scalar(limit).and_then(|limit| parse_number(limit.as_bytes()));
            match orders(&word).zip(limit) {
                Some(limit) => limits.push(limit),
                None if word == "field" => {}
                None => return Err(format!("{word:?} is not a comparison with a number")),
            }
        }
        let references = scalars(&section["rules"]);
        let is_temporal = matches!(measure, Measure::Temporal | Measure::TemporalOrdered);
        if is_temporal && limits.is_empty() {
            limits.push((&[Ordering::Equal, Ordering::Greater], references.len() as f64));
        }
        let needs_field = !is_temporal && measure != Measure::EventCount;
        let measured =
            if needs_field { scalars(&section["condition"]["field"]) } else { Vec::new() };
        for (is_missing, what) in [
            (references.is_empty(), "rules"),
            (limits.is_empty(), "condition"),
            (needs_field && measured.is_empty(), "field in its condition"),
        ] {
            if is_missing {
                return Err(format!("the correlation has no {what}"));
            }
        }

        let input = |reference: String| {
            let alias = |name: &String| {
                scalar(&section["aliases"][name][&reference]).unwrap_or(name.clone())
            };
            let group_by = scalars(&section["group-by"]).iter().map(alias).collect();
            Input { group_by, measured: measured.iter().map(alias).collect(), reference }
        };
        Ok(Self {
            rule: 0,
            measure,
            inputs: references.into_iter().map(input).collect(),
            span: i64::try_from(span.as_nanos()).unwrap_or(i64::MAX),
            limits,
            generates: [document, section]
                .iter()
                .any(|place| place["generate"].as_bool() == Some(true)),
        })
    }

    /// Whether a later match could still undo the condition. Then it is judged at its span's end.
    fn must_wait(&self) -> bool {
        match self.measure {
            Measure::ValueAverage => true,
            Measure::ValuePercentile => false,
            _ => self.limits.iter().any(|(orders, _)| {
                !orders.contains(&Ordering::Greater) || orders.contains(&Ordering::Less)
            }),
        }
    }

    fn holds(&self, group: &Group) -> bool {
        let matches = group.matches.len() as f64;
        let figure = match self.measure {
            Measure::EventCount => matches,
            Measure::ValueCount | Measure::Temporal => group.values.len() as f64,
            Measure::TemporalOrdered => {
                group.matches.iter().fold(0, |next, one| next + usize::from(one.input == next))
                    as f64
            }
            Measure::ValueSum => group.sum,
            Measure::ValueAverage => group.sum / matches,
            // The share of the matches that have the newest one's value.
            Measure::ValuePercentile => {
                100.0 * group.matches.back().map_or(0, |one| group.values[&one.value]) as f64
                    / matches
            }
        };
        let satisfies = |(orders, limit): &(&[_], f64)| {
            figure.partial_cmp(limit).is_some_and(|order| orders.contains(&order))
        };
        self.limits.iter().all(satisfies)
    }
}

/// A match of a rule that is counted.
pub struct Hit {
    /// The event with its context, as an alert would have it.
    pub event: Event,
    /// The fields that correlations need, by their names.
    pub values: Vec<(String, Bytes)>,
}

impl Hit {
    /// The values of these fields, or `None` if it lacks one.
    fn values(&self, names: &[String]) -> Option<Vec<Bytes>> {
        let value = |name| Some(self.values.iter().find(|(other, _)| other == name)?.1.clone());
        names.iter().map(value).collect()
    }
}

struct Match {
    time: i64,
    input: usize,
    value: Vec<Bytes>,
    number: f64,
}

#[derive(Default)]
struct Group {
    matches: VecDeque<Match>,
    /// How many of the matches have each value.
    values: FxHashMap<Vec<Bytes>, usize>,
    sum: f64,
    /// Its key in [`Windows::deadlines`].
    deadline: (i64, u64),
    /// The newest match, which is kept only if the correlation must wait.
    last: Option<Arc<Hit>>,
}

impl Group {
    fn push(&mut self, one: Match) {
        *self.values.entry(one.value.clone()).or_default() += 1;
        self.sum += one.number;
        self.matches.push_back(one);
    }

    fn drop_before(&mut self, time: i64) {
        let mut excess = self.matches.len().saturating_sub(MAX_MATCHES);
        while let Some(old) = self.matches.pop_front_if(|old| old.time < time || excess > 0) {
            excess = excess.saturating_sub(1);
            self.sum -= old.number;
            if self
                .values
                .get_mut(&old.value)
                .is_some_and(|count| std::mem::replace(count, *count - 1) == 1)
            {
                self.values.remove(&old.value);
            }
        }
    }
}

/// The last match of a group whose condition holds, and how many matches the group has.
pub type Fired = (Arc<Hit>, usize);

/// The open groups of one correlation.
#[derive(Default)]
pub struct Windows {
    groups: FxHashMap<Vec<Bytes>, Group>,
    /// When each group ends, with a serial number that keeps equal times apart.
    deadlines: BTreeMap<(i64, u64), Vec<Bytes>>,
    serial: u64,
}

impl Windows {
    /// Adds a match of the correlation's rule number `input`, and says if the correlation fires
    /// now.
    pub fn add(
        &mut self,
        correlation: &Correlation,
        input: usize,
        hit: &Arc<Hit>,
    ) -> Option<Fired> {
        let Input { group_by, measured, .. } = &correlation.inputs[input];
        let (key, mut value, time) = (hit.values(group_by)?, hit.values(measured)?, hit.event.time);
        let number = match correlation.measure {
            Measure::ValueSum | Measure::ValueAverage => parse_number(&value.pop()?)?,
            _ => 0.0,
        };
        if correlation.measure == Measure::Temporal {
            value = vec![input.to_le_bytes().into()];
        }
        let must_wait = correlation.must_wait();
        let mut group = self.groups.remove(&key).unwrap_or_default();
        self.deadlines.remove(&group.deadline);
        // Each match moves the group's end, unless the correlation waits for that end.
        if !must_wait || group.matches.is_empty() {
            self.serial += 1;
            group.deadline = (time.saturating_add(correlation.span), self.serial);
        }
        // Of a run of one rule's matches, only the newest can matter to an order.
        if correlation.measure == Measure::TemporalOrdered
            && let Some(last) = group.matches.back_mut().filter(|last| last.input == input)
        {
            last.time = time;
        } else {
            group.push(Match { time, input, value, number });
        }
        group.drop_before(time.saturating_sub(correlation.span));
        group.last = must_wait.then(|| hit.clone());

        let fired =
            (!must_wait && correlation.holds(&group)).then(|| (hit.clone(), group.matches.len()));
        if fired.is_none() || correlation.measure == Measure::ValuePercentile {
            self.deadlines.insert(group.deadline, key.clone());
            self.groups.insert(key, group);
        }
        if self.groups.len() > MAX_GROUPS
            && let Some((_, oldest)) = self.deadlines.pop_first()
        {
            self.groups.remove(&oldest);
        }
        fired
    }

    pub fn next_deadline(&self) -> i64 {
        self.deadlines.first_key_value().map_or(i64::MAX, |(&(time, _), _)| time)
    }

    /// Ends the groups whose span was over before `now`.
    pub fn expire(&mut self, correlation: &Correlation, now: i64) -> Vec<Fired> {
        let mut fired = Vec::new();
        while let Some(entry) = self.deadlines.first_entry().filter(|entry| entry.key().0 < now) {
            let group =
                self.groups.remove(&entry.remove()).filter(|group| correlation.holds(group));
            fired.extend(group.and_then(|group| Some((group.last?, group.matches.len()))));
        }
        fired
    }
}
