//! Gives a command the filtered events of a source, and says what verification found.

mod args;
mod findings;
mod follow;
mod item;
mod search;
mod selector;

use anyhow::Result;
use hk_event::Event;
use hk_event::decode::Tail;
use hk_event::search::RedactArgs;

pub use self::args::{Input, Position};
use self::findings::Findings;
pub use self::item::{Background, Item};
pub use self::search::Order;
use self::selector::Selector;
pub use self::selector::load_rules;
use crate::exit::Outcome;

impl Input {
    /// Gives `each` the selected events.
    pub fn for_each(
        &self,
        order: Order,
        mut each: impl FnMut(Event) -> Result<()>,
    ) -> Result<Outcome> {
        self.search(order, None, &mut |item| match item {
            Item::Selected(events) => events.into_iter().try_for_each(&mut each),
            _ => Ok(()),
        })
    }

    /// Gives `each` the selected events, redacted.
    pub fn for_each_redacted(
        &self,
        order: Order,
        redaction: &RedactArgs,
        mut each: impl FnMut(&Event) -> Result<()>,
    ) -> Result<Outcome> {
        let redactor = redaction.redactor(false)?;
        self.search(order, None, &mut |item| {
            let Item::Selected(mut events) = item else { return Ok(()) };
            events.iter_mut().try_for_each(|event| {
                redactor.apply(event);
                each(event)
            })
        })
    }

    /// Reads in time order, or in the store's order if `position` has `--follow` or `--after`.
    pub fn read(
        &self,
        position: &Position,
        background: Option<Background>,
        mut each: impl FnMut(Item) -> Result<()>,
    ) -> Result<Outcome> {
        match (position.follow, position.after) {
            (true, after) => self.follow(after, &mut each),
            (false, None) => self.search(Order::Time, background, &mut each),
            (false, after) => {
                let (mut selector, log) = (Selector::new(self)?, self.source.open()?);
                let reader = Tail::new(log, after, false)
                    .finish(|event| selector.split(vec![event], &mut each))?;
                Ok(Findings::of(&reader).report(None))
            }
        }
    }

    /// Runs a command that is about one host for each host in turn.
    pub fn for_each_host(&self, mut run: impl FnMut(&Self) -> Result<Outcome>) -> Result<Outcome> {
        self.source.for_each_host(|source| run(&Self { source: source.clone(), ..self.clone() }))
    }

    /// Whether audit rules decide which calls matter, and whether they leave the others out.
    pub fn audit_rules(&self) -> (bool, bool) {
        (self.audit_rules.is_some(), self.audit_rules.is_some() && !self.tag_only)
    }
}
