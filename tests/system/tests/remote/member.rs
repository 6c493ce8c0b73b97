//! What a year does to one host of a fleet: to a simulated one, and to a real guest.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use hk_abi::linux::Space;
use hk_abi::locked::Locked;
use hk_system_tests::servers::free_port;
use hk_system_tests::{BootChain, Host, Live, Record};
use hkd::engine::Refusal;

use crate::office::{Office, Reachable};
use crate::simulated::{Image, MARKER, Simulated};

const MARKERS: &str = "/var/log/markers";

pub trait Member: Reachable {
    /// The size of its log disk.
    const SIZE: &str;

    fn enrol(office: &Office, name: &str) -> Self;

    fn disk(&self) -> PathBuf;

    /// Records a [`marker`] for each number.
    fn mark(&self, numbers: Range<i64>);

    /// Fills the disk, with markers from `first` on. Returns the next number.
    fn fill(&self, office: &Office, first: i64) -> i64;

    fn power_off(&mut self);

    fn power_on(&mut self);

    /// Reboots into image 2. Unless that `works`, the host falls back to image 1.
    fn upgrade(&mut self, works: bool);

    /// Whether it refuses to boot image 1. It leaves the power off.
    fn refuses_image_1(&mut self) -> bool;
}

/// The record's number, if it is a marker.
pub fn marker(record: &Record) -> Option<i64> {
    match record.text("kind") {
        "app" if record["path"] == MARKERS => Some(record.text("message").trim().parse().unwrap()),
        _ => (record["event"] == MARKER).then(|| record.number("number")),
    }
}

impl Member for Simulated {
    const SIZE: &str = "8M";

    fn enrol(office: &Office, name: &str) -> Self {
        office.host(name)
    }

    fn disk(&self) -> PathBuf {
        self.disk.clone()
    }

    fn mark(&self, numbers: Range<i64>) {
        Simulated::mark(self, numbers);
    }

    fn fill(&self, _: &Office, first: i64) -> i64 {
        Simulated::fill(self, first)
    }

    fn power_off(&mut self) {
        Simulated::power_off(self);
    }

    fn power_on(&mut self) {
        self.reboot(&Image::default()).unwrap();
    }

    fn upgrade(&mut self, works: bool) {
        let locked = Locked { image_version: 2, ..Locked::DEFAULT };
        self.reboot(&Image { locked, ..Image::default() }).unwrap();
        if !works {
            self.power_on();
        }
    }

    fn refuses_image_1(&mut self) -> bool {
        self.reboot(&Image::default()) == Err(Refusal::OldImage { running: 1, confirmed: 2 })
    }
}

/// It boots through the locked loader, and keeps its port from boot to boot.
pub struct Guest {
    host: Host,
    chain: BootChain,
    live: Live,
}

fn settings(version: u64, controller: &str) -> String {
    format!(
        "[store]\nwhen_full = 'block'\n[disk]\ncontroller = '{controller}'\n\
         [boot]\nhost_id = 'any'\nimage_version = {version}"
    )
}

/// One script at a time writes markers, so that they stay in order.
fn marking(numbers: Range<i64>, between: &str) -> String {
    let Range { start, end } = numbers;
    format!(
        "exec 9>/tmp/turn; flock 9
         for ((n = {start}; n < {end}; n++)); do {between}; echo $n >>{MARKERS}; done"
    )
}

impl Reachable for Guest {
    fn address(&self) -> String {
        format!("127.0.0.1:{}", self.host.admin_port.unwrap())
    }
}

impl Member for Guest {
    const SIZE: &str = "16M";

    fn enrol(office: &Office, name: &str) -> Self {
        let mut host = Host::new(&format!("fleet-{name}")).settings(&settings(1, "00:04.0"));
        let port = free_port();
        (host.admin_port, host.time_limit) = (Some(port), Some(Duration::from_secs(2 * 3600)));
        let provision = ["provision", "--name", name, "--size", Self::SIZE];
        office.hkctl(&provision).arg("--disk").arg(host.log()).ok();
        let chain = BootChain::install(&mut host);
        Self { live: host.boot(), host, chain }
    }

    fn disk(&self) -> PathBuf {
        self.host.log()
    }

    fn mark(&self, numbers: Range<i64>) {
        self.live.sh(&marking(numbers, ":"));
    }

    fn fill(&self, office: &Office, first: i64) -> i64 {
        // 8 MB in all, which is more than fits.
        let (numbers, noise) =
            (first..first + 30, "head -c 200000 /dev/urandom | base64 >/var/log/noise");
        self.live.spawn(marking(numbers.clone(), noise));
        office.wait_for_space(self, &[Space::Block]);
        numbers.end
    }

    fn power_off(&mut self) {
        self.live.power_off();
    }

    fn power_on(&mut self) {
        self.live = self.host.boot();
    }

    fn upgrade(&mut self, works: bool) {
        self.power_off();
        let controller = if works { "00:04.0" } else { "00:09.0" };
        self.host.set_settings(&settings(2, controller));
        self.chain.put(&self.host, "next.fit");
        self.power_on();
        self.chain.check_boot(&self.live);
    }

    fn refuses_image_1(&mut self) -> bool {
        self.power_off();
        self.host.set_settings(&settings(1, "00:04.0"));
        self.chain.put(&self.host, "hitchhiker.fit");
        self.host.start().wait_until_stopped().contains("is confirmed")
    }
}
