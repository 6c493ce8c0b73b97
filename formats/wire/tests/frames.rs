//! Seeded properties of the parsers of frames.

use hk_store::{Denied, Stream};
use hk_wire::link::FromRecorder;
use hk_wire::{Error, MAX_REPLY_BYTES, MAX_REQUEST_BYTES, Reply, Request, VERSION};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

fn request() -> impl Strategy<Value = Request> {
    prop_oneof![
        Just(Request::Report),
        Just(Request::Sync),
        (select(Stream::ALL), any::<u64>(), any::<u32>())
            .prop_map(|(stream, offset, len)| Request::Read { stream, offset, len }),
        any::<(u64, u64)>().prop_map(|(from, until)| Request::Skim { from, until }),
        vec(any::<u8>(), 0..99).prop_map(Request::Order),
    ]
}

fn reply() -> impl Strategy<Value = Reply> {
    prop_oneof![
        vec(any::<u8>(), 0..99).prop_map(Reply::Done),
        select(Denied::ALL).prop_map(Reply::Denied),
        any::<String>().prop_map(Reply::Refused),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_request_is_read_only_when_whole_and_alone(request in request()) {
        let frame = request.to_frame();
        for len in 0..frame.len() {
            prop_assert_eq!(Request::from_frame(&frame[..len]), Ok(None));
        }
        prop_assert_eq!(Request::from_frame(&frame.repeat(2)), Err(Error::OutOfTurn));
        prop_assert_eq!(Request::from_frame(&frame), Ok(Some(request)));
    }

    #[test]
    fn a_reply_reads_back(reply in reply()) {
        prop_assert_eq!(Reply::from_frame(&reply.to_frame()), Ok(Some(reply)));
    }

    #[test]
    fn whatever_parses_has_one_encoding(code in 0..8u8, body in vec(0..3u8, 0..18)) {
        let mut frame = [&[VERSION, code, body.len() as u8, 0, 0, 0], &body[..]].concat();
        if let Ok(request) = Request::from_frame(&frame) {
            prop_assert_eq!(&request.unwrap().to_frame(), &frame);
        }
        frame[1] |= 0x80;
        if let Ok(reply) = Reply::from_frame(&frame) {
            prop_assert_eq!(reply.unwrap().to_frame(), frame);
        }
    }
}

#[test]
fn a_frame_is_refused_by_its_header_alone() {
    let (header, len) = ([VERSION, 1, 0, 0, 0, 1], 1 << 24);
    assert_eq!(Request::from_frame(&header), Err(Error::TooLong { len, limit: MAX_REQUEST_BYTES }));
    assert_eq!(Reply::from_frame(&header), Err(Error::TooLong { len, limit: MAX_REPLY_BYTES }));
    assert_eq!(Request::from_frame(b"G"), Err(Error::Version(b'G')));
}

#[test]
fn the_end_of_a_boot_has_no_body() {
    let mut frame = FromRecorder::Ended.to_frame();
    assert_eq!(FromRecorder::take(&mut &frame[..]), Ok(Some(FromRecorder::Ended)));
    frame[2] = 1;
    frame.push(0);
    assert!(FromRecorder::take(&mut &frame[..]).is_err());
}
