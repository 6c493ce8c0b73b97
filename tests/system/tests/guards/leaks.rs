//! Looks for the daemon's keys in memory, and for its traces in registers.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use hk_store::commit::{Commit, SLOT_BYTES};
use hk_store::layout::{BLOCK, SLOTS, Superblock};
use hk_system_tests::{Host, Live, must};

use crate::boards;
use crate::intruder::{Answer, answer, hostile, range};
use crate::memory::Memory;

const DUMP_BYTES: u64 = 128 << 20;
/// So many bytes of a key count as finding it.
const PIECE_BYTES: usize = 8;
pub const RUNS: u64 = 30;

/// Whose memory has a piece of one of the host's secrets.
pub struct Sightings {
    pub secret: &'static str,
    pub in_daemon: bool,
    pub in_linux: bool,
}

/// Searches all that Linux can reach. The daemon is starved, so the disk has the keys that it holds.
pub fn search(host: &Host, live: &Live, memory: &mut Memory) -> Vec<Sightings> {
    let secrets = secrets(&host.log()).map(|(name, key)| (name, pieces(key)));
    let all: Vec<_> = secrets.iter().flat_map(|(_, pieces)| pieces.clone()).collect();
    let (patterns, dump) = (host.write("pieces", all.join(&b'\n')), host.state.join("dump"));
    let mut found_in = |ranges: &[Range<u64>]| {
        let mut found = Vec::new();
        for range in ranges {
            for start in range.clone().step_by(DUMP_BYTES as usize) {
                memory.save(start..range.end.min(start + DUMP_BYTES), &dump);
                found.extend(grep(&patterns, &dump));
            }
        }
        must(fs::remove_file(&dump));
        found
    };

    let [monitor, daemon, pool, handoff, relay] =
        ["memory", "daemon", "pool", "handoff", "relay"].map(|name| range(live, name));
    let ram = boards::map(host.board).ram;
    let ram_end = ram + (u64::from(host.memory_mib) << 20);
    let own = [ram..monitor.start, monitor.end..ram_end, pool, handoff, relay];
    let (in_linux, in_daemon) = (found_in(&own), found_in(&[daemon]));
    let sightings = |(secret, pieces): (_, Vec<Vec<u8>>)| Sightings {
        secret,
        in_daemon: in_daemon.iter().any(|piece| pieces.contains(piece)),
        in_linux: in_linux.iter().any(|piece| pieces.contains(piece)),
    };
    secrets.map(sightings).into()
}

fn secrets(log: &Path) -> [(&'static str, [u8; 32]); 3] {
    let disk = must(File::open(log));
    let read = |block: u64, len: usize| {
        let mut bytes = vec![0; len];
        must(disk.read_exact_at(&mut bytes, block * BLOCK));
        bytes
    };
    let layout = Superblock::parse(&read(0, BLOCK as usize)).unwrap();
    let [first, second] = SLOTS.map(|slot| read(slot, SLOT_BYTES));
    let state = Commit::newest([&first, &second], &layout).unwrap().0.state;
    [("seed", state.seed), ("epoch key", state.epoch_key), ("TLS key", state.tls_key)]
        .map(|(name, secret)| (name, *secret.expose()))
}

/// The pieces of a key that `grep` can look for, in both byte orders, since arithmetic keeps a key
/// reversed.
fn pieces(key: [u8; 32]) -> Vec<Vec<u8>> {
    let forward =
        key.windows(PIECE_BYTES).filter(|piece| !piece.contains(&0) && !piece.contains(&b'\n'));
    forward.flat_map(|piece| [piece.to_vec(), piece.iter().rev().copied().collect()]).collect()
}

/// The patterns that are in the file. An unoptimised test would take minutes over this.
fn grep(patterns: &Path, file: &Path) -> Vec<Vec<u8>> {
    let mut grep = Command::new("grep");
    grep.env("LC_ALL", "C").args(["--text", "--null-data", "--only-matching", "--fixed-strings"]);
    let output = must(grep.arg("--file").args([patterns, file]).output());
    assert!(matches!(output.status.code(), Some(0 | 1)), "{output:?}");
    output.stdout.split(|&byte| byte == 0).map(Vec::from).collect()
}

/// Runs the daemon with random values in Linux's registers, while a load gives it work.
pub fn probe_registers(live: &Live) -> Answer {
    let load = "until [ -e /dev/shm/enough ]; do spread-getpid 500; done >/dev/null &\n";
    let probe = hostile(&format!("registers {RUNS}"));
    answer(live, &[load, &probe, ": >/dev/shm/enough; wait"].concat())
}
