//! The demo's break-in, investigated.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::LazyLock;

use hk_system_tests::machine::demo::{STOLEN, play};
use hk_system_tests::{Host, Record, must};

use crate::incidents::assert_fired;
use crate::readers::{assert_fits_a_laptop, drawn_labels, in_browser, section};

pub static DEMO: LazyLock<Host> = LazyLock::new(|| {
    let host = Host::new("demo");
    must(play(&host, &mut Vec::new()));
    host
});

#[track_caller]
fn assert_in_order(text: &str, wanted: &[&str]) {
    let mut rest = text;
    for piece in wanted {
        rest =
            rest.split_once(piece).unwrap_or_else(|| panic!("no {piece:?} in order in:\n{text}")).1;
    }
}

#[test]
fn one_trace_leads_from_the_stolen_copy_back_to_the_login() {
    let trace = DEMO.hkctl(&["trace", STOLEN]).ok();
    let story = [
        "accepted 127.0.0.1:",
        "authenticate alice from 127.0.0.1: success",
        "backup-helper",
        "tar -cf",
        "read /srv/secrets/payroll.txt",
        "What came of it",
        "sent to 127.0.0.1:4444",
        &format!("deleted {STOLEN}"),
    ];
    assert_in_order(&trace, &story);
    assert!(trace.contains(&format!("wrote {STOLEN}")), "{trace}");
    assert!(!trace.contains("libc.so"), "{trace}");
    assert!(DEMO.hkctl(&["trace", STOLEN, "--all"]).ok().contains("libc.so"));
}

#[test]
fn an_address_and_a_pid_lead_to_the_same_secret() {
    let tar = &DEMO.records(&["--exe", "tar", "--path", STOLEN])[0];
    for subject in ["127.0.0.1:4444", &tar.number("pid").to_string()] {
        assert_in_order(
            &DEMO.hkctl(&["trace", subject]).ok(),
            &["alice", "payroll.txt", "What came"],
        );
    }
    assert!(DEMO.hkctl(&["trace", "/nowhere"]).exits(2).stderr.contains("/nowhere"));
}

#[test]
fn graphviz_draws_the_trace() {
    let graph = DEMO.write("trace.dot", DEMO.hkctl(&["trace", STOLEN, "--format", "dot"]).ok());
    let labels = drawn_labels(&graph);
    for wanted in
        ["login: alice from 127.0.0.1", "/srv/secrets/payroll.txt", STOLEN, "127.0.0.1:4444"]
    {
        assert!(labels.iter().any(|label| label.contains(wanted)), "{wanted}: {labels:#?}");
    }
}

#[test]
fn the_tree_has_the_session_below_its_login() {
    let tree = DEMO.hkctl(&["tree", "--login-user", "alice"]).ok();
    assert_in_order(
        &tree,
        &["[login: alice from 127.0.0.1]", "backup-helper", "─tar[", "─insmod["],
    );
    assert!(!tree.contains("ssh-keygen") && DEMO.hkctl(&["tree"]).ok().contains("ssh-keygen"));
}

#[test]
fn filters_agree_with_the_fields_of_the_whole_log() {
    let all = DEMO.records(&[]);
    let stolen = all.iter().find(|record| record["path"] == STOLEN).unwrap();
    let (pid, time) = (stolen.number("pid").to_string(), stolen.text("time"));
    type Test<'a> = &'a dyn Fn(&Record) -> bool;
    let cases: [(&[&str], Test); 8] = [
        (&["--login-user", "alice", "--since", time], &|r| {
            r["auid"] == 1000 && r.text("time") >= time
        }),
        (&["--kind", "auth", "--result", "failure"], &|r| {
            r["kind"] == "auth" && r["result"] == "failure"
        }),
        (&["--pid", &pid], &|r| r["pid"] == stolen["pid"]),
        (&["--since", time, "--kind", "net"], &|r| r.text("time") >= time && r["kind"] == "net"),
        (&["--until", time, "--syscall", "execve"], &|r| {
            r.text("time") <= time && r["syscall"] == "execve"
        }),
        (&["--login-user", "1000", "--user", "root"], &|r| {
            r["auid"] == 1000 && (r["uid"] == 0 || r["euid"] == 0)
        }),
        (&["--path", "/srv/secrets", "--result", "EACCES"], &|r| {
            r.text("path").starts_with("/srv/secrets") && r["ret"] == -13
        }),
        (&["--address", ":4444"], &|r| {
            [r.text("local"), r.text("remote")].iter().any(|end| end.ends_with(":4444"))
        }),
    ];
    for (flags, is_wanted) in cases {
        let expected: Vec<_> =
            all.iter().filter(|r| is_wanted(r)).map(|r| r.text("cursor")).collect();
        assert!(!expected.is_empty(), "{flags:?}");
        assert!(DEMO.records(flags).iter().map(|r| r.text("cursor")).eq(expected), "{flags:?}");
    }
    assert!(all.iter().all(|r| (r["auid"] == 1000) == (r["login_user"] == "alice")));
    let below =
        DEMO.records(&["--subtree", &stolen.number("ppid").to_string(), "--syscall", "execve"]);
    let has = |program: &str| below.iter().any(|record| record.text("path").ends_with(program));
    assert!(has("/tar") && has("/insmod") && !has("/sshd"));
}

#[test]
fn the_report_shows_the_break_in_and_searches_offline() {
    let page = DEMO.state.join("report.html");
    DEMO.hkctl(&["report"]).arg("--out").arg(&page).ok();
    let notes = DEMO.write("notes.txt", "my notes");
    DEMO.hkctl(&["report"]).arg("--out").arg(&notes).exits(2);
    assert_eq!(must(fs::read(notes)), b"my notes");

    assert_fits_a_laptop(&page);
    let document = in_browser(&page, "STOLEN.tar");
    assert!(document.contains("An incident, through the login of alice from 127.0.0.1"));
    for (id, wanted) in [
        ("verdict", "Evidence verified"),
        ("leads", "An unknown setuid program runs another as root"),
        ("leads", "A kernel module is loaded from outside"),
        ("files", "<td>/root/.ssh/authorized_keys</td>"),
        ("accounts", "changed /etc/passwd"),
        ("sent", &format!("{STOLEN}, /srv/secrets/payroll.txt")),
        ("graph", ">login: alice from 127.0.0.1</text>"),
        ("graph", ">/srv/secrets/payroll.txt</text>"),
        ("graph", &format!(">{STOLEN}</text>")),
        ("logins", "authenticate alice from 127.0.0.1: failure"),
        ("peers", "to 127.0.0.1:4444"),
        ("timeline", "EACCES"),
        ("tree", "backup-helper"),
    ] {
        assert!(section(&document, id).contains(wanted), "{wanted:?} in {id} of {page:?}");
    }
    let rows = section(&document, "timeline").split("<tr class=").skip(1);
    let (hidden, shown): (Vec<_>, Vec<_>) = rows.partition(|row| row.contains(" miss\">"));
    assert!(!shown.is_empty() && shown.iter().all(|row| row.contains("stolen.tar")));
    assert!(!hidden.is_empty() && hidden.iter().all(|row| !row.contains("stolen.tar")));
}

#[test]
fn the_built_in_rules_catch_each_step_and_a_foreign_rule_is_named() {
    let foreign = DEMO.write("foreign.yml", "title: Registry\nlogsource: {product: windows}\n");
    let detect = DEMO.hkctl(&["detect", "--format", "json", "--login-user", "alice", "--builtin"]);
    let ran = detect.arg("--rules").arg(&foreign).exits(0);
    assert!(ran.stderr.contains("foreign.yml (Registry): it is for \"windows\""), "{}", ran.stderr);
    let alerts: Vec<_> = ran.stdout.lines().map(Record::parse).collect();
    assert!(alerts.iter().all(|alert| alert["login_address"] == "127.0.0.1"), "{alerts:#?}");
    assert_fired(
        &alerts,
        "search_for_setuid unknown_setuid_runs_program secrets_packed shell_connects_out \
         ssh_key_added account_file_edited login_log_wiped module_from_odd_place",
    );
    DEMO.hkctl(&["detect"]).arg("--rules").arg(&foreign).exits(2);
}

#[test]
fn each_of_a_responders_questions_takes_one_command() {
    let tar = &DEMO.records(&["--comm", "tar", "--syscall", "execve", "--result", "success"])[0];
    let ask = |words: &str| DEMO.hkctl(&words.split(' ').collect::<Vec<_>>()).ok();
    let changes = ask(&format!("changes --session {}", tar["session"]));
    assert_in_order(
        &changes,
        &[STOLEN, "written, deleted", "/etc/passwd  written", "/var/log/auth.log"],
    );
    let tree = ask(&format!("tree --pid {}", tar["pid"]));
    assert_in_order(&tree, &["[login: alice", "backup-helper", "tar -cf"]);
    assert!(!tree.contains("insmod"), "{tree}");
    assert!(ask(&format!("count path --sha256 {}", tar.text("sha256"))).contains("/tar\"\n"));
    assert!(ask("count exe --address :4444").contains("exe=\"/usr/bin/bash\""));
    assert!(
        ask("log --path /var/log/auth.log --format raw").contains("\nAccepted password for alice")
    );
    let new = ask(&format!("new --since {}", tar.text("time")));
    assert!(
        new.contains("program    /usr/bin/tar") && !new.contains("program    /usr/bin/cat"),
        "{new}"
    );
    assert!(
        DEMO.hkctl(&["log", "--user", "alicia"]).exits(2).stderr.contains("did you mean \"alice\"")
    );
}

#[test]
fn following_finds_what_history_does() {
    let mut command = DEMO.hkctl(&["detect", "--follow", "--level", "high"]).0;
    let mut child = must(command.stdout(Stdio::piped()).spawn());
    let first = BufReader::new(child.stdout.take().unwrap()).lines().next();
    must(child.kill().and(child.wait()));
    assert!(
        must(first.unwrap()).starts_with("[high] An unknown setuid program runs another as root: ")
    );
}

#[test]
fn a_redacted_word_is_in_no_output() {
    let commands: [&[&str]; 5] = [
        &["log", "--format", "json", "--login-user", "alice"],
        &["log", "--login-user", "alice"],
        &["tree"],
        &["trace", STOLEN],
        &["report"],
    ];
    for words in commands {
        assert!(DEMO.hkctl(words).ok().contains("payroll"), "{words:?}");
        let redacted = DEMO.hkctl(words).args(&["--redact", "payroll"]).ok();
        assert!(!redacted.contains("payroll") && redacted.contains("[redacted]"), "{words:?}");
    }
}

#[test]
fn a_report_on_a_changed_log_says_so() {
    let changed = Host::new("changed");
    let mut image = must(fs::read(DEMO.log()));
    let used: Vec<_> =
        (0..image.len()).step_by(4096).filter(|&at| image[at..at + 64] != [0; 64]).collect();
    let middle = used[used.len() / 2];
    image[middle..middle + 4096].fill(0x55);
    let image = changed.write("changed.img", image);
    let report = hk_system_tests::Hkctl::new(&["report", "--disk"])
        .arg(&image)
        .arg("--admin")
        .arg(DEMO.admin());
    let page = report.exits(1).stdout;
    must(fs::remove_file(image));
    assert!(section(&page, "verdict").contains("FAILED verification"));
}
