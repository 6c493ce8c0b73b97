//! Hosts that dial in to a forwarder. Nothing here connects to a host's own port.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;

use hk_system_tests::servers::{free_port, whole_lines};
use hk_system_tests::{Hkctl, must, scratch};
use hk_wire::tcp::call::TAG;

use crate::office::{Office, Reachable, Running, assert_says, numbers, records, wait_until};
use crate::simulated::{Image, MARKER, Simulated};

/// The two ports of a forwarder.
pub struct Ports {
    pub hosts: u16,
    clients: u16,
}

/// A host at a forwarder.
pub struct Via(String);

impl Reachable for Via {
    fn address(&self) -> String {
        self.0.clone()
    }
}

impl Ports {
    pub fn free() -> Self {
        Self { hosts: free_port(), clients: free_port() }
    }

    pub fn via(&self, name: &str) -> Via {
        Via(format!("{name}=127.0.0.1:{}", self.clients))
    }

    pub fn forward(&self, office: &Office, names: &[&str]) -> Hkctl {
        let [hosts, clients] = [self.hosts, self.clients].map(|port| format!("127.0.0.1:{port}"));
        let forward = office.hkctl(&["forward", "--listen", &hosts, "--admin-listen", &clients]);
        names.iter().fold(forward, |forward, name| forward.args(&["--host", &self.via(name).0]))
    }

    /// Its standard error goes to the file `said`.
    pub fn start(&self, office: &Office, names: &[&str], words: &[&str]) -> Running {
        let said = must(File::create(office.path("said")));
        let running = Running::start(self.forward(office, names).args(words).0.stderr(said));
        wait_until("it listens", || whole_lines(&office.path("said")).contains("dial in"));
        running
    }

    fn host(&self, office: &Office, name: &str) -> Simulated {
        let disk = format!("{name}.img");
        office.hkctl(&["provision", "--name", name, "--disk", &disk, "--size", "8M"]).ok();
        Simulated::dialling(&office.path(&disk), self.hosts)
    }
}

const FEED: [&str; 6] = ["--archive", "logs", "--json", "out.jsonl", "--event", MARKER];

fn wait_for_markers(office: &Office, host: &str, count: i64) {
    wait_until("the markers are forwarded", || {
        let records = records(&whole_lines(&office.path("out.jsonl")));
        let ours = records.iter().filter(|it| it["host"] == host && it["event"] == MARKER);
        numbers(ours) == Vec::from_iter(0..count)
    });
}

#[test]
fn hosts_are_followed_and_administered_through_restarts_of_either_end() {
    let (office, ports) = (Office::at(scratch("dial")), Ports::free());
    let (web, db) = (ports.host(&office, "web"), ports.host(&office, "db"));
    web.mark(0..3);
    db.mark(0..5);
    ports.forward(&office, &["web", "db"]).args(&FEED).args(&["--once"]).ok();
    assert_eq!(office.archived_markers("db"), Vec::from_iter(0..5));

    let _running = ports.start(&office, &["web", "db"], &FEED);
    web.mark(3..6);
    wait_for_markers(&office, "web", 6);
    must(web.reboot(&Image::default()));
    web.mark(6..8);
    wait_for_markers(&office, "web", 8);
    wait_for_markers(&office, "db", 5);

    // The daemon judges each client's own key, so the forwarder lends nobody its rights.
    let bob = office.colleague("bob");
    assert_says(&bob.on(&ports.via("web"), &["key", "list"]).exits(2), "refused");
    office.on(&ports.via("web"), &["key", "add", "bob", "bob/identity.pub"]).ok();
    bob.on(&ports.via("web"), &["key", "list"]).ok();
    bob.on(&ports.via("db"), &["key", "list"]).exits(2);
    let unnamed = Via(format!("127.0.0.1:{}", ports.clients));
    assert_says(&office.colleague("carol").on(&unnamed, &["key", "list"]).exits(2), "NAME=ADDRESS");

    // A host that the folder has learnt of since needs no restart.
    let _mail = ports.host(&office, "mail");
    office.on(&ports.via("mail"), &["verify"]).ok();
}

#[test]
fn callers_that_prove_no_known_key_get_no_client_and_keep_no_host_out() {
    let (office, ports) = (Office::at(scratch("dial-strangers")), Ports::free());
    let web = ports.host(&office, "web");
    let _running = ports.start(&office, &["web"], &FEED);
    let elsewhere = Office::at(office.path("elsewhere"));
    must(fs::create_dir(office.path("elsewhere")));
    let namesake = ports.host(&elsewhere, "web");
    namesake.mark(100..101);
    wait_until("it is refused", || {
        whole_lines(&office.path("said")).contains("does not know that host")
    });

    let call = |bytes: &[u8]| {
        let mut stream = must(TcpStream::connect(("127.0.0.1", ports.hosts)));
        must(stream.write_all(bytes));
        stream
    };
    let _silent = Vec::from_iter((0..50).map(|number| call(&[&TAG[..], &[number; 16]].concat())));
    assert_eq!(call(b"GET ").read(&mut [0]).unwrap(), 0);
    web.mark(0..4);
    wait_for_markers(&office, "web", 4);
    office.on(&ports.via("web"), &["verify"]).ok();
}
