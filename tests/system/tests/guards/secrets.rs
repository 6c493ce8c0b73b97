//! The daemon's keys and registers never show to Linux.

use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use hk_store::commit::{Commit, SLOT_BYTES};
use hk_store::layout::{BLOCK, SLOTS, Superblock};
use hk_system_tests::{Host, Live, must};

use crate::boards::{self, Board, on_each_board, on_rme};
use crate::fuzz::FUZZED;
use crate::intruder::{Answer, answer, hostile, range};
use crate::memory::Memory;
use crate::routes::SIEGE;

const DUMP_BYTES: u64 = 128 << 20;
/// So much of a key counts as a sighting of it.
const PIECE_BYTES: usize = 8;
const RUNS: u64 = 30;

/// Whose memory has a piece of one of the host's secrets.
pub struct Sightings {
    secret: &'static str,
    in_daemon: bool,
    in_linux: bool,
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

/// In both byte orders, since arithmetic keeps a key reversed; and only what `grep` can look for.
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

/// Lends the daemon the CPU among random registers, while a load gives it work.
pub fn probe_registers(live: &Live) -> Answer {
    let load = "until [ -e /dev/shm/enough ]; do spread-getpid 500; done >/dev/null &\n";
    let probe = hostile(&format!("registers {RUNS}"));
    answer(live, &[load, &probe, ": >/dev/shm/enough; wait"].concat())
}

/// After a TLS session and every route of `routes`. The control is the daemon's own memory.
fn no_key_is_in_linux_memory(board: Board) {
    assert_eq!(SIEGE[board].secrets.len(), 3);
    for Sightings { secret, in_daemon, in_linux } in &SIEGE[board].secrets {
        assert!(in_daemon, "the search does not find the {secret}");
        assert!(!in_linux, "the {secret} is in Linux's memory");
    }
}

/// Linux gets its own back, and so sees none of the daemon's.
#[track_caller]
fn assert_unchanged(probe: &Answer) {
    assert!(probe.has(&format!("worked={RUNS} changed=0")), "{probe}");
}

fn the_daemon_leaves_no_trace_in_any_register(board: Board) {
    assert_unchanged(&SIEGE[board].registers);
}

/// The control is a wait in Linux, which the same counter sees whole.
fn linux_counters_stop_while_the_daemon_runs(board: Board) {
    let probe = &SIEGE[board].registers;
    assert!(probe.number("uncounted") > 0 && probe.has("linux_uncounted=0"), "{probe}");
}

#[test]
#[ignore = "slow"]
fn sve_registers_survive_the_daemon_whole() {
    assert_unchanged(&FUZZED.registers);
}

on_each_board! {
    no_key_is_in_linux_memory,
    the_daemon_leaves_no_trace_in_any_register,
    linux_counters_stop_while_the_daemon_runs,
}

on_rme! {
    no_key_is_in_linux_memory,
    the_daemon_leaves_no_trace_in_any_register,
    linux_counters_stop_while_the_daemon_runs,
}
