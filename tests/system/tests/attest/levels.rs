//! How far a trace reaches: its granularities, libraries and children.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hk_system_tests::{Host, Live, Record, must};

use crate::{Examiner, GREETER, WORK, assert_named, known_good};

pub const PROGRAM: &str = "/opt/in/branches";
const LIBRARY: &str = "/opt/in/libc.so.6";
const CHILD: &str = "/usr/bin/true";

/// The paper's t6: two rounds of a loop, of which the second makes a call.
const LOOP: &str = "call jump taken taken taken not_taken call return not_taken return";

/// The program, which runs with its C library from an overlay.
struct Server<'a> {
    live: &'a Live,
    pid: i64,
}

impl<'a> Server<'a> {
    fn start(live: &'a Live) -> Self {
        let pid = live.sh(&format!(
            "cd $(mktemp -d); mkdir upper work
            mount -t overlay none /opt/in \\
                -o lowerdir=/opt/in:/usr/lib/aarch64-linux-gnu,upperdir=upper,workdir=work
            mkfifo /tmp/asked /tmp/answered
            LD_LIBRARY_PATH=/opt/in {PROGRAM} <>/tmp/asked 1<>/tmp/answered 2>&1 & echo $!"
        ));
        let server = Self { live, pid: pid.trim().parse().unwrap() };
        server.ask(&["ready"]);
        server
    }

    fn ask(&self, requests: &[&str]) {
        let (count, requests) = (requests.len(), requests.join("\n"));
        self.live.sh(&format!("echo '{requests}' >/tmp/asked; head -n {count} /tmp/answered"));
    }

    fn stop(&self) {
        let pid = self.pid;
        self.live.sh(&format!(
            "echo quit >/tmp/asked; while [ -e /proc/{pid}/exe ]; do sleep 0.1; done
            rm /tmp/asked /tmp/answered; umount --lazy /opt/in"
        ));
    }

    fn wait_for(&self, examiner: &Examiner, event: &str, wanted: impl Fn(&Record) -> bool) {
        examiner.host.wait_for_record(self.live, ATTEST, |record| {
            record["event"] == event && record["target_pid"] == self.pid && wanted(record)
        });
    }

    fn trace(&self, examiner: &Examiner, flags: &[&str], requests: &[&str]) -> Vec<Record> {
        let pid = self.pid.to_string();
        examiner.remote(&["policy", "trace", &pid, "--seconds", "600"]).args(flags).ok();
        self.wait_for(examiner, "trace_started", |_| true);
        self.ask(requests);
        self.finish(examiner)
    }

    /// Ends it, and returns the records of its trace.
    fn finish(&self, examiner: &Examiner) -> Vec<Record> {
        self.stop();
        self.wait_for(examiner, "trace_ended", |end| end["cause"] == "exit");
        let mut records = examiner.host.records(ATTEST);
        let start = records.iter().position(|record| record["target_pid"] == self.pid).unwrap();
        records.drain(..start);
        assert!(records.iter().all(|record| record["event"] != "trace_refused"), "{records:#?}");
        records
    }
}

const ATTEST: &[&str] = &["--kind", "attest"];

fn copy_out(live: &Live, path: &str, root: &Path) {
    let copy = root.join(&path[1..]);
    let bytes = hex::decode(live.sh(&format!("basenc --base16 -w0 {path}"))).unwrap();
    fs::create_dir_all(copy.parent().unwrap()).unwrap();
    fs::write(copy, bytes).unwrap();
}

/// Makes every honest request, and copies the rest of the known-good code below the root.
pub fn good_run(live: &Live, root: &Path) {
    let server = Server::start(live);
    server.ask(&["loop", "fork", "loop"]);
    [LIBRARY, CHILD].iter().for_each(|path| copy_out(live, path, root));
    server.stop();
}

fn trace(examiner: &Examiner, flags: &[&str], requests: &[&str]) -> (i64, Vec<Record>) {
    let server = Server::start(examiner.live);
    (server.pid, server.trace(examiner, flags, requests))
}

/// The edges of one process, a word for each.
fn path(records: &[Record], pid: i64) -> String {
    let edges = records.iter().filter(|record| record["pid"] == pid && record["place"].is_string());
    let words = edges.map(|edge| match edge["taken"].as_bool() {
        Some(true) => "taken",
        Some(false) => "not_taken",
        None => edge.text("event"),
    });
    Vec::from_iter(words).join(" ")
}

pub fn every_branch_is_traced_and_so_is_a_child(examiner: &Examiner) {
    let (pid, records) = trace(examiner, &["--granularity", "branches"], &["loop", "fork"]);
    let child = records.iter().find(|record| record["cause"] == "child").unwrap();
    for pid in [pid, child.number("target_pid")] {
        assert_eq!(path(&records, pid).matches(LOOP).count(), 1, "{}", path(&records, pid));
    }
    assert!(records.iter().any(|record| record["exe"] == CHILD && record["event"] == "branch"));
    assert!(records.iter().all(|record| record["from_path"].is_null()));

    let (pid, records) = trace(examiner, &["--no-children"], &["loop", "fork"]);
    let path = path(&records, pid);
    assert!(path.contains("call call return return") && !path.contains("taken"), "{path}");
    assert!(records.iter().all(|record| record["place"].is_null() || record["pid"] == pid));
    examiner.attest(0);
}

pub fn a_library_on_an_overlay_is_traced(examiner: &Examiner) {
    let flags = ["--granularity", "indirect", "--library", "libc.so"];
    let (_, records) = trace(examiner, &flags, &["calls 2 2", "fork"]);
    assert!(records.iter().any(is_way_back), "{records:#?}");
    examiner.attest(0);
}

/// A write has the overlay copy the library up, and the process goes on with the file that it
/// mapped. Linux refuses such a write to a program that is running.
pub fn a_library_that_was_copied_up_is_traced_as_it_was_mapped(examiner: &Examiner) {
    let server = Server::start(examiner.live);
    examiner.live.sh(&format!(
        "cat /opt/in/libm.so.6 >{LIBRARY}; (: >{PROGRAM}) 2>&1 | grep 'Text file busy'"
    ));
    let records = server.trace(examiner, &["--library", "libc.so"], &["calls 2 2"]);
    assert!(records.iter().any(is_way_back), "{records:#?}");
    examiner.attest(0);
}

fn is_way_back(edge: &Record) -> bool {
    edge["from_path"] == LIBRARY && edge["place"] == "program"
}

/// After an update, the root has a build that the traced process did not run.
pub fn another_build_makes_edges_unchecked_and_not_wrong(examiner: &Examiner) {
    let copy = |path: &str| examiner.root.join(&path[1..]);
    fs::copy(copy(GREETER), copy(PROGRAM)).unwrap();
    let verdict = examiner.verdict(examiner.host.hkctl(&["attest", "--again"]), 1);
    assert_named(&verdict, "unchecked_edges", &[PROGRAM, "another build"]);
    assert_named(&verdict, "edge", &[GREETER]);
    let mut findings = verdict["findings"].as_array().unwrap().iter();
    assert!(!findings.any(|it| it["check"] == "edge" && it["exe"] == PROGRAM), "{verdict:#}");
}

pub fn only_a_finer_trace_sees_a_stray_jump(examiner: &Examiner) {
    trace(examiner, &["--granularity", "calls"], &["leap"]);
    examiner.attest(0);
    trace(examiner, &["--granularity", "indirect"], &["leap"]);
    assert_named(&examiner.attest(1), "edge", &[PROGRAM, "the jump at", "never takes that"]);
}

pub fn a_trace_rises_with_each_departure_and_falls_in_a_calm(examiner: &Examiner) {
    let server = Server::start(examiner.live);
    server.ask(&["stray", "loop", "stray", "stray", "loop"]);
    server.wait_for(examiner, "trace_changed", |change| change["granularity"] == "calls");
    // A loop that would use up the trace's edges is given half of them.
    server.ask(&["loop", "stray", "stray", "adds 10000 1"]);
    server.wait_for(examiner, "trace_changed", |change| change["cause"] == "volume");
    server.ask(&["stray", "loop"]);
    let records = server.finish(examiner);

    let changes = records.iter().filter(|record| record["event"] == "trace_changed");
    let changes =
        changes.map(|change| [change.text("cause"), change.text("granularity")].join(" "));
    let rise = "departure indirect, departure branches";
    assert_eq!(
        Vec::from_iter(changes).join(", "),
        format!("{rise}, calm indirect, calm calls, {rise}, volume calls")
    );
    let path = path(&records, server.pid);
    assert_eq!(
        (path.matches(LOOP).count(), path.matches("call call return return call").count()),
        (1, 3)
    );
}

/// Debian's own builds have all that compilers emit: tables of cases, tail calls, signal handlers
/// and `longjmp`.
#[test]
#[ignore = "slow"]
fn a_shell_and_a_web_server_take_no_edge_that_is_called_wrong() {
    let host = Host::new("real").packages("nginx-light").reachable();
    let (root, policy) = (host.state.join("root"), host.state.join("policy.toml"));
    let host = host.with(|machine| machine.copies = vec![known_good(&root, GREETER)]);
    let live = host.boot();
    host.wait_until_listening(&live);
    let examiner = Examiner { host: &host, live: &live, policy: &policy, root: &root };

    let work = format!("set -- 2 plums\n{WORK}");
    let jumps =
        "f() { return 3; }; trap : USR1; f || kill -USR1 $$; [ 1 -eq x ] || :; eval '(' || :";
    for (script, flags) in [
        (&work[..], &["--granularity", "branches"][..]),
        (jumps, &["--granularity", "indirect", "--library", "*"]),
    ] {
        let job = live.spawn(format!("mkfifo /tmp/go; echo $$; read -r _ </tmp/go\n{script}"));
        let pid = must(job.wait_for(""));
        let order = ["policy", "trace", pid.trim(), "--seconds", "600", "--edges", "1000000"];
        examiner.remote(&order).args(flags).ok();
        let wait_for = |event| {
            let flags = ["--event", event, "--where", &format!("target_pid = {pid}")];
            host.wait_for_record(&live, &flags, |_| true)
        };
        wait_for("trace_started");
        live.sh("echo >/tmp/go; rm /tmp/go");
        assert_eq!(job.finish().status, Some(0));
        assert_eq!(wait_for("trace_ended")["cause"], "exit");
    }
    let mut files = BTreeSet::new();
    host.log_command(&["--event", "call,jump"]).for_each_line(|line| {
        let edge = Record::parse(line);
        files.extend(["exe", "path", "from_path"].map(|field| edge.text(field).to_owned()));
    });
    assert!(files.contains("/usr/sbin/nginx"), "{files:?}");
    files.iter().filter(|path| !path.is_empty()).for_each(|path| copy_out(&live, path, &root));
    examiner.remote(&["policy", "learn"]).arg("--out").arg(&policy).ok();
    assert!(examiner.attest(0)["edges"].as_u64() > Some(100_000));
}
