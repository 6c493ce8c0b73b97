//! `--where`: an expression over an event's fields.

use std::cmp::Ordering;
use std::str::FromStr;

use hk_settings::text::suggestion;
use regex::bytes::Regex;

use crate::index::terms::Clause;
use crate::search::logic::{Logic, Tokens};
use crate::search::patterns::{CallPattern, DigestPattern, event_name, wildcard};
use crate::search::{AddressPattern, Budget, PathPattern, Period, login_address};
use crate::{Event, Field, Kind, Origin, Protocol, Side, Type, ValueRef, names, split_pair};

const MAX_BYTES: usize = 64 * 1024;

/// A field as a user names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Selector {
    Field(Field),
    /// An environment variable, written `env.NAME`.
    Variable(String),
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        let typed = typed.trim().trim_start_matches('.');
        if let Some(name) = typed
            .strip_prefix("env.")
            .filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        {
            return Ok(Self::Variable(name.into()));
        }
        Field::from_name(typed).map(Self::Field).ok_or_else(|| {
            let known = Field::ALL.iter().map(|field| field.name());
            format!("records have no field {typed:?}{}", suggestion(typed, known))
        })
    }
}

impl Selector {
    pub fn name(&self) -> String {
        match self {
            Self::Field(field) => field.name().into(),
            Self::Variable(name) => format!("env.{name}"),
        }
    }

    /// The field's value, as JSON shows it.
    pub fn get<'e>(&self, event: &'e Event) -> Option<ValueRef<'e>> {
        match self {
            &Self::Field(field) => event.get(field),
            Self::Variable(wanted) => {
                let ValueRef::Pairs(pairs) = event.get(Field::Env)? else { return None };
                let mut pairs = pairs.iter().map(|pair| split_pair(pair));
                pairs.find(|&(name, _)| name == wanted.as_bytes()).map(|(_, v)| ValueRef::Text(v))
            }
        }
    }

    /// Shows `each` all that a test of this field may match: each form of a path, and each item of
    /// a list. The arguments also come joined into a command line.
    #[inline]
    pub fn for_each_value(&self, event: &Event, mut each: impl FnMut(ValueRef<'_>)) {
        match self {
            Self::Field(Field::Path) => Side::First.paths(event).map(ValueRef::Text).for_each(each),
            Self::Field(Field::Path2) => {
                Side::Second.paths(event).map(ValueRef::Text).for_each(each)
            }
            _ => {
                let Some(value) = self.get(event) else { return };
                value.for_each_item(&mut each);
                match self {
                    Self::Field(Field::Argv) => each(ValueRef::Text(&value.to_bytes())),
                    Self::Field(Field::Message) => {
                        event.get(Field::Line).into_iter().for_each(each)
                    }
                    _ => {}
                }
            }
        }
    }

    pub fn of_type(&self) -> Type {
        match self {
            Self::Field(field) => field.of_type(),
            Self::Variable(_) => Type::Text,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Condition(Logic<Test>);

#[derive(Clone, Debug)]
enum Test {
    Exists(Selector),
    /// A match of text, with the terms that the index can look for.
    Text(Selector, Regex, Option<Clause>),
    /// A comparison with a range. The value's order to it must be one of those listed.
    Compare(Selector, &'static [Ordering], i128, i128),
    Address(Field, AddressPattern),
    Call(CallPattern),
}

impl FromStr for Condition {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        if typed.len() > MAX_BYTES {
            return Err(format!("an expression may have at most {MAX_BYTES} bytes"));
        }
        let mut budget = Budget::default();
        Logic::parse(typed, &mut |tokens| comparison(tokens, &mut budget)).map(Self)
    }
}

impl Condition {
    pub(crate) fn clauses(&self) -> Vec<Clause> {
        clauses(&self.0)
    }

    pub fn matches(&self, event: &Event) -> bool {
        self.0.holds(&mut |test| test.holds(event))
    }
}

#[rustfmt::skip]
const OPERATORS: [&str; 14] = [
    "=", "==", "!=", "<", "<=", ">", ">=", "~", "=~", "!~", "contains", "startswith", "endswith", "in",
];

fn comparison(tokens: &mut Tokens, budget: &mut Budget) -> Result<Logic<Test>, String> {
    let selector: Selector = tokens.text("a field's name")?.parse()?;
    let is_negated = tokens.take_any(&["not"]);
    let Some(operator) = tokens.take(&OPERATORS) else {
        return match is_negated {
            true => Err("`not` goes before a test, or before `in` or `contains`".into()),
            false => Ok(Logic::Test(Test::Exists(selector))),
        };
    };
    let is_list = operator == "in" && tokens.take_any(&["("]);
    let mut tests = Vec::new();
    while tests.is_empty() || (is_list && tokens.take_any(&[","])) {
        tests.push(test(&selector, operator, &tokens.text("a value")?, budget)?);
    }
    if is_list && !tokens.take_any(&[")"]) {
        return Err("a list has commas between its values, and ends with `)`".into());
    }
    let any = Logic::joined(false, tests);
    Ok(if is_negated != operator.starts_with('!') { any.negated() } else { any })
}

fn test(
    selector: &Selector,
    operator: &str,
    value: &str,
    budget: &mut Budget,
) -> Result<Logic<Test>, String> {
    use Ordering::*;
    let literal = regex::escape(value);
    let orders: &[_] = match operator {
        "~" | "=~" | "!~" => return text(selector, value, budget),
        "contains" => return text(selector, &format!("(?i){literal}"), budget),
        "startswith" => return text(selector, &format!("^{literal}"), budget),
        "endswith" => return text(selector, &format!("{literal}$"), budget),
        "<" => &[Less],
        "<=" => &[Less, Equal],
        ">" => &[Greater],
        ">=" => &[Greater, Equal],
        _ => &[Equal],
    };
    let compare = |first, last| Test::Compare(selector.clone(), orders, first, last);
    Ok(Logic::Test(match (selector, selector.of_type()) {
        (_, Type::Time) => {
            value.parse::<Period>().map(|p| compare(p.first.into(), p.last.into()))?
        }
        (_, Type::Number | Type::Numbers) => {
            let number = parse_number(value).ok_or_else(|| format!("{value:?} is not a number"))?;
            compare(number, number)
        }
        _ if orders != [Equal] => return Err(format!("`{operator}` needs a number or a time")),
        (_, Type::Flag) => {
            let is_set = Logic::Test(Test::Exists(selector.clone()));
            return match value.to_lowercase().parse() {
                Ok(true) => Ok(is_set),
                Ok(false) => Ok(is_set.negated()),
                Err(_) => Err(format!("{value:?} is neither true nor false")),
            };
        }
        (Selector::Field(Field::Syscall), _) => Test::Call(value.parse()?),
        (&Selector::Field(field @ (Field::Local | Field::Remote | Field::Address)), _)
            if let Ok(pattern) = value.parse() =>
        {
            Test::Address(field, pattern)
        }
        (_, of_type) => {
            check_word(selector, value)?;
            let case = if matches!(of_type, Type::Word | Type::Words) { "i" } else { "" };
            let pattern = format!("(?{case}s-u)^{}$", wildcard(value.as_bytes()));
            Test::Text(selector.clone(), compile(&pattern, budget)?, exact_clause(selector, value))
        }
    }))
}

fn text(selector: &Selector, pattern: &str, budget: &mut Budget) -> Result<Logic<Test>, String> {
    Ok(Logic::Test(Test::Text(selector.clone(), compile(pattern, budget)?, None)))
}

fn compile(pattern: &str, budget: &mut Budget) -> Result<Regex, String> {
    budget.spend_on_regex(pattern)?;
    Regex::new(pattern).map_err(|error| error.to_string())
}

fn exact_clause(selector: &Selector, value: &str) -> Option<Clause> {
    let path = PathPattern::Below(value.into());
    match selector {
        _ if value.contains(['*', '?']) => None,
        Selector::Field(Field::Path | Field::Path2 | Field::Resolved | Field::Resolved2) => {
            path.clause()
        }
        Selector::Field(Field::Exe) => path.program_clause(),
        Selector::Field(Field::Comm) => Some(Clause::of_comm(value.as_bytes())),
        Selector::Field(Field::Sha256) => value.parse::<DigestPattern>().ok()?.clause(),
        _ => None,
    }
}

/// The index clauses of an expression. Each holds for every event that matches.
fn clauses(logic: &Logic<Test>) -> Vec<Clause> {
    let clause = match logic {
        Logic::All(parts) => return parts.iter().flat_map(clauses).collect(),
        Logic::Any(parts) => Clause::any(parts.iter().map(|part| clauses(part).pop())),
        Logic::Test(Test::Text(_, _, clause)) => clause.clone(),
        Logic::Test(Test::Address(_, pattern)) => pattern.clause(),
        Logic::Test(Test::Call(pattern)) => pattern.clause(),
        Logic::Test(Test::Exists(_) | Test::Compare(..)) | Logic::Not(_) => None,
    };
    Vec::from_iter(clause)
}

/// Refuses a value that the field never has, which would silently match nothing.
fn check_word(selector: &Selector, value: &str) -> Result<(), String> {
    let known: Vec<_> = match selector {
        _ if value.contains(['*', '?']) => return Ok(()),
        Selector::Field(Field::Event) => return event_name(value).map(drop),
        Selector::Field(Field::Kind) => Kind::ALL.iter().map(|kind| kind.name()).collect(),
        Selector::Field(Field::Origin) => Origin::ALL.iter().map(|origin| origin.name()).collect(),
        Selector::Field(Field::Proto) => Protocol::ALL.iter().map(|proto| proto.name()).collect(),
        Selector::Field(Field::Errno) => (1..1024).filter_map(names::errno).collect(),
        Selector::Field(Field::Result) => vec!["success", "failure"],
        _ => return Ok(()),
    };
    match known.iter().any(|known| known.eq_ignore_ascii_case(value)) {
        true => Ok(()),
        false => Err(format!("that field is never {value:?}{}", suggestion(value, known))),
    }
}

fn parse_number(text: &str) -> Option<i128> {
    match text.strip_prefix("0x") {
        Some(digits) => i128::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

impl Test {
    fn holds(&self, event: &Event) -> bool {
        let any = |selector: &Selector, test: &dyn Fn(ValueRef<'_>) -> bool| {
            let mut found = false;
            selector.for_each_value(event, |value| found = found || test(value));
            found
        };
        match self {
            Self::Exists(selector) => {
                !matches!(selector.get(event), None | Some(ValueRef::Flag(false)))
            }
            Self::Text(selector, regex, _) => {
                any(selector, &|value| regex.is_match(&value.to_bytes()))
            }
            Self::Compare(selector, orders, first, last) => any(selector, &|value| {
                let number = match value {
                    ValueRef::Number(number) => i128::from(number),
                    ValueRef::Signed(number) | ValueRef::Time(number) => number.into(),
                    _ => return false,
                };
                orders.contains(&number.cmp(&number.clamp(*first, *last)))
            }),
            Self::Address(Field::Address, pattern) => {
                login_address(event).is_some_and(|address| pattern.matches(address))
            }
            &Self::Address(field, pattern) => {
                matches!(event.get(field), Some(ValueRef::Endpoint(&end)) if pattern.matches(end))
            }
            Self::Call(pattern) => pattern.matches(event),
        }
    }
}
