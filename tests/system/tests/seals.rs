//! How records are sealed and stored in a flood of calls.

use std::ops::Range;

use hk_abi::seal::{Method, Origin};
use hk_evidence::{Admin, Disk, Log, Selection};
use hk_system_tests::Host;

const SMALL: Range<u32> = 1..16 * 1024;
const LARGE: Range<u32> = SMALL.end..u32::MAX;

/// The length and method of each of Linux's seals.
fn seals(host: &Host) -> Vec<(u32, u8)> {
    let (disk, admin) = (Disk::open(&host.log()).unwrap(), Admin::open(&host.admin()).unwrap());
    let mut reader = Log::open(Box::new(disk), admin.into()).unwrap().read(Selection::default());
    let mut seals = Vec::new();
    while let Some(segment) = reader.next_segment().unwrap() {
        let headers = segment.seals().map(|seal| seal.header);
        let of_linux = headers.filter(|header| header.origin == Origin::Linux as u8);
        seals.extend(of_linux.map(|header| (header.len, header.method)));
    }
    seals
}

#[test]
fn the_timer_flips_many_bytes_and_copies_few() {
    let host = Host::new("timer").settings("[protection]\ndeadline = '4ms'");
    let host = host.cpus(1).with(|machine| machine.icount = true);
    host.run("repeat-call getpid 50000; sleep 0.1");
    assert_eq!(
        host.records(&["--exe", "/usr/local/bin/repeat-call", "--syscall", "getpid"]).len(),
        50_000
    );

    let seals = seals(&host);
    let count = |sizes: Range<u32>, wanted: Method| {
        seals.iter().filter(|(len, method)| sizes.contains(len) && *method == wanted as u8).count()
    };
    assert!(count(LARGE, Method::Flip) >= 5, "{seals:?}");
    assert!(count(SMALL, Method::Copy) > 0, "{seals:?}");
    assert_eq!(count(SMALL, Method::Flip), 0, "{seals:?}");
    // Linux's timer keeps in step with the monitor's, which so finds nothing to take.
    assert_eq!(count(LARGE, Method::Snapshot), 0, "{seals:?}");
}

#[test]
fn on_many_cpus_others_compress_for_the_daemon_and_the_log_is_whole() {
    // With so long a lag, many segments wait at once.
    let host = Host::new("compressors").cpus(16).settings("store.durability = '1min'");
    let live = host.boot();
    // Of the kernel's shared threads, only one that has run a compressor calls this function.
    let compressed = live.sh("mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing
        echo 'p:ran hitchhiker:hk_yield' >kprobe_events
        echo 1 >events/kprobes/ran/enable
        repeat-call getpid 1000000
        grep -c 'kworker.*ran:' trace");
    live.power_off();
    assert!(compressed.trim().parse::<u32>().unwrap() >= 3, "{compressed}");
    assert_eq!(host.count(&["--syscall", "getpid", "--comm", "repeat-call"]), 1_000_000);
}
