//! The external recorder's protocol: both sides' messages, a host's seals on their way into its
//! staging ring, and tokens.

use std::cell::RefCell;

use hitchhiker_recorder::{Boot, Journal, Ring};
use hk_abi::linux::Space;
use hk_abi::seal::{Method, Origin, SealHeader, Seals};
use hk_store::commit;
use hk_store::keys::{Random, Secret};
use hk_wire::link::{
    BatchHeader, End, FromHost, FromRecorder, Hello, Progress, Terms, Token, Welcome,
};
use zerocopy::IntoBytes;

use crate::Seeds;

const WAIT_NANOS: u64 = 1_000_000_000;

thread_local! {
    /// One ring serves all inputs, so that its limit on lines in the system's log holds. Nothing
    /// here asks for an acknowledgement, so the journal is never written.
    static RING: RefCell<Ring> =
        Ring::new("host".into(), Boot::default(), Journal::new(Default::default())).into();
}

pub fn check(bytes: &[u8]) {
    if let Some(token) = str::from_utf8(bytes).ok().and_then(Token::from_text) {
        assert_eq!(
            token.to_text(),
            String::from_utf8_lossy(bytes).replace(char::is_whitespace, "")
        );
    }
    let mut rest = bytes;
    if let Ok(Some(message)) = FromRecorder::take(&mut rest) {
        assert_eq!([&message.to_frame(), rest].concat(), bytes);
    }
    RING.with_borrow_mut(|ring| {
        ring.boot = Boot::default();
        ring.load(0, commit::Progress::default());
        // An error ends the link, and what came before it stays.
        _ = receive(ring, bytes);
        check_ring(ring);
    });
}

fn receive(ring: &mut Ring, mut bytes: &[u8]) -> anyhow::Result<()> {
    loop {
        let before = bytes;
        let Some(message) = FromHost::take(&mut bytes)? else { return Ok(()) };
        assert_eq!([&message.to_frame(), bytes].concat(), before);
        match message {
            FromHost::Batch(pulse, run) => {
                ring.receive(pulse, run, Some(WAIT_NANOS))?;
                ring.check_clock();
            }
            FromHost::End(end) => ring.expect(end.last.saturating_add(1))?,
            _ => {}
        }
    }
}

fn check_ring(ring: &mut Ring) {
    let (mut seals, mut last) = (Seals::new(&ring.bytes), SealHeader::default());
    for seal in seals.by_ref() {
        let header = seal.header;
        assert!(header.sequence == last.sequence + 1 && header.generation >= last.generation);
        assert!(header.opened <= header.sealed);
        let from_host = [Method::Sent as u8, Method::Spooled as u8].contains(&header.method);
        assert_eq!(header.origin == Origin::Linux as u8, from_host);
        last = header;
    }
    assert!(seals.rest().is_empty());
    // After a crash the host goes on with exactly the seal that the store lacks.
    assert_eq!(ring.boot.sent_by(last.sequence), ring.received);
}

pub fn seeds() -> Seeds {
    let recorder = Random::new(&Secret::new([1; 32]), &[]).key().public();
    let token = Token { recorder, host: [2; 8], secret: Secret::new([3; 32]) };
    let seal = |sequence| {
        let header =
            SealHeader { len: 8, method: Method::Sent as u8, sequence, ..Default::default() };
        [header.as_bytes(), b"a record"].concat()
    };
    let (pulse, first, later) = (BatchHeader::default(), [seal(1), seal(2)].concat(), seal(9));
    let from_host = [
        FromHost::Enrol(token.clone()),
        FromHost::Hello(Hello {
            host: [2; 8],
            boot: [4; 16],
            is_past: false,
            now: 5,
            sent: 0,
            settings: [6; 32],
        }),
        FromHost::Batch(pulse, &first),
        FromHost::Batch(pulse, &later),
        FromHost::Leaving,
        FromHost::End(End { last: 11, is_clean: true }),
    ];
    let terms = Terms { name: "web".into(), settings: "".into(), wait_nanos: 1, spool_bytes: 2 };
    let progress =
        Progress { acknowledged: 2, durable: 1, space: Space::Enough, left: 3, capacity: 4 };
    let from_recorder = [
        FromRecorder::Welcome(Welcome { terms, received: 0 }),
        FromRecorder::Progress(progress),
        FromRecorder::Direct(vec![1; 8]),
        FromRecorder::Ended,
        FromRecorder::Refused("full".into()),
    ];
    let others = [from_host.iter().flat_map(FromHost::to_frame).collect(), token.to_text().into()];
    from_recorder.iter().map(FromRecorder::to_frame).chain(others).collect()
}
