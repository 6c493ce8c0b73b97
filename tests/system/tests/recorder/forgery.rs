//! A host's key appends to its own log, and does nothing else.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;

use anyhow::Result;
use hk_abi::note;
use hk_abi::seal::{Kind, Origin, SealHeader};
use hk_system_tests::machine::command::Run;
use hk_system_tests::must;
use hk_uplink::{Connection, Enrolment};
use hk_wire::link::{BatchHeader, FromHost, FromRecorder, Hello};
use hk_wire::{Reply, Request};

use crate::sender::{Sender, run, seal};
use crate::site::Site;

const SECOND: u64 = 1_000_000_000;

/// Speaks the protocol with an enrolled machine's key, and says whatever the test likes.
struct Forger(Connection);

impl Forger {
    fn greet(machine: &Path, change: impl FnOnce(&mut Hello)) -> Result<Self> {
        let (Enrolment { host, .. }, mut connection) = Enrolment::connect(machine)?;
        let mut hello = Hello {
            host,
            boot: [1; 16],
            is_past: false,
            now: SECOND,
            sent: u64::MAX,
            settings: [0; 32],
        };
        change(&mut hello);
        connection.send(&FromHost::Hello(hello))?;
        Self(connection).answered()
    }

    fn answered(mut self) -> Result<Self> {
        while !matches!(self.0.receive()?, Some(FromRecorder::Progress(_))) {}
        Ok(self)
    }

    fn send_at(mut self, now: u64, run: &[u8]) -> Result<Self> {
        self.0.send(&FromHost::Batch(BatchHeader { now, heartbeats: now, asks: true }, run))?;
        self.answered()
    }

    fn send_line(self, sequence: u64, number: u64) -> Result<Self> {
        self.send_at(SECOND, &run(seal(sequence, SECOND, number, 0)))
    }
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    let error = format!("{:#}", outcome.err().expect("it was allowed"));
    assert!(error.contains(cause), "{error}");
}

fn numbers(site: &Site, name: &str) -> Vec<u64> {
    site.lines(name).iter().map(|&(number, _)| number).collect()
}

#[test]
fn a_token_works_once_for_its_own_recorder_until_it_expires() {
    let (site, other) = (Site::new("tokens"), Site::new("other-recorder"));
    let token = site.add("web", "", &[]);
    assert_refused(site.enrol("web", &token[..token.len() - 3]), "not a whole token");
    assert_refused(other.enrol("web", &token), "not the token's recorder");
    let (start, end) = token.split_at(40);
    let first = must(site.enrol("web", &format!(" {start}\r\n{end}")));
    assert_refused(site.enrol("thief", &token), "wrong, replaced or used");

    let expired = must(site.command(&["token", "web", "--expires", "1ns"]).read());
    assert_refused(site.enrol("late", &expired), "expired");
    must(Forger::greet(&first, |_| {}));

    let second = must(site.enrol("rebuilt", &must(site.command(&["token", "web"]).read())));
    assert_refused(Forger::greet(&first, |_| {}), "not enrolled");
    let mut forger = Forger::greet(&second, |_| {});
    must(site.command(&["revoke", "web"]).read());
    crate::wait_until("the link was ended", || {
        forger = std::mem::replace(&mut forger, Err(anyhow::anyhow!("")))
            .and_then(|open| open.send_at(SECOND, &[]));
        forger.is_err()
    });
    assert_refused(Forger::greet(&second, |_| {}), "not enrolled");
    assert_eq!(site.events("web", "host_enrolled").len(), 2);
}

#[test]
fn a_hosts_key_neither_writes_anothers_log_nor_reads_its_own() {
    let site = Site::new("keys");
    let [web, db] = ["web", "db"].map(|name| site.add_and_enrol(name, "", &[]));
    let [web_enrolment, db_enrolment] =
        [&web, &db].map(|host| must(Enrolment::load(host)).unwrap());
    assert_refused(Forger::greet(&web, |hello| hello.host = db_enrolment.host), "not enrolled");
    must(Forger::greet(&db, |_| {}).and_then(|db| db.send_line(1, 7)));
    assert_eq!((numbers(&site, "web"), numbers(&site, "db")), (vec![], vec![7]));
    assert!(site.problems("db").contains(&"refused_links".into()));

    // The same key, shown to the manager of its own store.
    let admin = must(hk_evidence::Admin::open(&site.folder.join("admin")));
    let mut as_reader = web_enrolment;
    as_reader.recorder = must(admin.find_host(Some("web"))).tls;
    let (mut stream, mut outgoing) = (must(TcpStream::connect(site.recorder.admin)), Vec::new());
    let mut session = must(must(as_reader.client()).connect(&mut outgoing));
    let (mut plain, mut buffer) = (Vec::new(), [0; 4096]);
    while plain.is_empty() {
        if session.peer().is_some() {
            must(session.send(&Request::Sync.to_frame(), &mut outgoing));
        }
        must(stream.write_all(&std::mem::take(&mut outgoing)));
        let len = must(stream.read(&mut buffer));
        assert_ne!(len, 0);
        plain = must(session.receive(&buffer[..len], &mut outgoing));
    }
    assert_eq!(
        Reply::from_frame(&plain),
        Ok(Some(Reply::Refused("the key is not known here".into())))
    );
}

#[test]
fn replayed_traffic_and_repeated_seals_add_nothing() {
    let site = Site::new("replay");
    let host = site.add_and_enrol("web", "", &[]);
    let web = Sender::connect(&host, 1);
    web.write(0..3);
    web.acknowledge();
    let overheard = site.network.overheard();
    drop(web);
    let mut replayer = must(TcpStream::connect(site.recorder.hosts));
    _ = replayer.write_all(&overheard).and_then(|()| replayer.read_to_end(&mut Vec::new()));
    assert_eq!(site.events("web", "link_up").len(), 1);

    // Root has the key, and would put another record in the place of the second.
    let forger = must(Forger::greet(&host, |_| {}));
    assert_refused(forger.send_line(2, 99), "seal 2 came in place of 4");
    must(Forger::greet(&host, |_| {}).and_then(|forger| forger.send_line(4, 3)));
    assert_eq!(numbers(&site, "web").len(), 4);
    assert!(!numbers(&site, "web").contains(&99));
    assert!(site.problems("web").contains(&"broken_sequences".into()));
}

#[test]
fn a_host_can_neither_speak_as_the_recorder_nor_age_its_records() {
    let site = Site::new("origin");
    let host = site.add_and_enrol("web", "", &[]);
    let mut bytes = Vec::new();
    note::encode(Kind::System, "key_added", &[], |piece| bytes.extend_from_slice(piece));
    let (header, _) = seal(1, SECOND, 0, 0);
    let header = SealHeader { origin: Origin::Daemon as u8, len: bytes.len() as u32, ..header };
    let forger =
        must(Forger::greet(&host, |_| {}).and_then(|it| it.send_at(SECOND, &run((header, bytes)))));
    assert_eq!(site.events("web", "key_added"), []);
    assert_eq!(site.events("web", "unreadable").len(), 1);

    let year = 365 * 86_400 * SECOND;
    let forger = must(forger.send_at(year, &run(seal(2, year, 0, 0))));
    let ran = site.on("web", &["prune", "--force"]).exits(2);
    assert!(ran.stderr.contains("minimum age"), "{ran:?}");
    assert_eq!(site.events("web", "host_clock_slipped").len(), 1);

    assert_refused(forger.send_at(year, &[1; 100]), "cut short");
    assert_refused(Forger::greet(&host, |hello| hello.now = u64::MAX), "out of range");
    assert_eq!(numbers(&site, "web"), [0]);
}

#[test]
fn a_clone_is_refused_and_a_rolled_back_host_starts_another_boot() {
    let site = Site::new("clones");
    let (host, clone) = (site.add_and_enrol("web", "", &[]), site.folder.join("clone"));
    must(fs::create_dir(&clone));
    ["enrolment", "recorder"]
        .iter()
        .for_each(|file| _ = must(fs::copy(host.join(file), clone.join(file))));
    let web = Sender::connect(&host, 1);
    web.write(0..3);
    web.acknowledge();
    assert_refused(Forger::greet(&clone, |hello| hello.boot = [2; 16]), "another machine");
    drop(web);

    // A snapshot from before its third seal has the same boot's id, and makes that seal again.
    must(Forger::greet(&clone, |hello| hello.sent = 2).and_then(|it| it.send_line(3, 3)));
    let lines = site.records("web", &["--kind", "app"]);
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line.number("boot"))), [1, 1, 1, 2]);
    let problems = site.problems("web");
    for code in ["unclean_stops", "broken_sequences", "refused_links"] {
        assert!(problems.contains(&code.into()), "{problems:?}");
    }
}
