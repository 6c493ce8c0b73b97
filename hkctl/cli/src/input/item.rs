//! What a command is given as a log is read.

use hk_event::Event;
use hk_event::decode::Sieve;

/// What a reader is given.
pub enum Item {
    Selected(Vec<Event>),
    /// The filters leave them out, but they may say who started whom.
    Background(Vec<Event>),
    /// A follower has no more for now.
    CaughtUp,
}

/// What a command needs besides the selected records, to know each process and its parents.
#[derive(Clone)]
pub struct Background {
    /// Also from before `--since`.
    pub from_start: bool,
    /// Calls that this turns down are of no use to the command, even if they are selected.
    pub wanted: Sieve,
}
