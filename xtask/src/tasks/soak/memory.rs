//! Whether the guest, the daemon and the forwarder hold more memory late in a soak than early.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use xtask::Guest;
use xtask::command::progress;

/// What Linux cannot give back when memory is short.
const GUEST_FIELDS: [&str; 6] =
    ["AnonPages", "Shmem", "SUnreclaim", "PageTables", "VmallocUsed", "Percpu"];

/// Each holder, and by how many KiB its floor may rise.
const HOLDERS: [(&str, u64); 3] = [("guest", 1024), ("daemon", 64), ("forwarder", 4096)];

/// KiB, in the order of [`HOLDERS`].
#[derive(Default)]
pub struct Samples(Vec<[u64; 3]>);

impl Samples {
    pub fn take(&mut self, guest: &Guest, status: &Value, forwarder: u32) -> Result<()> {
        let linux = kib(&guest.run("cat /proc/meminfo")?, &GUEST_FIELDS)?;
        let heap = status["daemon_heap_bytes"].as_u64();
        let daemon = heap.with_context(|| format!("the host does not answer: {status}"))? / 1024;
        let forwarder =
            kib(&fs::read_to_string(format!("/proc/{forwarder}/status"))?, &["RssAnon"])?;
        progress(format_args!("KiB held: guest {linux}, daemon {daemon}, forwarder {forwarder}"));
        self.0.push([linux, daemon, forwarder]);
        Ok(())
    }

    /// Two for each quarter.
    pub fn are_enough(&self) -> bool {
        self.0.len() >= 8
    }

    /// Compares the least of the second quarter with the least of the last. The first is for
    /// caches to fill, and work in progress only ever adds to a sample.
    pub fn check(&self) -> Result<()> {
        let quarter = self.0.len() / 4;
        let (early, late) = (&self.0[quarter..2 * quarter], &self.0[self.0.len() - quarter..]);
        let mut grown = Vec::new();
        for (index, (holder, allowance)) in HOLDERS.into_iter().enumerate() {
            let floor = |samples: &[[u64; 3]]| {
                samples.iter().map(|sample| sample[index]).min().context("too few samples")
            };
            let (early, late) = (floor(early)?, floor(late)?);
            println!("{holder}: {early} KiB early, {late} KiB late");
            grown.extend((late > early + allowance).then_some(holder));
        }
        ensure!(grown.is_empty(), "memory grew: {}", grown.join(", "));
        Ok(())
    }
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
