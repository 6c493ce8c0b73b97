//! Rules, once they are compiled.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use hk_event::Outline;
use hk_settings::text::{fold, suggestion};

use crate::sigma::correlation::Correlation;
use crate::sigma::index::Index;
use crate::sigma::operand::Slot;

hk_abi::coded! {
    /// How grave a rule's alerts are.
    pub enum Level: u8 {
        Informational = 0 => "informational",
        Low = 1 => "low",
        Medium = 2 => "medium",
        High = 3 => "high",
        Critical = 4 => "critical",
    }
}

impl FromStr for Level {
    type Err = String;

    fn from_str(typed: &str) -> Result<Self, String> {
        Self::from_name(&fold(typed)).ok_or_else(|| {
            let known = Self::ALL.iter().map(|level| level.name());
            format!("{typed:?} is not a level{}", suggestion(typed, known))
        })
    }
}

/// What a rule says about itself.
#[derive(Debug)]
pub struct Rule {
    pub title: String,
    pub id: Option<String>,
    pub name: Option<String>,
    pub description: Option<String>,
    pub level: Level,
    pub tags: Vec<String>,
    /// It is false for a rule that only serves correlations.
    pub raises_alerts: bool,
    /// The correlations that count it, and its place in the list of each.
    pub(crate) counted_by: Vec<(usize, usize)>,
    /// The fields that those need of its matches, by their names.
    pub(crate) kept: Vec<(String, Slot)>,
}

impl Rule {
    /// Its ATT&CK techniques, such as `T1505.003`.
    pub fn techniques(&self) -> impl Iterator<Item = String> {
        let numbers = self.tags.iter().filter_map(|tag| tag.strip_prefix("attack.t"));
        numbers.filter(|n| n.starts_with(|c: char| c.is_ascii_digit())).map(|n| format!("T{n}"))
    }

    pub(crate) fn is_called(&self, reference: &str) -> bool {
        let names = [self.id.as_ref(), self.name.as_ref(), Some(&self.title)];
        names.into_iter().flatten().any(|name| name.eq_ignore_ascii_case(reference))
    }
}

/// A rule that cannot run.
#[derive(Debug)]
pub struct Skipped {
    pub file: PathBuf,
    pub title: Option<String>,
    pub cause: String,
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let title = self.title.as_ref().map(|title| format!(" ({title})")).unwrap_or_default();
        write!(f, "{}{title}: {}", self.file.display(), self.cause)
    }
}

/// The rules that run, and those that cannot.
pub struct Rules {
    pub(crate) rules: Vec<Rule>,
    pub(crate) correlations: Vec<Correlation>,
    pub(crate) index: Index,
    pub skipped: Vec<Skipped>,
}

impl Rules {
    /// The rules that run.
    pub fn runnable(&self) -> &[Rule] {
        &self.rules
    }

    /// Says which calls some rule can match, so that a reader need not decode the others.
    pub fn sieve(&self) -> impl Fn(&Outline<'_>) -> bool + Send + Sync + use<> {
        let unwanted = self.index.unwanted_calls();
        move |call| !unwanted.contains(&(call.abi as u8, call.number))
    }
}
