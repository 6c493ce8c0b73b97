//! What recording costs. `docs/performance.md` explains the method.

pub mod attestation;
pub mod catalogue;
pub mod counted;
pub mod granules;
pub mod outside;
pub mod run;
pub mod scale;
pub mod sparse;
pub mod stored;
pub mod wall_clock;
