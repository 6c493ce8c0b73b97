//! The output of the commands whose exit status is a verdict.

use anyhow::Result;

use crate::exit;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// For people
    Text,
    /// One JSON object a host
    Json,
}

/// Prints a verdict. If standard output is closed, as by `head`, the command still goes on to its
/// own exit status: a reader that has left must not turn a bad verdict into a success.
pub fn print(text: String) -> Result<()> {
    exit::print(text).or_else(|error| if exit::is_fatal(&error) { Ok(()) } else { Err(error) })
}
