//! Live alerts.

use hk_abi::seal::Kind;
use hk_system_tests::servers::Server;

use super::webhook::Webhook;
use super::{configure, forward};
use crate::forward::{lines_of, metric, syslogged};
use crate::office::{Office, Running, assert_says, records, wait_until};

fn field(lines: &str, name: &str) -> Vec<String> {
    records(lines).iter().map(|alert| alert.text(name).to_owned()).collect()
}

#[test]
fn an_alert_reaches_a_file_syslog_and_a_webhook_that_fails_at_first() {
    let (office, web) = Office::with_host("alerts");
    let rsyslog = Server::rsyslog(&office.path(""), None);
    let hook = Webhook::start(|before, _| ([503, 429, 200][before.min(2)], b""));
    let sections = format!(
        "[destination.file]\nalerts = 'alerts.jsonl'\nrules = 'rule.yml'\n\
         [destination.syslog]\nalerts = '{}'\nrules = 'rule.yml'\n\
         [destination.pager]\nalerts = '{}/page'\nrules = 'rule.yml'\nheader = 'X-Token: sesame'\n\
         [destination.gravest]\nalerts = 'gravest.jsonl'\nrules = 'rule.yml'\nlevel = 'critical'",
        rsyslog.url, hook.url
    );
    configure(&office, &[("web", &web)], &sections);
    let (forwarder, metrics) = Running::forwarder(forward(&office));
    web.application_line(b"harmless");
    web.application_line(b"attack with password=hunter2");
    web.monitor_note(Kind::System, "tamper", &[]);
    wait_until("all have their alerts", || {
        [lines_of(&office, "alerts.jsonl"), rsyslog.received(), hook.accepted()]
            .iter()
            .all(|lines| lines.lines().count() == 2)
            && !lines_of(&office, "gravest.jsonl").is_empty()
            && metric(&metrics, "backlog_bytes \"file\"", "web") == Some(0.0)
            && metric(&metrics, "sent_records_total \"pager\"", "web") == Some(2.0)
    });
    let alerts = lines_of(&office, "alerts.jsonl");
    assert_eq!(field(&alerts, "rule"), ["Attack", "Recorder alarm: tamper"]);
    assert_eq!(field(&alerts, "message")[0], "attack with password=[redacted]");
    assert_eq!(field(&lines_of(&office, "gravest.jsonl"), "event"), ["tamper"]);
    assert_eq!((hook.accepted(), syslogged(&office)), (alerts.clone(), records(&alerts)));
    assert_eq!(lines_of(&office, "severities.txt"), "3\n1\n");
    let head = &hook.requests()[0].head;
    assert!(head.starts_with("post /page ") && head.contains("x-token: sesame"), "{head}");
    assert_eq!(metric(&metrics, "send_errors_total \"pager\"", "web"), Some(2.0));

    drop(forwarder);
    forward(&office).arg("--once").ok();
    assert_eq!(lines_of(&office, "alerts.jsonl"), alerts, "a restart raises nothing again");
}

#[test]
fn alerts_past_the_rate_limit_come_as_one_with_their_count() {
    let (office, web) = Office::with_host("rate-limit");
    let sections = "[destination.limited]\nalerts = 'limited.jsonl'\nrules = 'rule.yml'\nrate_limit = 3\n\
                    [destination.free]\nalerts = 'free.jsonl'\nrules = 'rule.yml'";
    configure(&office, &[("web", &web)], sections);
    (0..10).for_each(|_| web.monitor_note(Kind::System, "tamper", &[]));
    web.application_line(b"attack");

    // What is held back when the forwarder is killed is not lost.
    let (forwarder, metrics) = Running::forwarder(forward(&office));
    wait_until("the other rule's alert has passed the noisy one's", || {
        lines_of(&office, "limited.jsonl").contains("\"Attack\"")
            && metric(&metrics, "limited_alerts_total \"limited\"", "web") == Some(7.0)
            && metric(&metrics, "backlog_bytes \"free\"", "web") == Some(0.0)
    });
    assert_eq!(lines_of(&office, "limited.jsonl").lines().count(), 4);
    drop(forwarder);
    forward(&office).arg("--once").ok();

    let counts = |name| {
        let alarms =
            records(&lines_of(&office, name)).into_iter().filter(|it| it["event"] == "tamper");
        Vec::from_iter(alarms.map(|alert| alert["repeats"].as_u64().unwrap_or(1)))
    };
    assert_eq!(counts("limited.jsonl"), [1, 1, 1, 1, 1, 1, 4]);
    assert_eq!(counts("free.jsonl"), [1; 10]);
}

#[test]
fn a_record_that_a_server_refuses_holds_up_only_its_host_and_is_not_dropped() {
    let (office, web) = Office::with_host("refused");
    let db = office.host("db");
    let picky = Webhook::start(|_, body| match String::from_utf8_lossy(body).contains("poison") {
        true => (400, b"no \x1b[2J"),
        false => (200, b""),
    });
    let hosts = [("web", &web), ("db", &db)];
    let section = |url: &str| format!("[destination.otel]\notlp = '{url}'\nkind = 'app'");
    configure(&office, &hosts, &section(&picky.url));
    [&b"before"[..], b"poison", b"after"].iter().for_each(|line| web.application_line(line));
    db.application_line(b"neighbour");
    let ran = forward(&office).arg("--once").exits(2);
    assert_says(&ran, "answered 400");
    assert!(!ran.stderr.contains('\x1b'));
    let has = |server: &Webhook| {
        ["before", "poison", "after", "neighbour"].map(|it| server.accepted().contains(it))
    };
    assert_eq!(has(&picky), [true, false, false, true]);

    let willing = Webhook::start(|_, _| (200, b""));
    configure(&office, &hosts, &section(&willing.url));
    forward(&office).arg("--once").ok();
    assert_eq!(has(&willing), [false, true, true, false]);
}
