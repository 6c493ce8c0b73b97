//! What a command is given as a log is read.

use hk_event::Event;
use hk_event::decode::Sieve;

/// One step of reading a log.
pub enum Item {
    Selected(Vec<Event>),
    /// Events that the filters reject, but that may say which process started which.
    Background(Vec<Event>),
    /// `--follow` has no more events for now.
    CaughtUp,
}

/// What a command needs besides the selected records, to know each process and its parents.
#[derive(Clone)]
pub struct Background {
    /// Whether events from before `--since` are needed too.
    pub from_start: bool,
    /// The system calls that the command can use. Others are dropped, even if the filters select
    /// them.
    pub wanted: Sieve,
}
