//! Whatever a search passes over, and however its work is shared, it gives just what one thread
//! gives that decodes every record.

use std::sync::{Arc, LazyLock};

use clap::Parser;
use hk_event::decode::Tail;
use hk_event::scan::{Scan, Scope};
use hk_event::search::{Filter, FilterArgs};
use hk_event::{Event, Field, Kind, Name, Origin, json};
use hk_system_tests::machine::simulated::{self, Boot};
use hk_system_tests::must;

use crate::{Site, boot};

const SECOND: i64 = 1_000_000_000;
const DOUBTED_FROM: u64 = 1;

struct Truth {
    site: Site,
    events: Vec<Event>,
}

static TRUTH: LazyLock<Truth> = LazyLock::new(|| {
    let site = Site::new("exact");
    let first = Boot { has_intruder: true, ..boot(1, 240_000) };
    let second =
        Boot { start: first.start + 60, doubts_from: Some(DOUBTED_FROM), ..boot(2, 60_000) };
    let made = site.add("web", &[first, second]);
    let mut events = Vec::new();
    must(Tail::new(site.log("web"), None, false).finish(|event| {
        events.push(event);
        Ok(())
    }));
    events.sort_by_key(|event| (event.boot, event.mono, event.cursor));
    let mut linuxs = 0;
    for event in events.iter_mut().filter(|event| event.origin == Origin::Linux) {
        event.in_doubt = event.boot == 2 && event.mono > DOUBTED_FROM * SECOND as u64;
        linuxs += 1;
    }
    assert_eq!(linuxs, made);
    Truth { site, events }
});

fn line(event: &Event) -> String {
    let mut line = Vec::new();
    json::write(event, &mut line);
    must(String::from_utf8(line))
}

#[track_caller]
fn assert_same<'e>(what: &str, found: &[Event], wanted: impl Iterator<Item = &'e Event>) {
    let mut found = found.iter();
    for (place, wanted) in wanted.enumerate() {
        match found.next() {
            Some(found) if found == wanted => {}
            found => assert_eq!(found.map(line), Some(line(wanted)), "{what}: record {place}"),
        }
    }
    assert_eq!(found.next().map(line), None, "{what}: a record too many");
}

/// The events, and the share of the log's bytes that was read for them.
fn scan(scope: Scope) -> (Vec<Event>, f64) {
    let (mut scan, mut events) = (must(Scan::new(TRUTH.site.log("web"), scope)), Vec::new());
    while let Some(more) = must(scan.read()) {
        events.extend(more);
    }
    assert_eq!(scan.blocks().faults(), []);
    (events, scan.progress().1 as f64 / scan.blocks().log().contents().end as f64)
}

fn filter(words: &[&str]) -> Filter {
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        filter: FilterArgs,
    }
    Filter::new(Flags::parse_from([&["log"], words].concat()).filter)
}

/// Checks a search, and returns the share of the log that it read.
#[track_caller]
fn check(words: &[&str]) -> f64 {
    check_with(words, true)
}

#[track_caller]
fn check_with(words: &[&str], uses_index: bool) -> f64 {
    let filter = filter(words);
    let keep = Arc::new({
        let filter = filter.clone();
        move |event: &mut Event| filter.matches_alone(event)
    });
    let (found, share) = scan(Scope { uses_index, ..Scope::of(&filter, keep) });
    assert!(!found.is_empty(), "{words:?} finds nothing");
    let wanted = TRUTH.events.iter().filter(|event| filter.matches_alone(event));
    assert_same(&format!("{words:?}"), &found, wanted);
    share
}

#[test]
fn any_number_of_threads_in_any_memory_gives_the_same_records_in_the_same_order() {
    for (workers, buffer_bytes) in [(1, 64 << 20), (3, 4 << 20), (8, 100_000)] {
        let (found, _) = scan(Scope { workers, buffer_bytes, ..Scope::default() });
        assert_same(&format!("{workers} workers"), &found, TRUTH.events.iter());
    }
    let (mut found, _) = scan(Scope { is_ordered: false, ..Scope::default() });
    found.sort_by_key(|event| (event.boot, event.mono, event.cursor));
    assert_same("in any order", &found, TRUTH.events.iter());
}

#[test]
fn hkctl_prints_them_as_one_thread_would() {
    let mut wanted = TRUTH.events.iter();
    TRUTH.site.hkctl(&["log", "--format", "json"]).for_each_line(|found| {
        assert_eq!(Some(found), wanted.next().map(line).as_deref().map(str::trim_end));
    });
    assert!(wanted.next().is_none());
}

#[test]
fn a_rare_thing_is_found_in_a_small_part_of_the_log() {
    let hash = hex::encode(simulated::INTRUDER_HASH);
    for words in [
        ["--path", simulated::INTRUDER_PATH],
        ["--path", "/var/tmp"],
        ["--path", "/**/shadow"],
        ["--exe", simulated::INTRUDER_PROGRAM],
        ["--exe", "updater"],
        ["--comm", "updater"],
        ["--sha256", &hash],
        ["--sha256", &hash[..16]],
        ["--address", simulated::INTRUDER_ADDRESS],
        ["--where", "path = /etc/shadow"],
    ] {
        let share = check(&words);
        assert!(share < 0.3, "{words:?} read {share} of the log");
        // Without the index, the blocks that lack the name's bytes are still not decoded.
        let share = check_with(&words, false);
        assert!(share < 0.3 || !matches!(words[1], simulated::INTRUDER_PATH), "{words:?}: {share}");
    }
}

/// The index matters most where an event's records lie far apart.
#[test]
fn a_search_for_what_any_record_has_misses_nothing() {
    let is_far = |event: &&Event| {
        matches!(event.name, Name::Connect | Name::Dns)
            || event.op.is_some()
            || event.field(Field::Line).is_some()
            || event.field(Field::RemoteName).is_some()
            || event.syscall() == Some("nanosleep")
    };
    let far = Vec::from_iter(TRUTH.events.iter().filter(is_far));
    let some =
        far.iter().copied().step_by(far.len() / 12).chain(TRUTH.events.iter().step_by(50_021));
    let mut spared = 0;
    for event in some {
        let text = |field| Some(must(String::from_utf8(event.get(field)?.to_bytes().into())));
        let pid = event.pid().filter(|pid| !(800..=1000).contains(pid)).map(|pid| pid.to_string());
        let end = event
            .socket
            .as_ref()
            .and_then(|it| if event.name == Name::Dns { it.local } else { it.remote });
        let end = end.map(|end| end.to_string());
        for (flag, value) in [("--path", text(Field::Path)), ("--address", end), ("--pid", pid)] {
            spared += value.map_or(0, |value| usize::from(check(&[flag, &value]) < 0.5));
        }
    }
    assert!(spared >= 5, "the index helped {spared} searches");
    for daemon in 300..312 {
        check(&["--pid", &daemon.to_string()]);
    }
}

#[test]
fn filters_with_no_index_miss_nothing_either() {
    check(&["--kind", "app"]);
    check(&["--kind", "net", "--boot", "2"]);
    check(&["--text", "api1.example"]);
    check(&["--result", "failure", "--user", "ci"]);
}

#[test]
fn a_time_range_reads_little_more_than_itself() {
    let start = Boot::default().start;
    for (second, buffer_bytes) in [(0, 16 << 20), (2, 500_000), (4, 2 << 20), (6, 0), (61, 2 << 20)]
    {
        let time = format!("@{}", start + second);
        let filter = filter(&["--since", &time, "--until", &time]);
        let times = filter.times();
        let keep = Arc::new(move |event: &mut Event| times.contains(&event.time));
        let (mut found, share) = scan(Scope { buffer_bytes, ..Scope::of(&filter, keep) });
        assert!(share < 0.2, "second {second} read {share} of the log");
        // What was resolved or half written before the range is not known.
        let mut wanted =
            Vec::from_iter(TRUTH.events.iter().filter(|it| filter.matches_alone(it)).cloned());
        for event in found.iter_mut().chain(&mut wanted) {
            event.remove(Field::RemoteName);
            event.remove(Field::Line);
        }
        assert!(wanted.iter().filter(|event| event.kind == Kind::Syscall).count() > 10_000);
        assert_same(&time, &found, wanted.iter());
    }
}
