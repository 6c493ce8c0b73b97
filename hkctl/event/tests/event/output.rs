//! What a host chose stays text in JSON and on a terminal, and its exact bytes can be had back.

use std::sync::Arc;

use hk_event::text::{self, Style};
use hk_event::{Call, Event, Field, File, Host, Kind, Process, Socket, Value, json};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn open(name: &[u8]) -> Event {
    let host = Host { name: "web".into(), id: "ab12".into() };
    let mut event = Event::new(host.into(), Kind::Syscall);
    let exe = Some(File::named(name));
    let process = Process { pid: 7, uid: 33, comm: name.into(), exe, ..Process::default() };
    (event.process, event.tid) = (Some(process.into()), 8);
    let registers = [-100_i64 as u64, 0x1000, 0x8_0000, 0, 9, 9];
    event.call =
        Some(Call { number: 56, registers, arg_count: 4, ret: Some(-13), ..Call::default() });
    event.file = Some(File::named(name));
    event
}

fn everywhere(name: &[u8]) -> Event {
    let mut event = open(name);
    event.argv = Some([b"sh"[..].into(), name.into()].into());
    event.message = Some(name.into());
    event.push(Field::Account, Value::text(name));
    event
}

fn written(write: impl FnOnce(&mut Vec<u8>)) -> String {
    let mut out = Vec::new();
    write(&mut out);
    String::from_utf8(out).expect("output is UTF-8")
}

fn parsed(event: &Event) -> serde_json::Value {
    serde_json::from_str(&written(|out| json::write(event, out))).unwrap()
}

/// What `printf %b` does.
fn unescaped(mut text: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    while !text.is_empty() {
        let (byte, len) = match text {
            [b'\\', b'x', ..] => (from_hex(str::from_utf8(&text[2..4]).unwrap())[0], 4),
            [b'\\', b'n', ..] => (b'\n', 2),
            [b'\\', b't', ..] => (b'\t', 2),
            [b'\\', b'\\', ..] => (b'\\', 2),
            _ => (text[0], 1),
        };
        bytes.push(byte);
        text = &text[len..];
    }
    bytes
}

fn from_hex(text: &str) -> Vec<u8> {
    (0..text.len())
        .step_by(2)
        .map(|at| u8::from_str_radix(&text[at..at + 2], 16).unwrap())
        .collect()
}

fn hostile_bytes() -> impl Strategy<Value = Vec<u8>> {
    let pieces =
        ["\n", "\r", "\"", "\\", "\\x41", "\x1b[2J", "\u{9b}", "\u{202e}", "\u{2028}", "é"];
    let piece = prop_oneof![
        prop::sample::select(pieces.to_vec()).prop_map(Vec::from),
        any::<u8>().prop_map(|byte| vec![byte]),
    ];
    prop::collection::vec(piece, 0..12).prop_map(|pieces| pieces.concat())
}

fn is_one_harmless_line(line: &str) -> bool {
    line.strip_suffix('\n').is_some_and(|line| !line.contains(text::is_unsafe))
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn json_keeps_any_bytes_on_one_line(name in hostile_bytes()) {
        let event = everywhere(&name);
        prop_assert!(is_one_harmless_line(&written(|out| json::write(&event, out))));
        let object = parsed(&event);
        for field in ["/comm", "/exe", "/path", "/message", "/account", "/argv/1"] {
            let hex = field.replace("argv", "argv_hex") + if field == "/argv/1" { "" } else { "_hex" };
            let shown = object.pointer(field).unwrap().as_str().unwrap();
            prop_assert_eq!(shown, String::from_utf8_lossy(&name));
            let exact = object.pointer(&hex).map(|hex| from_hex(hex.as_str().unwrap()));
            prop_assert_eq!(exact, str::from_utf8(&name).is_err().then(|| name.clone()));
        }
    }

    #[test]
    fn text_keeps_any_bytes_on_one_line(name in hostile_bytes()) {
        let line = written(|out| text::write(&everywhere(&name), Style::Aligned, out));
        prop_assert!(is_one_harmless_line(&line));
        let summary = text::summary(&open(&name));
        let [_, path, _] = summary.split('"').collect::<Vec<_>>()[..] else { panic!("{summary}") };
        prop_assert_eq!(unescaped(path.as_bytes()), name);
    }
}

#[test]
fn text_names_flags_and_errors_and_colours_only_on_request() {
    let mut event = open(b"/etc/shadow");
    event.verified = false;
    assert_eq!(
        written(|out| text::write(&event, Style::Plain, out)),
        "1970-01-01T00:00:00.000000000Z syscall 33 /etc/shadow[7] UNVERIFIED \
         openat(AT_FDCWD, \"/etc/shadow\", O_RDONLY|O_CLOEXEC, 0000) = -EACCES\n"
    );
    assert!(written(|out| text::write(&event, Style::Coloured, out)).contains("\x1b[31m-EACCES"));
}

#[test]
fn lists_and_objects_have_their_json_types() {
    let mut event = open(b"/x");
    Arc::make_mut(event.process.as_mut().unwrap()).capabilities = 1 << 21 | 1 << 50;
    event.push(Field::Answers, Value::Texts([b"192.0.2.1"[..].into()].into()));
    event.push(Field::Env, Value::Pairs([b"LD_PRELOAD=/a=\xff"[..].into()].into()));
    let object = parsed(&event);
    assert_eq!(object["flags"], serde_json::json!(["O_RDONLY", "O_CLOEXEC"]));
    assert_eq!(object["capabilities"], serde_json::json!(["CAP_SYS_ADMIN", "CAP_50"]));
    assert_eq!(object["answers"], serde_json::json!(["192.0.2.1"]));
    assert_eq!(object["env"], serde_json::json!({"LD_PRELOAD": "/a=\u{fffd}"}));
    assert_eq!(from_hex(object["env_hex"][0].as_str().unwrap()), b"LD_PRELOAD=/a=\xff");
}

fn audit(event: &Event) -> String {
    written(|out| hk_event::audit::Writer::default().write(event, out))
}

#[test]
fn audits_format_has_the_hosts_names_and_the_process_at_its_exit() {
    let mut exec = open(b"/x");
    let exe = Some(File::named(b"/usr/bin/dash"));
    let (comm, user) = (b"sh"[..].into(), Some(b"web"[..].into()));
    let after = Process { uid: 33, gid: 33, comm, exe, user, ..Process::default() };
    exec.call.as_mut().unwrap().after = Some(after.into());
    let lines = audit(&exec);
    assert!(lines.contains(r#" comm="sh" exe="/usr/bin/dash" "#), "{lines}");
    let names =
        r#"ARCH=aarch64 SYSCALL=openat AUID="unset" UID="web" GID="unknown(33)" EUID="root""#;
    assert!(lines.contains(&format!("\x1d{names}")), "{lines}");
}

#[test]
fn audits_format_claims_no_creation_and_no_connection_that_was_none() {
    let mut event = open(b"/x");
    let call = event.call.as_mut().unwrap();
    (call.ret, call.registers[2]) = (Some(3), 0o101);
    assert!(audit(&event).contains("nametype=NORMAL"));
    event.push(Field::Created, Value::Flag(true));
    assert!(audit(&event).contains("nametype=CREATE"));

    (event.kind, event.call, event.socket) = (Kind::Net, None, Some(Default::default()));
    assert!(audit(&event).contains("res=success"));
    event.push(Field::Error, Value::text("ECONNREFUSED"));
    assert!(audit(&event).contains("res=failed"));

    event.kind = Kind::Auth;
    event.push(Field::AccountId, Value::Number(1001));
    event.push(Field::Service, Value::text("auditd"));
    assert!(audit(&event).contains(" id=1001 unit=auditd "));
}

#[test]
fn a_name_means_one_field() {
    for &field in Field::ALL {
        assert_eq!(Field::from_name(field.name()), Some(field));
    }
    let key = |name| hk_event::Key::of_note(name).name().to_owned();
    assert_eq!(
        ["boot", "a\"b", "cause", "new"].map(key),
        ["note_boot", "note_a_b", "cause", "new"]
    );
}

#[test]
fn json_leaves_out_what_does_not_apply() {
    let mut event = open(b"/x");
    event.call.as_mut().unwrap().ret = None;
    let remote = "[::1]:53".parse().ok();
    event.socket = Some(Arc::new(Socket { remote, ..Socket::default() }));
    let object = parsed(&event);
    assert_eq!(object["remote"], "[::1]:53");
    assert_eq!(object["args"].as_array().unwrap().len(), 4);
    for absent in ["ret", "auid", "session", "event", "pending", "local", "proto", "truncated"] {
        assert_eq!(object.get(absent), None, "{absent}");
    }
}
