//! The daemon's consumer, which moves seals from the staging ring to the log disk.
//!
//! It is straight-line code on a stack of its own. Wherever it would wait, or has done a step's
//! worth of work, it pauses through its [`Monitor`].

mod compression;
mod consumer;
mod disk;
mod dump;
mod erase;
pub mod mailbox;
mod maintenance;
mod monitor;
mod notes;
mod open;
mod refusal;
mod requests;
mod segments;
mod store;
mod superblock;
mod tpm;
mod writer;

pub use compression::CompressionQueue;
pub use consumer::{Consumer, EAGER_BYTES, StepResult};
pub use monitor::{Monitor, Ring};
pub use notes::encode_note;
pub use refusal::Refusal;

const SECOND: u64 = 1_000_000_000;

/// Entries are committed once this many bytes of them wait.
const BATCH_BYTES: usize = 512 * 1024;
