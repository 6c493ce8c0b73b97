//! Events as Parquet, syslog and JSON Lines files.

mod json_lines;
pub mod syslog;
mod table;

use std::io;

use hk_event::Event;

pub use json_lines::JsonLines;
pub use syslog::Syslog;
pub use table::{Table, TableError};

/// Somewhere that a forwarder sends events. After an error, all since the last flush is in doubt.
pub trait Sink {
    fn send(&mut self, event: &Event) -> io::Result<()>;

    /// Returns once all that was sent is on the disk, or handed to the network.
    fn flush(&mut self) -> io::Result<()>;
}
