//! How a command's end becomes the exit status.

use std::io;
use std::process::ExitCode;

const ERROR: u8 = 2;

/// How a command ended that did its work. It has said why on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success = 0,
    /// Evidence failed verification.
    Unverified = 1,
    /// The host is unhealthy, or the board unsuitable.
    Unhealthy = 3,
}

/// The reader of standard output has left, as `head` does.
#[derive(Debug)]
struct OutputClosed;

impl std::fmt::Display for OutputClosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("standard output is closed")
    }
}

impl std::error::Error for OutputClosed {}

/// Writes results. A closed pipe ends the command quietly, which a closed connection must not.
pub fn print(bytes: impl AsRef<[u8]>) -> anyhow::Result<()> {
    use io::Write;
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        result => Ok(anyhow::Context::context(result, "cannot write to standard output")?),
    }
}

pub fn status(result: anyhow::Result<Outcome>) -> ExitCode {
    match result {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) if error.is::<OutputClosed>() => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("hkctl: {error:#}");
            let is_evidence = error.is::<hk_evidence::Fault>();
            ExitCode::from(if is_evidence { Outcome::Unverified as u8 } else { ERROR })
        }
    }
}
