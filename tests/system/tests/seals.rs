//! How the timer seals, read from the seals' own headers.

use std::ops::Range;

use hk_abi::seal::{Method, Origin};
use hk_evidence::{Admin, Disk, Log, Selection};
use hk_system_tests::Host;

const TINY: Range<u32> = 1..1024;
/// Only the timer flips so few bytes.
const SMALL: Range<u32> = TINY.end..16 * 1024;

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
fn the_timer_flips_a_busy_millisecond_and_copies_a_quiet_one() {
    let host = Host::new("timer").settings("[protection]\ndeadline_owner = \"kernel\"");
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
    assert!(count(SMALL, Method::Flip) >= 25, "{seals:?}");
    assert!(count(TINY, Method::Copy) > 0, "{seals:?}");
    assert_eq!(count(TINY, Method::Flip), 0, "{seals:?}");
}
