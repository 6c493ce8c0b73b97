//! From a template's text to the form that the monitor reads.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::SplitWhitespace;

use anyhow::{Context, Result, bail, ensure};
use hk_replay::template::{
    Action, Guard, Header, MAGIC, MAX_STEPS, Operand, Program, Space, Step, Template, VARIABLES,
    Variable,
};
use zerocopy::IntoBytes;

pub const FIRST_LINE: &str = "hitchhiker-template 1";

/// How long a `wait` lasts if it does not say: as long as Linux gives a disk.
const DEFAULT_WAIT_MILLIS: u16 = 30_000;

/// Compiles a template's text. An error names the line.
pub fn compile(text: &str) -> Result<Vec<u8>> {
    let mut lines = text.lines().zip(1..);
    ensure!(
        lines.next().is_some_and(|(line, _)| line == FIRST_LINE),
        "line 1: a template starts with `{FIRST_LINE}`"
    );
    let mut compiler = Compiler {
        variables: Variable::ALL.iter().map(|variable| variable.name()).collect(),
        ..Compiler::default()
    };
    for (line, number) in lines {
        let code = line.split_once('#').map_or(line, |(code, _)| code);
        let mut words = Words(code.split_whitespace().peekable());
        compiler.line(&mut words).with_context(|| format!("line {number}"))?;
    }
    compiler.finish()
}

/// A decimal number, or a hexadecimal one after `0x`.
pub fn number<T: TryFrom<u64>>(word: &str) -> Result<T> {
    let parsed = word.strip_prefix("0x").map_or(word.parse(), |hex| u64::from_str_radix(hex, 16));
    let value = parsed.ok().with_context(|| format!("{word:?} is not a number"))?;
    T::try_from(value).ok().with_context(|| format!("{word} is too large"))
}

struct Words<'a>(Peekable<SplitWhitespace<'a>>);

impl<'a> Words<'a> {
    fn word(&mut self) -> Result<&'a str> {
        self.0.next().context("the line ends too soon")
    }

    fn take(&mut self, word: &str) -> bool {
        self.0.next_if_eq(&word).is_some()
    }

    fn require(&mut self, word: &str) -> Result<()> {
        ensure!(self.take(word), "expected `{word}`");
        Ok(())
    }
}

#[derive(Default)]
struct Compiler<'a> {
    bar: u8,
    areas: BTreeMap<&'a str, u64>,
    variables: Vec<&'a str>,
    programs: Vec<Vec<Step>>,
}

impl<'a> Compiler<'a> {
    fn line(&mut self, words: &mut Words<'a>) -> Result<()> {
        match words.0.next() {
            None => {}
            Some("bar") => self.bar = number(words.word()?)?,
            Some("area") => {
                let name = words.word()?;
                let earlier = self.areas.insert(name, number(words.word()?)?);
                ensure!(earlier.is_none(), "the area {name:?} has a place already");
            }
            Some("program") => {
                let due = Program::ALL.get(self.programs.len()).context("one program too many")?;
                words.require(due.name())?;
                self.programs.push(Vec::new());
            }
            Some(action) => {
                let step = self.step(action, words)?;
                let program = self.programs.last_mut().context("a step outside any program")?;
                ensure!(program.len() < MAX_STEPS, "a program has at most {MAX_STEPS} steps");
                program.push(step);
            }
        }
        words.0.next().map_or(Ok(()), |word| bail!("unexpected {word:?}"))
    }

    fn step(&mut self, action: &str, words: &mut Words<'a>) -> Result<Step> {
        let action = match action {
            "put" => Action::Put,
            "clear" => Action::Clear,
            "get" => Action::Get,
            "expect" => Action::Expect,
            "wait" => Action::Wait,
            "repeat" => Action::Repeat,
            "pause" => Action::Pause,
            "set" => Action::Set,
            "add" => Action::Add,
            "shift" => Action::Shift,
            "send" => Action::Send,
            "receive" => Action::Receive,
            _ => bail!("{action:?} is not a step"),
        };
        let mut step = Step { action, mask: u64::MAX, ..Step::default() };
        match action {
            Action::Pause => step.millis = number(words.word()?)?,
            Action::Get | Action::Set | Action::Add | Action::Shift => {
                step.variable = self.declare(words.word()?)?;
                words.require("=")?;
                if action == Action::Get {
                    self.place(&mut step, words)?;
                } else {
                    step.value = self.operand(words)?;
                }
            }
            _ => {
                self.place(&mut step, words)?;
                words.require(if action == Action::Clear { "for" } else { "=" })?;
                step.value = self.operand(words)?;
            }
        }
        self.options(&mut step, words)?;
        Ok(step)
    }

    fn options(&self, step: &mut Step, words: &mut Words<'a>) -> Result<()> {
        use Action::{Expect, Get, Repeat, Wait};
        if matches!(step.action, Get | Expect | Wait | Repeat) && words.take("mask") {
            step.mask = number(words.word()?)?;
        }
        if step.action == Wait {
            if words.take("errors") {
                step.errors = number(words.word()?)?;
            }
            let within = words.take("within");
            step.millis = if within { number(words.word()?)? } else { DEFAULT_WAIT_MILLIS };
        }
        if step.action == Repeat {
            words.require("back")?;
            step.back = number(words.word()?)?;
        }
        if words.take("if") {
            let operand = self.operand(words)?;
            words.require("in")?;
            let (least, most) = words.word()?.split_once("..=").context("expected LEAST..=MOST")?;
            step.guard = Guard { operand, least: number(least)?, most: number(most)? };
        }
        Ok(())
    }

    fn place(&self, step: &mut Step, words: &mut Words<'a>) -> Result<()> {
        let word = words.word()?;
        (step.space, step.width) = match word.split_at_checked(3) {
            Some((space @ ("reg" | "mem"), bits @ ("8" | "16" | "32" | "64"))) => {
                let space = if space == "reg" { Space::Registers } else { Space::Memory };
                (space, number::<u8>(bits)? / 8)
            }
            _ => bail!("{word:?} is not a place such as reg32 or mem8"),
        };
        step.place = self.operand(words)?;
        Ok(())
    }

    /// A sum of numbers, areas and at most one field.
    fn operand(&self, words: &mut Words<'a>) -> Result<Operand> {
        let (mut constant, mut field) = (0u64, None);
        loop {
            let word = words.word()?;
            let term = match self.areas.get(word) {
                Some(&offset) => offset,
                None if word.starts_with(|first: char| first.is_ascii_digit()) => number(word)?,
                None => {
                    ensure!(field.replace(self.field(word)?).is_none(), "two variables in a sum");
                    0
                }
            };
            constant = constant.checked_add(term).context("the sum is too large")?;
            if !words.take("+") {
                return Ok(Operand { constant, ..field.unwrap_or_default() });
            }
        }
    }

    /// `name` or `(name-1)`, then optionally `[low..high]`, then optionally `<<left`.
    fn field(&self, word: &str) -> Result<Operand> {
        let malformed = || format!("{word:?} is not a field such as (sectors-1)[0..16]<<8");
        let (rest, left) = word.split_once("<<").unwrap_or((word, "0"));
        let (rest, range) = rest.split_once('[').unwrap_or((rest, "0..64]"));
        let range = range.strip_suffix(']').and_then(|range| range.split_once(".."));
        let (low, high) = range.with_context(malformed)?;
        let (low, high, left): (u8, u8, u8) = (number(low)?, number(high)?, number(left)?);
        ensure!(low < high && high <= 64 && left < 64, malformed());
        let (name, bias) = match rest.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
            Some(sum) => sum.split_at(sum.find(['+', '-']).with_context(malformed)?),
            None => (rest, "0"),
        };
        let variable = self.variable(name).with_context(|| format!("{name:?} is not defined"))?;
        let bias = bias.parse().ok().with_context(malformed)?;
        Ok(Operand { constant: 0, bias, variable, low, bits: high - low, left })
    }

    fn variable(&self, name: &str) -> Option<u8> {
        self.variables.iter().position(|known| *known == name).map(|index| index as u8)
    }

    fn declare(&mut self, name: &'a str) -> Result<u8> {
        if let Some(variable) = self.variable(name) {
            return Ok(variable);
        }
        ensure!(!self.areas.contains_key(name), "{name:?} is an area");
        ensure!(self.variables.len() < VARIABLES, "a template has at most {VARIABLES} variables");
        self.variables.push(name);
        Ok(self.variables.len() as u8 - 1)
    }

    fn finish(self) -> Result<Vec<u8>> {
        if let Some(missing) = Program::ALL.get(self.programs.len()) {
            bail!("the program `{}` is missing", missing.name());
        }
        let steps = std::array::from_fn(|program| self.programs[program].len() as u16);
        let header = Header { magic: MAGIC, steps, bar: self.bar, reserved: [0; 5] };
        let bytes = [header.as_bytes(), self.programs.concat().as_bytes()].concat();
        Template::parse(&bytes)?;
        Ok(bytes)
    }
}
