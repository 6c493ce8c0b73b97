//! What follows a fault, on a disk that loses its cache at every reset.

use std::collections::BTreeSet;
use std::task::Poll;

use hk_abi::daemon::Operation::{self, Flush, Read, Write};
use hk_replay::template::Template;
use hk_replay::{ATTEMPTS, Controller, Disk, Error};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const TEMPLATE: &str = "hitchhiker-template 1
program initialise
  put reg32 0 = 1
program identify
  get capacity = reg32 0
  set sector_shift = 12
  set address_shift = 12
program read
  wait reg32 4 = 1 errors 2 within 1
program write
  put reg32 8 = sector
  wait reg32 4 = 1 errors 2 within 1
program flush
  wait reg32 4 = 1 errors 2 within 1
  put reg32 12 = 1";

const BLOCKS: u64 = 64;
const DONE: u64 = 1;
const FAILED: u64 = 2;
const BUSY: u64 = 0;

#[derive(Default)]
struct Fake {
    blocks: u64,
    /// The next answers of the status register, last first. Then it says `DONE`.
    statuses: Vec<u64>,
    cached: BTreeSet<u64>,
    durable: BTreeSet<u64>,
    clock: u64,
}

impl Controller for Fake {
    fn read(&mut self, offset: u32, _: u8) -> u64 {
        if offset == 0 { self.blocks } else { self.statuses.pop().unwrap_or(DONE) }
    }

    fn write(&mut self, offset: u32, _: u8, value: u64) {
        match offset {
            0 => self.cached.clear(),
            8 => drop(self.cached.insert(value)),
            _ => self.durable.append(&mut self.cached),
        }
    }

    fn load(&mut self, _: u32, _: u8) -> u64 {
        unreachable!("the template has no structures")
    }

    fn store(&mut self, _: u32, _: u8, _: u64) {
        unreachable!("the template has no structures")
    }

    fn now(&mut self) -> u64 {
        self.clock += 1_000_000;
        self.clock
    }
}

fn opened(statuses: &[u64]) -> (Disk<'static>, Fake) {
    let template = Template::parse(hk_drivers::compile(TEMPLATE).unwrap().leak()).unwrap();
    let mut disk = Disk::new(template, 16, 0).unwrap();
    let mut fake = Fake { blocks: BLOCKS, statuses: statuses.to_vec(), ..Fake::default() };
    assert_eq!(disk.open(&mut fake), Ok(BLOCKS));
    (disk, fake)
}

fn run(disk: &mut Disk, fake: &mut Fake, operation: Operation, block: u64) -> Result<(), Error> {
    disk.submit(operation, block, 1)?;
    loop {
        if let Poll::Ready(result) = disk.poll(fake) {
            return result;
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_flush_that_succeeds_has_made_its_writes_durable(
        operations in vec(select(vec![Read, Write, Write, Flush]), 0..BLOCKS as usize),
        statuses in vec(select(vec![DONE, DONE, DONE, BUSY, FAILED]), 0..100),
    ) {
        let (mut disk, mut fake) = opened(&statuses);
        let mut promised = BTreeSet::new();
        for (operation, block) in operations.into_iter().zip(0..) {
            match (operation, run(&mut disk, &mut fake, operation, block)) {
                (Write, Ok(())) => drop(promised.insert(block)),
                (Flush, Ok(())) => prop_assert!(promised.is_subset(&fake.durable)),
                (Flush, Err(_)) => promised.clear(),
                _ => {}
            }
        }
    }
}

#[test]
fn a_fault_is_retried_a_bounded_number_of_times() {
    let (mut disk, mut fake) = opened(&[FAILED; 2 * ATTEMPTS as usize - 1]);
    assert!(matches!(run(&mut disk, &mut fake, Write, 1), Err(Error::Answer(_, FAILED))));
    assert_eq!(disk.resets(), ATTEMPTS.into());
    assert_eq!(run(&mut disk, &mut fake, Write, 1), Ok(()));
    assert_eq!(run(&mut disk, &mut fake, Flush, 0), Ok(()));
    assert!(fake.durable.contains(&1));
}

#[test]
fn a_reset_fails_the_next_flush_and_only_that() {
    let (mut disk, mut fake) = opened(&[FAILED, DONE]);
    assert_eq!(run(&mut disk, &mut fake, Write, 1), Ok(()));
    assert_eq!(run(&mut disk, &mut fake, Read, 1), Ok(()));
    assert_eq!(run(&mut disk, &mut fake, Flush, 0), Err(Error::WritesLost));
    assert_eq!(run(&mut disk, &mut fake, Flush, 0), Ok(()));
}

#[test]
fn a_disk_of_another_size_is_not_written_to() {
    let (mut disk, mut fake) = opened(&[FAILED]);
    fake.blocks *= 2;
    assert_eq!(run(&mut disk, &mut fake, Write, 1), Err(Error::Changed));
    assert!(fake.cached.is_empty());
}

#[test]
fn a_refused_request_changes_nothing() {
    let (mut disk, mut fake) = opened(&[]);
    for (block, blocks) in [(0, 0), (0, 17), (BLOCKS, 1), (BLOCKS - 1, 2), (u64::MAX, 1)] {
        assert_eq!(disk.submit(Write, block, blocks), Err(Error::Range));
    }
    assert_eq!(disk.poll(&mut fake), Poll::Ready(Err(Error::Idle)));
    assert_eq!(disk.submit(Write, BLOCKS - 16, 16), Ok(()));
    assert_eq!(disk.submit(Write, 0, 1), Err(Error::Busy));
    assert_eq!(disk.poll(&mut fake), Poll::Ready(Ok(())));
    assert_eq!(fake.cached, [BLOCKS - 16].into());
}
