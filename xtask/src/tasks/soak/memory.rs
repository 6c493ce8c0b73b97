//! Whether any part of the product holds more memory late in a soak than early.

use std::collections::BTreeMap;
use std::fs;

use anyhow::{Context, Result, ensure};
use xtask::command::progress;

use super::heap;
use super::site::Site;

/// What Linux cannot give back when memory is short.
const GUEST_FIELDS: [&str; 6] =
    ["AnonPages", "Shmem", "SUnreclaim", "PageTables", "VmallocUsed", "Percpu"];

/// A program's name, and by how many KiB its memory may grow.
type Holder = (&'static str, u64);

const GUEST: Holder = ("guest", 1024);
const DAEMON: Holder = ("daemon", 64);
const RECORDER: Holder = ("recorder", 4096);
const FORWARDER: Holder = ("forwarder", 4096);
const FORWARDERS_HEAP: Holder = ("forwarder's heap", 4096);

/// In KiB.
#[derive(Default)]
pub struct Samples(BTreeMap<Holder, Vec<u64>>);

impl Samples {
    pub fn take_all(&mut self, site: &Site) -> Result<()> {
        self.add(GUEST, kib(&site.guest.run("cat /proc/meminfo")?, &GUEST_FIELDS)?);
        let status = site.status()?;
        let heap = status["daemon_heap_bytes"].as_u64();
        let heap = heap.with_context(|| format!("the host does not answer: {status}"))?;
        match &site.recorder {
            Some(recorder) => self.add(RECORDER, kib_of_process(recorder.id())?),
            None => self.add(DAEMON, heap / 1024),
        }
        self.add(FORWARDER, kib_of_process(site.forwarder_id()?)?);
        self.take_forwarder(site)
    }

    /// Only the forwarder lives through every power cut. Its allocator keeps the pages that catching
    /// up after one takes, so this counts the heap in use.
    pub fn take_forwarder(&mut self, site: &Site) -> Result<()> {
        if let Some(held) = heap::least_kib(&site.machine.state)? {
            self.add(FORWARDERS_HEAP, held);
        }
        Ok(())
    }

    fn add(&mut self, holder: Holder, kib: u64) {
        progress(format_args!("The {} holds {kib} KiB", holder.0));
        self.0.entry(holder).or_default().push(kib);
    }

    /// Two for each quarter.
    pub fn are_enough(&self) -> bool {
        [GUEST, FORWARDERS_HEAP]
            .iter()
            .all(|it| self.0.get(it).is_some_and(|samples| samples.len() >= 8))
    }

    /// Compares the least of the second quarter with the least of the last. The first is for
    /// caches to fill, and work in progress only ever adds to a sample.
    pub fn check(&self) -> Result<()> {
        let mut grown = Vec::new();
        for (&(name, allowance), samples) in &self.0 {
            let quarter = samples.len() / 4;
            let least =
                |from: usize| samples[from..][..quarter].iter().min().context("too few samples");
            let (early, late) = (*least(quarter)?, *least(samples.len() - quarter)?);
            println!("{name}: {early} KiB early, {late} KiB late");
            grown.extend((late > early + allowance).then_some(name));
        }
        ensure!(grown.is_empty(), "memory grew: {}", grown.join(", "));
        Ok(())
    }
}

fn kib_of_process(id: u32) -> Result<u64> {
    kib(&fs::read_to_string(format!("/proc/{id}/status"))?, &["RssAnon"])
}

/// The sum of these fields, in a file of `/proc` with lines like `Name: 12 kB`.
fn kib(text: &str, fields: &[&str]) -> Result<u64> {
    let value = |field: &&str| {
        let line = text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        let number = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<u64>().ok());
        number.with_context(|| format!("no {field} in:\n{text}"))
    };
    fields.iter().map(value).sum()
}
