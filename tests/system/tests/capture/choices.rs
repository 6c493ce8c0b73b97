//! One boot with other settings, a collector that starts late, and a reader that follows.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use hk_system_tests::{Host, Live, Mode, Part, Record, must};

use crate::{record, records};

const SETTINGS: &str = r#"
[capture]
app_logs = ["/tmp/logs"]
exclude_calls = ["getppid"]
exclude_executables = ["/usr/bin/tac"]
exclude_users = [1000]
exclude_paths = ["/tmp/private"]
omit_argv = ["/usr/bin/true"]
omit_messages = ["/tmp/logs/quiet"]
"#;

const WORK: &str = "
    mkdir /tmp/logs /tmp/private
    touch /tmp/private/file /tmp/private-not
    ln -s /etc /tmp/private/way-out; cat /tmp/private/way-out/group >/dev/null
    echo loud >/tmp/logs/loud; echo hunter2 >/tmp/logs/quiet; echo elsewhere >/var/log/other
    tac /etc/hostname; cat /etc/hostname
    setpriv --reuid 1000 ls /; setpriv --reuid 1001 ls /
    TOKEN=hunter2 /usr/bin/true hunter2; TOKEN=hunter2 /usr/bin/echo plain";

struct Boot {
    records: Vec<Record>,
    /// The pid and the parent of a process that is older than the collector.
    elder: String,
    followed: Vec<Record>,
}

static BOOT: LazyLock<Boot> = LazyLock::new(|| {
    let host = Host::new("choices").settings(SETTINGS).with(|machine| {
        machine.mode = Mode::MonitorOnly;
        machine.copies = [Part::Module, Part::Probes, Part::Agent]
            .map(|p| must(p.get_for(machine.kernel)))
            .into();
    });
    let live = host.boot();
    live.sh("mkfifo /tmp/fifo /tmp/go");
    let elder = live.spawn(
        "echo -n 1002 >/proc/self/loginuid; echo elder $$ $PPID; read </tmp/go; : </tmp/fifo",
    );
    let ids = must(elder.wait_for("elder"));
    live.sh("install -D /opt/in/probes.o /usr/lib/hitchhiker/probes.o
             insmod /opt/in/hitchhiker.ko
             /opt/in/hk-agent start </dev/null >/dev/console 2>&1");
    live.sh(WORK);
    let followed = follow_a_blocked_call(&host, &live);
    elder.finish();
    live.power_off();
    Boot { records: host.records(&[]), elder: ids, followed }
});

struct Follower(Child);

impl Drop for Follower {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The open of a FIFO cannot return until its first record has come out of the follower.
fn follow_a_blocked_call(host: &Host, live: &Live) -> Vec<Record> {
    let mut command = host.log_command(&["--follow", "--path", "/tmp/fifo", "--syscall", "openat"]);
    let mut follower = Follower(must(command.0.stdout(Stdio::piped()).spawn()));
    let lines = BufReader::new(follower.0.stdout.take().unwrap()).lines();
    let mut records = lines.map(|line| Record::parse(&must(line)));
    std::thread::scope(|scope| {
        let (done, finished) = std::sync::mpsc::channel::<()>();
        // The guest's time limit then ends a follower that prints nothing.
        scope.spawn(move || {
            let _follower = follower;
            let pause = std::time::Duration::from_secs(1);
            while finished.recv_timeout(pause).is_err() && !live.has_ended() {}
        });
        live.sh("echo >/tmp/go");
        let pending = records.next().unwrap();
        live.sh(": >/tmp/fifo");
        let returned = records.find(|record| record["pid"] == pending["pid"]).unwrap();
        must(done.send(()));
        vec![pending, returned]
    })
}

#[test]
fn a_process_from_before_the_collector_has_its_program_parent_and_login() {
    let ids: Vec<u32> = BOOT.elder.split(' ').skip(1).map(|id| id.parse().unwrap()).collect();
    let elder = records!(BOOT.records, "pid": ids[0]);
    assert_eq!(elder[0]["event"], "process_found");
    assert!(elder.iter().any(|record| record["kind"] == "syscall"));
    for record in elder {
        record!(std::slice::from_ref(record), "exe": "/usr/bin/bash", "ppid": ids[1], "auid": 1002);
    }
}

#[test]
fn a_follower_shows_a_blocked_call_at_once_and_again_with_its_result() {
    let pending = record!(BOOT.followed[..1], "pending": true, "ret": null, "verified": true);
    let returned = record!(BOOT.followed[1..], "pending": null, "call_id": pending["call_id"]);
    assert!(returned.number("ret") >= 0);
    assert_eq!(records!(BOOT.records, "call_id": pending["call_id"]).len(), 1);
}

#[test]
fn settings_leave_out_calls_programs_users_and_paths() {
    let log = &BOOT.records;
    for (excluded, control) in [
        (records!(log, "syscall": "getppid"), records!(log, "syscall": "getpid")),
        (
            records!(log, "comm": "tac", "path": "/etc/hostname"),
            records!(log, "comm": "cat", "path": "/etc/hostname"),
        ),
        (records!(log, "comm": "ls", "uid": 1000), records!(log, "comm": "ls", "uid": 1001)),
        (records!(log, "path": "/tmp/private/file"), records!(log, "path": "/tmp/private-not")),
        (
            records!(log, "kind": "app", "path": "/var/log/other"),
            records!(log, "kind": "app", "message": "loud\n"),
        ),
    ] {
        assert_eq!(excluded.first(), None);
        assert!(!control.is_empty());
    }
    record!(log, "comm": "cat", "syscall": "openat", "path": "/etc/group");
    assert!(record!(log, "event": "boot").text("settings").contains("/tmp/private"));
}

#[test]
fn settings_leave_out_text_and_keep_the_event() {
    record!(BOOT.records, "path": "/usr/bin/true", "ret": 0, "argv": null, "omitted": true);
    record!(BOOT.records, "argv": ["/usr/bin/echo", "plain"]);
    record!(BOOT.records, "kind": "app", "path": "/tmp/logs/quiet", "message": null, "omitted": true);
    assert_eq!(BOOT.records.iter().find(|record| record.to_string().contains("hunter2")), None);
}
