//! A guest that is running.

use std::ops::Deref;

use xtask::Guest;

use crate::must;

/// A [`Guest`] whose usual steps panic when they fail. Dropping it cuts the power.
pub struct Live(Guest);

impl Live {
    pub fn new(guest: Guest) -> Self {
        Self(guest)
    }

    /// Runs a bash script as root under `set -e`, and returns its standard output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        must(self.0.run(script))
    }

    /// Returns the first whole line of the console that has this text in it.
    #[track_caller]
    pub fn wait_for_console(&self, text: &str) -> String {
        must(self.0.wait_for_console(text))
    }

    /// The value for `hkctl --host`, if the host is [reachable](crate::Host::reachable).
    #[track_caller]
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", must(self.0.admin_port()))
    }

    #[track_caller]
    pub fn power_off(&self) {
        must(self.0.power_off());
    }

    /// See [`Guest::reboot`].
    #[track_caller]
    pub fn reboot(&self) {
        must(self.0.reboot());
    }

    /// Waits until the guest powers off or resets by itself, and returns the whole console.
    #[track_caller]
    pub fn wait_until_stopped(&self) -> String {
        must(self.0.wait_until_stopped());
        self.console()
    }
}

impl Deref for Live {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        &self.0
    }
}
