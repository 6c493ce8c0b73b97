//! Sigma's forms and log sources, on a made-up break-in.

use std::path::Path;
use std::sync::Arc;

use hk_detect::sigma::{Alert, Folder, Loader, Rules};
use hk_event::samples::{HOSTILE, Story, daemon};
use hk_event::{Field, Kind, Value};

use crate::alerts;

fn compile(text: &str) -> Rules {
    let mut loader = Loader::default();
    loader.add(Path::new("t.yml"), text).unwrap();
    loader.finish().unwrap()
}

fn load(logsource: &str, detection: &str) -> Rules {
    compile(&format!("title: T\nlogsource: {{{logsource}}}\ndetection: {{{detection}}}"))
}

/// Each match's title and pid.
fn matches(rules: &Rules) -> Vec<(&str, u32)> {
    let found = alerts(rules, &Story::break_in().events);
    found.iter().map(|alert| (&*alert.rule.title, alert.event.pid().unwrap())).collect()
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
        ("service: auth", "{event: authenticate, result: failure}", &[100]),
        ("category: file_change", "{Change: moved_away}", &[106]),
        ("service: hitchhiker", "{syscall: exit_group, LoginAddress: 203.0.113.7}", &[107]),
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
        (process, "s: {Image|expand: '%a%'}, condition: s", "expand"),
        (process, "s: {Image|re: '('}, condition: s", "regex"),
        (process, "s: {Image: a}, condition: t", "\"t\""),
        (process, "s: {Image: a}, condition: 's) or (s))'", "parentheses"),
        (process, "s: {Image|endwith: a}, condition: s", "did you mean"),
        (process, "s: {Image: a}, condition: s | count() > 5", "aggregations"),
        ("service: auditd", "s: {type: AVC}, condition: s", "only SYSCALL"),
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
        (format!("s: {{Image|windash: '{}'}}", "-a ".repeat(100_000)), "bytes long"),
    ] {
        let rules = load("category: process_creation", &format!("{selection}, condition: s"));
        assert!(rules.skipped[0].cause.contains(cause), "{:?}", rules.skipped);
    }
    let wide = "a".repeat(900_000);
    let rule = format!("title: T\nlogsource: {{}}\ndetection: {{s: [{wide}], condition: s}}");
    let mut loader = Loader::default();
    (0..5).for_each(|_| loader.add(Path::new("t.yml"), &rule).unwrap());
    let error = loader.finish().err().unwrap();
    assert!(error.to_string().contains("over 256 MiB"));
}

#[test]
fn a_word_that_looks_like_a_number_or_a_flag_stays_as_typed() {
    for word in ["no", "y", "0755", "1_000", "inf", "nan"] {
        let detection = format!("s: {{CommandLine: {word}}}, condition: s");
        let (rules, mut story) = (load("category: process_creation", &detection), Story::default());
        story.exec(&daemon(5, "/sh"), &[word]);
        assert_eq!(alerts(&rules, &story.events).len(), 1, "{word}: {:?}", rules.skipped);
    }
}

#[test]
fn a_call_that_was_denied_did_not_succeed() {
    let rules = load("service: auditd", "s: {syscall: setuid, success: 'yes'}, condition: s");
    let mut event = Story::default().call(&daemon(5, "/app"), "setuid", 0).clone();
    assert_eq!(alerts(&rules, std::slice::from_ref(&event)).len(), 1);
    event.call.as_mut().unwrap().ret = None;
    event.push(Field::DeniedBy, hk_event::Value::text("seccomp"));
    assert!(alerts(&rules, std::slice::from_ref(&event)).is_empty());
}

#[test]
fn aliases_and_merge_keys_are_read() {
    let detection = "a: &a {Image: /bin/nc}, s: {<<: *a, User: root}, condition: s";
    assert_eq!(matches(&load("category: process_creation", detection)), [("T", 107)]);
}

#[test]
fn values_match_as_the_specification_says() {
    for (key, value, text, expected) in [
        ("", "'*a?c*'", "ab abc", true),
        ("", "'a?c'", "aéc", true),
        ("", "'a?c'", "ac", false),
        ("", "ÉA", "éa", true),
        ("", r"'a\*'", "a*", true),
        ("", r"'a\*'", "ab", false),
        ("", r"'a\\*'", r"a\b", true),
        ("", r"'a\b\\\\'", r"a\b\\", true),
        ("", "''", "", true),
        ("|cased", "Ab", "ab", false),
        ("|startswith|cased", "'A?c'", "Abcd", true),
        ("|endswith", "'a*c'", "xabcd", false),
        ("|neq", "[a, b]", "c", true),
        ("|neq", "[a, b]", "B", false),
        ("|windash|contains", "'–s a-b'", "x /s a-b", true),
        ("|windash|contains", "'-s a-b'", "x ―s a/b", false),
        ("|re", "A", "a", false),
        ("|re|m|s", "'^b.c'", "a\nb\nc", true),
        ("|base64", "id", "aWQ=", true),
        ("|base64offset|contains", "/bin/sh", "eC9iaW4vc2ggLWk=", true),
        ("|base64offset|contains", "/bin/sh", "eHkvYmluL3NoIC1p", true),
        ("|wide|base64", "cmd", "YwBtAGQA", true),
        ("|utf16be|base64", "cmd", "AGMAbQBk", true),
        ("|utf16|base64", "cmd", "//5jAG0AZAA=", true),
        ("|gte", "10", "9.5", false),
        ("|lt", "10", "9.5", true),
        ("|cidr", "'2001:db8::/32'", "2001:db8::1", true),
        ("|hour", "14", "2026-03-01T14:00:00Z", true),
        ("|month|gt", "3", "2026-03-01T14:00:00Z", false),
        ("|expand", r"'\%/%shells%'", "%/zsh", true),
        ("|fieldref|endswith", "Computer", "on WEB 1", true),
        ("|fieldref|neq", "Computer", "web 1", false),
    ] {
        let rules = load("", &format!("s: {{Message{key}: {value}}}, condition: s"));
        assert!(rules.skipped.is_empty(), "{key} {value}: {:?}", rules.skipped);
        let mut story = Story::default();
        story.line(&daemon(5, "/a"), "/var/log/a", text);
        assert_eq!(
            alerts(&rules, &story.events).len(),
            usize::from(expected),
            "{key} {value} {text}"
        );
    }
}

#[test]
fn a_link_does_not_evade_a_rule_and_a_read_is_no_change() {
    let mut story = Story::default();
    story.exec(&daemon(5, "/sh"), &["/tmp/innocent"]);
    story.events[0].push(Field::Resolved, Value::text("/usr/bin/nc"));
    story.touch(&daemon(6, "/a"), "faccessat", "/etc/ld.so.preload");
    story.touch(&daemon(7, "/a"), "openat", "/etc/ld.so.preload");
    story
        .touch(&daemon(8, "/a"), "openat", "/etc/ld.so.preload")
        .call
        .as_mut()
        .unwrap()
        .registers[2] = 0o101;
    story
        .touch(&daemon(9, "/a"), "openat", "/etc/ld.so.preload")
        .push(Field::Key, Value::text("watch"));
    for (logsource, selection, expected) in [
        ("category: process_creation", "{Image: /usr/bin/nc}", &[5][..]),
        ("service: auditd", "{type: PATH, name: /etc/ld.so.preload}", &[8, 9]),
        ("service: auditd", "{type: SYSCALL, exe: /a}", &[8, 9]),
        ("service: auditd", "{type: SYSCALL, exe: /a, syscall: faccessat}", &[6]),
        ("category: file_event", "{TargetFilename: /etc/ld.so.preload}", &[]),
    ] {
        let rules = load(logsource, &format!("s: {selection}, condition: s"));
        let pids: Vec<_> =
            alerts(&rules, &story.events).iter().filter_map(|a| a.event.pid()).collect();
        assert_eq!(pids, expected, "{selection}");
    }
}

/// Rules `a` and `b` match the lines `a N` and `b N`, which the pid N writes. Lines are a second apart.
fn correlated(correlation: &str, lines: &str) -> Vec<u64> {
    let rule = |name| {
        format!(
            "title: {name}\nname: {name}\nlogsource: {{}}\ndetection: {{s: [{name}], condition: s}}\n---\n"
        )
    };
    let rules = compile(&format!(
        "{}{}title: C\ncorrelation: {{timespan: 3s, {correlation}}}",
        rule("a"),
        rule("b")
    ));
    assert!(rules.skipped.is_empty(), "{:?}", rules.skipped);
    let mut story = Story::default();
    for line in lines.split(' ') {
        story.line(&daemon(line[1..].parse().unwrap_or(1), "/x"), "/var/log/x", line);
    }
    let fired = alerts(&rules, &story.events).into_iter().filter(|alert| alert.rule.title == "C");
    fired.map(|alert| alert.event.cursor.sequence).collect()
}

#[test]
fn correlations_count_within_their_span_and_group() {
    let count = "type: event_count, rules: [a], group-by: [ProcessId], condition:";
    let of_pids = "rules: [a], condition: {field: ProcessId,";
    for (correlation, lines, expected) in [
        (format!("{count} {{gte: 2}}"), "a1 a2 a1 a1 . . . a2 a1", &[2][..]),
        (format!("{count} {{gt: 1, lte: 2}}"), "a1 a1 a1 . . a1 a1 . . .", &[6]),
        (format!("{count} {{lt: 2}}"), "a1 a2 a2 . . .", &[0]),
        (format!("type: value_count, {of_pids} gte: 3}}"), "a1 a1 a2 . . a3 a4 a5", &[7]),
        (format!("type: value_sum, {of_pids} gt: 10}}"), "a6 . . . a6 a6", &[5]),
        (format!("type: value_avg, {of_pids} gt: 5}}"), "a9 a1 a1 . . a9 a3", &[6]),
        (format!("type: value_percentile, {of_pids} lte: 25}}"), "a1 a1 a1 a2", &[3]),
        ("type: temporal, rules: [a, b]".into(), "b a . . . . a . . . b", &[1]),
        ("type: temporal_ordered, rules: [a, b]".into(), "b a a b", &[3]),
        ("type: temporal, rules: [a, b], group-by: [p], aliases: {p: {a: ProcessId, b: ParentProcessId}}".into(), "a2 b2 a1", &[2]),
    ] {
        assert_eq!(correlated(&correlation, lines), expected, "{correlation}");
    }
    let looped =
        compile("title: C\nname: c\ncorrelation: {type: temporal, rules: [c], timespan: 1s}");
    assert!(looped.skipped[0].cause.contains("no rule that runs is called \"c\""));
}

fn with_exceptions(text: &str) -> Result<Rules, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let mut loader = Loader::default();
    loader.add_builtin();
    loader.load_exceptions(file.path()).map_err(|error| error.to_string())?;
    loader.finish()
}

#[test]
fn an_exception_silences_only_what_it_names_and_a_slip_in_one_is_an_error() {
    let pids = |text: &str| {
        let mut pids: Vec<_> =
            matches(&with_exceptions(text).unwrap()).iter().map(|m| m.1).collect();
        pids.dedup();
        pids
    };
    let filter = |rules, test| format!("filter: {{rules: {rules}, s: {{{test}}}, condition: s}}");
    assert_eq!(pids(""), [100, 101, 104, 106, 107]);
    assert_eq!(pids(&filter("[password_hashes_read]", "Image: /bin/cat")), [100, 101, 106, 107]);
    assert_eq!(pids(&filter("any", "User: root")), [101]);
    assert_eq!(pids("vars: {package_managers: [sudo]}"), [100, 101, 107]);
    for (text, cause) in [
        (filter("[password_hash_read]", "Image: a"), "did you mean"),
        (filter("any", "Imag: a"), "did you mean"),
        ("rule: a".into(), "needs a `filter`"),
        ("a: [".into(), "not valid YAML"),
    ] {
        assert!(with_exceptions(&text).err().unwrap().contains(cause), "{text}");
    }
}

fn line(alert: &Alert<'_>) -> String {
    let mut line = Vec::new();
    alert.write_text(false, &mut line);
    String::from_utf8(line).unwrap()
}

#[test]
fn an_alert_can_be_judged_from_its_own_line() {
    let rules = Rules::builtin();
    let found = alerts(&rules, &Story::break_in().events);
    assert_eq!(
        line(found.last().unwrap()).split_once("Z ").unwrap().1,
        "net root nc[107] connect tcp local=10.0.0.5:40000 remote=198.51.100.9:4444 \
         | command: /bin/nc 198.51.100.9 4444 \
         | parents: sh[103] < sudo[102] < bash[101] < sshd[100] < sshd[10] \
         | login: mallory from 203.0.113.7, session 3 | T1095\n"
    );
    let (rules, mut story) =
        (load("category: process_creation", "s: {Image: '*'}, condition: s"), Story::default());
    story.spawn(&daemon(5, "/sh"), 6, "/bin/id");
    story.exec(&daemon(7, "/sh"), &[HOSTILE]);
    let lines: Vec<_> = alerts(&rules, &story.events).iter().map(line).collect();
    assert!(lines[0].contains(" root id[6] execve("), "{lines:?}");
    assert!(!lines[1].trim_end().contains(hk_event::text::is_unsafe));
}

#[test]
fn an_orphan_keeps_its_ancestors_through_any_number_of_forks() {
    let rules = load("category: process_creation", "s: {AncestorName: nginx}, condition: s");
    let mut story = Story::default();
    let shell = story.spawn(&daemon(5, "/nginx"), 6, "/bin/sh");
    let last = (10..200).fold(shell, |parent, pid| {
        let child = story.fork(&parent, pid);
        story.call(&parent, "exit_group", 0);
        Arc::new(hk_event::Process { ppid: 1, ..(*child).clone() })
    });
    story.exec(&last, &["/bin/id"]);
    assert_eq!(alerts(&rules, &story.events).len(), 2);
}

#[test]
fn repeats_are_folded_and_a_live_alert_does_not_wait() {
    let rules = load("category: file_delete", "s: {TargetFilename: '*'}, condition: s");
    let mut story = Story::default();
    for name in "a a b c d e f".split(' ') {
        story.touch(&daemon(5, "/rm"), "unlinkat", name);
    }
    story.event(&daemon(5, "/rm"), Kind::System, "shutdown");
    let fold = |mut folder: Folder<'static>, rules| {
        let counts = |alerts: Vec<Alert<'_>>| alerts.iter().map(Alert::repeats).collect::<Vec<_>>();
        let at_once = alerts(rules, &story.events)
            .into_iter()
            .flat_map(|alert| folder.add(alert, 0))
            .collect();
        [counts(at_once), counts(folder.take_before(1))]
    };
    let rules = &*Box::leak(rules.into());
    assert_eq!(fold(Folder::default(), rules), [vec![], vec![2, 1, 1, 3]]);
    assert_eq!(fold(Folder::live(), rules), [vec![1, 1, 1, 1], vec![1, 2]]);
}

#[test]
fn a_call_that_has_not_returned_matches_at_once_and_only_once() {
    let rules = load("service: auditd", "s: {syscall: finit_module}, condition: s");
    let returned = Story::default().call(&daemon(5, "/insmod"), "finit_module", 0).clone();
    let mut pending = returned.clone();
    pending.call = pending.call.map(|call| hk_event::Call { ret: None, pending: true, ..call });
    let mut detector = hk_detect::sigma::Detector::new(&rules);
    assert_eq!([&pending, &returned].map(|event| detector.check(event).len()), [1, 0]);
}

#[test]
fn a_filter_for_one_service_leaves_the_lines_of_others_alone() {
    let rule = "title: T\nlogsource: {service: sshd}\ndetection: {s: [accepted], condition: s}";
    let filtered = |service: &str| {
        let filter = "filter: {rules: any, s: [password], condition: s}";
        matches(&compile(&format!("{rule}\n---\nlogsource: {{service: {service}}}\n{filter}")))
            .len()
    };
    assert_eq!([filtered("sshd"), filtered("cron")], [0, 1]);
}

#[test]
fn a_hosts_word_for_no_number_spoils_no_sum_and_passes_no_limit() {
    let sum = compile(
        "title: A\nlogsource: {product: linux}\ndetection: {s: {Message|exists: true}, condition: s}
---
title: Sum
correlation: {type: value_sum, rules: [A], timespan: 1h, condition: {field: Message, gt: 10}}",
    );
    let comparison = load("product: linux", "s: {Message|gt: 10}, condition: s");
    let mut story = Story::default();
    for line in ["6", "NaN", "-inf", "infinity", "6"] {
        story.line(&daemon(1, "/a"), "/log", line);
    }
    let fired = Vec::from_iter(alerts(&sum, &story.events).iter().map(|alert| alert.event.cursor));
    assert_eq!(fired, [story.events[4].cursor]);
    assert!(alerts(&comparison, &story.events).is_empty());
}
