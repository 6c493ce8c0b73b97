//! Filters and redaction of events, with the flags that choose them.

mod args;
mod budget;
mod condition;
mod facts;
mod filter;
mod logic;
mod patterns;
mod period;
mod redact;
mod subtree;
pub mod texts;

pub use args::{FilterArgs, TimeRange};
pub use budget::Budget;
pub use condition::{Condition, Selector};
pub use facts::{forked_child, is_exec, login_address, succeeded};
pub use filter::Filter;
pub use logic::{Logic, Tokens};
pub use patterns::{AddressPattern, PathPattern};
pub use period::Period;
pub use redact::{RedactArgs, RedactError, Redactor};
