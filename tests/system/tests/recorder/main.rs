//! The external recorder: the real program on the loopback, fed by guests and by the agent's real
//! uplink over a stand-in for the module.

mod commands;
mod failures;
mod forgery;
mod guest;
mod network;
mod sender;
mod site;

use std::thread;
use std::time::{Duration, Instant};

/// The time limit only ends a test that hangs.
#[track_caller]
fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(300), "it never came true that {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
