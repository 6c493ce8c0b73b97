//! Whatever fails, nothing that was acknowledged is lost or doubled.

use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{fs, thread};

use hk_abi::linux::Space;
use hk_record::GapCause;
use hk_system_tests::machine::files;
use hk_system_tests::{Record, must};

use crate::network::Weather;
use crate::sender::Sender;
use crate::site::{Site, line};
use crate::wait_until;

/// Flags with which no stall of a busy build machine makes a seal late.
const PATIENT: [&str; 2] = ["--wait", "20s"];

fn numbers(lines: &[(u64, bool)]) -> Vec<u64> {
    lines.iter().map(|&(number, _)| number).collect()
}

fn spool_bytes(host: &Path) -> u64 {
    let files = files::walk(&host.join("spool")).unwrap_or_default();
    files.iter().filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
}

#[test]
fn what_a_cut_link_kept_back_comes_once_and_is_marked() {
    let site = Site::new("cut");
    let host = site.add_and_enrol("web", "", &PATIENT);
    let web = Sender::connect(&host, 1);
    web.write(0..5);
    web.acknowledge();
    site.network.set(Weather::Cut);
    web.wait_for_link(false);
    web.write(5..10);
    wait_until("the seals were in the spool", || spool_bytes(&host) > 0);
    site.network.set(Weather::Clear);
    web.acknowledge();
    web.write(10..15);
    web.shut_down();

    let expected = Vec::from_iter((0..15).map(|number| (number, (5..10).contains(&number))));
    assert_eq!(site.lines("web"), expected);
    assert_eq!(spool_bytes(&host), 0);
    assert_eq!(site.events("web", "sequence_broken"), []);
}

#[test]
fn a_link_that_hangs_ends_the_waiting_and_its_late_seals_are_marked() {
    let site = Site::new("delay");
    let web = Sender::connect(&site.add_and_enrol("web", "", &["--wait", "200ms"]), 1);
    site.network.set(Weather::Held);
    // The host takes these for sent in time, so only the recorder can know better.
    web.write(0..3);
    web.wait_for_link(false);
    site.network.set(Weather::Clear);
    web.acknowledge();
    web.wait_for_link(true);
    assert_eq!(site.lines("web"), [(0, true), (1, true), (2, true)]);
    assert_eq!(site.events("web", "link_lost"), []);
}

#[test]
fn a_recorder_that_is_killed_while_it_writes_loses_and_doubles_nothing() {
    let mut site = Site::new("kills");
    let web = Sender::connect(&site.add_and_enrol("web", "store.durability = '10ms'", &PATIENT), 1);
    let is_over = AtomicBool::new(false);
    let written = thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let numbers = (0..).step_by(4).take_while(|_| !is_over.load(Relaxed));
            let write = |first| {
                web.write_padded(first..first + 4, 200);
                web.wait_until_taken();
                first + 4
            };
            numbers.map(write).last().unwrap()
        });
        for round in 0..8 {
            web.acknowledge();
            // Its notes of this come between the host's seals, and shift their numbers in the store.
            site.on("web", &["verify"]).ok();
            site.crash(round % 2 == 0);
        }
        is_over.store(true, Relaxed);
        writer.join().unwrap()
    });
    web.acknowledge();
    web.shut_down();

    let records = site.records("web", &[]);
    let lines = Vec::from_iter(records.iter().filter(|record| record["kind"] == "app").map(line));
    assert_eq!(numbers(&lines), Vec::from_iter(0..written));
    let count = |event: &str| records.iter().filter(|record| record["event"] == event).count();
    assert_eq!(["boot", "sequence_broken", "unclean_stop"].map(count), [1, 0, 0]);
    // A reader passes over a seal that comes twice, so count the seals that the store holds too.
    let sequence =
        |record: &Record| record.text("cursor").parse::<hk_event::Cursor>().unwrap().sequence;
    assert_eq!(records.iter().map(sequence).max(), Some(records.len() as u64));
}

#[test]
fn an_acknowledged_record_outlasts_both_its_host_and_the_recorders_process() {
    let mut site = Site::new("journal");
    let host = site.add_and_enrol("web", "store.durability = '60s'", &PATIENT);
    // The control: after a power cut at the recorder, these records were not yet on the disk.
    for (boot, is_power_cut) in [(1, true), (2, false)] {
        let web = Sender::connect(&host, boot);
        web.write(0..3);
        web.acknowledge();
        drop(web);
        site.crash(is_power_cut);
        assert_eq!(site.lines("web").len(), if is_power_cut { 0 } else { 3 });
    }
}

#[test]
fn boots_that_ended_out_of_reach_are_sent_by_the_next_in_their_order() {
    let site = Site::new("reboots");
    let host = site.add_and_enrol("web", "", &PATIENT);
    let web = Sender::connect(&host, 1);
    web.write(0..2);
    web.acknowledge();
    site.network.set(Weather::Cut);
    web.wait_for_link(false);
    web.write(2..4);
    web.shut_down();

    let (web, before) = (Sender::boot(&host, 2), spool_bytes(&host));
    web.write(4..6);
    wait_until("the seals were in the spool", || spool_bytes(&host) > before);
    drop(web);

    site.network.set(Weather::Clear);
    let web = Sender::connect(&host, 3);
    web.write(6..8);
    web.acknowledge();
    let records = site.records("web", &["--kind", "app"]);
    let found = Vec::from_iter(records.iter().map(|record| (record.number("boot"), line(record))));
    let boots = [1, 1, 1, 1, 2, 2, 3, 3].into_iter().zip(0..);
    assert_eq!(found, Vec::from_iter(boots.map(|(boot, n)| (boot, (n, (2..6).contains(&n))))));
    let unclean = site.events("web", "unclean_stop");
    assert_eq!(Vec::from_iter(unclean.iter().map(|stop| stop.number("stopped_boot"))), [2]);
    assert_eq!(spool_bytes(&host), 0);
}

#[test]
fn a_spool_that_root_deletes_is_a_break_in_the_sequence() {
    let site = Site::new("deleted");
    let host = site.add_and_enrol("web", "", &PATIENT);
    site.network.set(Weather::Cut);
    let web = Sender::boot(&host, 1);
    web.write(0..1);
    wait_until("the seal was in the spool", || spool_bytes(&host) > 0);
    must(files::walk(&host.join("spool"))).iter().for_each(|file| must(fs::remove_file(file)));
    site.network.set(Weather::Clear);
    web.wait_for_link(true);
    web.write(1..2);
    web.acknowledge();

    assert_eq!(numbers(&site.lines("web")), [1]);
    let broken = &site.events("web", "sequence_broken")[0];
    assert_eq!((broken.number("expected"), broken.number("found")), (1, 2));
    assert!(site.problems("web").contains(&"broken_sequences".into()));
}

#[test]
fn a_full_spool_has_the_collector_count_its_losses() {
    let site = Site::new("spool");
    let host = site.add_and_enrol("web", "", &["--spool", "1M", "--wait", "1s"]);
    site.network.set(Weather::Cut);
    let web = Sender::boot(&host, 1);
    web.write_padded(0..10, 50_000);
    wait_until("the seals were in the spool", || spool_bytes(&host) > 500_000);
    assert_eq!(web.kernel().told.space, Space::Enough as u64);
    web.write_padded(10..60, 50_000);
    wait_until("the collector was told", || web.kernel().told.space == Space::DropNew as u64);
    assert_eq!(web.kernel().told.cause, GapCause::SpoolFull as u64);
    assert!(spool_bytes(&host) <= (1 << 20) + hk_wire::link::MAX_RUN_BYTES as u64);

    site.network.set(Weather::Clear);
    web.acknowledge();
    wait_until("the collector went on", || web.kernel().told.space == Space::Enough as u64);
    assert_eq!(numbers(&site.lines("web")), Vec::from_iter(0..60));
}

#[test]
fn a_full_store_holds_its_own_host_alone_until_a_prune() {
    let site = Site::new("full");
    let [web, db] = ["web", "db"].map(|name| {
        Sender::connect(&site.add_and_enrol(name, "store.durability = '10ms'", &PATIENT), 1)
    });
    let mut written = 0;
    while web.kernel().told.space != Space::Block as u64 {
        web.write_padded(written..written + 10, 60_000);
        web.acknowledge();
        written += 10;
    }
    assert!(site.problems("web").contains(&"full".into()));
    db.write(0..1);
    db.acknowledge();
    assert_eq!(db.kernel().told.space, Space::Enough as u64);

    for command in ["fetch", "prune"] {
        site.on("web", &[command, "--archive", "logs"]).ok();
    }
    wait_until("the host went on", || web.kernel().told.space == Space::Enough as u64);
    web.write(written..written + 1);
    web.acknowledge();
    site.on("web", &["fetch", "--archive", "logs"]).ok();
    let archived =
        site.hkctl(&["log", "--archive", "logs", "--kind", "app", "--format", "json"]).ok();
    let lines = Vec::from_iter(archived.lines().map(|text| line(&Record::parse(text))));
    assert_eq!(numbers(&lines), Vec::from_iter(0..=written));
}

#[test]
fn silence_is_an_alarm_unless_the_host_is_rebooting() {
    let site = Site::new("silence");
    let names = ["rebooting", "stopped", "gone", "well"];
    let [rebooting, stopped, gone, _well] =
        names.map(|name| Sender::connect(&site.add_and_enrol(name, "", &PATIENT), 1));
    rebooting.kernel().is_leaving = true;
    site.wait_for("rebooting: host_leaving", 1);
    drop((rebooting, gone));
    stopped.kernel().is_stopped = true;
    ["gone", "stopped"].iter().for_each(|name| site.wait_for(&format!("{name}: host_silent"), 1));

    assert_eq!(site.problems("stopped"), ["silent", "silences"]);
    assert_eq!(site.events("rebooting", "host_silent"), []);
    assert_eq!(site.problems("well"), [""; 0]);
    stopped.kernel().is_stopped = false;
    site.wait_for("stopped: host_heard", 1);
    assert_eq!(site.problems("stopped"), ["silences"]);
}
