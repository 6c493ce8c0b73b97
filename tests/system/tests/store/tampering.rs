//! Changes to a disk by someone who has all that is on it.

use std::sync::LazyLock;

use hk_evidence::{Disk, Fault, Flaw, Log};
use hk_store::Stream;
use hk_store::checkpoint::{Checkpoint, MAX_UNSIGNED};
use hk_store::entry::Entry;
use hk_store::keys::{Envelope, Ratchet, Secret, SecretKey};
use hk_store::layout::BLOCK;
use hk_store::ledger::Record;
use hk_store::segment::Header;
use hk_store::tree::Frontier;

use crate::board::Platter;
use crate::rig::{Office, Rig, SECOND, commit, entries, layout, noise, stream};

const TEXT: &[u8] = b"a logged line";

pub struct Stopped {
    pub office: Office,
    pub platter: Platter,
    /// The same disk, at the end of its first boot.
    pub older: Platter,
    pub bytes: Vec<u8>,
    pub headers: Vec<Header>,
}

/// Two boots of four segments each, all of one size, with one seal in each.
fn stopped(name: &str) -> Stopped {
    let mut rig = Rig::new(name, 256);
    let mut older = Platter::default();
    for number in 0..8 {
        rig.board().seal(&[TEXT, &noise(number, 700)].concat());
        rig.wait(SECOND / 10);
        if number == 3 {
            rig.drain();
            older = rig.platter();
            rig = rig.reboot();
        }
    }
    rig.drain();
    let (platter, bytes) = (rig.platter(), stream(&rig.platter(), Stream::Entries));
    let header = |entry| if let Entry::Segment(header) = entry { Some(header) } else { None };
    let headers = entries(&bytes).into_iter().filter_map(header).collect();
    Stopped { office: rig.office, platter, older, bytes, headers }
}

pub static HOST: LazyLock<Stopped> = LazyLock::new(|| stopped("tampered"));

impl Stopped {
    /// The disk with `bytes` for one of its streams, under a commit that fits them.
    pub fn with(&self, which: Stream, bytes: &[u8]) -> Platter {
        let (mut platter, mut commit) = (self.platter.clone(), commit(&self.platter));
        platter.write(layout(&platter).region(which).first * BLOCK, bytes);
        let len = bytes.len() as u64;
        match which {
            Stream::Ledger => commit.state.ledger_len = len,
            Stream::Entries => (commit.state.end.position, commit.state.signed) = (len, len),
        }
        commit.tails[which as usize] = bytes[(len / BLOCK * BLOCK) as usize..].to_vec();
        let slot = commit.state.to_slot([&commit.tails[0], &commit.tails[1]], commit.erasure);
        layout(&platter).slots().iter().for_each(|block| platter.write(block * BLOCK, &slot));
        platter
    }

    fn segment(&self, index: usize) -> &[u8] {
        &self.bytes[self.headers[index].position as usize..self.headers[index].end() as usize]
    }

    /// The entries with `with` in place of the segments from `first` to `last`.
    fn replace(&self, first: usize, last: usize, with: &[&[u8]]) -> Vec<u8> {
        let (start, end) =
            (self.headers[first].position as usize, self.headers[last].end() as usize);
        [&self.bytes[..start], &with.concat(), &self.bytes[end..]].concat()
    }

    #[track_caller]
    fn fault(&self, which: Stream, bytes: &[u8]) -> Fault {
        match self.office.verify(&self.with(which, bytes)) {
            Ok(report) => report.faults.first().expect("verification fails").clone(),
            Err(error) => error.downcast().unwrap(),
        }
    }

    #[track_caller]
    fn fails(&self, bytes: &[u8], flaws: &[Flaw], place: &str) {
        let fault = self.fault(Stream::Entries, bytes);
        assert!(flaws.contains(&fault.flaw) && fault.detail.contains(place), "{fault}");
    }
}

#[test]
fn the_untouched_log_verifies() {
    let report = HOST.office.verify(&HOST.with(Stream::Entries, &HOST.bytes)).unwrap();
    assert_eq!((report.faults, report.signed, report.unsigned), (vec![], 8, 0));
}

#[test]
fn a_changed_byte_of_an_entry_is_named() {
    // Every byte of a header and of a checkpoint, and some of a body.
    let (header, checkpoint) = (HOST.headers[1], HOST.headers[3].end());
    let body = (header.body_position()..header.end()).step_by(61).chain([header.end() - 1]);
    for position in (header.position..header.body_position()).chain(body) {
        let mut bytes = HOST.bytes.clone();
        bytes[position as usize] ^= 1;
        HOST.fails(&bytes, &[Flaw::Damaged], "segment 1");
    }
    for position in checkpoint..HOST.headers[4].position {
        let mut bytes = HOST.bytes.clone();
        bytes[position as usize] ^= 1;
        HOST.fails(
            &bytes,
            &[Flaw::Damaged, Flaw::Unsigned, Flaw::Reordered],
            &checkpoint.to_string(),
        );
    }
}

#[test]
fn a_changed_byte_of_the_ledger_is_named() {
    let ledger = stream(&HOST.platter, Stream::Ledger);
    for position in (0..ledger.len()).step_by(17).chain([ledger.len() - 1]) {
        let mut bytes = ledger.clone();
        bytes[position] ^= 0x40;
        let fault = HOST.fault(Stream::Ledger, &bytes);
        assert!(fault.detail.contains("the ledger's record at byte"), "{fault}");
    }
}

#[test]
fn one_damaged_segment_leaves_the_others_read_and_verified() {
    for position in [HOST.headers[2].position, HOST.headers[2].end() - 1] {
        let mut bytes = HOST.bytes.clone();
        bytes[position as usize] ^= 1;
        let reading = HOST.office.read(&HOST.with(Stream::Entries, &bytes));
        assert_eq!((reading.seals, reading.unverified), (vec![0, 1, 3, 4, 5, 6, 7], vec![]));
        assert_eq!(reading.faults.len(), 1);
    }
}

#[test]
fn dropped_swapped_replayed_and_spliced_segments_are_named() {
    let segment = |index| HOST.segment(index);
    HOST.fails(&HOST.replace(1, 1, &[]), &[Flaw::Reordered], "segment 2 is there instead");
    HOST.fails(
        &HOST.replace(1, 2, &[segment(2), segment(1)]),
        &[Flaw::Reordered],
        "segments 1 to 2",
    );
    HOST.fails(
        &HOST.replace(6, 6, &[segment(5)]),
        &[Flaw::Reordered],
        "segment 5 is there instead",
    );
    let other = stopped("spliced");
    assert_eq!(other.headers[2].position, HOST.headers[2].position);
    HOST.fails(&HOST.replace(2, 2, &[other.segment(2)]), &[Flaw::Rewritten], "segment 2");
}

#[test]
fn a_log_that_is_cut_short_or_unsigned_fails() {
    HOST.fails(
        &HOST.bytes[..HOST.headers[6].position as usize],
        &[Flaw::CutShort],
        "before segment 6",
    );
    let mut unsigned = HOST.bytes.clone();
    let len = unsigned.len();
    unsigned[len - 64..].fill(0);
    HOST.fails(&unsigned, &[Flaw::Unsigned], "after segment 7");
}

#[test]
fn more_segments_than_a_daemon_leaves_unsigned_fail() {
    let epoch = commit(&HOST.platter).state.epoch;
    let (mut bytes, mut header) = (HOST.bytes.clone(), HOST.headers[7]);
    for count in 1..=MAX_UNSIGNED + 1 {
        let (position, index, previous) = (bytes.len() as u64, header.index + 1, header.leaf());
        header = Header { position, index, previous, epoch, ..header };
        bytes.extend([&header.to_bytes(), &HOST.segment(7)[header.to_bytes().len()..]].concat());
        if count == 1 {
            let report = HOST.office.verify(&HOST.with(Stream::Entries, &bytes)).unwrap();
            assert_eq!((report.faults, report.unsigned), (vec![], 1));
        }
    }
    HOST.fails(&bytes, &[Flaw::Unsigned], "segments 8 to");
}

#[test]
fn the_keys_on_the_disk_sign_nothing_old() {
    let state = commit(&HOST.platter).state;
    let (host, key) =
        (HOST.office.root.fingerprint(), SecretKey::from_secret(&state.epoch_key).unwrap());
    // Segment 5 changes, and all after it is made to fit, with or without the stolen key's epoch.
    for claimed in [None, Some(state.epoch)] {
        let (mut bytes, mut tree, mut last) = (Vec::new(), Frontier::default(), [0; 32]);
        for entry in entries(&HOST.bytes) {
            match entry {
                Entry::Segment(mut header) => {
                    let mut body =
                        HOST.bytes[header.body_position() as usize..header.end() as usize].to_vec();
                    body[0] ^= u8::from(header.index == 5);
                    (header.previous, header.body_hash) = (last, hk_store::sha256(&[&body]));
                    header.epoch = claimed.filter(|_| header.index >= 5).unwrap_or(header.epoch);
                    last = header.leaf();
                    tree.push(last);
                    bytes.extend([header.to_bytes(), body].concat());
                }
                Entry::Checkpoint(old) if old.mark.last == last => bytes.extend(old.to_bytes()),
                Entry::Checkpoint(old) => {
                    let mark = hk_store::tree::Mark { root: tree.root(), last, ..old.mark };
                    bytes.extend(
                        Checkpoint::sign(&host, mark, claimed.unwrap_or(old.epoch), &key)
                            .to_bytes(),
                    );
                }
            }
        }
        HOST.fails(&bytes, &[Flaw::Unsigned, Flaw::Rewritten], "segment");
        let reading = HOST.office.read(&HOST.with(Stream::Entries, &bytes));
        assert!(reading.seals.iter().all(|seal| *seal < 4 || reading.unverified.contains(seal)));
    }
}

#[test]
fn the_disk_holds_no_text_and_no_key_of_the_past() {
    assert!(!HOST.platter.holds(TEXT));
    let earlier = commit(&HOST.older).state;
    assert!(
        HOST.older.holds(earlier.epoch_key.expose()) && HOST.older.holds(earlier.seed.expose())
    );
    assert!(
        !HOST.platter.holds(earlier.epoch_key.expose())
            && !HOST.platter.holds(earlier.seed.expose())
    );

    let (log, header) = (HOST.office.open(&HOST.platter), HOST.headers[4]);
    let epoch = log.ledger().epoch_of(4).unwrap();
    let unwrap = |key: &SecretKey| {
        let envelope = Envelope::from(&epoch.ephemeral, key).unwrap();
        epoch.wraps.iter().find_map(|wrap| envelope.unwrap(wrap).ok())
    };
    let opens = |secret: Secret| {
        let mut body = HOST.bytes[header.body_position() as usize..header.end() as usize].to_vec();
        header.open(&mut body, &Ratchet::new(secret).next_key()).is_ok()
    };
    let secret = unwrap(HOST.office.admin.identity().unwrap()).unwrap();
    assert!(!HOST.platter.holds(secret.expose()) && opens(secret));
    let state = commit(&HOST.platter).state;
    for stolen in [state.seed, state.epoch_key, state.tls_key] {
        assert!(unwrap(&SecretKey::from_secret(&stolen).unwrap()).is_none() && !opens(stolen));
    }
}

#[test]
fn a_ledger_that_a_folder_has_checked_before_still_cannot_be_changed() {
    let mut rig = Rig::new("vouched", 256);
    for _ in 0..80 {
        rig.store(10);
        rig.wait(3600 * SECOND);
    }
    let (office, mut platter) = (rig.office.clone(), rig.platter());
    let open = |platter: &Platter| {
        let disk = Disk::new(platter.clone()).unwrap();
        Log::open(Box::new(disk), office.admin.clone().into()).unwrap()
    };
    let epochs = open(&platter).ledger().epochs.len();
    let host = office.admin.host_folder(&office.root.fingerprint());
    assert!(host.join("ledger-checked").exists());
    assert_eq!((open(&platter).ledger().epochs.len(), epochs), (81, 81));

    // The last byte of a signature.
    let ledger = stream(&platter, Stream::Ledger);
    let mut rest = &ledger[..];
    (0..10).for_each(|_| drop(Record::take(&mut rest).unwrap()));
    let place = ledger.len() - rest.len() - 1;
    platter.write(layout(&platter).ledger.first * BLOCK + place as u64, &[!ledger[place]]);
    assert_eq!(open(&platter).ledger().fault.as_ref().unwrap().flaw, Flaw::Unsigned);
}
