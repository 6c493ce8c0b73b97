//! The shipped templates against QEMU's controllers.

use hk_abi::BLOCK_BYTES;
use hk_replay::{ATTEMPTS, Error};
use xtask::LogDevice::{self, Ahci, Nvme, Sdhci};

use crate::rig::{Rig, Setup};

const MIB: u64 = 1 << 20;
const TIB: u64 = 1 << 40;
const ALL: [LogDevice; 3] = [Nvme, Ahci, Sdhci];

/// SplitMix64.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    fn blocks(&mut self, count: u64) -> Vec<u8> {
        (0..count * BLOCK_BYTES as u64 / 8).flat_map(|_| self.next().to_le_bytes()).collect()
    }
}

/// Each direction is checked against the image itself, so two equal mistakes cannot cancel out.
/// There are enough commands to take any ring round many times.
fn random_transfers_match_the_image(setup: Setup) {
    so_many_transfers_match_the_image(48, setup);
}

pub fn so_many_transfers_match_the_image(rounds: u64, setup: Setup) {
    let mut rig = Rig::opened(setup);
    let size = setup.bytes.unwrap() / BLOCK_BYTES as u64;
    let mut random = Random(size);
    for round in 0..rounds {
        let count = 16 - round % 16;
        let block = match round {
            0 => 0,
            1 | 15 => size - count,
            _ => random.next() % (size - count),
        };
        let what = format!("{count} blocks at {block}");

        let data = random.blocks(count);
        let after = (block + count < size).then(|| rig.stored(block + count, BLOCK_BYTES));
        rig.write(block, &data).unwrap();
        rig.flush().unwrap();
        assert!(rig.stored(block, data.len()) == data, "writing {what}");
        assert!(
            after.is_none_or(|was| rig.stored(block + count, BLOCK_BYTES) == was),
            "past {what}"
        );

        let data = random.blocks(count);
        rig.plant(block, &data);
        assert!(rig.read(block, data.len()).unwrap() == data, "reading {what}");
    }
    assert_eq!(rig.write(size, &random.blocks(1)), Err(Error::Range));
    assert_eq!(rig.disk.resets(), 0);
}

#[test]
fn nvme_past_2_tib() {
    random_transfers_match_the_image(Setup::new(Nvme, 7 * TIB + 12 * MIB));
}

#[test]
fn nvme_with_4_kib_sectors() {
    let properties = ",logical_block_size=4096,physical_block_size=4096";
    random_transfers_match_the_image(Setup { properties, ..Setup::new(Nvme, 5 * TIB) });
}

#[test]
fn ahci_past_2_tib() {
    random_transfers_match_the_image(Setup::new(Ahci, 7 * TIB + 12 * MIB));
}

#[test]
fn sdhci_with_its_largest_card() {
    random_transfers_match_the_image(Setup::new(Sdhci, 2 * TIB));
}

#[test]
fn sdhci_with_a_card_that_is_addressed_by_the_byte() {
    random_transfers_match_the_image(Setup::new(Sdhci, 1024 * MIB));
}

#[test]
fn every_size_of_disk_is_identified() {
    for device in ALL {
        for bytes in [8 * MIB, 2048 * MIB, 4096 * MIB] {
            let mut rig = Rig::opened(Setup::new(device, bytes));
            let (last, data) = (bytes / BLOCK_BYTES as u64 - 1, Random(bytes).blocks(1));
            rig.write(last, &data).unwrap();
            assert!(rig.stored(last, data.len()) == data, "{device:?} of {bytes} bytes");
        }
    }
}

#[test]
fn a_controller_without_a_disk_does_not_open() {
    for device in ALL {
        let mut rig = Rig::new(Setup { bytes: None, ..Setup::new(device, 0) });
        rig.qemu.impatient = device != Nvme;
        let message = rig.open().unwrap_err().to_string();
        assert!(message.starts_with("the disk is "), "{device:?}: {message}");
        assert_eq!(rig.write(0, &Random(0).blocks(1)), Err(Error::Range));
    }
}

#[test]
fn a_hung_controller_times_out_and_is_reset() {
    for device in ALL {
        let mut rig = Rig::opened(Setup::new(device, 64 * MIB));
        let [first, second] = [1, 2].map(|seed| Random(seed).blocks(5));
        rig.write(3, &first).unwrap();
        rig.flush().unwrap();

        rig.qemu.deaf = true;
        assert!(matches!(rig.write(3, &second), Err(Error::TimedOut(_))), "{device:?}");
        assert_eq!(rig.disk.resets(), u64::from(ATTEMPTS));

        rig.qemu.deaf = false;
        assert!(rig.read(3, first.len()).unwrap() == first, "{device:?}");
        rig.write(3, &second).unwrap();
        rig.flush().unwrap();
        assert!(rig.stored(3, second.len()) == second, "{device:?}");
    }
}

/// Makes the next `times` requests of this kind fail. QEMU's SD card ignores such errors.
fn failing(kind: &str, times: u32) -> String {
    let event = match kind {
        "flush" => "flush_to_os".into(),
        _ => format!("{kind}_aio"),
    };
    // A rule fires in one state, and each request moves the state on.
    let rules = (1..=times).map(|state| {
        let when = format!("event = \"{event}\"\nstate = \"{state}\"");
        let error = format!("iotype = \"{kind}\"\nonce = \"on\"");
        format!(
            "[inject-error]\n{when}\n{error}\n[set-state]\n{when}\nnew_state = \"{}\"\n",
            state + 1
        )
    });
    rules.collect()
}

fn with_faults(kind: &str, times: u32, test: impl Fn(Rig, &[u8])) {
    for device in [Nvme, Ahci] {
        let faults = &failing(kind, times);
        // With a geometry given, QEMU does not read the disk to guess one.
        let properties = if device == Ahci { ",cyls=130,heads=16,secs=63" } else { "" };
        let setup = Setup { faults, properties, ..Setup::new(device, 64 * MIB) };
        test(Rig::opened(setup), &Random(3).blocks(9));
    }
}

#[test]
fn a_failed_read_is_retried() {
    with_faults("read", ATTEMPTS - 1, |mut rig, data| {
        rig.plant(3, data);
        assert!(rig.read(3, data.len()).unwrap() == data);
        assert_eq!(rig.disk.resets(), u64::from(ATTEMPTS - 1));
    });
}

#[test]
fn a_write_that_keeps_failing_is_reported_and_works_once_the_disk_recovers() {
    with_faults("write", ATTEMPTS + 1, |mut rig, data| {
        assert!(matches!(rig.write(3, data), Err(Error::Answer(..))));
        assert!(rig.stored(3, data.len()) != data);
        rig.write(3, data).unwrap();
        rig.flush().unwrap();
        assert!(rig.stored(3, data.len()) == data);
        assert_eq!(rig.disk.resets(), u64::from(ATTEMPTS + 1));
    });
}

#[test]
fn a_failed_flush_is_never_reported_durable() {
    with_faults("flush", 1, |mut rig, data| {
        rig.write(3, data).unwrap();
        assert_eq!(rig.flush(), Err(Error::WritesLost));
        rig.write(3, data).unwrap();
        assert_eq!(rig.flush(), Ok(()));
        assert_eq!(rig.disk.resets(), 1);
    });
}
