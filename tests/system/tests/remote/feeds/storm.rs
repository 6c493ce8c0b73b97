//! A fleet whose hosts, destinations and forwarder are killed, stall, or are very many.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;
use std::{fs, thread};

use hk_evidence::provision::{Target, provision};
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::servers::{S3_BUCKET, Server, make_authority, point_at_store};
use hk_system_tests::{Record, must, scratch};
use xtask::tools::python_with;

use super::servers::{TLS, body, collected};
use super::webhook::Webhook;
use super::{configure, forward};
use crate::forward::{lines_of, metric, scrape};
use crate::office::{Office, Running, records, wait_until};
use crate::simulated::{Image, MARKER, Simulated};

struct Fleet {
    office: Office,
    hosts: Vec<(String, Simulated)>,
}

impl Fleet {
    fn new(test: &str, count: usize) -> Self {
        let office = Office::at(scratch(test));
        let start = |number| {
            let (name, disk) = (format!("host{number}"), office.path(&format!("{number}.img")));
            let target = Target { path: &disk, size: Some(8 << 20), stub: false, force: false };
            must(provision(&target, &office.path("admin"), &name, "admin", None));
            (name, Simulated::start(&disk))
        };
        let hosts = (0..count).map(start).collect();
        Self { office, hosts }
    }

    fn configure(&self, rest: &str) {
        let hosts = Vec::from_iter(self.hosts.iter().map(|(name, host)| (&**name, host)));
        configure(&self.office, &hosts, rest);
    }
}

/// The host and the cursor of each record, sorted.
fn places(records: impl IntoIterator<Item = Record>) -> Vec<String> {
    let place = |record: Record| format!("{} {}", record.text("host"), record.text("cursor"));
    let mut places = Vec::from_iter(records.into_iter().map(place));
    places.sort();
    places
}

fn distinct(mut places: Vec<String>) -> Vec<String> {
    places.dedup();
    places
}

/// Takes `steps` seeded steps. Each host's archive is then the truth that all destinations must match.
fn storm(test: &str, steps: u32, with_heavy_servers: bool) {
    let fleet = Fleet::new(test, 4);
    let (office, folder) = (&fleet.office, fleet.office.path(""));
    make_authority(&folder, "ca");
    let mut servers = vec![Server::rsyslog(&folder, Some("ca"))];
    // It takes a request and then fails, as one does that dies before its answer.
    let hook = Webhook::start(|before, _| (if before % 7 == 3 { 500 } else { 200 }, b""));
    let mut settings = format!(
        "poll = '100ms'\n\
         [destination.file]\njson = 'all.jsonl'\n\
         [destination.table]\nparquet = 'table'\nevery = '200ms'\n\
         [destination.syslog]\nsyslog = '{}'\n{TLS}\n\
         [destination.pager]\nalerts = '{}'\nrules = 'rule.yml'\n",
        servers[0].url, hook.url
    );
    if with_heavy_servers {
        servers.extend([Server::collector(&folder, "ca"), Server::minio(&folder)]);
        settings += &format!(
            "[destination.otel]\notlp = '{}'\n{TLS}\n\
             [destination.lake]\nparquet = 's3://{S3_BUCKET}/table'\nevery = '200ms'\n",
            servers[1].url
        );
    }
    fleet.configure(&settings);
    let command = |servers: &[Server]| {
        let mut command = forward(office);
        servers.get(2).map(|minio| point_at_store(&mut command.0, minio));
        command
    };

    let mut state = 1u64;
    let mut random = |below: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % below
    };
    let mut forwarder = Running::start(&mut command(&servers).0);
    let (mut marked, mut is_off) = ([0; 4], [false; 4]);
    for _ in 0..steps {
        let (number, server) = (random(4), random(servers.len()));
        let host = &fleet.hosts[number].1;
        if std::mem::take(&mut is_off[number]) {
            host.reboot(&Image::default()).unwrap();
        }
        host.application_line(b"attack");
        host.mark(marked[number]..marked[number] + 3);
        marked[number] += 3;
        match random(12) {
            0 => {
                assert_eq!(must(forwarder.0.try_wait()), None, "the forwarder ended by itself");
                drop(forwarder);
                forwarder = Running::start(&mut command(&servers).0);
            }
            1 => servers[server].kill(),
            2..=4 => servers[server].start(),
            5 => {
                host.cut_power();
                is_off[number] = true;
            }
            _ => {}
        }
        thread::sleep(Duration::from_millis(random(300) as u64));
    }
    drop(forwarder);
    assert!(!lines_of(office, "all.jsonl").is_empty(), "nothing was sent during the storm");
    servers.iter_mut().for_each(Server::start);
    for ((_, host), _) in fleet.hosts.iter().zip(is_off).filter(|(_, is_off)| *is_off) {
        host.reboot(&Image::default()).unwrap();
    }
    command(&servers).arg("--once").ok();

    let mut archived = Vec::new();
    for ((name, _), marked) in fleet.hosts.iter().zip(marked) {
        assert_eq!(office.archived_markers(name), Vec::from_iter(0..marked));
        archived.extend(office.archived(name, &[]));
    }
    let all = places(archived.clone());
    assert_eq!(places(records(&lines_of(office, "all.jsonl"))), all);

    let rows = |mut python: std::process::Command, script: &str| {
        let printed = must(python.current_dir(&folder).args(["-c", script]).read());
        places(records(&printed))
    };
    let script = "import duckdb\n\
        query = \"SELECT to_json({host: host, cursor: cursor}) FROM 'table/*/*/*.parquet'\"\n\
        for row, in duckdb.sql(query).fetchall(): print(row)";
    assert_eq!(rows(must(python_with("duckdb==2.0.1")), script), all);

    let syslogged = || {
        let text = |line: &str| Record::parse(line.splitn(3, ' ').last().unwrap());
        distinct(places(servers[0].received().lines().map(text)))
    };
    wait_until("rsyslog has written the last record of each host", || {
        let (have, lasts) = (syslogged(), archived.chunk_by(|a, b| a["host"] == b["host"]));
        places(lasts.map(|run| run[run.len() - 1].clone())).iter().all(|last| have.contains(last))
    });
    assert_eq!(syslogged(), all);

    // Repeats are folded, so the alerts are counted. Those of a killed forwarder may come again.
    let mut alerted = BTreeMap::<_, i64>::new();
    for alert in records(&hook.accepted()).iter().filter(|alert| alert["rule"] == "Attack") {
        *alerted.entry(alert.text("host").to_owned()).or_default() +=
            alert["repeats"].as_i64().unwrap_or(1);
    }
    for ((name, _), marked) in fleet.hosts.iter().zip(marked) {
        assert!(
            alerted[name] >= marked / 3,
            "{name} has {} of {} alerts",
            alerted[name],
            marked / 3
        );
    }

    if let [_, collector, minio] = &servers[..] {
        assert_eq!(distinct(places(collected(collector).iter().map(|(it, _)| body(it)))), all);
        let mut python = must(python_with("chdb==4.6.0"));
        point_at_store(&mut python, minio);
        let script = format!(
            "import chdb, os\n\
             keys = [os.environ[name] for name in ('AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY')]\n\
             table = \"s3('{}/{S3_BUCKET}/table/*/*/*.parquet', '%s', '%s')\" % tuple(keys)\n\
             print(chdb.query('SELECT host, cursor FROM ' + table, 'JSONEachRow'), end='')",
            minio.url
        );
        assert_eq!(rows(python, &script), all);
    }
}

#[test]
fn no_record_is_lost_when_the_forwarder_its_hosts_and_its_servers_are_killed() {
    storm("storm", 120, false);
}

#[test]
#[ignore = "slow"]
fn nor_in_a_long_storm_with_the_collector_and_minio() {
    storm("long-storm", 800, true);
}

#[test]
fn a_host_or_a_destination_that_hangs_delays_no_other() {
    let fleet = Fleet::new("hanging", 21);
    // The kernel accepts their connections, and nothing ever answers.
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    let settings = format!(
        "timeout = '1h'\n\
         [destination.otel]\notlp = 'http://{address}'\n\
         [destination.pager]\nalerts = 'http://{address}'\nrules = 'rule.yml'\n\
         [destination.file]\njson = 'out.jsonl'\nevent = '{MARKER}'\n\
         [destination.alerts]\nalerts = 'alerts.jsonl'\nrules = 'rule.yml'"
    );
    fleet.configure(&settings);
    // More of them hang than there are workers of any kind.
    let (office, [hanging @ .., (name, host)]) = (&fleet.office, &fleet.hosts[..]) else {
        panic!()
    };
    let list = String::from_iter(hanging.iter().map(|(name, _)| format!("{name}={address}\n")));
    fs::write(office.path("hosts"), format!("{list}{name}={}", host.address)).unwrap();

    let (_forwarder, metrics) = Running::forwarder(forward(office));
    host.application_line(b"attack");
    for round in 1..=3 {
        host.mark(round..round + 1);
        wait_until("the record is sent", || {
            lines_of(office, "out.jsonl").lines().count() == round as usize
                && !lines_of(office, "alerts.jsonl").is_empty()
        });
    }
    assert_eq!(metric(&metrics, "up", "host0"), Some(0.0));
    for name in ["otel", "pager"] {
        let read = |metric_name| metric(&metrics, &format!("{metric_name} \"{name}\""), "host20");
        assert!(read("sent_records_total") == Some(0.0) && read("backlog_bytes") > Some(0.0));
    }
}

#[test]
fn followers_past_a_hosts_sixteen_connections_wait_their_turn() {
    let (office, web) = Office::with_host("followers");
    web.mark(0..1);
    let follow = ["log", "--follow", "--format", "json", "--event", MARKER];
    let start = |_| Running::start(office.on(&web, &follow).0.stdout(Stdio::piped()));
    let mut followers = Vec::from_iter((0..hk_wire::relay::SLOTS + 4).map(start));
    let outputs =
        followers.iter_mut().map(|it| BufReader::new(it.0.stdout.take().unwrap()).lines());
    let mut outputs = Vec::from_iter(outputs);
    for number in 0..3 {
        for output in &mut outputs {
            let line = must(output.next().expect("a follower has ended"));
            assert_eq!(Record::parse(&line)["number"], number);
        }
        if number == 1 {
            web.reboot(&Image::default()).unwrap();
        }
        web.mark(number + 1..number + 2);
    }
}

/// One destination is down throughout, so its backlog grows with each round.
#[test]
#[ignore = "slow"]
fn a_thousand_hosts_take_bounded_memory() {
    const HOSTS: usize = 1000;
    const MARKERS: i64 = 50;
    must(tool("prlimit").args(["--nofile=8192:", "--pid", &std::process::id().to_string()]).run());
    let fleet = Fleet::new("thousand", HOSTS);
    let settings = format!(
        "poll = '10s'\n\
         [destination.file]\njson = 'out.jsonl'\nevent = '{MARKER}'\n\
         [destination.alerts]\nalerts = 'alerts.jsonl'\n\
         [destination.down]\nsyslog = 'tcp://127.0.0.1:{}'",
        hk_system_tests::servers::free_port()
    );
    fleet.configure(&settings);
    let (forwarder, metrics) = Running::forwarder(forward(&fleet.office));
    let mebibytes = |field: &str| {
        let status = must(fs::read_to_string(format!("/proc/{}/status", forwarder.0.id())));
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        must(line.trim_end_matches("kB").trim().parse::<usize>()) / 1024
    };
    let round = |round: i64| {
        fleet.hosts.iter().for_each(|(_, host)| host.mark(round * MARKERS..(round + 1) * MARKERS));
        let all = format!("destination=\"file\"}} {}\n", (round + 1) * MARKERS);
        wait_until("every host's records are sent", || {
            thread::sleep(Duration::from_secs(2));
            scrape(&metrics).matches(&all).count() == HOSTS
        });
        mebibytes("VmHWM:")
    };
    let peaks = Vec::from_iter((0..6).map(round));
    println!("peak memory after each round: {peaks:?} MiB");
    assert!(peaks[5] < HOSTS && peaks[5] <= peaks[2] + peaks[2] / 10, "{peaks:?}");
    let sent = places(records(&lines_of(&fleet.office, "out.jsonl")));
    assert_eq!([sent.len(), BTreeSet::from_iter(&sent).len()], [HOSTS * 6 * MARKERS as usize; 2]);
    must(fs::remove_dir_all(fleet.office.path("")));
}
