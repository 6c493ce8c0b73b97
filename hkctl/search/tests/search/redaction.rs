use hk_event::{Event, Value, json};
use hk_samples::{Story, daemon};

use crate::flags;

fn redacted(typed: &[&str], by_default: bool, mut events: Vec<Event>) -> Vec<Event> {
    let redactor = flags(typed).unwrap().redact.redactor(by_default).unwrap();
    events.iter_mut().for_each(|event| redactor.apply(event));
    events
}

/// Arguments are divided by `|`.
fn command(typed: &[&str], by_default: bool, argv: &str) -> String {
    let mut story = Story::default();
    story.exec(&daemon(1, "/bin/sh"), &argv.split('|').collect::<Vec<_>>());
    let event = redacted(typed, by_default, story.events).remove(0);
    let result = String::from_utf8(event.argv.as_ref().unwrap().join(&b'|')).unwrap();
    assert_eq!(event.field("redacted").is_some(), result != argv, "{argv}");
    result.replace("[redacted]", "#")
}

#[test]
fn common_secrets_are_masked_and_nothing_else() {
    for (argv, expected) in [
        ("mysql|-u|root|-phunter2|shop", "mysql|-u|root|-p#|shop"),
        ("app|--password|two words|--verbose", "app|--password|#|--verbose"),
        ("env|DB_PASSWORD=two words|app", "env|DB_PASSWORD=#|app"),
        ("sh|-c|TOKEN=abc ./run; rm -rf /", "sh|-c|TOKEN=# ./run; rm -rf /"),
        ("curl|-u|bob:pw|https://example.org", "curl|-u|bob:#|https://example.org"),
        ("curl|-H|Authorization: Bearer abc.def-1", "curl|-H|Authorization: Bearer #"),
        ("curl|-d|{\"password\": \"a b\"}", "curl|-d|{\"password\": #}"),
        ("git|clone|https://bob:p@ss@example.org/r", "git|clone|https://bob:#@example.org/r"),
        ("sshpass|-p|pw|ssh|host", "sshpass|-p|#|ssh|host"),
        ("mkdir|-p|/etc/passwd.d|PWD=/root", "mkdir|-p|/etc/passwd.d|PWD=/root"),
        ("mysql|-p||shop", "mysql|-p||shop"),
    ] {
        assert_eq!(command(&[], true, argv), expected);
        assert_eq!(command(&["--redact-secrets"], false, argv), expected);
        assert_eq!(command(&["--keep-secrets"], true, argv), argv);
        assert_eq!(command(&[], false, argv), argv);
    }
}

#[test]
fn a_pattern_masks_its_groups_or_its_whole_match() {
    assert_eq!(command(&["--redact", r"--pin (\d+)"], false, "a|--pin|1234|5"), "a|--pin|#|5");
    assert_eq!(command(&["--redact", "b c", "--redact", "cd"], false, "ab|cde"), "a#|#e");
    assert_eq!(command(&["--redact", "x*"], false, "ab"), "ab");
}

#[test]
fn a_masked_name_is_in_no_field_of_any_record() {
    let original = Story::break_in().events;
    let events = redacted(&["--redact", r"mallory|shadow|203\.0\.113\.7"], false, original.clone());
    let mut text = Vec::new();
    for (event, original) in events.iter().zip(&original) {
        json::write(event, &mut text);
        assert_eq!(event.field("redacted") == Some(&Value::Flag(true)), event != original);
    }
    let text = String::from_utf8(text).unwrap();
    assert!(["mallory", "shadow", "203.0"].iter().all(|secret| !text.contains(secret)), "{text}");
    assert!(text.contains("/etc/[redacted]") && text.contains("198.51.100.9:4444"));
}

#[test]
fn a_secret_does_not_end_at_a_byte_that_is_not_text() {
    let mut story = Story::default();
    story.line(&daemon(1, "/app"), "/var/log/app", b"password=ab\xffcd ok");
    let event = redacted(&[], true, story.events).remove(0);
    assert_eq!(event.message.as_deref(), Some(&b"password=[redacted] ok"[..]));
}

#[test]
fn a_file_of_patterns_names_its_faulty_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let typed = ["--redact-file", file.path().to_str().unwrap()];
    std::fs::write(&file, "\u{feff}one\r\n# two\r\n\r\nthree \r\n").unwrap();
    assert_eq!(command(&typed, false, "one|# two|three"), "#|# two|#");
    std::fs::write(&file, "one\n(two\n").unwrap();
    let error = flags(&typed).unwrap().redact.redactor(false).unwrap_err().to_string();
    assert!(error.contains("line 2"), "{error}");
    std::fs::write(&file, "# none\n").unwrap();
    assert!(flags(&typed).unwrap().redact.redactor(false).is_err());
}
