//! `hkctl log` as people and their programs use it.

use std::collections::HashMap;
use std::io::Read;
use std::mem::discriminant;
use std::process::{Command, Stdio};

use crate::day::{DAY, step};
use crate::record;

/// The name that `hostile_names` in `day.sh` uses.
const HOSTILE_NAME: &[u8] = b"/tmp/a\ntype=X \"b' \x1b[2J\xff\xe2\x80\xae";

#[test]
fn a_hostile_name_stays_inside_one_line_and_its_bytes_can_be_had_back() {
    let (_, log) = step("hostile_names");
    let (shown, exact) = (String::from_utf8_lossy(HOSTILE_NAME), hex::encode(HOSTILE_NAME));
    record!(log, "path": shown, "path_hex": exact, "argv_hex": [exact, exact], "ret": 0);
    record!(log, "exe": shown, "exe_hex": exact);
    record!(log, "kind": "app", "message_hex": format!("{exact}0a"));

    let [text, json, audit] = ["text", "json", "audit"].map(|format| {
        let mut output = DAY.host.hkctl(&["log", "--format", format]).ok();
        // As in auditd's own log, one such byte comes before a line's names.
        for first in ["ARCH=", "UID=", "OUID="].into_iter().filter(|_| format == "audit") {
            output = output.replace(&format!("\x1d{first}"), &format!(" {first}"));
        }
        assert!(!output.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'));
        output
    });
    assert_eq!([text.lines().count(), json.lines().count()], [DAY.records.len(); 2]);
    assert!(text.contains(r#""/tmp/a\ntype=X \x22b' \x1b[2J\xff\xe2\x80\xae""#));
    let calls = crate::records!(DAY.records, "kind": "syscall", "op": null).len();
    assert_eq!(audit.matches("type=SYSCALL ").count(), calls);
    assert!(audit.lines().all(|line| line.starts_with("type=")));
    assert!(audit.contains(&format!(" name={} ", exact.to_uppercase())));
    assert!(!audit.contains("type=X"));
}

#[test]
fn jq_reads_every_record_and_a_field_keeps_its_type() {
    let json = DAY.host.write("log.json", DAY.host.log_command(&[]).ok());
    let jq = Command::new("jq").args(["-r", ".cursor"]).arg(json).output().unwrap();
    let cursors: Vec<_> = DAY.records.iter().map(|record| record.text("cursor")).collect();
    assert!(String::from_utf8(jq.stdout).unwrap().lines().eq(cursors));

    let mut types = HashMap::new();
    for (name, value) in DAY.records.iter().flat_map(|record| record.as_object().unwrap()) {
        assert!(!value.is_null(), "{name}");
        assert_eq!(
            *types.entry(name).or_insert(discriminant(value)),
            discriminant(value),
            "{name}"
        );
    }
}

#[test]
fn a_closed_pipe_is_no_error() {
    let mut command = DAY.host.log_command(&[]).0;
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), &*output.stderr), (Some(0), &b""[..]));
}

#[test]
fn reading_resumes_behind_a_cursor_with_the_same_records() {
    let mut stored: Vec<_> = DAY.records.iter().collect();
    stored.sort_by_cached_key(|record| record.text("cursor").parse::<hk_event::Cursor>().unwrap());
    assert!(stored.windows(2).all(|pair| pair[0]["cursor"] != pair[1]["cursor"]));
    let (read, rest) = stored.split_at(stored.len() * 9 / 10);
    let resumed = DAY.host.records(&["--after", read[read.len() - 1].text("cursor")]);
    // The store's order learns of doubt only when it comes to the monitor's note.
    let bare = |record: &hk_system_tests::Record| {
        let mut fields = record.as_object().unwrap().clone();
        fields.remove("in_doubt");
        fields
    };
    assert_eq!(resumed.len(), rest.len());
    for (resumed, expected) in resumed.iter().zip(rest) {
        assert_eq!(bare(resumed), bare(expected));
    }
}

#[test]
fn nothing_in_an_ordinary_day_is_taken_for_a_change_to_the_kernel() {
    let events = DAY.host.records(&["--event", "kernel_watched,kernel_changed"]);
    assert_eq!(Vec::from_iter(events.iter().map(|it| it.text("event"))), ["kernel_watched"]);
}
