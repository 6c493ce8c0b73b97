//! Every way to reach a peer, with its true outcome.

use hk_system_tests::Record;
use serde_json::json;

use super::{BOOT, step};
use crate::{record, records};

fn events() -> Vec<Record> {
    records!(step("network").1, "kind": "net", "comm": "every-peer").into_iter().cloned().collect()
}

#[test]
fn a_connect_has_the_connections_own_outcome() {
    let events = events();
    for (remote, errors) in [
        ("127.0.0.1:5101", json!([null, "ECONNABORTED", null])),
        ("[::1]:5109", json!(["ECONNREFUSED"])),
        ("127.0.0.1:5108", json!(["ECONNREFUSED"])),
        ("127.0.0.1:5103", json!([null])),
        ("127.0.0.1:5102", json!([null, null])),
        ("127.0.0.1:5107", json!(["ECONNREFUSED"])),
        ("127.0.0.1:5104", json!([null])),
        ("127.0.0.1:5114", json!(["ECONNREFUSED"])),
        ("1:5105", json!([null])),
        ("1:5115", json!(["ECONNRESET"])),
    ] {
        let connects = records!(events, "event": "connect", "remote": remote, "unanswered": null);
        assert_eq!(
            json!(Vec::from_iter(connects.iter().map(|it| &it["error"]))),
            errors,
            "{remote}"
        );
        assert!(
            connects.iter().all(|it| it["local"].is_string() || it["error"].is_string()),
            "{remote}"
        );
    }
    assert_eq!(records!(events, "event": "connect", "unanswered": true), [] as [&Record; 0]);
}

#[test]
fn a_search_for_one_process_finds_its_outcomes() {
    let pid = record!(events(), "remote": "[::1]:5109")["pid"].to_string();
    let found = BOOT.host.records(&["--kind", "net", "--pid", &pid]);
    record!(found, "event": "connect", "remote": "[::1]:5109", "error": "ECONNREFUSED");
}

#[test]
fn a_server_of_any_protocol_binds_listens_and_accepts_once() {
    let events = events();
    for (proto, local, counts) in [
        ("tcp", "127.0.0.1:5102", [1, 1, 2]),
        ("sctp", "127.0.0.1:5104", [1, 1, 1]),
        ("vsock", "1:5105", [1, 1, 1]),
    ] {
        let count = |event| {
            records!(events, "event": event, "proto": proto, "local": local, "error": null, "unanswered": null).len()
        };
        assert_eq!(["bind", "listen", "accept"].map(count), counts, "{proto}");
    }
    record!(events, "event": "close", "remote": "127.0.0.1:5102", "sent": 5, "received": 0);
}

#[test]
fn a_datagram_of_any_protocol_has_its_peer() {
    let events = events();
    record!(events, "event": "send", "proto": "icmp", "remote": "127.0.0.1:0", "sent": 8);
    record!(events, "event": "receive", "proto": "icmp", "remote": "127.0.0.1:0");
    record!(events, "event": "send", "proto": "icmpv6", "remote": "[::1]:0");
    record!(events, "event": "send", "proto": "raw", "remote": "127.0.0.1:0", "sent": 3);
    record!(events, "event": "send", "proto": "sctp", "remote": "127.0.0.1:5104");
    record!(events, "event": "bind", "proto": "packet", "interface": 1, "error": null, "unanswered": null);
    record!(events, "event": "send", "proto": "packet", "sent": 64);
}

#[test]
fn each_completion_of_a_multishot_request_is_recorded() {
    let (_, log) = step("network");
    let accepts = records!(log, "op": "accept", "local": "127.0.0.1:5106");
    assert_eq!(accepts.iter().filter(|accept| accept["ret"].as_i64() > Some(0)).count(), 3);
    assert_eq!(records!(log, "event": "accept", "local": "127.0.0.1:5106").len(), 3);
}

#[test]
fn a_question_has_its_answers_and_names_their_addresses() {
    let events = events();
    let questions = records!(events, "event": "dns").into_iter();
    let questions =
        questions.map(|it| json!([it["proto"], it["question"], it["answers"], it["unanswered"]]));
    let expected = json!([
        ["udp", "shop.example", ["127.0.0.44"], null],
        ["udp", "mute.example", null, true],
        ["tcp", "split.example", ["127.0.0.45"], null],
    ]);
    assert_eq!(json!(Vec::from_iter(questions)), expected);
    record!(events, "event": "connect", "remote": "127.0.0.44:5110", "remote_name": "shop.example");
    record!(step("network").1, "syscall": "connect", "remote_name": "shop.example");
}
