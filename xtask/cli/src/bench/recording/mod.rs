//! What recording costs. `docs/performance.md` explains the method.

pub mod attestation;
pub mod catalogue;
pub mod counted;
pub mod run;
mod stored;
pub mod wall_clock;
