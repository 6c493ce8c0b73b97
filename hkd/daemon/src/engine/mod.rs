//! The daemon's consumer: from the staging ring to the log disk.
//!
//! It is straight-line code on a stack of its own. Wherever it would wait, or has done a step's
//! worth of work, it pauses through its [`Monitor`].

mod consumer;
mod disk;
mod dump;
mod erase;
pub mod mailbox;
mod monitor;
mod notes;
mod open;
mod requests;
mod sealer;
mod store;
mod superblock;
mod tpm;
mod upkeep;
mod workbench;

pub use consumer::{Consumer, EAGER_BYTES, Rest};
pub use monitor::{Monitor, Ring};
pub use open::Refusal;
pub use workbench::Workbench;

const SECOND: u64 = 1_000_000_000;

/// Entries are committed once this many bytes of them wait.
const BATCH_BYTES: usize = 512 * 1024;
