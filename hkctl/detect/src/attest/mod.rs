//! Learns what is normal on a host, and judges a log by it.
//!
//! Level 1 looks at every event: is each piece of code listed, and does each watched program keep
//! to its calls? Level 2 looks at the branches of the few processes that the host traced.

mod calls;
mod code;
mod directive;
mod finding;
mod flow;
mod judge;
mod learn;
mod policy;
#[cfg(test)]
mod tests;
mod verdict;

pub use directive::trace_order;
pub use finding::{Check, Finding};
pub use learn::Learner;
pub use policy::{Policy, Tracing};
pub use verdict::{Question, Verdict};
