//! A rule's `detection`, or a filter's: its selections and the condition that joins them.

use std::collections::BTreeMap;
use std::sync::Arc;

use hk_event::search::{Budget, Logic, Tokens};
use hk_settings::text::suggestion;
use serde_norway::{Mapping, Value};

use crate::sigma::auditd;
use crate::sigma::operand::{AuditField, Operand, Operands, SigmaField, Slot};
use crate::sigma::pattern::{Modifiers, Pattern, Place};
use crate::sigma::source::LogSource;

const MAX_CONDITION_BYTES: usize = 2000;
/// The memory that one use of a test takes.
const TEST_BYTES: usize = 64;

/// The lists of values that `expand` can name.
pub type Placeholders = BTreeMap<String, Vec<String>>;

/// Tests, joined by a condition.
pub type Detection = Logic<Arc<Test>>;

/// A test of one field.
#[derive(Debug)]
pub struct Test {
    pub slot: Slot,
    pub check: Check,
}

#[derive(Debug)]
pub enum Check {
    Exists,
    AnyOf(Vec<Pattern>),
    /// The other field's value lies at this place in it.
    Reference {
        other: Slot,
        place: Place,
        is_cased: bool,
    },
}

pub fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(number) => Some(number.to_string()),
        Value::Bool(flag) => Some(flag.to_string()),
        _ => None,
    }
}

pub fn as_list(value: &Value) -> &[Value] {
    value.as_sequence().map_or(std::slice::from_ref(value), |list| list)
}

pub fn scalars(value: &Value) -> Vec<String> {
    as_list(value).iter().filter_map(scalar).collect()
}

/// Compiles the detections of one log source.
pub struct Compiler<'a> {
    pub source: &'a LogSource,
    pub placeholders: &'a Placeholders,
    pub operands: &'a mut Operands,
    pub budget: &'a mut Budget,
}

impl Compiler<'_> {
    /// Compiles a `detection` or a `filter`. If the log source names a service, it matches only
    /// that one's lines. `skip` is a key of the section that is no selection.
    pub fn detection(&mut self, section: &Mapping, skip: &str) -> Result<Detection, String> {
        let mut selections = Vec::new();
        for (name, value) in section {
            match scalar(name).unwrap_or_default().as_str() {
                "timeframe" => return Err("`timeframe` is obsolete; write a correlation".into()),
                name if name == "condition" || name == skip => {}
                name => selections.push((name.to_owned(), self.selection(value)?)),
            }
        }
        let conditions = scalars(section.get("condition").ok_or("it has no condition")?);
        if conditions.iter().map(String::len).sum::<usize>() > MAX_CONDITION_BYTES {
            return Err(format!("its condition is past the limit of {MAX_CONDITION_BYTES} bytes"));
        }
        let mut any = Vec::new();
        for condition in conditions {
            if condition.contains('|') {
                return Err("aggregations in a condition are obsolete; write a correlation".into());
            }
            let parsed = Logic::parse(&condition, &mut |tokens| self.named(tokens, &selections));
            any.push(parsed.map_err(|cause| format!("in its condition, {cause}"))?);
        }
        let mut all = vec![Logic::joined(false, any)];
        if let Some(service) = &self.source.service {
            all.push(self.field("LogName|contains", &service.as_str().into())?);
        }
        Ok(Logic::joined(true, all))
    }

    /// A selection's name, or `1 of` or `all of` a pattern of names.
    fn named(
        &mut self,
        tokens: &mut Tokens,
        selections: &[(String, Detection)],
    ) -> Result<Detection, String> {
        let mut name = tokens.text("a selection's name")?;
        let all = name.eq_ignore_ascii_case("all");
        let is_quantified = (all || name == "1" || name == "any") && tokens.take_any(&["of"]);
        if is_quantified {
            name = tokens.text("a pattern of names")?;
        }
        let is_meant = |other: &str| match name.as_str() {
            "them" if is_quantified => !other.starts_with('_'),
            pattern if is_quantified => fits(pattern, other),
            name => name == other,
        };
        let mut parts = Vec::new();
        for (_, selection) in selections.iter().filter(|(other, _)| is_meant(other)) {
            let mut tests = 0;
            parts.push(selection.substitute(&mut |test| {
                tests += 1;
                Logic::Test(test.clone())
            }));
            self.budget.spend(tests * TEST_BYTES)?;
        }
        if parts.is_empty() {
            let known = selections.iter().map(|(name, _)| name.as_str());
            return Err(format!("no selection is called {name:?}{}", suggestion(&name, known)));
        }
        Ok(Logic::joined(all, parts))
    }

    /// A map of fields that must all match, or a list of maps or keywords of which one must.
    fn selection(&mut self, value: &Value) -> Result<Detection, String> {
        let mut any = Vec::new();
        for item in as_list(value) {
            any.push(match item {
                Value::Null => return Err("a selection is empty".into()),
                Value::Mapping(fields) if fields.is_empty() => {
                    return Err("a selection is empty".into());
                }
                Value::Mapping(fields) => {
                    let tests = fields.iter().map(|(key, values)| {
                        self.field(key.as_str().ok_or("a field's name is not text")?, values)
                    });
                    Logic::joined(true, tests.collect::<Result<Vec<_>, _>>()?)
                }
                keyword => self.field("", keyword)?,
            });
        }
        Ok(Logic::joined(false, any))
    }

    fn field(&mut self, key: &str, values: &Value) -> Result<Detection, String> {
        let mut words = key.split('|').map(str::trim);
        let name = words.next().unwrap_or_default();
        let modifiers = Modifiers::new(words)?;
        let operand = match name {
            "" => Operand::Sigma(SigmaField::Keywords),
            _ => self.source.operand(name)?,
        };
        let is_type = operand == Operand::Audit(AuditField::Type);
        let slot = self.operands.slot(operand);
        let test = |check| Logic::Test(Arc::new(Test { slot, check }));
        if modifiers.has("exists") {
            return match scalar(values).map(|text| text.to_lowercase()).as_deref() {
                Some("true" | "yes") => Ok(test(Check::Exists)),
                Some("false" | "no") => Ok(test(Check::Exists).negated()),
                _ => Err(format!("{key:?} takes true or false")),
            };
        }
        let (mut parts, mut patterns) = (Vec::new(), Vec::new());
        for value in as_list(values) {
            if value.is_null() {
                parts.push(test(Check::Exists).negated());
                continue;
            }
            let value = scalar(value).ok_or(format!("{key:?} has a value that is not text"))?;
            if modifiers.has("fieldref") {
                let other = self.operands.slot(self.source.operand(&value)?);
                let (place, is_cased) = (modifiers.place(false), modifiers.has("cased"));
                parts.push(test(Check::Reference { other, place, is_cased }));
                continue;
            }
            for value in if modifiers.has("expand") { self.expand(&value)? } else { vec![value] } {
                patterns.extend(Pattern::parse(&value, &modifiers, name.is_empty(), self.budget)?);
            }
            if modifiers.has("all") {
                parts.push(test(Check::AnyOf(std::mem::take(&mut patterns))));
            }
        }
        if is_type && !patterns.is_empty() {
            auditd::check_types(&patterns)?;
        }
        parts.extend((!patterns.is_empty()).then(|| test(Check::AnyOf(patterns))));
        let matches = Logic::joined(modifiers.has("all"), parts);
        Ok(match modifiers.has("neq") {
            true => Logic::joined(true, [test(Check::Exists), matches.negated()]),
            false => matches,
        })
    }

    /// Every value that the placeholders in this one stand for.
    fn expand(&mut self, value: &str) -> Result<Vec<String>, String> {
        // No rule's text holds a NUL, so it can stand for an escaped percent sign meanwhile.
        let value = value.replace("\\%", "\0");
        let (mut starts, mut rest) = (vec![String::new()], value.as_str());
        while let Some((before, (name, after))) =
            rest.split_once('%').and_then(|(before, rest)| Some((before, rest.split_once('%')?)))
        {
            let choices = self.placeholders.get(name).ok_or_else(|| {
                let hint = suggestion(name, self.placeholders.keys().map(String::as_str));
                format!("nothing says what to expand %{name}% to{hint}")
            })?;
            let mut longer = Vec::new();
            for start in &starts {
                for choice in choices {
                    self.budget.spend(TEST_BYTES + start.len() + before.len() + choice.len())?;
                    longer.push(format!("{start}{before}{choice}"));
                }
            }
            (starts, rest) = (longer, after);
        }
        self.budget.spend(starts.len().saturating_mul(rest.len()))?;
        Ok(starts.into_iter().map(|start| (start + rest).replace('\0', "%")).collect())
    }
}

/// Whether the name fits a pattern with `*` in it.
fn fits(pattern: &str, name: &str) -> bool {
    let Some((first, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name.strip_prefix(first).and_then(|name| name.strip_suffix(last));
    let find = |name, part| Some(str::split_once(name, part)?.1);
    between.is_some_and(|between| middle.split('*').try_fold(between, find).is_some())
}
