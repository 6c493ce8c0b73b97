//! A record's values as text, worked out once for all the rules that test them.

use std::ops::Range;

use crate::sigma::detection::{Check, Test};
use crate::sigma::operand::{Operand, Slot};
use crate::sigma::record::Record;

/// The fields of one record. Each is worked out when a rule first asks for it.
#[derive(Default)]
pub struct Values {
    text: Vec<u8>,
    /// The same, with ASCII's letters in lower case.
    lower: Vec<u8>,
    /// Each value's place in those two.
    items: Vec<Range<usize>>,
    /// For each slot, the record that it was last worked out for, and its items.
    slots: Vec<(u64, Range<usize>)>,
    record: u64,
}

impl Values {
    #[inline]
    pub fn start_record(&mut self, operands: &[Operand]) {
        self.record += 1;
        self.slots.resize(operands.len(), (0, 0..0));
        self.text.clear();
        self.lower.clear();
        self.items.clear();
    }

    #[inline]
    fn fill(&mut self, slot: Slot, operands: &[Operand], record: &Record<'_>) -> Range<usize> {
        if self.slots[slot].0 != self.record {
            let first = self.items.len();
            record.values(&operands[slot], &mut |value| {
                let start = self.text.len();
                value.write(&mut self.text);
                self.items.push(start..self.text.len());
            });
            self.lower.extend(self.text[self.lower.len()..].iter().map(u8::to_ascii_lowercase));
            self.slots[slot] = (self.record, first..self.items.len());
        }
        self.slots[slot].1.clone()
    }

    /// Each item as it is, and in lower case.
    #[inline]
    fn items(&self, items: Range<usize>) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.items[items].iter().map(|item| (&self.text[item.clone()], &self.lower[item.clone()]))
    }

    #[inline]
    pub fn of(
        &mut self,
        slot: Slot,
        operands: &[Operand],
        record: &Record<'_>,
    ) -> impl Iterator<Item = (&[u8], &[u8])> + use<'_> {
        let items = self.fill(slot, operands, record);
        self.items(items)
    }

    pub fn pass(&mut self, test: &Test, operands: &[Operand], record: &Record<'_>) -> bool {
        let items = self.fill(test.slot, operands, record);
        match &test.check {
            Check::Exists => !items.is_empty(),
            Check::AnyOf(patterns) => self
                .items(items)
                .any(|(text, lower)| patterns.iter().any(|pattern| pattern.matches(text, lower))),
            &Check::Reference { other, place, is_cased } => {
                let others = self.fill(other, operands, record);
                let form = |(text, lower)| if is_cased { text } else { lower };
                let holds =
                    |text| self.items(others.clone()).any(|other| place.finds(form(other), text));
                self.items(items).map(form).any(holds)
            }
        }
    }
}
