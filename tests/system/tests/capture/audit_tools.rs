//! The real ausearch, aureport and Laurel read `--format audit`, and auditd's rules select records.

use std::fs::{self, File};
use std::path::PathBuf;
use std::sync::LazyLock;

use hk_system_tests::machine::debian::{AUDIT_TOOLS, host_tool};
use hk_system_tests::{Hkctl, Record, must};
use serde_json::{Value, json};

use crate::day::DAY;
use crate::record;

const RULES: &str = "\
    -b 8192\n\
    -w /etc/shadow -p r -k secrets -k identity\n\
    -a always,exit -F arch=b64 -S execve -F success=1 -k programs\n\
    -a always,exit -S connect\n";

static RULES_FILE: LazyLock<PathBuf> = LazyLock::new(|| DAY.host.write("audit.rules", RULES));

static AUDIT_LOG: LazyLock<PathBuf> = LazyLock::new(|| {
    let log = DAY.host.hkctl(&["log", "--format", "audit"]).arg("--audit-rules").arg(&*RULES_FILE);
    DAY.host.write("audit.log", log.ok())
});

#[track_caller]
fn run(program: &str, arguments: &str) -> String {
    let mut command = must(host_tool(AUDIT_TOOLS, &format!("sbin/{program}")));
    let output = must(command.arg("-if").arg(&*AUDIT_LOG).args(arguments.split(' ')).output());
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into()
}

#[test]
fn ausearch_finds_and_interprets_calls() {
    let open = run("ausearch", "-i -k identity -c head -ul 1000");
    for part in ["syscall=openat success=yes", "name=/etc/shadow", "cwd=/home/alice", "key=secrets"]
    {
        assert!(open.contains(part), "{part}: {open}");
    }
    assert!(run("ausearch", "-i -x /usr/bin/true").contains("a0=true a1=from a thread"));
    assert!(run("ausearch", "-i -x loopback-peers").contains("laddr=::1 lport=7001"));
    assert!(run("ausearch", "-m USER_AUTH -sv no -hn 127.0.0.1").contains("acct=\"alice\""));
}

#[test]
fn aureport_counts_what_the_records_say() {
    let programs = crate::records!(DAY.records, "syscall": "execve", "ret": 0).len();
    let keys = run("aureport", "--key --summary");
    assert!(keys.contains(&format!("\n{programs}  programs\n")), "{programs}: {keys}");
    let summary = run("aureport", "--summary");
    assert!(summary.contains("Number of failed authentications: 1\n"), "{summary}");
}

#[test]
fn laurel_gives_back_the_arguments() {
    let folder = DAY.host.state.join("laurel");
    must(fs::create_dir(&folder));
    let settings = format!("directory = {folder:?}\n[auditlog]\nfile = \"events\"\n");
    let mut laurel = must(host_tool(AUDIT_TOOLS, "usr/sbin/laurel"));
    laurel.arg("--config").arg(DAY.host.write("laurel.toml", settings));
    let output = must(laurel.stdin(must(File::open(&*AUDIT_LOG))).output());
    let complained = String::from_utf8_lossy(&output.stderr).contains("Error ");
    assert!(output.status.success() && !complained, "{output:?}");

    let events = must(fs::read_to_string(folder.join("events")));
    let events: Vec<Value> = events.lines().map(|line| must(serde_json::from_str(line))).collect();
    let argvs: Vec<_> =
        events.iter().filter_map(|event| event["EXECVE"]["ARGV"].as_array()).collect();
    assert!(argvs.iter().any(|argv| json!(argv) == json!(["true", "from a thread"])));
    assert!(argvs.iter().any(|argv| argv.len() == 22001 && argv[22000] == "31999"));
    let hostile = |argv: &&Vec<Value>| argv[0].as_str().unwrap().starts_with("/tmp/a%0atype=X ");
    assert!(argvs.iter().any(hostile));
}

#[test]
fn rules_select_and_tag_records_and_an_unusable_line_is_named() {
    let flags = ["--key", "secrets", "--audit-rules"];
    let ran = DAY.host.log_command(&flags).arg(&*RULES_FILE).exits(0);
    assert!(ran.stderr.contains("audit.rules:1: not used: `-b`"), "{}", ran.stderr);
    let records: Vec<_> = ran.stdout.lines().map(Record::parse).collect();
    record!(records, "comm": "head", "syscall": "openat");
    assert!(records.iter().all(|r| r["key"] == "secrets,identity" && r["path"] == "/etc/shadow"));

    let all = DAY.host.log_command(&["--tag-only", "--audit-rules"]).arg(&*RULES_FILE).ok();
    assert_eq!(all.lines().count(), DAY.records.len());
}

#[test]
fn rules_narrow_capture_through_settings_that_are_accepted() {
    let folder = hk_system_tests::scratch("narrow");
    let (rules, settings) = (folder.join("audit.rules"), folder.join("settings.toml"));
    must(fs::write(&rules, "\u{feff}-w /bin/su -p x\r\n"));
    must(fs::write(&settings, Hkctl::new(&["audit-rules", "--narrow"]).arg(rules).ok()));
    let in_force = Hkctl::new(&["config", "check"]).arg(settings).ok();
    assert!(in_force.contains(r#"only_calls = ["execve", "execveat"]"#), "{in_force}");
}
