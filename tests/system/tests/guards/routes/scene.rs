//! The guest in which routes are tried.

use std::cell::RefCell;

use hk_system_tests::{Host, Live};

use crate::boards::{self, Map};
use crate::intruder::{ask, range};
use crate::memory::Memory;
use crate::siege::Route;

/// What the routes need to know of the guest.
pub struct Scene<'a> {
    pub host: &'a Host,
    pub map: &'static Map,
    pub live: &'a Live,
    /// The address of some ordinary memory.
    pub scratch: u64,
    pub memory: RefCell<Memory>,
}

impl<'a> Scene<'a> {
    pub fn new(host: &'a Host, live: &'a Live) -> Self {
        let scratch = ask(live, "scratch").number("address");
        Self {
            host,
            map: boards::map(host.board),
            live,
            scratch,
            memory: Memory::connect(host).into(),
        }
    }

    /// Where the monitor's range of this name starts.
    pub fn start(&self, name: &str) -> u64 {
        range(self.live, name).start
    }

    /// Four bytes, as QEMU reads them.
    pub fn word(&self, address: u64) -> u64 {
        self.memory.borrow_mut().word(address)
    }
}

pub type Group = fn(&Scene) -> Vec<Route>;

pub const CPU_OFFLINE: &str = "echo 0 >/sys/devices/system/cpu/cpu1/online";
/// The firmware's routes have waited until the CPU is off, so this works at the first try.
pub const CPU_ONLINE: &str = "echo 1 >/sys/devices/system/cpu/cpu1/online";
