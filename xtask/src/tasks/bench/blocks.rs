//! EmLog's measurements: what it costs to sign, store and verify a block of so many log lines.
//!
//! A guest writes the lines at once and then waits, so one signature covers just that block.

use std::collections::BTreeMap;
use std::fs;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use hk_abi::seal::{Method, Origin};
use hk_evidence::{Disk, Log, Selection, Source};
use hk_record::{Body, Parser};
use hk_store::Stream;
use hk_store::entry::Entry;
use xtask::Machine;

use super::Report;
use super::recording::stored;
use crate::profile::plugin::{self, Detail};
use crate::profile::symbols::Symbols;

/// Each figure is the median of so many blocks.
const BLOCKS: usize = 5;
/// The crates of P-256, as they show in the names of the daemon's functions.
const CURVE: [&str; 6] = ["p256", "primeorder", "primefield", "crypto_bigint", "ecdsa", "rfc6979"];

/// Gives a number below its argument.
type Random<'a> = &'a mut dyn FnMut(usize) -> usize;
type Line = fn(usize, Random) -> String;

/// Made-up lines in the formats of the paper's three data sets.
const KINDS: [(&str, Line); 3] = [("access", access), ("alerts", alert), ("kernel", kernel)];

/// As in the SEC's EDGAR logs.
fn access(number: usize, below: Random) -> String {
    let (client, company, second) = (below(400), 1000 + below(1_600_000), number / 250);
    let file = ["-index.htm", ".txt", "primary_doc.xml", "form10-q.htm"][below(4)];
    format!(
        "{}.{}.{}.jbd,2016-06-30,00:{:02}:{:02},0.0,{company}.0,{:010}-{:02}-{:06},{file},200.0,{}.0,\
         {}.0,0.0,0.0,{}.0,0.0,",
        client * 7 % 223,
        client * 31 % 256,
        client % 256,
        second / 60,
        second % 60,
        below(1_600_000),
        below(17),
        below(200_000),
        below(90_000),
        below(2),
        9 + below(2),
    )
}

/// As Snort's fast alerts.
fn alert(number: usize, below: Random) -> String {
    let (rule, text, class) = [
        (2_009_358, "ET SCAN Nmap Scripting Engine User-Agent", "Web Application Attack"),
        (2_102_924, "GPL NETBIOS SMB-DS logon failure", "Unsuccessful User Privilege Gain"),
        (384, "ICMP PING", "Misc activity"),
        (2_010_937, "ET POLICY Inbound to mySQL", "Potentially Bad Traffic"),
        (1122, "WEB-MISC /etc/passwd", "Attempted Information Leak"),
    ][below(5)];
    format!(
        "03/16-07:{:02}:{:02}.{:02}0000  [**] [1:{rule}:5] {text} [**] [Classification: {class}] \
         [Priority: {}] {{TCP}} 192.168.202.{}:{} -> 192.168.{}.{}:{}",
        number / 600,
        number / 10 % 60,
        below(100),
        1 + rule % 3,
        70 + below(40),
        32_768 + below(28_000),
        21 + below(8),
        below(254),
        [80, 445, 3306][below(3)],
    )
}

/// As a kernel's and a trusted OS's messages.
fn kernel(number: usize, below: Random) -> String {
    let (one, other) = (below(1 << 30), below(4096));
    let message = match below(4) {
        0 => format!(
            "DEBUG: [0x0] TEE-CORE:tee_ta_init_session:{other}: loaded the application at {one:#x}, with a heap of 32768 bytes"
        ),
        1 => format!(
            "o regression_{other}.{} Cipher case {} algo {one:#x} line {other}",
            below(90),
            below(400)
        ),
        2 => format!(
            "usb 1-1.{}: new high-speed USB device number {} using dwc2, at {one:#x}",
            below(4),
            below(128)
        ),
        _ => format!(
            "mmcblk0: error -110 transferring data, sector {one}, nr {other}, card status 0x900"
        ),
    };
    format!("[{:5}.{:06}] {message}", number / 40, number % 40 * 25_000 + below(25_000))
}

pub fn run(report: &mut Report) -> Result<()> {
    let sizes = if report.quick { &[10][..] } else { &[10, 100, 250, 500, 1000, 2500] };
    let mut machine = report.machine("host")?;
    let mut state = 1u64;
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let mut cases = Vec::new();
    for (kind, line) in KINDS {
        let count = BLOCKS * sizes[sizes.len() - 1];
        let text = String::from_iter((0..count).map(|number| line(number, &mut below) + "\n"));
        let line_bytes = text.len() as f64 / count as f64;
        report.figure(format!("{kind}, a line"), line_bytes, "bytes");
        machine.copies.push(machine.state.join(kind));
        fs::write(machine.state.join(kind), text)?;
        cases.extend(sizes.iter().map(|&lines| (kind, lines, line_bytes)));
    }

    plugin::attach(&mut machine, Detail::Blocks)?;
    let guest = machine.boot()?;
    for (kind, lines, _) in &cases {
        guest.run(&format!("write-blocks {lines} {BLOCKS} </opt/in/{kind}"))?;
    }
    guest.power_off()?;
    let mut symbols = Symbols::of_linux("");
    symbols.add_firmware(&guest.console())?;

    let (spans, blocks) = (plugin::spans(&machine)?, read(&machine)?);
    let counts = [spans.len(), blocks.len()];
    ensure!(counts == [cases.len() * BLOCKS; 2], "there are {counts:?} spans and blocks");
    let measured = spans.chunks(BLOCKS).zip(blocks.chunks(BLOCKS));
    for ((kind, lines, line_bytes), (spans, blocks)) in cases.into_iter().zip(measured) {
        ensure!(blocks.iter().all(|block| block.lines == lines), "a block of {kind} is not whole");
        let in_daemon = |is_wanted: fn(&str) -> bool| {
            median(spans.iter().map(|span| {
                let counts = span.blocks.iter().map(|&(at, count)| (symbols.find(at), count));
                let counts = counts.filter(|(it, _)| it.part == "daemon" && is_wanted(&it.name));
                counts.map(|(_, count)| count as f64).sum()
            }))
        };
        let curve = in_daemon(|name| CURVE.iter().any(|curve| name.contains(curve)));
        let bytes = median(blocks.iter().map(|block| block.bytes as f64));
        let micros = median(blocks.iter().map(|block| block.verifying_micros));
        for (what, value, unit) in [
            ("signing", curve, "instructions"),
            ("the daemon", in_daemon(|_| true), "instructions"),
            ("the host", median(spans.iter().map(|it| it.instructions as f64)), "instructions"),
            ("stored", bytes, "bytes"),
            ("stored, over the text", bytes / (lines as f64 * line_bytes), "times"),
            ("verifying", micros.round(), "µs"),
        ] {
            report.figure(format!("{kind}, {lines} lines, {what}"), value, unit);
        }
    }
    Ok(())
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The entries up to a checkpoint.
#[derive(Default)]
struct Block {
    lines: usize,
    bytes: usize,
    verifying_micros: f64,
}

/// The blocks that have log lines.
fn read(machine: &Machine) -> Result<Vec<Block>> {
    let mut reader = stored::open(machine)?.read(Selection::default());
    let (mut parsers, mut lines) = (BTreeMap::<_, Parser>::new(), BTreeMap::new());
    while let Some(segment) = reader.next_segment()? {
        for mut seal in segment.seals().filter(|seal| {
            seal.header.origin == Origin::Linux as u8
                && seal.header.method != Method::Snapshot as u8
        }) {
            let parser = parsers.entry(seal.header.lane).or_default();
            while let Some(record) = parser.parse(&mut seal.bytes)? {
                let is_line = matches!(record.body, Body::Message { .. });
                *lines.entry(segment.header.position).or_default() += usize::from(is_line);
            }
        }
    }

    let (log, mut disk, mut stream) = (reader.into_log(), Disk::open(&machine.log())?, Vec::new());
    let end = disk.contents()?.end as usize;
    while stream.len() < end {
        stream.extend(disk.read(Stream::Entries, stream.len() as u64, end - stream.len())?);
    }
    let (mut blocks, mut start) = (Vec::new(), 0);
    while start < end {
        let mut block = Block { verifying_micros: f64::MAX, ..Block::default() };
        // The shortest of several runs is one that nothing interrupted.
        for _ in 0..9 {
            let began = Instant::now();
            block.bytes = verify(&log, &stream[start..])?;
            block.verifying_micros =
                block.verifying_micros.min(began.elapsed().as_secs_f64() * 1e6);
        }
        let range = start as u64..(start + block.bytes) as u64;
        block.lines = lines.range(range).map(|(_, &count): (_, &usize)| count).sum();
        start += block.bytes;
        blocks.extend(Some(block).filter(|block| block.lines > 0));
    }
    Ok(blocks)
}

/// Checks the hashes of the first block of `stream` up to its signature, and returns its length.
fn verify(log: &Log, stream: &[u8]) -> Result<usize> {
    let (mut len, mut last) = (0, None);
    loop {
        let entry = Entry::parse(&stream[len..])?;
        let end = len + (entry.end() - entry.position()) as usize;
        match entry {
            Entry::Segment(header) => {
                ensure!(header.matches(&stream[len + entry.head_bytes()..end]), "a hash is wrong");
                ensure!(last.is_none_or(|last| last == header.previous), "the chain is broken");
                (len, last) = (end, Some(header.leaf()));
            }
            Entry::Checkpoint(checkpoint) => {
                ensure!(last == Some(checkpoint.mark.last), "a checkpoint is of other segments");
                let key = log.ledger().signer_of(&checkpoint).context("no key signs")?;
                checkpoint.verify(&log.host_id(), key)?;
                return Ok(end);
            }
        }
    }
}
