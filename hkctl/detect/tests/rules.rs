//! Sigma's forms and log sources, on a made-up break-in.

use std::path::Path;

use hk_detect::sigma::{Detector, Rules};
use hk_event::Field;
use hk_event::samples::{Story, daemon};

fn load(logsource: &str, detection: &str) -> Rules {
    let mut rules = Rules::default();
    let text = format!("title: T\nlogsource: {{{logsource}}}\ndetection: {{{detection}}}");
    rules.add(Path::new("t.yml"), &text).unwrap();
    rules
}

/// Each match's title and pid.
fn matches(rules: &Rules) -> Vec<(&str, u32)> {
    let mut detector = Detector::new(rules);
    let mut found = Vec::new();
    for event in &Story::break_in().events {
        found.extend(detector.check(event).iter().map(|rule| (&*rule.title, event.pid().unwrap())));
    }
    found
}

#[test]
fn each_log_source_and_form_matches_what_it_should() {
    let process = "category: process_creation";
    let network = "category: network_connection";
    for (logsource, selection, expected) in [
        (process, "{Image|endswith: /CAT, CommandLine|contains: shadow}", &[104][..]),
        (process, "{ParentImage: /usr/bin/sudo, ParentCommandLine|endswith: ' sh'}", &[103]),
        (process, "{User: mallory, ParentUser: root, LogonId: '1000'}", &[101]),
        (process, "{CommandLine|contains|all: [mv, .loot]}", &[106]),
        (process, "{CommandLine|contains: 4444}", &[107]),
        (process, "{CommandLine|re|i: 'GZ.P$'}", &[105]),
        (process, "{Image: /bin/nc, CurrentDirectory: null}", &[107]),
        (process, "[{Image: /bin/nc}, {Image: /bin/mv}]", &[106, 107]),
        ("category: file_event", "{TargetFilename|startswith: /tmp/}", &[105, 106]),
        ("category: file_access", "{FileName: /etc/shadow}", &[101, 104]),
        ("category: file_rename", "{SourceFilename: /tmp/part}", &[106]),
        (network, "{Initiated: 'true', DestinationPort: '4444'}", &[107]),
        (network, "{Initiated: false, SourceIp|cidr: 203.0.113.0/24}", &[10]),
        (network, "{DestinationPort|gt: 1024}", &[107]),
        ("service: auditd", "{type: EXECVE, a0|endswith: nc, a2: 4444}", &[107]),
        ("service: auditd", "{type: SYSCALL, syscall: openat, success: 'no'}", &[101]),
        ("service: auditd", "{type: SYSCALL, syscall: execve, comm: gzip}", &[105]),
        ("service: auditd", "{type: PATH, name: /tmp/.loot, nametype: CREATE}", &[106]),
        ("service: auditd", "['mv /tmp/part']", &[106, 106]),
        ("service: sshd", "[accepted password, other]", &[100]),
        ("service: cron", "[accepted password]", &[]),
        ("product: linux", "{'|all': [Accepted, mallory]}", &[100]),
        ("product: linux", "{'|all': [Accepted, alice]}", &[]),
    ] {
        let rules = load(logsource, &format!("s: {selection}, condition: s"));
        assert!(rules.skipped.is_empty(), "{selection}: {:?}", rules.skipped);
        let pids: Vec<_> = matches(&rules).into_iter().map(|(_, pid)| pid).collect();
        assert_eq!(pids, expected, "{selection}");
    }
}

#[test]
fn conditions_combine_selections() {
    let selections = "s1: {Image: /bin/nc}, s2: {Image: /bin/mv}, f: {ProcessId: 106}";
    for (condition, count) in [("1 of s* and not f", 1), ("[s1, s2]", 2), ("all of them", 0)] {
        let rules =
            load("category: process_creation", &format!("{selections}, condition: {condition}"));
        assert_eq!((matches(&rules).len(), rules.skipped.len()), (count, 0), "{condition}");
    }
}

#[test]
fn a_rule_that_cannot_run_is_named_with_the_cause() {
    let process = "category: process_creation";
    for (logsource, detection, cause) in [
        ("product: windows", "s: [a], condition: s", "not for Linux"),
        ("category: registry_set", "s: [a], condition: s", "category"),
        (process, "s: {Commandline: a}, condition: s", "did you mean \"CommandLine\"?"),
        (process, "s: {Image|expand: a}, condition: s", "expand"),
        (process, "s: {Image|re: '('}, condition: s", "regex"),
        (process, "s: {Image: a}, condition: t", "\"t\""),
        (process, "s: {Image: a}, condition: 's) or (s))'", "parentheses"),
        (process, "s: {Image: a}, condition: é s", "ASCII"),
        (process, "s: {Image: a}, condition: s | count() > 5", "aggregations"),
        ("service: auditd", "s: {type: SERVICE_STOP}, condition: s", "only SYSCALL"),
        (process, "s: [", "not valid YAML"),
    ] {
        let rules = load(logsource, detection);
        let named = rules.skipped.first().map(ToString::to_string).unwrap_or_default();
        assert!(named.starts_with("t.yml") && named.contains(cause), "{detection}: {named}");
        assert!(rules.runnable().is_empty());
    }
}

#[test]
fn a_rule_that_would_take_too_much_is_refused_by_a_limit() {
    let aliases = |anchor: String, count| format!("a: &a {anchor}, s: [{}]", "*a,".repeat(count));
    for (selection, cause) in [
        (format!("s: {}", "[".repeat(400_000)), "limit"),
        (aliases(format!("[{}]", "x,".repeat(10_000)), 100_000), "limit"),
        (aliases("x".repeat(500_000), 5000), "limit"),
        (format!("s: {{Image|re: [{}]}}", "'\\w{200}',".repeat(3000)), "MiB once compiled"),
        (format!("s: {{Image|windash: '{}'}}", "-a ".repeat(100_000)), "MiB once compiled"),
    ] {
        let rules = load("category: process_creation", &format!("{selection}, condition: s"));
        assert!(rules.skipped[0].cause.contains(cause), "{:?}", rules.skipped);
    }
    let wide = format!("{{Image|windash: '{}'}}", "-a ".repeat(10_000));
    let rule = format!("title: T\nlogsource: {{}}\ndetection: {{s: {wide}, condition: s}}\n---\n");
    let error = Rules::default().add(Path::new("t.yml"), &rule.repeat(5)).unwrap_err();
    assert!(error.to_string().contains("over 256 MiB"));
}

#[test]
fn a_word_that_looks_like_a_number_or_a_flag_stays_as_typed() {
    for word in ["no", "y", "0755", "1_000", "inf", "nan"] {
        let detection = format!("s: {{CommandLine: {word}}}, condition: s");
        let (rules, mut story) = (load("category: process_creation", &detection), Story::default());
        story.exec(&daemon(5, "/sh"), &[word]);
        assert_eq!(
            Detector::new(&rules).check(&story.events[0]).len(),
            1,
            "{word}: {:?}",
            rules.skipped
        );
    }
}

#[test]
fn a_call_that_was_denied_did_not_succeed() {
    let rules = load("service: auditd", "s: {syscall: setuid, success: 'yes'}, condition: s");
    let mut event = Story::default().call(&daemon(5, "/app"), "setuid", 0).clone();
    assert_eq!(Detector::new(&rules).check(&event).len(), 1);
    event.call.as_mut().unwrap().ret = None;
    event.push(Field::DeniedBy, hk_event::Value::text("seccomp"));
    assert!(Detector::new(&rules).check(&event).is_empty());
}

#[test]
fn aliases_and_merge_keys_are_read() {
    let detection = "a: &a {Image: /bin/nc}, s: {<<: *a, User: root}, condition: s";
    assert_eq!(matches(&load("category: process_creation", detection)), [("T", 107)]);
}

#[test]
fn the_example_rules_all_run_however_they_were_saved() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("rules");
    let copies = tempfile::tempdir().unwrap();
    std::fs::create_dir(copies.path().join("below")).unwrap();
    for entry in examples.read_dir().unwrap().map(Result::unwrap) {
        let text = std::fs::read_to_string(entry.path()).unwrap().replace('\n', "\r\n");
        let copy = copies.path().join("below").join(entry.file_name()).with_extension("YAML");
        std::fs::write(copy, format!("\u{feff}{text}")).unwrap();
    }
    for folder in [&examples, copies.path()] {
        let mut rules = Rules::default();
        rules.load(folder).unwrap();
        assert_eq!((rules.runnable().len(), rules.skipped.len()), (5, 0), "{:?}", rules.skipped);
        let expected = [
            ("Secret opened by a general tool", 104),
            ("Hidden file made in a shared folder", 106),
            ("Connection from a shell or netcat", 107),
        ];
        assert_eq!(matches(&rules), expected);
    }
}

#[test]
fn a_call_that_has_not_returned_matches_at_once_and_only_once() {
    let rules = load("service: auditd", "s: {syscall: finit_module}, condition: s");
    let returned = Story::default().call(&daemon(5, "/insmod"), "finit_module", 0).clone();
    let mut pending = returned.clone();
    pending.call = pending.call.map(|call| hk_event::Call { ret: None, pending: true, ..call });
    let mut detector = Detector::new(&rules);
    assert_eq!([&pending, &returned].map(|event| detector.check(event).len()), [1, 0]);
}
