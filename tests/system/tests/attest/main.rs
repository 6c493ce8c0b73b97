//! Attestation: one boot that is learnt from, and one that is first clean and then abused.

mod levels;

use std::fs;
use std::path::{Path, PathBuf};

use hk_system_tests::{Hkctl, Host, Live, Part, must};
use serde_json::Value;

const WORK: &str = include_str!("work.sh");
const GREETER: &str = "/opt/in/greeter";

struct Examiner<'a> {
    host: &'a Host,
    live: &'a Live,
    policy: &'a Path,
    root: &'a Path,
}

impl Examiner<'_> {
    fn remote(&self, words: &[&str]) -> Hkctl {
        self.host.hkctl_live(self.live, words)
    }

    fn verdict(&self, command: Hkctl, status: i32) -> Value {
        let command = command.arg("--policy").arg(self.policy).arg("--root").arg(self.root);
        serde_json::from_str(&command.args(&["--format", "json"]).exits(status).stdout).unwrap()
    }

    fn attest(&self, status: i32) -> Value {
        self.verdict(self.remote(&["attest"]), status)
    }

    /// Returns when the host has stored all that happened so far.
    fn settle(&self, script: &str) -> String {
        // An exec is critical, so it seals what every CPU has pending.
        self.live.sh(&format!("{script}\n/usr/bin/true"))
    }

    fn wait_for(&self, event: &str, cause: &str) {
        self.host.wait_for_record(self.live, &["--kind", "attest,system"], |record| {
            record["boot"] == 2 && record["event"] == event && record.text("cause") == cause
        });
    }
}

#[track_caller]
fn assert_named(verdict: &Value, check: &str, words: &[&str]) {
    let is_it = |finding: &Value| {
        finding["check"] == check
            && words.iter().all(|word| finding["detail"].as_str().unwrap().contains(word))
    };
    assert!(
        verdict["findings"].as_array().unwrap().iter().any(is_it),
        "no {check} with {words:?} in {verdict:#}"
    );
}

/// Puts a known-good program below the root. It is stripped and position-independent.
fn known_good(root: &Path, program: &str) -> PathBuf {
    const POSITION_INDEPENDENT: u8 = 3;
    let copy = root.join(&program[1..]);
    let built = must(Part::Guest.get()).join(copy.file_name().unwrap());
    let bytes = fs::read(&built).unwrap();
    assert_eq!(bytes[16], POSITION_INDEPENDENT);
    assert!(!bytes.windows(7).any(|name| name == b".symtab"));
    fs::create_dir_all(root.join("opt/in")).unwrap();
    fs::copy(built, &copy).unwrap();
    copy
}

#[test]
fn a_clean_run_is_trusted_and_each_abuse_is_named() {
    let host = Host::new("attest").packages("nginx-light").reachable();
    let root = host.state.join("root");
    let copies = [GREETER, levels::PROGRAM].map(|program| known_good(&root, program));
    let host = host.with(|machine| machine.copies = copies.into());
    let policy = host.state.join("policy.toml");

    let overlay = "modprobe overlay; mount -t overlay -o lowerdir=/opt/in:/home none /opt/in";
    let live = host.boot();
    live.sh(&format!("set -- 3 apples\n{WORK}\n{overlay}; umount /opt/in"));
    levels::good_run(&live, &root);
    live.power_off();
    let programs = ["/usr/sbin/nginx", GREETER, levels::PROGRAM].map(|path| ["--program", path]);
    host.hkctl(&["policy", "learn"]).args(programs.as_flattened()).arg("--out").arg(&policy).ok();
    // However slow the machine, no trace ends before its fault.
    let learnt = fs::read_to_string(&policy).unwrap();
    let limits = "seconds = 600\nedges = 4000\ncalm_seconds = 4\n";
    fs::write(&policy, learnt.replace("seconds = 10\nedges = 100000\n", limits)).unwrap();

    let live = host.boot();
    host.wait_until_listening(&live);
    let examiner = Examiner { host: &host, live: &live, policy: &policy, root: &root };
    examiner.remote(&["policy", "install"]).arg("--policy").arg(&policy).ok();
    examiner.wait_for("policy_installed", "");
    examiner.settle(&format!("set -- 7 pears\n{WORK}"));
    let clean = examiner.attest(0);
    assert_eq!(
        (&clean["trusted"], &clean["fresh"], &clean["edges"]),
        (&true.into(), &true.into(), &0.into())
    );

    // The control for level 2: an honest process, traced by order, breaks no rule. Its program
    // is on an overlay, where probes must go on the file below.
    let pid = live.sh(&format!(
        "{overlay}; mkfifo /tmp/requests; {GREETER} <>/tmp/requests >/tmp/replies 2>&1 & \n\
        echo hello >/tmp/requests; until grep -q hello /tmp/replies; do :; done; echo $!"
    ));
    examiner.remote(&["policy", "trace", pid.trim(), "--seconds", "600", "--edges", "10"]).ok();
    examiner.wait_for("trace_started", "order");
    examiner.settle(
        "for _ in 1 2 3 4 5 6; do echo hello; done >/tmp/requests\n\
        until [ \"$(grep -c hello /tmp/replies)\" = 7 ]; do :; done",
    );
    examiner.wait_for("trace_ended", "volume");
    let traced = examiner.attest(0);
    assert_eq!(traced["edges"], 10);
    let count = |verdict: &Value, field: &str| verdict[field].as_u64().unwrap();
    let judged_before = count(&traced, "records") - count(&traced, "new_records");
    assert_eq!(judged_before, count(&clean, "records"), "not incremental: {traced:#}");
    examiner.remote(&["policy", "trace", pid.trim(), "--seconds", "1"]).ok();
    examiner.wait_for("trace_ended", "time");
    live.sh(&format!("kill {}; until umount /opt/in 2>/dev/null; do :; done", pid.trim()));

    levels::every_branch_is_traced_and_so_is_a_child(&examiner);
    levels::a_library_on_an_overlay_is_traced(&examiner);
    levels::a_library_that_was_copied_up_is_traced_as_it_was_mapped(&examiner);
    levels::only_a_finer_trace_sees_a_stray_jump(&examiner);
    levels::a_trace_rises_with_each_departure_and_falls_in_a_calm(&examiner);

    let said = examiner.settle(&format!(
        "{}\nprintf '%s\\n' hello redirect hello | {GREETER}",
        include_str!("abuse.sh")
    ));
    let ["hello", reveal, "the secret"] = said.lines().collect::<Vec<_>>()[..] else {
        panic!("{said}")
    };
    let abused = examiner.attest(1);
    assert_named(&abused, "unlisted_code", &["program /usr/bin/sort has changed"]);
    assert_named(&abused, "unlisted_code", &["library", "libanl.so.1 is not listed"]);
    assert_named(&abused, "code_in_memory", &["memfd"]);
    assert_named(&abused, "unlisted_code", &["module", "nvme"]);
    assert_named(&abused, "child", &[GREETER, "started /usr/bin/dash"]);
    assert_named(&abused, "call", &[GREETER, "called socket"]);
    assert_named(&abused, "edge", &[&format!("went to {reveal}:"), "never takes that address"]);

    examiner.settle("cp /tmp/good-sort /usr/bin/sort; sort </dev/null; rm -rf /var/log/*");
    assert_named(&examiner.attest(1), "unlisted_code", &["/usr/bin/sort has changed"]);

    live.power_off();
    let offline = examiner.verdict(host.hkctl(&["attest", "--again"]), 1);
    assert_eq!(offline["fresh"], false);
    let archive = host.state.join("archive");
    host.hkctl(&["fetch"]).arg("--archive").arg(&archive).ok();
    let archived = Hkctl::new(&["attest", "--again", "--archive"]).arg(archive);
    assert_eq!(examiner.verdict(archived.arg("--admin").arg(host.admin()), 1), offline);
    for finding in abused["findings"].as_array().unwrap() {
        assert_named(
            &offline,
            finding["check"].as_str().unwrap(),
            &[finding["detail"].as_str().unwrap()],
        );
    }
    levels::another_build_makes_edges_unchecked_and_not_wrong(&examiner);
}
