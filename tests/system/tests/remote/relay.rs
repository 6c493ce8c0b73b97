//! A Linux that alters, replays, stalls and lies, in front of the real manager.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering;

use hk_abi::locked::WhenFull;
use hk_store::order::{Action, Order};
use hk_store::{Codec, Denied};
use hk_wire::relay::{Answer, Event, MAX_INBOUND_BYTES, Pages, Question, SLOTS, State};
use hk_wire::tls::{Client, Session};
use hk_wire::{Reply, Request};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::office::{Office, assert_says};
use crate::simulated::{Simulated, blank_pages};

fn opened() -> Event {
    Event::Opened("192.0.2.1:1".parse().unwrap())
}

/// An administrator's connection, whose bytes the test carries.
struct Tapped<'a> {
    host: &'a Simulated,
    slot: usize,
    session: Session,
    /// What it has sent, a flight at a time.
    flights: Vec<Vec<u8>>,
}

impl<'a> Tapped<'a> {
    fn open(office: &Office, host: &'a Simulated, slot: usize) -> Self {
        let admin = office.admin();
        let pinned = vec![admin.find_host(None).unwrap().tls.to_p256().unwrap()];
        let mut flight = Vec::new();
        let client = Client::new(&admin.identity().unwrap().0, pinned, &[0; 32]);
        let (mut session, mut flights) = (client.connect(&mut flight).unwrap(), Vec::new());
        host.exchange(slot, opened());
        while !flight.is_empty() {
            flights.push(flight.clone());
            let answer = host.exchange(slot, Event::Received(std::mem::take(&mut flight)));
            session.receive(&answer.bytes, &mut flight).unwrap();
        }
        Self { host, slot, session, flights }
    }

    fn encrypt(&mut self, plain: &[u8]) -> Vec<u8> {
        let mut flight = Vec::new();
        self.session.send(plain, &mut flight).unwrap();
        self.flights.push(flight.clone());
        flight
    }

    fn say(&mut self, plain: &[u8]) -> Reply {
        let flight = self.encrypt(plain);
        let answer = self.host.exchange(self.slot, Event::Received(flight));
        let plain = self.session.receive(&answer.bytes, &mut Vec::new()).unwrap();
        Reply::from_frame(&plain).unwrap().unwrap()
    }
}

fn order(office: &Office, serial: u64, policy: WhenFull) -> Vec<u8> {
    let admin = office.admin();
    let (host, key) = (admin.find_host(None).unwrap().id(), admin.identity().unwrap());
    Request::Order(Order::sign(host, serial, 0, Action::WhenFull(policy), key).encode()).to_frame()
}

fn policy(office: &Office, host: &Simulated) -> WhenFull {
    office.connect(host).report().unwrap().store.when_full
}

#[test]
fn altered_bytes_get_nothing_done() {
    let (office, web) = Office::with_host("altered");
    let order = order(&office, 0, WhenFull::DropNew);
    // The record's type, its length, its text and its tag.
    for place in [0, 3, 4, 5, 11, 100, order.len() + 5, order.len() + 21] {
        let mut flight = Tapped::open(&office, &web, 9).encrypt(&order);
        flight[place] ^= 1;
        // More follows, in case the length has grown.
        flight.extend([0; 512]);
        assert_eq!(web.exchange(9, Event::Received(flight)).state, State::Closed, "byte {place}");
    }
    assert_eq!(policy(&office, &web), WhenFull::Block);
    assert_eq!(office.events(&web, "admin_refused").len(), 8);

    assert_eq!(Tapped::open(&office, &web, 9).say(&order), Reply::Done(Vec::new()));
    assert_eq!(policy(&office, &web), WhenFull::DropNew);
}

#[test]
fn replayed_bytes_get_nothing_done() {
    let (office, web) = Office::with_host("replayed");
    let first = order(&office, 0, WhenFull::DropNew);
    let mut tapped = Tapped::open(&office, &web, 9);
    for order in [&first, &order(&office, 1, WhenFull::Block)] {
        assert_eq!(tapped.say(order), Reply::Done(Vec::new()));
    }
    let [hello, proof, ordered, _] = tapped.flights.try_into().unwrap();
    let replay = |flight: &Vec<u8>| web.exchange(9, Event::Received(flight.clone())).state;

    assert_eq!(replay(&ordered), State::Closed, "on the same connection");
    web.exchange(9, opened());
    let states = [&hello, &proof, &ordered].map(replay);
    assert_eq!(states, [State::Stranger, State::Closed, State::Closed], "on a new one");
    assert_eq!(Tapped::open(&office, &web, 9).say(&first), Reply::Denied(Denied::Stale));
    assert_eq!(policy(&office, &web), WhenFull::Block);
}

#[test]
fn lies_in_the_relay_pages_harm_no_other_connection() {
    let (office, web) = Office::with_host("lies");
    let mut honest = Tapped::open(&office, &web, SLOTS - 1);
    let words = blank_pages();
    let pages = Pages::new(words);
    let ask = |slot, event, lie: Option<(usize, u64)>| {
        pages.ask(&Question { slot, event });
        lie.inspect(|&(word, value)| words[word].store(value, Ordering::Relaxed));
        web.run_manager(pages);
        pages.answer().expect("every question is answered")
    };
    assert_eq!(ask(0, opened(), None).state, State::Stranger);
    // The version, the slot, the event and the length.
    let past_the_pages = MAX_INBOUND_BYTES as u64 + 1;
    for lie in [(0, 2), (2, SLOTS as u64), (3, 0), (4, 17), (4, past_the_pages), (4, u64::MAX)] {
        assert_eq!(ask(0, opened(), Some(lie)), Answer::CLOSED, "{lie:?}");
    }

    let config =
        Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let noise = proptest::collection::vec(any::<u8>(), 0..200);
    let cases = (0..SLOTS - 1, noise, prop_oneof![0..past_the_pages, any::<u64>()]);
    let property = |(slot, noise, len): (usize, Vec<u8>, u64)| {
        ask(slot, opened(), None);
        let record = [&[22, 3, 1, 0, noise.len() as u8], &noise[..]].concat();
        for lie in [None, Some((4, len))] {
            prop_assert_ne!(ask(slot, Event::Received(record.clone()), lie).state, State::Admitted);
        }
        Ok(())
    };
    TestRunner::new(config).run(&cases, property).unwrap();
    assert!(matches!(honest.say(&Request::Report.to_frame()), Reply::Done(_)));
}

#[test]
fn an_oversized_request_is_refused_at_its_header() {
    let (office, web) = Office::with_host("oversized");
    let reply = Tapped::open(&office, &web, 9).say(&[hk_wire::VERSION, 5, 0, 0, 0, 0x80]);
    assert!(
        matches!(&reply, Reply::Refused(cause) if cause.contains("past the limit")),
        "{reply:?}"
    );
}

#[test]
fn stalled_connections_stop_neither_recording_nor_an_administrator() {
    let (office, web) = Office::with_host("stalled");
    let admitted = office.connect(&web);
    let stalled = Vec::from_iter((0..2 * SLOTS).map(|_| {
        let mut stream = TcpStream::connect(&web.address).unwrap();
        stream.write_all(&[22, 3, 1, 1]).unwrap();
        stream
    }));
    web.mark(0..3);
    assert_eq!(office.markers(&web), [0, 1, 2]);
    assert!(admitted.report().is_ok());
    drop(stalled);
}

#[test]
fn a_flood_of_refusals_is_counted() {
    let (office, web) = Office::with_host("flood");
    for _ in 0..100 {
        web.exchange(9, opened());
        web.exchange(9, Event::Closed);
    }
    web.pass_seconds(60);
    assert_eq!(office.events(&web, "admin_refused").len(), 16);
    assert_eq!(office.events(&web, "admin_unrecorded")[0]["count"], 84);
}

#[test]
fn a_relay_that_never_answers_is_an_unhealthy_host() {
    let (office, _web) = Office::with_host("mute");
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = mute.local_addr().unwrap().to_string();
    let ran = office.hkctl(&["status", "--host", &address, "--timeout", "200ms"]).exits(3);
    assert_says(&ran, "cannot connect");
}
