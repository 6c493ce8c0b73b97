//! Searches on all cores, with an index and over many hosts. The logs are simulated, since each must
//! have many blocks.

mod exact;
mod hosts;
mod index;

use std::path::PathBuf;

use hk_evidence::{Admin, Custody, Log};
use hk_system_tests::machine::simulated::{Boot, provision_host};
use hk_system_tests::{Hkctl, must, scratch};

/// Short generations make many blocks of few records.
fn boot(seed: u64, records: u64) -> Boot {
    Boot { seed, records, generation_bytes: 16 << 10, ..Boot::default() }
}

/// An administrator's folder and an archive.
struct Site(PathBuf);

impl Site {
    fn new(name: &str) -> Self {
        Self(scratch(name))
    }

    fn disk(&self, host: &str) -> PathBuf {
        self.0.join(host).with_extension("img")
    }

    fn archive(&self) -> PathBuf {
        self.0.join("logs")
    }

    /// Records these boots and fetches them. Returns how many records Linux made.
    fn add(&self, host: &str, boots: &[Boot]) -> u64 {
        if !self.disk(host).exists() {
            must(provision_host(&self.disk(host), &self.0.join("admin"), host, 1_000_000));
        }
        let records = boots.iter().map(|boot| must(boot.record(&self.disk(host)))).sum();
        self.hkctl(&["fetch"]).arg("--disk").arg(self.disk(host)).ok();
        records
    }

    fn hkctl(&self, words: &[&str]) -> Hkctl {
        Hkctl::new(words)
            .arg("--archive")
            .arg(self.archive())
            .arg("--admin")
            .arg(self.0.join("admin"))
    }

    fn log(&self, host: &str) -> Log {
        let admin = must(Admin::open(&self.0.join("admin")));
        must(must(Custody::of(&self.archive().join(host), &admin)).read())
    }
}
