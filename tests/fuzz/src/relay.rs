//! The small formats between Linux, the monitor and the daemon: the relay pages, a directive, a note.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hk_abi::directive;
use hk_abi::note::{self, Note, Value};
use hk_abi::seal::Kind;
use hk_detect::attest::{Tracing, trace_order};
use hk_wire::relay::*;
use zerocopy::IntoBytes;

use crate::Seeds;

/// The words at the start of the relay pages that say what is in the others.
const CONTROL_WORDS: usize = 10;

thread_local! {
    static PAGES: Box<[AtomicU64; WORDS]> = Box::new([const { AtomicU64::new(0) }; WORDS]);
}

pub fn check(bytes: &[u8]) {
    if let Some(control) = bytes.as_chunks().0.first_chunk::<CONTROL_WORDS>() {
        PAGES.with(|words| {
            words
                .iter()
                .zip(control)
                .for_each(|(to, &word)| to.store(u64::from_le_bytes(word), Relaxed));
            relay(Pages::new(words));
        });
    }
    if let Some((head, _)) = directive::terms(bytes) {
        let mut aligned = vec![0u64; bytes.len().div_ceil(8)];
        aligned.as_mut_bytes()[..bytes.len()].copy_from_slice(bytes);
        let (_, programs) = directive::rules(aligned.as_bytes()).unwrap();
        assert!(programs.len() == usize::from(head.program_count));
        assert!(programs.len() <= directive::MAX_PROGRAMS);
    }
    if let Some(parsed) = Note::parse(bytes) {
        assert!(bytes.starts_with(&encode(
            parsed.kind,
            parsed.event,
            &Vec::from_iter(parsed.clone())
        )));
    }
}

fn relay(pages: Pages<'_>) {
    assert!(pages.answer().is_none_or(|answer| answer.bytes.len() <= MAX_OUTBOUND_BYTES));
    assert!(pages.directive(&mut 0).is_none_or(|bytes| bytes.len() <= MAX_DIRECTIVE_BYTES));
    let mut asked = None;
    pages.serve(|question| {
        asked = question;
        Answer::CLOSED
    });
    let Some(question) = asked else { return };
    assert!(question.slot < SLOTS);
    assert!(!matches!(&question.event, Event::Received(bytes) if bytes.len() > MAX_INBOUND_BYTES));
    pages.ask(&question);
    pages.serve(|again| {
        assert_eq!(again, Some(question));
        Answer::CLOSED
    });
    assert_eq!(pages.answer(), Some(Answer::CLOSED));
}

fn encode(kind: Kind, event: &str, fields: &[note::Field<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    note::encode(kind, event, fields, |piece| bytes.extend_from_slice(piece));
    bytes
}

pub fn seeds() -> Seeds {
    let events = [Event::Opened(([192, 0, 2, 1], 80).into()), Event::Received(vec![1; 99])];
    let control = events.map(|event| {
        PAGES.with(|words| {
            Pages::new(words).ask(&Question { slot: 1, event });
            words[..CONTROL_WORDS]
                .iter()
                .flat_map(|word| word.load(Relaxed).to_le_bytes())
                .collect()
        })
    });
    let fields = [("a", Value::Number(1)), ("b", Value::Text("c")), ("d", Value::Bytes(&[2]))];
    let others =
        [trace_order(1, &Tracing::default()).unwrap(), encode(Kind::System, "boot", &fields)];
    control.into_iter().chain(others).collect()
}
