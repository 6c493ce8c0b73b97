//! Filters and redaction of events, with the flags that choose them.

#![forbid(unsafe_code)]

mod args;
mod filter;
mod patterns;
mod period;
mod redact;
mod subtree;
pub mod texts;

pub use args::{FilterArgs, TimeRange};
pub use filter::Filter;
pub use patterns::{AddressPattern, PathPattern, login_address, succeeded};
pub use period::Period;
pub use redact::{RedactArgs, RedactError, Redactor};
pub use subtree::forked_child;
