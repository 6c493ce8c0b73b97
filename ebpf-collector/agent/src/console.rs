//! The agent's messages.

use std::io::{self, Write};

/// Prints an error. The console may be gone by now, and that is no reason to panic.
pub fn complain(error: &anyhow::Error) {
    let _ = writeln!(io::stderr(), "hk-agent: {error:#}");
}
