//! What crosses the network, and what the administrator's side notes of it.

use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::{fs, thread};

use hk_evidence::time;

use crate::office::{Office, assert_says, wait_until};
use crate::simulated::{Simulated, noise};

/// A way to the host that breaks for good after so many of its bytes.
fn fraying_link(host: &Simulated, bytes: u64) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let host = TcpStream::connect(&host.address).unwrap();
    thread::spawn(move || {
        let (client, _) = listener.accept().unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &host));
            _ = io::copy(&mut (&host).take(bytes), &mut &client);
            _ = client.shutdown(Shutdown::Both);
        });
        drop(host);
        listener.incoming().for_each(drop);
    });
    address
}

/// How many bytes of entries the command's connection was given, by the host's own log.
fn bytes_read_by(office: &Office, host: &Simulated, name: &'static str, words: &[&str]) -> i64 {
    let colleague = office.colleague(name);
    office.on(host, &["key", "add", name, &format!("{name}/identity.pub"), "--history"]).ok();
    colleague.on(host, words).ok();
    let mut end = None;
    wait_until("the read is recorded", || {
        end = office.events(host, "admin_read_end").into_iter().find(|read| read["key"] == name);
        end.is_some()
    });
    end.unwrap().number("bytes")
}

#[test]
fn a_broken_fetch_keeps_what_it_verified_and_goes_on_from_there() {
    let (office, web) = Office::with_host("broken-fetch");
    let count = web.fill(0);
    let held = office.status(&web, 3).number("used_bytes");
    let link = fraying_link(&web, held as u64 * 2 / 3);
    office.hkctl(&["fetch", "--archive", "logs", "--host", &link]).exits(2);
    assert_says(&office.hkctl(&["verify", "--archive", "logs"]).exits(0), "OK");
    assert!((1..count).contains(&(office.archived_markers("web").len() as i64)));

    let rest = bytes_read_by(&office, &web, "bob", &["fetch", "--archive", "logs"]);
    assert!(rest < held * 3 / 4, "{rest} of {held}");
    assert_eq!(office.archived_markers("web"), Vec::from_iter(0..count));
}

#[test]
fn a_filter_leaves_other_segments_on_the_host() {
    let (office, web) = Office::with_host("filtered");
    for _ in 0..30 {
        web.board(|board| board.next.generation += 1);
        web.application_line(&noise(4000));
    }
    web.mark(0..1);
    let held = office.status(&web, 0).number("used_bytes");
    assert!(bytes_read_by(&office, &web, "all", &["log", "--kind", "app"]) > held / 2);
    for (name, filter) in
        [("kind", ["--kind", "net"]), ("pid", ["--pid", "77"]), ("time", ["--since", "2200-01-01"])]
    {
        let read = bytes_read_by(&office, &web, name, &[&["log"][..], &filter].concat());
        assert!(read < held / 5, "by {name}: {read} of {held}");
    }
}

#[test]
fn each_fetch_leaves_a_receipt_with_the_administrators_clock() {
    let (office, web) = Office::with_host("receipts");
    web.board(|board| board.next.wall_offset = 1);
    web.mark(0..3);
    let before = time::text(time::now());
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    let after = time::text(time::now());

    office.hkctl(&["verify", "--archive", "logs", "--save-checkpoint", "newest"]).ok();
    let [receipts, note] =
        ["logs/web/receipts", "newest"].map(|name| fs::read_to_string(office.path(name)).unwrap());
    let [clock, size, _root] = Vec::from_iter(receipts.split_whitespace()).try_into().unwrap();
    assert!((&before[..19]..=&after[..19]).contains(&&clock[..19]), "{receipts}");
    assert_eq!(Some(size), note.lines().nth(1));
}

#[test]
fn a_clock_that_is_set_back_expires_nothing_early() {
    const YEAR: i64 = 365 * 86_400 * 1_000_000_000;
    let (office, web) = Office::with_host("set-back");
    // The simulated clock runs faster than ours.
    web.board(|board| board.next.wall_offset -= YEAR / 365);
    web.mark(0..2);
    web.board(|board| board.next.wall_offset -= 2 * YEAR);
    web.mark(2..8);
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    let expire = |age| office.hkctl(&["expire", "--archive", "logs", "--yes", "--older-than", age]);
    expire("400d").ok();
    assert_eq!(office.archived_markers("web").len(), 8);
    expire("0s").ok();
    assert!(!office.archived_markers("web").contains(&4));
}

#[test]
fn a_prune_of_what_this_archive_never_got_is_a_problem_until_it_is_accepted() {
    let (office, web) = Office::with_host("bypassed");
    let status = || office.hkctl(&["status", "--archive", "logs"]);
    web.mark(0..3);
    office.on(&web, &["fetch", "--archive", "logs"]).ok();
    for markers in [3..9, 9..15] {
        status().ok();
        web.mark(markers);
        office.on(&web, &["fetch", "--archive", "elsewhere"]).ok();
        office.on(&web, &["prune", "--archive", "elsewhere"]).ok();
        assert_says(&office.on(&web, &["fetch", "--archive", "logs"]).exits(0), "never got");
        assert_says(&status().exits(3), "never got");
        office.hkctl(&["verify", "--archive", "logs"]).ok();
        office.on(&web, &["status", "--accept"]).ok();
    }
}
