//! Which witnesses count, and how many of them it takes: a C2SP `tlog-policy` file.

use std::cmp::Reverse;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hk_settings::text;

use super::WitnessKey;

const MAX_NAMES: usize = 128;

/// One witness of a policy.
pub struct Witness {
    /// What the policy calls it.
    pub name: String,
    pub key: WitnessKey,
    /// Where checkpoints are submitted. Verifying needs none.
    pub url: Option<String>,
}

/// What a name stands for.
enum Party {
    /// A witness, by its index among the witnesses.
    Witness(usize),
    /// How many members it takes, and their indices among the parties.
    Group(usize, Vec<usize>),
}

/// The witnesses that count, and the groups of them that make a quorum.
#[derive(Default)]
pub struct Policy {
    pub witnesses: Vec<Witness>,
    parties: Vec<(String, Party)>,
    quorum: Option<usize>,
}

impl Policy {
    /// Reads a policy's file. An error names the line.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display();
        let text = text::read(path).with_context(|| format!("cannot read {name}"))?;
        let mut policy = Self::default();
        for (number, line) in (1..).zip(text.lines()) {
            let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            policy.add(&Vec::from_iter(words)).with_context(|| format!("{name}, line {number}"))?;
        }
        ensure!(policy.quorum.is_some(), "{name} has no line `quorum NAME`");
        Ok(policy)
    }

    fn add(&mut self, words: &[&str]) -> Result<()> {
        match *words {
            // `log` lines are ignored, since the host's root key says whose log it is.
            [] | ["log", _] | ["log", _, _] => Ok(()),
            ["witness", name, key, ref url @ ..] if url.len() < 2 => {
                let key: WitnessKey = key.parse()?;
                let is_new = self.witnesses.iter().all(|known| known.key.key != key.key);
                ensure!(is_new, "another witness has the same key");
                self.define(name, Party::Witness(self.witnesses.len()))?;
                let url = url.first().map(|&url| url.into());
                self.witnesses.push(Witness { name: name.into(), key, url });
                Ok(())
            }
            ["group", name, needed, ref members @ ..] if !members.is_empty() => {
                self.add_group(name, needed, members)
            }
            ["quorum", "none"] => bail!("`quorum none` demands no witness"),
            ["quorum", name] => {
                let quorum = self.find(name)?;
                ensure!(self.quorum.replace(quorum).is_none(), "there is a quorum already");
                Ok(())
            }
            _ => bail!(
                "write `witness NAME KEY [URL]`, `group NAME all|any|NUMBER NAME...` or `quorum NAME`"
            ),
        }
    }

    fn add_group(&mut self, name: &str, needed: &str, names: &[&str]) -> Result<()> {
        let count = names.len();
        let needed = match needed {
            "all" => Some(count),
            "any" => Some(1),
            number => number.parse().ok().filter(|number| (1..=count).contains(number)),
        };
        let needed = needed.ok_or(anyhow!("this group needs all, any, or from 1 to {count}"))?;
        let mut members = Vec::new();
        for name in names {
            let member = self.find(name)?;
            let has_it =
                |(_, it): &(_, Party)| matches!(it, Party::Group(_, of) if of.contains(&member));
            // A party in two groups would count twice towards the quorum.
            let is_taken = members.contains(&member) || self.parties.iter().any(has_it);
            ensure!(!is_taken, "{name:?} is in a group already");
            members.push(member);
        }
        self.define(name, Party::Group(needed, members))
    }

    fn define(&mut self, name: &str, party: Party) -> Result<()> {
        ensure!(name != "none" && self.find(name).is_err(), "the name {name:?} is taken");
        ensure!(!name.contains(char::is_control), "{name:?} has a control character");
        ensure!(self.parties.len() < MAX_NAMES, "the limit is {MAX_NAMES} witnesses and groups");
        self.parties.push((name.into(), party));
        Ok(())
    }

    fn find(&self, name: &str) -> Result<usize> {
        let names = || self.parties.iter().map(|(name, _)| &**name);
        names().position(|known| known == name).with_context(|| {
            format!("no line above defines {name:?}{}", text::suggestion(name, names()))
        })
    }

    /// The time of the oldest cosignature in the newest quorum, or `None` if there is no quorum.
    /// `times` says when each of the witnesses cosigned, if it did.
    pub fn quorum_time(&self, times: &[Option<i64>]) -> Option<i64> {
        let mut reached: Vec<Option<i64>> = Vec::new();
        for (_, party) in &self.parties {
            reached.push(match party {
                Party::Witness(place) => times[*place],
                Party::Group(needed, members) => {
                    let mut times = Vec::from_iter(members.iter().map(|&member| reached[member]));
                    times.sort_by_key(|&time| Reverse(time));
                    times[needed - 1]
                }
            });
        }
        reached[self.quorum?]
    }
}
