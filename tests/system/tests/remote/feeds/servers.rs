//! Syslog over TLS, OTLP and S3, each against the real server.

use std::collections::BTreeMap;
use std::fs;

use hk_system_tests::Record;
use hk_system_tests::servers::{S3_BUCKET, Server, make_authority, point_at_store};
use serde_json::{Value, json};

use super::webhook::Webhook;
use super::{configure, forward};
use crate::forward::syslogged;
use crate::office::{Office, assert_says, numbers, wait_until};

/// The keys for a server of the authority `ca`.
pub const TLS: &str = "tls_ca = 'ca.pem'\ntls_cert = 'ca-own.pem'\ntls_key = 'ca-own.key'";

#[test]
fn syslog_over_tls_goes_only_to_a_server_that_is_trusted_and_takes_us() {
    let (office, web) = Office::with_host("syslog-tls");
    ["ca", "other"].iter().for_each(|name| make_authority(&office.path(""), name));
    let rsyslog = Server::rsyslog(&office.path(""), Some("ca"));
    web.mark(0..3);
    let send = |url: &str, tls: &str| {
        let section = format!("[destination.siem]\nsyslog = '{url}'\nevent = 'other'\n{tls}");
        configure(&office, &[("web", &web)], &section);
        forward(&office).arg("--once")
    };
    assert_says(&send(&rsyslog.url, &TLS.replace("ca.pem", "other.pem")).exits(2), "UnknownIssuer");
    assert_says(
        &send(&rsyslog.url.replace("127.0.0.1", "localhost"), TLS).exits(2),
        "not valid for",
    );
    // In TLS 1.3 the client's handshake succeeds before the server has judged it.
    send(&rsyslog.url, &TLS.replace("ca-own", "other-own")).exits(2);
    assert_eq!(rsyslog.received(), "");

    send(&rsyslog.url, TLS).ok();
    wait_until("rsyslog has written all", || syslogged(&office).len() >= 3);
    assert_eq!(numbers(&syslogged(&office)), [0, 1, 2]);
}

/// Each log record that the collector has, and its resource.
pub fn collected(collector: &Server) -> Vec<(Value, Value)> {
    let items = |value: &Value| value.as_array().unwrap().clone();
    let requests = Vec::from_iter(collector.received().lines().map(Record::parse));
    let resources = requests.iter().flat_map(|request| items(&request["resourceLogs"]));
    let records = |of: Value| {
        let records = items(&of["scopeLogs"][0]["logRecords"]).into_iter();
        records.map(move |record| (record, of["resource"].clone()))
    };
    resources.flat_map(records).collect()
}

pub fn body(record: &Value) -> Record {
    Record::parse(record["body"]["stringValue"].as_str().unwrap())
}

#[test]
#[ignore = "slow"]
fn the_collector_reads_each_record_and_a_cursor_waits_for_its_answer() {
    let (office, web) = Office::with_host("collector");
    make_authority(&office.path(""), "ca");
    let mut collector = Server::collector(&office.path(""), "ca");
    let section = format!("[destination.otel]\notlp = '{}'\n{TLS}", collector.url);
    configure(&office, &[("web", &web)], &section);
    web.mark(0..3);
    web.application_line(b"one\n\xff\0 password=hunter2");
    web.monitor_note(hk_abi::seal::Kind::System, "tamper", &[]);
    collector.kill();
    forward(&office).arg("--once").exits(2);
    collector.start();
    for _ in 0..2 {
        forward(&office).arg("--once").ok();
    }

    let (received, archived) =
        (collected(&collector), office.archived("web", &["--redact-secrets"]));
    assert_eq!(Vec::from_iter(received.iter().map(|(record, _)| body(record))), archived);
    let attributes = |of: &Value| {
        let pairs = of["attributes"].as_array().unwrap().iter();
        BTreeMap::from_iter(
            pairs.map(|it| (it["key"].to_string(), it["value"]["stringValue"].clone())),
        )
    };
    let (alarm, resource) = received.iter().find(|(it, _)| body(it)["event"] == "tamper").unwrap();
    let described = ["severityNumber", "severityText", "eventName"].map(|key| alarm[key].clone());
    assert_eq!(described, [json!(19), json!("alert"), json!("hitchhiker.system")]);
    let nanos = alarm["timeUnixNano"].as_str().unwrap().parse().unwrap();
    assert_eq!(hk_event::rfc3339(nanos), body(alarm).text("time"));
    assert!(
        attributes(alarm)["\"log.record.uid\""].to_string().contains(body(alarm).text("cursor"))
    );
    assert_eq!(attributes(resource)["\"host.name\""], "web");
}

#[test]
fn records_that_a_collector_says_it_dropped_are_reported_and_not_sent_again() {
    let (office, web) = Office::with_host("partial");
    // `partial_success { rejected_log_records: 2, error_message: "old" }`
    let collector = Webhook::start(|_, _| (200, b"\x0a\x07\x08\x02\x12\x03old"));
    let section = format!("[destination.otel]\notlp = '{}/'\nevent = 'other'", collector.url);
    configure(&office, &[("web", &web)], &section);
    web.mark(0..3);
    assert_says(&forward(&office).arg("--once").exits(0), "dropped 2 records: old");
    forward(&office).arg("--once").ok();
    let [request] = &collector.requests()[..] else { panic!("there is not one request") };
    assert!(request.head.starts_with("post /v1/logs "), "{}", request.head);
}

#[test]
#[ignore = "slow"]
fn a_store_that_refuses_our_key_misses_nothing() {
    let (office, web) = Office::with_host("s3");
    let minio = Server::minio(&office.path(""));
    let section = format!("[destination.lake]\nparquet = 's3://{S3_BUCKET}/a b+é'");
    configure(&office, &[("web", &web)], &section);
    web.mark(0..3);
    let send = |secret: Option<&str>| {
        let mut command = forward(&office).arg("--once");
        point_at_store(&mut command.0, &minio).envs(secret.map(|it| ("AWS_SECRET_ACCESS_KEY", it)));
        command
    };
    let table = office.path(&format!("minio/{S3_BUCKET}/a b+é/host=web"));
    assert_says(&send(Some("wrong")).exits(2), "SignatureDoesNotMatch");
    assert!(!table.exists());
    send(None).ok();
    assert_eq!(fs::read_dir(table).unwrap().count(), 1);
}
