//! Writes a template's lines.

use anyhow::{Context, Result, ensure};
use hk_abi::PAGE_BYTES;
use hk_replay::template::{DATA_OFFSET, Program};

use super::fit::fit;
use super::moves::{Move, Place, Value, Verb};
use crate::class::{Area, Bits, Class, Layout};
use crate::compile::FIRST_LINE;

/// The pause between two rounds of a `repeat`.
const REPEAT_MILLIS: u16 = 10;

pub struct Writer {
    class: &'static Class,
    lines: Vec<String>,
    /// In the current program.
    steps: usize,
    cleared: Vec<&'static Area>,
    has_chosen_port: bool,
}

impl Writer {
    /// Starts with the structures, a page each.
    pub fn new(class: &'static Class) -> Result<Self> {
        ensure!(class.areas.len() * PAGE_BYTES <= DATA_OFFSET, "the class has too many structures");
        let mut lines = vec![
            FIRST_LINE.into(),
            format!(
                "# Made by `cargo xtask record` from a trace of class {}. Do not edit.",
                class.name
            ),
            format!("bar {}", class.bar),
        ];
        let pages = class.areas.iter().zip((0..).step_by(PAGE_BYTES));
        lines.extend(pages.map(|(area, offset)| format!("area {} {offset:#x}", area.name)));
        lines.push(format!("area data {DATA_OFFSET:#x}"));
        Ok(Self { class, lines, steps: 0, cleared: Vec::new(), has_chosen_port: false })
    }

    pub fn program(&mut self, program: Program) {
        self.lines.push(format!("\nprogram {}", program.name()));
        self.steps = 0;
    }

    pub fn comment(&mut self, text: &str) {
        self.lines.push(format!("  # {text}"));
    }

    pub fn step(&mut self, text: String) {
        self.lines.push(format!("  {text}"));
        self.steps += 1;
    }

    pub fn steps(&self) -> usize {
        self.steps
    }

    /// Empties a ring as the controller is told of it, lest an entry from before a reset look new.
    pub fn clear_if_new_ring(&mut self, value: Value) {
        if let Value::Pointer(area) = value
            && let Layout::Ring { entries, entry_bytes } = area.layout
            && !self.cleared.contains(&area)
        {
            self.cleared.push(area);
            self.step(format!("clear mem32 {} for {:#x}", area.name, entries * entry_bytes));
        }
    }

    pub fn capture(&mut self, name: &str, Bits { offset, mask }: Bits) {
        self.step(format!("get {name} = reg32 {offset:#x} mask {mask:#x}"));
    }

    pub fn repeat(&mut self, Bits { offset, mask }: Bits, from_step: usize) {
        self.step(format!("pause {REPEAT_MILLIS}"));
        let back = self.steps - from_step;
        self.step(format!("repeat reg32 {offset:#x} = {mask:#x} mask {mask:#x} back {back}"));
    }

    /// Writes the steps that do what all these samples of one move did.
    pub fn fitted(&mut self, samples: &[Move]) -> Result<()> {
        let Move { verb, place, .. } = samples[0];
        let mut at = name(place);
        if let (Some(ports), Place::Register { offset, .. }) = (self.class.ports, place)
            && offset >= ports.first
        {
            if !std::mem::replace(&mut self.has_chosen_port, true) {
                self.comment("the port");
                (ports.choose)().into_iter().for_each(|step| self.step(step));
            }
            at += &format!(" + {}", ports.offset);
        }
        let pieces =
            fit(samples).with_context(|| format!("nothing explains the values of {at}"))?;
        for (value, lengths) in pieces {
            let text = match (verb, place) {
                (Verb::Advance, Place::Memory { area, .. }) => {
                    format!("add {}_used = 1", area.name)
                }
                // Its entry has just been cleared.
                (Verb::Put, Place::Memory { .. }) if value == "0" => continue,
                (Verb::Clear, _) => format!("clear {at} for {value}"),
                (Verb::Put | Verb::Advance, _) => format!("put {at} = {value}"),
                (Verb::Expect { mask }, _) => format!("expect {at} = {value} mask {mask:#x}"),
                (Verb::Wait { mask, errors: 0, millis }, _) => {
                    format!("wait {at} = {value} mask {mask:#x} within {millis}")
                }
                (Verb::Wait { mask, errors, millis }, _) => {
                    format!("wait {at} = {value} mask {mask:#x} errors {errors:#x} within {millis}")
                }
            };
            self.step(match lengths {
                Some(lengths) => format!("{text} if bytes in {lengths:?}"),
                None => text,
            });
        }
        if let (Verb::Put, Place::Register { offset, .. }) = (verb, place)
            && let millis @ 1.. = self.class.register(offset).settle_millis
        {
            self.step(format!("pause {millis}"));
        }
        Ok(())
    }

    pub fn finish(self) -> String {
        self.lines.join("\n") + "\n"
    }
}

fn name(place: Place) -> String {
    match place {
        Place::Register { offset, width } => format!("reg{} {offset:#x}", width * 8),
        Place::Memory { area: &Area { name, layout, .. }, offset } => {
            let mut text = format!("mem32 {name}");
            if let Layout::Ring { entries, entry_bytes } = layout {
                text +=
                    &format!(" + ({name}_used-1)[0..{}]<<{}", entries.ilog2(), entry_bytes.ilog2());
            }
            if offset > 0 {
                text += &format!(" + {offset:#x}");
            }
            text
        }
    }
}
