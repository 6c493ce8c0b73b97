//! Takes the log controller's addresses out of the PCI window that Linux finds in the AML.
//!
//! No AML is run. Firmware writes a window as a resource descriptor, which is plain data, so the
//! descriptor is found by its numbers and changed in place.

use super::Acpi;
use super::table::{HEADER_BYTES, finish};
use crate::Span;

/// The tags of the DWord and QWord address space descriptors, and the size of their numbers.
const DESCRIPTORS: [(u8, usize); 2] = [(0x87, 4), (0x8a, 8)];
/// Before the numbers come the tag, the length, the resource type and two bytes of flags.
const HEAD_BYTES: usize = 6;
const MEMORY_RANGE: u8 = 0;

impl Acpi {
    /// Takes `end`, in the CPU's addresses, off the window that it is the last part of. A window
    /// that the AML computes when it runs stays as it is.
    pub fn shorten_window(&mut self, end: Span) {
        let is_aml = |table: &&mut [u8]| table.starts_with(b"DSDT") || table.starts_with(b"SSDT");
        for table in self.tables.iter_mut().map(|table| &mut table[..]).filter(is_aml) {
            for start in HEADER_BYTES..table.len() {
                shorten(&mut table[start..], end);
            }
            finish(table);
        }
    }
}

/// Changes the descriptor at the start of `aml`, if there is one and its window ends with `end`.
fn shorten(aml: &mut [u8], end: Span) -> Option<()> {
    let &(_, width) = DESCRIPTORS.iter().find(|(tag, _)| *tag == aml[0])?;
    let (head, numbers) = aml.get_mut(..HEAD_BYTES + 5 * width)?.split_at_mut(HEAD_BYTES);
    let place = |index: usize| index * width..(index + 1) * width;
    let [_granularity, first, last, translation, len] = core::array::from_fn(|index| {
        numbers[place(index)].iter().rfold(0, |number, &byte| number << 8 | u64::from(byte))
    });
    let window = Span::new(first.wrapping_add(translation), len);
    let is_it = head[3] == MEMORY_RANGE
        && last.checked_sub(first)? == len.checked_sub(1)?
        && window.end == end.end
        && window.start < end.start;
    is_it.then(|| {
        for (index, number) in [(2, last), (4, len)] {
            numbers[place(index)].copy_from_slice(&(number - end.len()).to_le_bytes()[..width]);
        }
    })
}
