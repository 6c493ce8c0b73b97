//! The forwarder, against a real rsyslog.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;

use hk_abi::note::Value;
use hk_abi::seal::Kind;
use hk_system_tests::Record;
use hk_system_tests::servers::{Server, whole_lines};

use crate::office::{Office, Running, assert_says, numbers, records, wait_until};
use crate::simulated::{MARKER, Simulated};

/// The whole lines of a file that is being written.
pub fn lines_of(office: &Office, name: &str) -> String {
    whole_lines(&office.path(name))
}

pub fn scrape(address: &str) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.1\r\nHost: test\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page.split_once("\r\n\r\n").unwrap().1.into()
}

/// The value of a metric of one host. After a space, `name` may give another label.
pub fn metric(address: &str, name: &str, host: &str) -> Option<f64> {
    let page = scrape(address);
    let (name, label) = name.split_once(' ').unwrap_or((name, ""));
    let start = format!("hitchhiker_{name}{{host=\"{host}\",");
    page.lines()
        .find(|line| line.starts_with(&start) && line.contains(label))?
        .rsplit(' ')
        .next()?
        .parse()
        .ok()
}

/// Starts rsyslog, and returns its URL too.
fn rsyslog(office: &Office) -> (Server, String) {
    let server = Server::rsyslog(&office.path(""), None);
    let url = server.url.clone();
    (server, url)
}

pub fn syslogged(office: &Office) -> Vec<Record> {
    let parse =
        |line: &str| Record::parse(line.strip_prefix("1 web ").unwrap_or_else(|| panic!("{line}")));
    lines_of(office, "syslog.txt").lines().map(parse).collect()
}

#[test]
fn a_killed_forwarder_resumes_at_its_cursor() {
    let (office, web) = Office::with_host("resume");
    let (_rsyslog, url) = rsyslog(&office);
    let forward = || {
        let destinations = ["--archive", "logs", "--json", "out.jsonl", "--syslog", &url];
        office.on(&web, &["forward", "--event", MARKER]).args(&destinations)
    };
    web.mark(0..10);
    let (forwarder, _) = Running::forwarder(forward());
    web.mark(10..20);
    wait_until("the first records are sent", || {
        lines_of(&office, "out.jsonl").lines().count() == 20 && syslogged(&office).len() == 20
    });
    assert_says(&forward().arg("--once").exits(2), "another forwarder");
    drop(forwarder);

    // The worst that a kill can leave: half a line, and no cursor saved.
    let written = fs::read(office.path("out.jsonl")).unwrap();
    fs::write(office.path("out.jsonl"), &written[..written.len() - 30]).unwrap();
    fs::remove_dir_all(office.path("logs/cursors")).unwrap();
    for markers in [20..30, 30..40] {
        web.mark(markers);
        forward().arg("--once").ok();
    }

    assert_eq!(numbers(&records(&lines_of(&office, "out.jsonl"))), Vec::from_iter(0..40));
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..40));
    wait_until("rsyslog has written all", || syslogged(&office).len() >= 60);
    let mut by_cursor = BTreeMap::<_, Vec<_>>::new();
    for record in syslogged(&office) {
        by_cursor
            .entry(record.text("cursor").to_owned())
            .or_default()
            .push(record.number("number"));
    }
    let mut copies = Vec::from_iter(by_cursor.into_values());
    copies.sort();
    assert_eq!(copies, Vec::from_iter((0..40).map(|n| vec![n; if n < 20 { 2 } else { 1 }])));
}

#[test]
fn hostile_text_stays_one_message_and_secrets_are_masked() {
    let (office, web) = Office::with_host("hostile-text");
    let (_rsyslog, url) = rsyslog(&office);
    web.application_line(b"one\n<13>1 - forged - - - - two\x1b[2J\xff\0");
    web.application_line(b"login password=hunter2");
    office
        .on(&web, &["forward", "--once", "--archive", "logs", "--kind", "app", "--syslog", &url])
        .ok();

    wait_until("rsyslog has written all", || lines_of(&office, "syslog.txt").contains("login"));
    let [hostile, secret] = syslogged(&office).try_into().unwrap();
    let exact = hex::decode(hostile.text("message_hex")).unwrap();
    assert_eq!(exact, b"one\n<13>1 - forged - - - - two\x1b[2J\xff\0");
    assert!(!secret.text("message").contains("hunter2"), "{secret:?}");
}

#[test]
fn a_forwarder_prunes_and_reports_while_its_destination_is_down() {
    let (office, web) = Office::with_host("prunes");
    let filled = web.fill(0);
    web.monitor_note(Kind::Violation, "storm", &[("count", Value::Number(3))]);
    assert_eq!(office.status(&web, 3)["space"], "block");
    let down = format!("unix://{}", office.path("nobody").display());
    let forward = ["forward", "--archive", "logs", "--prune=50", "--syslog", &down];
    let (forwarder, metrics) = Running::forwarder(office.on(&web, &forward));
    let read = |name| metric(&metrics, name, "web").unwrap_or(f64::NAN);
    wait_until("the host is pruned", || {
        read("pruned_bytes_total") > 0.0
            && read("used_bytes") < read("capacity_bytes") / 2.0
            && read("send_errors_total") > 0.0
            && !read("violations").is_nan()
    });
    assert_eq!([read("up"), read("violations"), read("gaps")], [1.0, 3.0, 0.0]);
    drop(forwarder);

    assert_eq!(office.status(&web, 3)["space"], "enough");
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..filled));
}

#[test]
fn alarms_pass_every_filter_at_a_high_severity_and_are_counted() {
    let (office, web) = Office::with_host("loud");
    let (_rsyslog, url) = rsyslog(&office);
    let alarms = [
        (Kind::System, "tamper", "tamper", "1"),
        (Kind::Violation, "dma", "violation", "1"),
        (Kind::Gap, "pool_full", "gap", "2"),
        (Kind::System, "doubt", "doubt", "2"),
        (Kind::System, "unclean_stop", "unclean_stop", "2"),
        (Kind::System, "daemon_died", "daemon_fault", "2"),
        (Kind::System, "recording_never_started", "unrecorded_boot", "2"),
        (Kind::System, "disk_failed", "disk_failed", "2"),
    ];
    alarms.iter().for_each(|&(kind, event, ..)| web.monitor_note(kind, event, &[]));
    web.mark(0..3);
    let forward = ["forward", "--archive", "logs", "--json", "out.jsonl", "--syslog", &url];
    let filter = ["--kind", "auth", "--pid", "7", "--since", "2200-01-01"];
    let (_forwarder, metrics) = Running::forwarder(office.on(&web, &forward).args(&filter));
    wait_until("all is sent", || {
        let files = ["out.jsonl", "severities.txt"];
        files.iter().all(|name| lines_of(&office, name).lines().count() >= alarms.len())
    });
    let sent = records(&lines_of(&office, "out.jsonl"));
    assert_eq!(Vec::from_iter(sent.iter().map(|it| it.text("event"))), alarms.map(|it| it.1));
    assert_eq!(Vec::from_iter(lines_of(&office, "severities.txt").lines()), alarms.map(|it| it.3));
    wait_until("the archive is surveyed", || metric(&metrics, "gaps", "web").is_some());
    for (_, _, name, _) in alarms {
        assert_eq!(metric(&metrics, &format!("alarms alarm=\"{name}\""), "web"), Some(1.0));
    }
    assert_eq!(metric(&metrics, "healthy", "web"), Some(0.0));
}

/// Forwards the markers once, and returns standard output.
fn send(office: &Office, host: &Simulated, destination: &[&str]) -> String {
    let words = ["forward", "--once", "--archive", "logs", "--event", MARKER];
    office.on(host, &words).args(destination).ok()
}

pub fn markers_in(office: &Office, name: &str) -> Vec<i64> {
    numbers(&records(&lines_of(office, name)))
}

#[test]
fn each_destination_has_its_own_cursor_however_it_is_spelled() {
    let (office, web) = Office::with_host("destinations");
    let (_rsyslog, url) = rsyslog(&office);
    web.mark(0..3);
    for name in ["one.jsonl", "two.jsonl"] {
        send(&office, &web, &["--json", name, "--syslog", &url]);
        assert_eq!(markers_in(&office, name), [0, 1, 2]);
    }
    assert_eq!(numbers(&records(&send(&office, &web, &["--json", "-"]))), [0, 1, 2]);
    assert!(!office.path("-").exists());

    // Once the file is rotated, only the cursor says what it has had.
    fs::rename(office.path("one.jsonl"), office.path("rotated")).unwrap();
    std::os::unix::fs::symlink(".", office.path("here")).unwrap();
    web.mark(3..4);
    let respelled = url.replace("tcp://127.0.0.1", "LocalHost") + "/";
    send(&office, &web, &["--json", "here/logs/../one.jsonl", "--syslog", &respelled]);
    assert_eq!(markers_in(&office, "one.jsonl"), [3]);
    assert_eq!(numbers(&records(&send(&office, &web, &["--json", "-"]))), [3]);
    wait_until("rsyslog has written all", || numbers(&syslogged(&office)).contains(&3));
    assert_eq!(numbers(&syslogged(&office)), [0, 1, 2, 3]);

    let other = Office::at(hk_system_tests::scratch("second-server"));
    let (_second, url) = rsyslog(&other);
    send(&office, &web, &["--syslog", &url]);
    wait_until("the second has written all", || numbers(&syslogged(&other)).contains(&3));
    assert_eq!(numbers(&syslogged(&other)), [0, 1, 2, 3]);
}

#[test]
fn the_first_releases_cursors_carry_over() {
    let (office, web) = Office::with_host("old-cursors");
    let (_rsyslog, url) = rsyslog(&office);
    web.mark(0..5);
    let second = &office.events(&web, MARKER)[1];
    fs::create_dir_all(office.path("logs/cursors")).unwrap();
    for kind in ["json", "syslog"] {
        let path = office.path(&format!("logs/cursors/{}.{kind}", second.text("host_id")));
        fs::write(path, format!("{}\n", second.text("cursor"))).unwrap();
    }
    fs::write(office.path("old.jsonl.1"), "").unwrap();
    for (name, first) in [("new.jsonl", 0), ("old.jsonl", 2), ("newer.jsonl", 0)] {
        send(&office, &web, &["--json", name, "--syslog", &url]);
        assert_eq!(markers_in(&office, name), Vec::from_iter(first..5), "{name}");
    }
    wait_until("rsyslog has written all", || numbers(&syslogged(&office)).contains(&4));
    assert_eq!(numbers(&syslogged(&office)), [2, 3, 4]);
}

#[test]
fn a_damaged_cursor_skips_no_record() {
    let (office, web) = Office::with_host("bad-cursor");
    web.mark(0..2);
    send(&office, &web, &["--json", "out.jsonl"]);
    let files = fs::read_dir(office.path("logs/cursors")).unwrap().map(|it| it.unwrap().path());
    let [cursor] = Vec::from_iter(files.filter(|it| it.extension().is_some())).try_into().unwrap();
    let later = fs::read_to_string(&cursor).unwrap().replace("c1-1-", "c1-9-");
    for (damaged, number) in [&later[..], &later[..5], ""].into_iter().zip(2..) {
        fs::write(&cursor, damaged).unwrap();
        web.mark(number..number + 1);
        send(&office, &web, &["--json", "out.jsonl"]);
        assert_eq!(markers_in(&office, "out.jsonl"), Vec::from_iter(0..=number));
    }
}

#[test]
fn the_forwarder_keeps_the_index_up() {
    let (office, web) = Office::with_host("indexed");
    let index = || office.hkctl(&["index", "--archive", "logs"]).exits(0).stderr;
    web.mark(0..2000);
    office.on(&web, &["fetch", "--archive", "logs", "--no-index"]).ok();
    assert!(!index().contains(" 0 B"));
    web.mark(2000..4000);
    office.on(&web, &["forward", "--archive", "logs", "--once"]).ok();
    assert_eq!(index(), "Indexed 0 B of web.\n");
}
