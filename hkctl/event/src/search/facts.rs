//! Questions about an event that take more than one field to answer.

use std::net::SocketAddr;

use crate::Event;

/// Whether a call, a connection or a login succeeded, if the record says.
pub fn succeeded(event: &Event) -> Option<bool> {
    match &event.call {
        Some(_) => event.call_succeeded(),
        None if event.socket.is_some() => Some(event.field("error").is_none()),
        None => event.text("result").map(|result| result == b"success"),
    }
}

/// Whether a new program started.
pub fn is_exec(event: &Event) -> bool {
    matches!(event.syscall(), Some("execve" | "execveat")) && succeeded(event) == Some(true)
}

/// The host's id of the process that a fork made.
pub fn forked_child(event: &Event) -> Option<u32> {
    event.number("child")?.try_into().ok()
}

/// The flags of an open, unless they were passed in memory.
pub fn open_flags(event: &Event) -> Option<u64> {
    const WRITE_CREATE_TRUNCATE: u64 = 0o1101;
    let arguments = event.call.as_ref().filter(|_| event.op.is_none())?.args();
    match event.syscall()? {
        "creat" => Some(WRITE_CREATE_TRUNCATE),
        "open" => arguments.get(1).copied(),
        "openat" => arguments.get(2).copied(),
        _ => None,
    }
}

/// Where a login came from. PAM gives no port, so it is zero.
pub fn login_address(event: &Event) -> Option<SocketAddr> {
    let ip = str::from_utf8(event.text("address")?).ok()?.parse().ok()?;
    Some(SocketAddr::new(ip, 0))
}
