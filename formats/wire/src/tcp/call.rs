//! A call: a connection that a host makes to a forwarder, and on which it is then the TLS server.

use std::time::Duration;

/// A host's first bytes, before its [`Token`].
pub const TAG: [u8; 4] = *b"HKD\x01";

/// A random id that is the same for all calls of one run of the agent. One handshake shows whose it
/// is.
pub type Token = [u8; 16];

/// The longest that a host waits before it calls again after a failure.
pub const LONGEST_PAUSE: Duration = Duration::from_secs(15);

/// A forwarder's answer to a client whose host has not called: TLS's alert `unrecognized_name`.
pub const ABSENT: [u8; 7] = [21, 3, 3, 0, 2, 2, 112];
