//! How a command's end becomes the exit status.

use std::io;
use std::process::ExitCode;

/// How a command ended that did its work. It has said why on standard error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success = 0,
    /// Evidence failed verification.
    Unverified = 1,
    /// Any other error, which among several hosts ends only the work on one.
    Failed = 2,
    /// The host is unhealthy, or the board unsuitable.
    Unhealthy = 3,
}

impl Outcome {
    /// Of two pieces of work. Failed evidence is the greatest news.
    pub fn and(self, other: Self) -> Self {
        if self == Self::Success || other == Self::Unverified { other } else { self }
    }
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
    crate::progress::make_way();
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        result => Ok(anyhow::Context::context(result, "cannot write to standard output")?),
    }
}

/// An error that is the command's own, and no host's.
#[derive(Debug)]
struct Fatal(anyhow::Error);

impl std::fmt::Display for Fatal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for Fatal {}

/// Makes an error end the work on every host.
pub fn fatal(error: anyhow::Error) -> anyhow::Error {
    if is_fatal(&error) { error } else { Fatal(error).into() }
}

/// Whether there is no point in going on with the next host.
pub fn is_fatal(error: &anyhow::Error) -> bool {
    error.is::<OutputClosed>() || error.is::<Fatal>()
}

/// Says something on standard error, about one `host` of several or about the only one.
pub fn warn(host: Option<&str>, message: impl std::fmt::Display) {
    match host {
        Some(host) => eprintln!("hkctl: {host}: {message}"),
        None => eprintln!("hkctl: {message}"),
    }
}

/// Says what went wrong, and returns what that makes of the command.
pub fn explain(host: Option<&str>, error: &anyhow::Error) -> Outcome {
    warn(host, format_args!("{error:#}"));
    if error.is::<hk_evidence::Fault>() { Outcome::Unverified } else { Outcome::Failed }
}

pub fn status(result: anyhow::Result<Outcome>) -> ExitCode {
    ExitCode::from(match result {
        Ok(outcome) => outcome,
        Err(error) if error.is::<OutputClosed>() => Outcome::Success,
        Err(error) => explain(None, &error),
    } as u8)
}
