//! Streams of records: whole, cut short, half written and hostile.

use hk_abi::linux::END_ZEROS;
use hk_record::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const GETPID: Call = Call { number: 172, arm32: false };

fn config() -> ProptestConfig {
    ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn encode(bodies: &[Body<'_>]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    for (index, &body) in (0..).zip(bodies) {
        encoder.push(1000 + index * index, body);
    }
    encoder.take()
}

fn parse(mut bytes: &[u8]) -> (Vec<Record<'_>>, Option<Error>) {
    let (mut parser, mut records) = (Parser::default(), Vec::new());
    loop {
        match parser.parse(&mut bytes) {
            Ok(Some(record)) => records.push(record),
            end => return (records, end.err()),
        }
    }
}

fn bodies(bytes: &[u8]) -> Vec<Body<'_>> {
    let (records, error) = parse(bytes);
    assert_eq!(error, None);
    records.iter().map(|record| record.body).collect()
}

/// One of each record that holds no pieces.
fn samples() -> Vec<Body<'static>> {
    let [v4, v6] = ["10.0.0.1:53", "[::1]:80"].map(|text| Address::Inet(text.parse().unwrap()));
    let call = Call { number: 322, arm32: true };
    let text = Text { pieces: b""[..].into(), flags: text_flags::OMITTED };
    vec![
        Body::Start,
        Body::Thread(Thread {
            tid: 8,
            pid: 7,
            ppid: 1,
            started: u64::MAX,
            euid: 1000,
            auid: UNSET,
            exe_flags: file_flags::DELETED,
            comm: b"sh",
            user: b"alice",
            exe: b"/bin/\xff",
            cwd: b"/home",
            ..Default::default()
        }),
        Body::File(File { slot: 255, mode: 0o100644, inode: 9, path: b"/a", ..Default::default() }),
        Body::Socket(Socket { family: 10, local: v6, remote: v4, ..Default::default() }),
        Body::Enter { call, args: [u64::MAX, 1 << 63, 0, 3, 0, 5], file: Some(0) },
        Body::Name { arg: 1, base: Some(255), name: b"b" },
        Body::Descriptor { arg: 2, file: 3 },
        Body::Address(Address::Unix(b"\0abstract\0")),
        Body::Address(Address::Other { family: 16, bytes: &[0; 10] }),
        Body::Target { pid: 5, tid: 6 },
        Body::Module { name: b"nvme" },
        Body::Code(Code {
            role: CodeRole::Module,
            file: None,
            fresh: true,
            sha256: Some(&[7; 32]),
        }),
        Body::Excluded,
        Body::Exit { call, ret: i64::MIN, file: None },
        Body::Switch { tid: 9 },
        Body::Renumbered { old_tid: 10 },
        Body::Query { call: GETPID, args: [0; 6], file: None, ret: 0 },
        Body::Submit { request: 1, opcode: 18, file: Some(1) },
        Body::SubmitName { request: 1, index: 0, base: None, name: b"/c" },
        Body::Complete { request: 1, result: -2, more: false },
        Body::Net(Net {
            event: NetEvent::Close,
            socket: 0,
            address: Address::None,
            result: 0,
            sent: 1,
            received: 2,
        }),
        Body::Question { socket: 0, server: v4, record_type: 28, name: b"example.org" },
        Body::Dns { socket: 0, server: v6, is_stream: true, is_received: true, data: text },
        Body::Reached { arg: ADDRESS_ARG, file: 255, name: b"socket" },
        Body::Created,
        Body::Structure { kind: Structure::Limit, bytes: &[0; 16] },
        Body::MountOption { key: b"size", value: b"7m" },
        Body::Variable(text),
        Body::KernelExec { name: b"/sbin/modprobe" },
        Body::Mapping { file: 1, offset: 4096, len: 1 << 40, sha256: Some(&[8; 32]) },
        Body::Lookup { request: 1, index: 1, lookup: u32::MAX },
        Body::OfLookup { lookup: 2 },
        Body::Attempt { event: NetEvent::Connect, socket: 0, address: v4 },
        Body::Outcome { socket: 0, result: -111 },
        Body::File(File { flags: file_flags::MORE, origin: b"/srv/a", ..Default::default() }),
        Body::Thread(Thread {
            exe_flags: file_flags::MORE,
            container: b"name=web\0",
            ..Default::default()
        }),
        Body::Auth { message_type: 1112, text: b"op=login" },
        Body::System { event: SystemEvent::ClockStep, value: -5, text: b"" },
        Body::Gap { cause: GapCause::DiskFull, lost: 3 },
        Body::Edge(Edge {
            jump: Jump::Return,
            place: Place::Library,
            file: Some(2),
            from: 4,
            to: 8,
        }),
        Body::InLibrary { file: 2 },
        Body::Granularity {
            granularity: Granularity::Branches,
            cause: TraceTurn::Calm,
            pid: 7,
            count: 9,
        },
        Body::Trace { turn: TraceTurn::Volume, pid: 7, count: 100 },
        Body::Denied { call, args: [4; 6], file: Some(0), by: Denier::Seccomp, answer: Some(-1) },
        Body::Denied { call, args: [4; 6], file: None, by: Denier::Ptrace, answer: None },
        Body::Ended { status: 0 },
        Body::Thread(Thread { auid: 1000, login_user: b"alice", ..Default::default() }),
    ]
}

#[test]
fn every_record_comes_back_with_its_time_and_thread() {
    let bytes = encode(&samples());
    assert_eq!(bodies(&bytes), samples());
    let (records, _) = parse(&bytes);
    let who_and_when = |index: usize| (records[index].tid, records[index].mono);
    assert_eq!([0, 1, 13, 14].map(who_and_when), [(0, 1000), (8, 1001), (8, 1169), (9, 1196)]);
}

#[test]
fn no_record_is_longer_than_its_body_says() {
    let (call, long) = (Call { number: UNSET, arm32: false }, vec![1; MAX_MESSAGE_BYTES]);
    let query = Body::Query { call, args: [1 << 63; 6], file: Some(1), ret: i64::MIN };
    let message = Body::Message { file: 0, text: Text { pieces: long[..].into(), flags: 0 } };
    for body in [&samples()[1..], &[query, message]].concat() {
        let len = Encoder::default().push(u64::MAX - 1, body).take().len();
        assert!(len <= body.most_bytes(), "{body:?}");
    }
    assert!(query.most_bytes() <= MAX_CALL_BYTES);
}

#[test]
fn the_bytes_are_as_documented() {
    let query = Body::Query { call: GETPID, args: [0; 6], file: None, ret: 300 };
    let call = Call { number: 57, arm32: false };
    let close = |descriptor, slot| Body::Enter {
        call,
        args: [descriptor, 0, 0, 0, 0, 0],
        file: Some(slot),
    };
    let exit = Body::Exit { call, ret: 0, file: None };
    let written = [
        (1000, Body::Start),
        (1001, query),
        (1002, close(3, 9)),
        (1002, exit),
        (1004, close(4, 10)),
        (1005, exit),
    ];
    let mut encoder = Encoder::default();
    written.iter().for_each(|&(mono, body)| _ = encoder.push(mono, body));
    let bytes = encoder.take();
    let start = [1, 2, 0x80, 0x80, 0x80, 0x80, 0x10, 0xe8, 0x07, 1];
    let calls: [&[u8]; 5] = [
        &[8, 0xac, 0, 0xd8, 4, 2],
        &[0x46, 57, 9, 1, 6, 2],
        &[63, 1],
        &[0x46, 57, 1, 1, 2, 3],
        &[7, 57, 0, 2],
    ];
    assert_eq!(bytes, [&start[..], &calls.concat()].concat());
    assert_eq!(Vec::from_iter(parse(&bytes).0.iter().map(|it| (it.mono, it.body))), written);
}

#[test]
fn a_short_exit_needs_its_call_in_the_same_seal() {
    let enter = Body::Enter { call: GETPID, args: [0; 6], file: None };
    let bytes = [encode(&[Body::Start, enter, Body::Start]), vec![63, 1]].concat();
    assert_eq!(parse(&bytes).1, Some(Error::Malformed));
}

#[test]
fn a_record_that_is_cut_is_read_once_the_rest_has_come() {
    let bytes = encode(&samples());
    for len in 0..bytes.len() {
        let (mut parser, mut front, mut read) = (Parser::default(), &bytes[..len], Vec::new());
        loop {
            match parser.parse(&mut front) {
                Ok(Some(record)) => read.push(record),
                Ok(None) | Err(Error::Cut) => break,
                Err(error) => panic!("{error} at {len}"),
            }
        }
        let mut rest = &bytes[len - front.len()..];
        read.extend(std::iter::from_fn(|| parser.parse(&mut rest).unwrap()));
        assert_eq!(read, parse(&bytes).0);
    }
}

#[test]
fn a_record_without_its_tag_is_not_there() {
    let committed = encode(&samples()[..2]).len();
    let mut bytes = encode(&samples()[..3]);
    bytes[committed] = 0;
    assert_eq!(bodies(&bytes), samples()[..2]);
}

#[test]
fn a_stream_needs_a_start_of_a_known_version() {
    assert_eq!(parse(&encode(&samples()[1..])).1, Some(Error::NotStarted));
    let mut bytes = encode(&samples());
    bytes[1] = VERSION + 1;
    assert_eq!(parse(&bytes).1, Some(Error::UnknownVersion(VERSION + 1)));
}

#[test]
fn a_stream_of_version_1_still_reads() {
    let bytes = [1, 1, 0x80, 0x80, 0x80, 0x80, 0x10, 0xe8, 7, 1, 8, 0xac, 1, 0, 0xd8, 4, 2];
    let getpid = Body::Query { call: GETPID, args: [0; 6], file: None, ret: 300 };
    assert_eq!(bodies(&bytes), [Body::Start, getpid]);

    // Its slots are no differences, and calls 1 and 129 forget each other's arguments.
    let calls = [0x46, 1, 5, 1, 2, 1, 0x46, 0x81, 1, 5, 0, 1, 0x46, 1, 6, 0, 1];
    let enter = |(number, first, slot)| Body::Enter {
        call: Call { number, arm32: false },
        args: [first, 0, 0, 0, 0, 0],
        file: Some(slot),
    };
    assert_eq!(
        bodies(&[&bytes[..], &calls].concat())[2..],
        [(1, 1, 5), (129, 0, 5), (1, 0, 6)].map(enter)
    );
}

#[test]
fn a_seal_decodes_without_the_one_before() {
    let enter = Body::Enter { call: GETPID, args: [9; 6], file: None };
    let mut encoder = Encoder::default();
    encoder.push(5, Body::Start).push(6, enter).take();
    let second = encoder.push(7, Body::Start).push(8, enter).take();
    assert_eq!(bodies(&second), [Body::Start, enter]);
}

#[test]
fn a_text_of_zeros_never_looks_like_the_end_of_the_stream() {
    let zeros = vec![0; MAX_MESSAGE_BYTES];
    let text = Text { pieces: zeros.as_slice().into(), flags: text_flags::TRUNCATED };
    let bytes = encode(&[Body::Start, Body::Message { file: 0, text }]);
    assert!(bytes.split(|&byte| byte != 0).all(|run| run.len() < END_ZEROS));
    let [_, Body::Message { text: read, .. }] = bodies(&bytes)[..] else { panic!("no message") };
    assert_eq!(Vec::from_iter(read.pieces).concat(), zeros);
    assert_eq!(read.flags, text.flags);
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn arguments_survive_calls_that_share_a_slot(
        calls in prop::collection::vec((0..3u32, any::<bool>(), [0..3u64, 0..3u64], any::<u64>()), 0..40),
    ) {
        let enter = |&(step, arm32, [a, b], c): &(u32, bool, [u64; 2], u64)| {
            let call = Call { number: step * HISTORY_SLOTS as u32 / 2, arm32 };
            Body::Enter { call, args: [a, 0, b, 0, 0, c], file: None }
        };
        let written = Vec::from_iter([Body::Start].into_iter().chain(calls.iter().map(enter)));
        let bytes = encode(&written);
        prop_assert_eq!(bodies(&bytes), written);
    }

    #[test]
    fn an_exit_comes_back_in_either_form_and_never_ends_in_a_zero(
        numbers in [prop::sample::select(&[0, 254, 255, 256, UNSET]), prop::sample::select(&[0, 255])],
        ret in prop_oneof![-1..=1i64, Just(i64::MIN), Just(i64::MAX), any::<i64>()],
        file: Option<u8>,
        elapsed in 0..2u64,
    ) {
        let [call, returning] = numbers.map(|number| Call { number, arm32: true });
        let enter = Body::Enter { call, args: [0; 6], file: Some(7) };
        let exit = Body::Exit { call: returning, ret, file };
        let bytes = Encoder::default().push(0, Body::Start).push(1, enter).push(1 + elapsed, exit).take();
        prop_assert_eq!(bodies(&bytes), [Body::Start, enter, exit]);
        prop_assert_ne!(bytes.last(), Some(&0));
    }

    #[test]
    fn damage_spares_the_records_before_it(at: prop::sample::Index, noise: Vec<u8>) {
        let whole = encode(&samples());
        let intact = &whole[..at.index(whole.len())];
        let damaged = [intact, &noise].concat();
        prop_assert!(parse(&damaged).0.starts_with(&parse(intact).0));
    }
}
