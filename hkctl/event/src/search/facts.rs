//! Questions about an event that take more than one field to answer.

use std::net::SocketAddr;

use crate::{Event, Field, Name};

/// Whether a call, a connection or a login succeeded, if the record says.
pub fn succeeded(event: &Event) -> Option<bool> {
    match &event.call {
        Some(_) => event.call_succeeded(),
        // Format 1 has a connect's first answer, and not its outcome.
        None if event.text(Field::Error) == Some(b"EINPROGRESS") => None,
        None if event.field(Field::Unanswered).is_some() => None,
        None if event.socket.is_some() || event.name == Name::KernelExec => {
            Some(event.field(Field::Error).is_none())
        }
        None => event.text(Field::Result).map(|result| result == b"success"),
    }
}

/// Whether a new program started.
pub fn is_exec(event: &Event) -> bool {
    (event.name == Name::KernelExec || matches!(event.syscall(), Some("execve" | "execveat")))
        && succeeded(event) == Some(true)
}

/// The host's id of the process that a fork made.
pub fn forked_child(event: &Event) -> Option<u32> {
    event.number(Field::Child)?.try_into().ok()
}

/// Where a login came from. PAM gives no port, so it is zero.
pub fn login_address(event: &Event) -> Option<SocketAddr> {
    let ip = str::from_utf8(event.text(Field::Address)?).ok()?.parse().ok()?;
    Some(SocketAddr::new(ip, 0))
}
