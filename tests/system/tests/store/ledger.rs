//! A ledger's old part moves to an archive, and nothing else can take it off the disk unseen.

use std::sync::mpsc;

use anyhow::Result;
use hk_abi::linux::Space;
use hk_abi::locked::Locked;
use hk_evidence::{Contents, Custody, Disk, Fault, Flaw, Log, Source, keyfile};
use hk_store::commit::Erasure;
use hk_store::layout::BLOCK;
use hk_store::ledger::{Record, records};
use hk_store::order::{Action, LedgerCut, Order};
use hk_store::preface::Preface;
use hk_store::{Codec, Denied, Hash, Stream};
use hkd::engine::mailbox::Request;

use crate::board::{Board, Platter};
use crate::power_cuts::cut_everywhere;
use crate::rig::{Office, Rig, SECOND, commit, layout, read, stream};

const LEDGER_BLOCKS: u64 = 10;

/// A host whose ledger is low after some 80 epochs.
fn small(name: &str) -> Rig {
    let (office, mut platter) = Office::new(name, 256);
    let mut layout = layout(&platter);
    layout.ledger.blocks = LEDGER_BLOCKS;
    layout.dump.first = layout.ledger.end();
    layout.entries.first = layout.dump.end();
    platter.write(0, &layout.to_block());
    Rig::start(&office, Board::new(platter), Locked::DEFAULT).unwrap()
}

fn pass_epochs(rig: &mut Rig, count: usize) {
    for _ in 0..count {
        rig.store(20);
        rig.wait(Locked::DEFAULT.epoch_seconds * SECOND);
    }
}

/// A disk that hands on the orders that it is given.
struct Tap(Disk<Platter>, mpsc::Sender<Order>);

impl Source for Tap {
    fn host(&self) -> Hash {
        self.0.host()
    }

    fn contents(&mut self) -> Result<Contents> {
        self.0.contents()
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        self.0.read(stream, offset, len)
    }

    fn order(&mut self, order: &Order) -> Result<()> {
        Ok(self.1.send(order.clone())?)
    }
}

fn custody(rig: &Rig, log: &Log) -> Custody {
    Custody::open(&rig.office.folder.join("logs"), log, &rig.office.admin).unwrap()
}

/// Archives and prunes the entries, and returns the cut that `hkctl` then orders.
fn prepare(rig: &mut Rig) -> LedgerCut {
    rig.ask(Request::Sync, &[]).unwrap();
    let mut log = rig.office.open(&rig.platter());
    custody(rig, &log).fetch(&mut log, |_, _| {}).unwrap();
    rig.prune(true).unwrap();
    let (orders, given) = mpsc::channel();
    let tap = Tap(Disk::new(rig.platter()).unwrap(), orders);
    let mut log = Log::open(Box::new(tap), rig.office.admin.clone().into()).unwrap();
    let old = log.plan_ledger_prune().unwrap().unwrap();
    custody(rig, &log).prune_ledger(&mut log, old).unwrap();
    let Action::PruneLedger(cut) = given.recv().unwrap().terms.action else { panic!() };
    cut
}

#[test]
fn a_ledger_that_is_pruned_wraps_and_the_archive_has_all_of_it() {
    let mut rig = small("ledger-ring");
    for _ in 0..3 {
        while rig.board().space == Some(Space::Enough) {
            pass_epochs(&mut rig, 1);
        }
        let cut = prepare(&mut rig);
        rig.order(Action::PruneLedger(cut)).unwrap();
        rig = rig.reboot();
        rig.store(20);
        assert_eq!(rig.board().space, Some(Space::Enough));
        assert_eq!(rig.office.verify(&rig.platter()).unwrap().faults, []);
        assert!(rig.read().notes.contains(&"ledger_pruned".into()));
    }
    assert!(commit(&rig.platter()).state.ledger_len > 2 * LEDGER_BLOCKS * BLOCK);

    rig.drain();
    let mut log = rig.office.open(&rig.platter());
    let custody = custody(&rig, &log);
    custody.fetch(&mut log, |_, _| {}).unwrap();
    let mut archive = custody.read().unwrap();
    let report = archive.verify(|_| {}).unwrap();
    assert!(report.faults.is_empty() && report.absences.is_empty(), "{report:?}");
    assert_eq!(archive.ledger().epochs.len() as u64, commit(&rig.platter()).state.epoch);
    assert_eq!(read(archive).seals, Vec::from_iter(0..rig.board().sealed));
}

#[test]
fn a_power_cut_while_the_ledger_is_pruned_and_overwritten_harms_nothing() {
    let mut rig = small("ledger-cuts");
    pass_epochs(&mut rig, 75);
    let cut = prepare(&mut rig);
    let start = rig.platter();
    rig.board().journal.clear();
    rig.order(Action::PruneLedger(cut)).unwrap();
    pass_epochs(&mut rig, 22);
    assert!(commit(&rig.platter()).state.ledger_len > (LEDGER_BLOCKS + 1) * BLOCK);
    let (office, mut last) = (rig.office.clone(), Vec::new());
    cut_everywhere(start, &rig.board().journal, |platter, _, _| {
        let ledger = stream(platter, Stream::Ledger);
        if std::mem::replace(&mut last, ledger) != last {
            assert_eq!(office.verify(platter).unwrap().faults, []);
        }
    });
}

#[test]
fn the_daemon_takes_only_the_root_keys_preface_and_keeps_the_epochs_of_its_entries() {
    let mut rig = small("ledger-orders");
    pass_epochs(&mut rig, 4);
    let cut = prepare(&mut rig);
    pass_epochs(&mut rig, 2);
    let own = Preface::sign(cut.preface.past.clone(), vec![], &keyfile::random().unwrap().key());
    let mut altered = cut.preface.clone();
    altered.past.signer = rig.office.admin.public_key().unwrap();
    for preface in [own, altered] {
        let order = Action::PruneLedger(LedgerCut { preface, ..cut.clone() });
        assert_eq!(rig.order(order), Err(Denied::BadSignature));
    }
    for until in starts(&rig.platter()).into_iter().filter(|&until| until != cut.until) {
        let order = Action::PruneLedger(LedgerCut { until, ..cut.clone() });
        assert_eq!(rig.order(order), Err(Denied::BadLedgerCut));
    }

    // A twin whose entries were not pruned still needs the epochs before the cut.
    let mut twin = rig.platter();
    rewrite(&mut twin, |commit| {
        commit.state.start = 0;
        commit.erasure = commit.erasure.map(|it| Erasure { erased: 0, ..it });
    });
    assert_eq!(rig.boot(&twin).order(Action::PruneLedger(cut.clone())), Err(Denied::BadLedgerCut));
    rig.order(Action::PruneLedger(cut)).unwrap();
}

/// The position of each record.
fn starts(platter: &Platter) -> Vec<u64> {
    let (bytes, end) = (stream(platter, Stream::Ledger), commit(platter).state.ledger_len);
    let mut rest = &bytes[..];
    let mut next = || Some(end - rest.len() as u64).filter(|_| Record::take(&mut rest).is_ok());
    std::iter::from_fn(&mut next).collect()
}

fn rewrite(platter: &mut Platter, change: impl FnOnce(&mut hk_store::commit::Commit)) {
    let mut commit = commit(platter);
    change(&mut commit);
    let slot = commit.state.to_slot([&commit.tails[0], &commit.tails[1]], commit.erasure);
    layout(platter).slots().iter().for_each(|block| platter.write(block * BLOCK, &slot));
}

#[test]
fn a_ledger_verifies_only_from_where_the_root_key_cut_it() {
    let mut rig = small("ledger-dropped");
    pass_epochs(&mut rig, 4);
    let cut = prepare(&mut rig);
    let (before, places) = (rig.platter(), starts(&rig.platter()));
    rig.order(Action::PruneLedger(cut.clone())).unwrap();
    pass_epochs(&mut rig, 2);
    assert!(records(&stream(&rig.platter(), Stream::Ledger)).count() < places.len());

    let flaw = |platter: &Platter, ledger_start| {
        let mut platter = platter.clone();
        rewrite(&mut platter, |it| {
            it.erasure = it.erasure.map(|it| Erasure { ledger_start, ..it })
        });
        match rig.office.verify(&platter) {
            Ok(report) => report.faults.first().map(|fault| fault.flaw),
            Err(error) => Some(error.downcast::<Fault>().unwrap().flaw),
        }
    };
    for place in places.into_iter().chain(starts(&rig.platter())).filter(|&place| place > 0) {
        let expected = (place != cut.until).then_some(Flaw::Missing);
        assert_eq!(flaw(&rig.platter(), place), expected, "from {place}");
    }
    assert_eq!(flaw(&before, cut.until), Some(Flaw::Missing), "without the order");
}

#[test]
fn a_commit_says_nothing_of_the_ledgers_start_until_it_has_moved() {
    for journaled in [None, Some(9)] {
        let whole = Erasure { erased: 7, journaled, ledger_start: 0 };
        assert_eq!(whole.encode(), [7u64.encode(), journaled.encode()].concat());
        let pruned = Erasure { ledger_start: 5, ..whole };
        assert_eq!(Erasure::decode(&pruned.encode()), Ok(pruned));
    }
}
