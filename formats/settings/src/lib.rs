//! The settings file: what it may say, what that means, and its one canonical spelling.
//!
//! The invariant: files that mean the same give the same canonical text, and so the same
//! measurement. `docs/settings.md` describes each key.

#![forbid(unsafe_code)]

mod forms;
mod keys;
mod model;
mod parse;
pub mod text;
pub mod units;

pub use model::{Admin, Boot, Capture, Disk, Driver, Protection, Server, Settings, Store};
pub use parse::{Error, LoadError, MAX_CANONICAL_BYTES, parse_controller};

/// The most entries in a list of paths or users. The probes keep these in tables of a fixed size.
pub const MAX_LIST_ENTRIES: usize = 32;

/// The longest path in such a list.
pub const MAX_PATH_BYTES: usize = 255;
/// Where a forwarder listens for hosts, unless `admin.dial` names a port.
const DIAL_PORT: u16 = 4244;
