//! The whole path, from a system call in Debian to a record read off the protected disk.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use hk_system_tests::{Host, Live, Loader, Mode, Record};

const FLOOD: u64 = 1_000_000;
/// Several times what the pool holds.
const BURST: u64 = 100_000;

const FILE_WORK: &str = "
    cd /tmp
    echo secret >subject
    chown alice subject
    setpriv --reuid 1000 --regid 1000 --clear-groups bash -c 'cat subject missing; rm subject; :' >/dev/null";

/// Three boots on one log disk, each on another machine and in another seal mode.
struct Story {
    host: Host,
    first_console: String,
    pci_devices: String,
    /// The pid of `spread-getpid`, by boot.
    callers: [String; 3],
}

static STORY: LazyLock<Story> = LazyLock::new(|| {
    let mut host = Host::new("story").cpus(2).with(|machine| machine.loader = Loader::UBoot);
    let live = host.boot();
    let first = spread_getpid(&live, FLOOD);
    live.reboot();
    let first_console = live.console();

    host.loader = Loader::Direct;
    host.cpus = 4;
    host.cpu_model = "cortex-a53".into();
    host.set_settings("[protection]\nseal = \"flip-strict\"");
    let live = host.boot();
    let second = spread_getpid(&live, BURST);
    live.power_off();

    host.cpus = 1;
    host.set_settings("[protection]\nseal = \"copy\"");
    let live = host.boot();
    let pci_devices = live.sh("ls /sys/bus/pci/devices");
    live.sh(FILE_WORK);
    live.sh("exec sleep 3");
    let third = spread_getpid(&live, BURST);
    live.power_off();
    Story { host, first_console, pci_devices, callers: [first, second, third] }
});

/// Every record of the third boot but those of its burst.
static THIRD_BOOT: LazyLock<Vec<Record>> = LazyLock::new(|| {
    let mut records = Vec::new();
    STORY.host.log_command(&["--boot", "3"]).for_each_line(|line| {
        if !line.contains(r#""syscall":"getpid""#) {
            records.push(Record::parse(line));
        }
    });
    records
});

fn spread_getpid(live: &Live, count: u64) -> String {
    live.sh(&format!("spread-getpid {count}")).trim().to_owned()
}

/// How many calls of `getpid` the log has from each thread of the process.
fn calls_by_thread(host: &Host, boot: u32, pid: &str) -> Vec<u64> {
    let mut counts = BTreeMap::<u32, u64>::new();
    let flags = ["--boot", &boot.to_string(), "--pid", pid, "--syscall", "getpid"];
    // Before it became this program, the process was a shell, which calls `getpid` too.
    let program = ["--exe", "/usr/local/bin/spread-getpid"];
    host.log_command(&flags).args(&program).for_each_line(|line| {
        // A million lines are too many to parse whole.
        let digits = line.split_once(r#""tid":"#).and_then(|(_, rest)| rest.split(',').next());
        *counts.entry(digits.and_then(|digits| digits.parse().ok()).expect(line)).or_default() += 1;
    });
    counts.into_values().collect()
}

#[track_caller]
fn call(name: &str, path: &str, uid: i64) -> &'static Record {
    let is_it = |record: &&Record| {
        record["syscall"] == name && record["path"] == path && record["uid"] == uid
    };
    THIRD_BOOT.iter().find(is_it).unwrap_or_else(|| panic!("no {name} of {path} by {uid}"))
}

#[test]
fn a_million_calls_on_two_cpus_give_a_million_records() {
    assert_eq!(calls_by_thread(&STORY.host, 1, &STORY.callers[0]), [FLOOD / 2; 2]);
}

#[test]
fn flip_strict_keeps_every_call_on_four_cpus() {
    assert_eq!(calls_by_thread(&STORY.host, 2, &STORY.callers[1]), [BURST / 4; 4]);
}

#[test]
fn copy_keeps_every_call_on_one_cpu() {
    assert_eq!(calls_by_thread(&STORY.host, 3, &STORY.callers[2]), [BURST]);
}

#[test]
fn an_honest_kernel_causes_no_gap_and_no_violation() {
    assert_eq!(STORY.host.records(&["--kind", "gap", "--kind", "violation"]), []);
}

#[test]
fn u_boot_starts_the_monitor_and_the_monitor_starts_linux() {
    let (_, after_u_boot) = STORY.first_console.split_once("U-Boot").expect("no U-Boot");
    assert!(after_u_boot.contains("\nhitchhiker: "), "{after_u_boot}");
}

#[test]
fn each_boot_is_appended_and_ends_as_linux_asked() {
    let events = ["--event", "boot", "--event", "reset", "--event", "power_off"];
    let records = STORY.host.records(&events);
    assert!(
        records.iter().all(|record| record["origin"] == "monitor" && record["verified"] == true)
    );
    let story = records.iter().map(|record| (record.number("boot"), record.text("event")));
    assert_eq!(
        Vec::from_iter(story),
        [(1, "boot"), (1, "reset"), (2, "boot"), (2, "power_off"), (3, "boot"), (3, "power_off")]
    );
    STORY.host.hkctl(&["verify"]).ok();
}

#[test]
fn the_last_call_before_power_off_is_on_the_disk() {
    let last = THIRD_BOOT.iter().rfind(|record| record["syscall"] == "reboot").expect("no reboot");
    assert_eq!(last["pid"], 1);
    assert!(last["ret"].is_null(), "{last:?}");
}

#[test]
fn linux_does_not_see_the_log_disk() {
    assert!(STORY.pci_devices.contains("0000:00:03.0"), "{}", STORY.pci_devices);
    assert!(!STORY.pci_devices.contains("0000:00:04.0"), "{}", STORY.pci_devices);
}

#[test]
fn a_record_has_the_call_its_subject_and_its_caller() {
    let exec = call("execve", "/usr/bin/cat", 1000);
    assert_eq!(exec["argv"], serde_json::json!(["cat", "subject", "missing"]));
    assert_eq!(exec["ret"], 0);

    let open = call("openat", "/tmp/subject", 1000);
    assert_eq!((&open["pid"], open.text("exe")), (&exec["pid"], "/usr/bin/cat"));
    assert!(open.number("ret") > 2 && open["args"].is_array(), "{open:?}");
    assert_eq!(call("openat", "/tmp/missing", 1000)["ret"], -2);

    let unlink = call("unlinkat", "/tmp/subject", 1000);
    assert_eq!((unlink.text("exe"), unlink.number("ret")), ("/usr/bin/rm", 0));
}

#[test]
fn text_output_has_a_line_for_each_record() {
    let flags = ["--boot", "3", "--path", "/tmp/subject"];
    let text = STORY.host.hkctl(&["log", "--format", "text"]).args(&flags).ok();
    assert_eq!(text.lines().count() as u64, STORY.host.count(&flags));
    assert!(text.lines().any(|line| line.contains("unlinkat") && line.contains("/tmp/subject")));
}

#[test]
fn an_idle_guest_records_next_to_nothing() {
    let is_sleeper = |record: &Record| record["exe"] == "/usr/bin/sleep";
    let of_linux = THIRD_BOOT.iter().filter(|record| record["origin"] == "linux");
    let mut from_sleep =
        of_linux.skip_while(|r| !(is_sleeper(r) && r["syscall"] == "clock_nanosleep"));
    assert!(from_sleep.next().is_some(), "the sleep is not in the log");
    let meanwhile = Vec::from_iter(from_sleep.take_while(|record| !is_sleeper(record)));
    // The first process may still be closing the script's pipes.
    let others = Vec::from_iter(meanwhile.iter().filter(|record| record["pid"] != 1));
    assert!(others.is_empty() && meanwhile.len() < 10, "{meanwhile:#?}");
}

#[test]
#[ignore = "slow"]
fn a_slow_disk_holds_the_producer_back_and_loses_nothing() {
    let mut host = Host::new("slow-disk").cpus(2);
    host.log_options.push("throttling.bps-write=500000".into());
    let live = host.boot();
    let pid = spread_getpid(&live, FLOOD);
    live.power_off();
    assert_eq!(calls_by_thread(&host, 1, &pid), [FLOOD / 2; 2]);
    assert_eq!(host.records(&["--kind", "gap"]), []);
}

#[test]
#[ignore = "slow"]
fn a_warm_reset_starts_the_monitor_again() {
    let host = Host::new("warm").with(|machine| machine.restarts = true);
    let live = host.boot();
    let first = spread_getpid(&live, 10);
    live.reboot();
    let second = spread_getpid(&live, 20);
    live.power_off();
    assert_eq!(calls_by_thread(&host, 1, &first), [10]);
    assert_eq!(calls_by_thread(&host, 2, &second), [20]);
}

#[test]
#[ignore = "slow"]
fn a_boot_in_which_recording_never_starts_is_recorded() {
    let host = Host::new("no-module").with(|machine| machine.mode = Mode::MonitorOnly);
    host.run("test ! -e /sys/module/hitchhiker");
    assert_eq!(host.count(&["--event", "recording_never_started"]), 1);
    assert_eq!(STORY.host.count(&["--event", "recording_never_started"]), 0);
}
