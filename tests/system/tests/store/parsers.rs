//! Whatever bytes a parser gets, it returns; and what it accepts, it would have written.

use hk_store::checkpoint::Checkpoint;
use hk_store::commit::{Commit, SLOT_BYTES, State};
use hk_store::entry::{self, Entry};
use hk_store::layout::{BLOCK, SLOTS, Superblock};
use hk_store::ledger::{Body, Record};
use hk_store::order::{Action, Order};
use hk_store::segment::{HEADER_BYTES, Header, MAX_BODY_BYTES};
use hk_store::{Codec, Stream};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use crate::rig::{commit, entries, layout, stream};
use crate::tampering::HOST;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(4),
        failure_persistence: None,
        ..Default::default()
    }
}

#[derive(Debug)]
struct Damage(Vec<(Index, u8)>, Option<Index>);

fn damage() -> impl Strategy<Value = Damage> {
    let changes =
        prop::collection::vec((any::<Index>(), prop_oneof![Just(0xFF), any::<u8>()]), 0..4);
    (changes, prop::option::weighted(0.2, any::<Index>()))
        .prop_map(|(changes, cut)| Damage(changes, cut))
}

impl Damage {
    fn to(&self, bytes: &[u8]) -> Vec<u8> {
        let mut bytes = bytes.to_vec();
        self.0.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
        bytes.truncate(self.1.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        bytes
    }

    fn round_trips<T: Codec>(&self, value: &T) -> bool {
        let bytes = self.to(&value.encode());
        T::decode(&bytes).map_or(bytes != value.encode(), |parsed| parsed.encode() == bytes)
    }
}

proptest! {
    #![proptest_config(config(200))]

    #[test]
    fn structures_have_one_encoding(damage in damage()) {
        let ledger = stream(&HOST.platter, Stream::Ledger);
        let mut rest = &ledger[..];
        for _ in 0..2 {
            prop_assert!(damage.round_trips::<Body>(&Record::take(&mut rest).unwrap().body));
        }
        prop_assert!(damage.round_trips::<State>(&commit(&HOST.platter).state));
        let key = HOST.office.admin.identity().unwrap();
        prop_assert!(damage.round_trips(&Order::sign([0; 32], 1, 2, Action::RevokeKey("gone".into()), key)));
    }

    #[test]
    fn checksums_pass_only_what_was_written(damage in damage()) {
        let (block, layout) = (HOST.platter.read(0, 130), layout(&HOST.platter));
        prop_assert!(Superblock::parse(&damage.to(&block)).ok().is_none_or(|parsed| parsed == layout));
        let slot = HOST.platter.read(SLOTS[0] * BLOCK, SLOT_BYTES);
        let state = |slot: &[u8]| Commit::parse(slot, &layout).ok().map(|commit| commit.state.encode());
        prop_assert!([None, state(&slot)].contains(&state(&damage.to(&slot))));
        let header = Header::parse(&damage.to(&HOST.bytes[..HEADER_BYTES]));
        prop_assert!(header.ok().is_none_or(|header| header == HOST.headers[0]));
    }

    #[test]
    fn a_header_with_a_good_check_is_still_bounded(damage in damage()) {
        if let Ok(header) = Header::decode(&damage.to(&HOST.headers[0].encode())) {
            let (bytes, mut heads) = (header.to_bytes(), Vec::new());
            let next = entry::skim(&bytes, 0, &mut heads);
            prop_assert!(next <= (HEADER_BYTES + MAX_BODY_BYTES) as u64 && heads.is_empty() == (next == 0));
        }
    }

    #[test]
    fn a_note_gives_back_its_checkpoint(damage in damage()) {
        let Some(Entry::Checkpoint(checkpoint)) = entries(&HOST.bytes).pop() else { unreachable!() };
        let note = checkpoint.to_note(&[3; 32], &HOST.office.root).unwrap();
        let damaged = String::from_utf8_lossy(&damage.to(note.as_bytes())).into_owned();
        let parsed = Checkpoint::from_note(&damaged);
        prop_assert!(damaged != note || parsed == Ok(([3; 32], checkpoint)));
    }
}

proptest! {
    #![proptest_config(config(60))]

    #[test]
    fn a_damaged_log_never_passes_and_gives_no_false_seal(damage in damage()) {
        let bytes = damage.to(&HOST.bytes);
        let platter = HOST.with(Stream::Entries, &bytes);
        prop_assert_eq!(HOST.office.verify(&platter).unwrap().faults.is_empty(), bytes == HOST.bytes);
        let seals = HOST.office.read(&platter).seals;
        prop_assert!(seals.is_sorted_by(|left, right| left < right) && seals.iter().all(|&seal| seal < 8));
    }
}
