//! Finds the formula behind a value by comparing the samples of one move.

use std::ops::RangeInclusive;

use super::moves::{Move, Place, Value, Verb};
use crate::class::Layout;

/// More pieces than this would be a table of the samples, not a rule.
const MAX_PIECES: usize = 3;

/// An operand in a template's words, and the lengths of transfer that it holds for, if not all.
pub type Piece = (String, Option<RangeInclusive<u64>>);

/// Finds the formula, or returns `None` if nothing that a template knows explains the samples.
pub fn fit(samples: &[Move]) -> Option<Vec<Piece>> {
    let first = samples.first()?;
    if samples.iter().all(|sample| sample.value == first.value) {
        return Some(vec![(constant(first.value), None)]);
    }
    bit_field(samples).map(|field| vec![(field, None)]).or_else(|| by_length(samples))
}

fn constant(value: Value) -> String {
    match value {
        Value::Number(number @ 0..10) => number.to_string(),
        Value::Number(number) => format!("{number:#x}"),
        Value::Pointer(area) => format!("dma + {}", area.name),
        Value::Data(0) => "dma + data".into(),
        Value::Data(offset) => format!("dma + data + {offset:#x}"),
        Value::Captured(name) => name.into(),
    }
}

/// A variable with a bias, and what it was in each sample.
struct Quantity {
    name: String,
    values: Vec<u64>,
}

/// What a value may be made from, likeliest first.
fn quantities(samples: &[Move]) -> Vec<Quantity> {
    let mut found = Vec::new();
    let mut offer = |name: &str, biases: &[i64], of: fn(&Move) -> Option<u64>| {
        for &bias in biases {
            let name = if bias == 0 { name.into() } else { format!("({name}{bias:+})") };
            let values = samples.iter().map(|sample| Some(of(sample)?.wrapping_add_signed(bias)));
            found.extend(values.collect::<Option<_>>().map(|values| Quantity { name, values }));
        }
    };
    offer("sector", &[0], |at| Some(at.sample?.sector));
    offer("sectors", &[0, -1], |at| Some(at.sample?.bytes / 512));
    offer("bytes", &[0, -1], |at| Some(at.sample?.bytes));
    if let Some((area, _)) = samples[0].ring
        && let Layout::Ring { entries, .. } = area.layout
    {
        // The next position, the current one, and the lap counted from one.
        let biases = [0, -1, i64::from(entries) - 1];
        offer(&format!("{}_used", area.name), &biases, |at| Some(at.ring?.1));
    }
    found
}

/// A constant with a run of one quantity's bits set into it.
///
/// The run is made as wide as the samples allow, so that it holds for sectors and lengths beyond
/// theirs; and of several explanations the widest wins, which tells bytes from sectors.
fn bit_field(samples: &[Move]) -> Option<String> {
    // Where memory starts at zero, a plain number can fall inside a sample's buffer by chance.
    let number = |at: &Move| match at.value {
        Value::Number(number) => Some(number),
        Value::Data(offset) => Some(at.sample?.buffer + offset),
        _ => None,
    };
    let values: Vec<u64> = samples.iter().map(number).collect::<Option<_>>()?;
    let varying = values.iter().fold(0, |bits, value| bits | (value ^ values[0]));
    if varying == 0 {
        return Some(constant(Value::Number(values[0])));
    }
    let seed = varying.trailing_zeros();
    let room = match (samples[0].verb, samples[0].place) {
        (Verb::Wait { mask, .. } | Verb::Expect { mask }, _) => mask,
        (_, Place::Register { width, .. }) => u64::MAX >> (64 - 8 * width),
        (_, Place::Memory { .. }) => u32::MAX.into(),
    };

    let mut best = (0, None);
    for quantity in quantities(samples) {
        for source in 0..64 {
            let agree = |&(bit, source): &(u32, u32)| {
                let mut pairs = values.iter().zip(&quantity.values);
                room >> bit & 1 == 1 && pairs.all(|(is, from)| is >> bit & 1 == from >> source & 1)
            };
            let above = (seed..64).zip(source..64).take_while(agree).count() as u32;
            let below = (0..seed).rev().zip((0..source).rev()).take_while(agree).count() as u32;
            let (low, left, bits) = (source - below, seed - below, above + below);
            let mask = (!u64::MAX.unbounded_shl(bits)) << left;
            if varying & !mask == 0 && bits > best.0 {
                let mut text = format!("{}[{low}..{}]", quantity.name, low + bits);
                if left > 0 {
                    text = format!("{text}<<{left}");
                }
                if values[0] & !mask != 0 {
                    text = format!("{:#x} + {text}", values[0] & !mask);
                }
                best = (bits, Some(text));
            }
        }
    }
    best.1
}

/// A few constants, chosen by the transfer's length.
fn by_length(samples: &[Move]) -> Option<Vec<Piece>> {
    let points = samples.iter().map(|at| Some((at.sample?.bytes, at.value)));
    let mut points: Vec<_> = points.collect::<Option<_>>()?;
    points.sort_by_key(|&(bytes, _)| bytes);
    let (mut pieces, mut least) = (Vec::new(), 0);
    for run in points.chunk_by(|a, b| a.1 == b.1) {
        let (shortest, (longest, value)) = (run[0].0, run[run.len() - 1]);
        if shortest < least || pieces.len() == MAX_PIECES {
            return None;
        }
        pieces.push((constant(value), Some(least..=longest)));
        least = longest + 1;
    }
    Some(pieces)
}
