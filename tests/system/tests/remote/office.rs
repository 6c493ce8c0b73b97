//! An administrator's machine: a working folder, and one person's keys in it.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use hk_abi::linux::Space;
use hk_evidence::Admin;
use hk_fleet::remote::{DEFAULT_TIMEOUT, Remote};
pub use hk_system_tests::wait_until;
use hk_system_tests::{Hkctl, Live, Ran, Record, must, scratch};

use crate::simulated::{MARKER, Simulated};

/// A host that is running.
pub trait Reachable {
    fn address(&self) -> String;
}

impl Reachable for Simulated {
    fn address(&self) -> String {
        self.address.clone()
    }
}

impl Reachable for Live {
    fn address(&self) -> String {
        Live::address(self)
    }
}

pub struct Office {
    folder: PathBuf,
    person: &'static str,
}

impl Office {
    /// The first administrator's office.
    pub fn at(folder: PathBuf) -> Self {
        Self { folder, person: "admin" }
    }

    /// A new office, and a host called `web`.
    pub fn with_host(test: &str) -> (Self, Simulated) {
        let office = Self::at(scratch(test));
        let host = office.host("web");
        (office, host)
    }

    pub fn host(&self, name: &str) -> Simulated {
        let disk = format!("{name}.img");
        self.hkctl(&["provision", "--name", name, "--disk", &disk, "--size", "8M"]).ok();
        Simulated::start(&self.path(&disk))
    }

    /// Someone with a new key, who knows the hosts. They do not know the key yet.
    pub fn colleague(&self, person: &'static str) -> Self {
        let colleague = Self { folder: self.folder.clone(), person };
        colleague.hkctl(&["key", "new"]).ok();
        self.hkctl(&["key", "share", "--to", person]).ok();
        colleague
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn admin(&self) -> Admin {
        must(Admin::open(&self.path(self.person)))
    }

    pub fn connect(&self, host: &impl Reachable) -> Remote {
        must(Remote::connect(&must(host.address().parse()), &self.admin(), DEFAULT_TIMEOUT))
    }

    /// Unlike `status`, this reads none of the log, and so leaves a busy guest its CPU.
    pub fn wait_for_space(&self, host: &impl Reachable, wanted: &[Space]) {
        let remote = self.connect(host);
        wait_until(&format!("the space is one of {wanted:?}"), || {
            thread::sleep(Duration::from_secs(2));
            wanted.contains(&must(remote.report()).store.space)
        });
    }

    pub fn hkctl(&self, words: &[&str]) -> Hkctl {
        let mut command = Hkctl::new(words).args(&["--admin", self.person]);
        command.0.current_dir(&self.folder);
        command
    }

    pub fn on(&self, host: &impl Reachable, words: &[&str]) -> Hkctl {
        self.hkctl(words).args(&["--host", &host.address()])
    }

    /// Waits for a status of which this holds. The host need not be listening yet, nor healthy.
    #[track_caller]
    pub fn wait_for_status(
        &self,
        host: &impl Reachable,
        what: &str,
        holds: impl Fn(&Record) -> bool,
    ) -> Record {
        let mut found = None;
        wait_until(what, || {
            let ran = self.on(host, &["status", "--format", "json", "--brief"]).run();
            assert!([0, 3].contains(&ran.status), "{ran:#?}");
            found = Some(Record::parse(&ran.stdout)).filter(&holds);
            if found.is_none() {
                // Each handshake takes much of an emulated CPU from the work that is awaited.
                thread::sleep(Duration::from_secs(3));
            }
            found.is_some()
        });
        found.unwrap()
    }

    #[track_caller]
    pub fn status(&self, host: &Simulated, exit: i32) -> Record {
        Record::parse(&self.on(host, &["status", "--format", "json"]).exits(exit).stdout)
    }

    #[track_caller]
    pub fn events(&self, host: &Simulated, event: &str) -> Vec<Record> {
        records(&self.on(host, &["log", "--format", "json", "--event", event]).ok())
    }

    /// The numbers of the host's [markers](Simulated::mark) that this person can read.
    #[track_caller]
    pub fn markers(&self, host: &Simulated) -> Vec<i64> {
        numbers(&self.events(host, MARKER))
    }

    #[track_caller]
    pub fn archived(&self, host: &str, flags: &[&str]) -> Vec<Record> {
        let log = ["log", "--format", "json", "--archive", &format!("logs/{host}")];
        records(&self.hkctl(&log).args(flags).ok())
    }

    #[track_caller]
    pub fn archived_markers(&self, host: &str) -> Vec<i64> {
        numbers(&self.archived(host, &["--event", MARKER]))
    }
}

pub fn records(lines: &str) -> Vec<Record> {
    lines.lines().map(Record::parse).collect()
}

pub fn numbers<'a>(markers: impl IntoIterator<Item = &'a Record>) -> Vec<i64> {
    markers.into_iter().map(|marker| marker.number("number")).collect()
}

/// The codes of a status's `problems` or `warnings`.
pub fn codes(status: &Record, list: &str) -> Vec<String> {
    let remarks = status[list].as_array().unwrap().iter();
    remarks.map(|remark| remark["code"].as_str().unwrap().into()).collect()
}

#[track_caller]
pub fn assert_says(ran: &Ran, text: &str) {
    assert!(ran.stdout.contains(text) || ran.stderr.contains(text), "no {text:?} in {ran:#?}");
}

/// A process that is killed when this is dropped.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(must(command.spawn()))
    }

    /// Starts a forwarder that serves metrics on a free port, and returns that address too.
    pub fn forwarder(command: Hkctl) -> (Self, String) {
        let mut command = command.args(&["--metrics", "127.0.0.1:0"]).0;
        let mut running = Self::start(command.stderr(Stdio::piped()));
        let mut lines =
            BufReader::new(running.0.stderr.take().unwrap()).lines().map_while(Result::ok);
        let first = lines.next().unwrap_or_default();
        let address =
            first.strip_prefix("Serving http://").and_then(|rest| rest.strip_suffix("/metrics"));
        let address = address.unwrap_or_else(|| panic!("the forwarder said {first:?}")).into();
        thread::spawn(|| lines.for_each(|line| eprintln!("{line}")));
        (running, address)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
