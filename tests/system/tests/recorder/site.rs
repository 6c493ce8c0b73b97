//! A recorder, the network to it, and an administrator's folder.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::recorder::{Installation, Recorder};
use hk_system_tests::{Hkctl, Record, must, scratch};

use crate::network::Network;

pub struct Site {
    pub folder: PathBuf,
    pub installation: Installation,
    pub recorder: Recorder,
    pub network: Network,
}

impl Site {
    pub fn new(name: &str) -> Self {
        Self::within(scratch(name))
    }

    pub fn within(folder: PathBuf) -> Self {
        let installation = Installation::new(&folder);
        let recorder = must(installation.start([0, 0]));
        Self { network: Network::to(recorder.hosts), folder, installation, recorder }
    }

    /// Kills the recorder, and starts it again. A power cut also takes what it kept in memory.
    pub fn crash(&mut self, is_power_cut: bool) {
        self.recorder.kill();
        if is_power_cut {
            must(fs::remove_dir_all(&self.installation.runtime));
        }
        self.recorder = must(self.installation.start([0, 0]));
        self.network.lead_to(self.recorder.hosts);
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = must(self.installation.command());
        command.current_dir(&self.folder).args(words);
        command
    }

    pub fn hkctl(&self, words: &[&str]) -> Hkctl {
        let mut hkctl = Hkctl::new(words).args(&["--admin", "admin"]);
        hkctl.0.current_dir(&self.folder);
        hkctl
    }

    /// `hkctl WORDS… --host NAME=RECORDER`
    pub fn on(&self, name: &str, words: &[&str]) -> Hkctl {
        self.hkctl(words).arg("--host").arg(format!("{name}={}", self.recorder.admin))
    }

    /// Provisions and adds a host with a store of 32 MiB, and returns its token.
    pub fn add(&self, name: &str, settings: &str, flags: &[&str]) -> String {
        let stub = format!("{name}.stub");
        self.hkctl(&["provision", "--stub", "--size", "32M", "--name", name, "--disk", &stub]).ok();
        must(fs::write(self.folder.join("settings.toml"), settings));
        let mut add = self.command(&["add", name, "--stub", &stub, "--config", "settings.toml"]);
        must(add.args(["--when-full", "block"]).args(flags).read())
    }

    /// Enrols a machine, whose files are then in the returned folder.
    pub fn enrol(&self, machine: &str, token: &str) -> anyhow::Result<PathBuf> {
        let folder = self.folder.join(machine);
        hk_uplink::enrol(&folder, &self.network.address.to_string(), token).map(|_| folder)
    }

    pub fn add_and_enrol(&self, name: &str, settings: &str, flags: &[&str]) -> PathBuf {
        must(self.enrol(name, &self.add(name, settings, flags)))
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str, times: usize) {
        crate::wait_until(&format!("the recorder said {text:?}"), || {
            self.recorder.said().matches(text).count() >= times
        });
    }

    /// The host's records, from a log that must verify.
    #[track_caller]
    pub fn records(&self, name: &str, flags: &[&str]) -> Vec<Record> {
        self.on(name, &["log", "--format", "json"])
            .args(flags)
            .ok()
            .lines()
            .map(Record::parse)
            .collect()
    }

    #[track_caller]
    pub fn events(&self, name: &str, event: &str) -> Vec<Record> {
        self.records(name, &["--event", event])
    }

    /// The numbers that a [`crate::sender::Sender`] has written, and whether each was spooled.
    #[track_caller]
    pub fn lines(&self, name: &str) -> Vec<(u64, bool)> {
        Vec::from_iter(self.records(name, &["--kind", "app"]).iter().map(line))
    }

    /// The codes of the problems that `status` finds.
    #[track_caller]
    pub fn problems(&self, name: &str) -> Vec<String> {
        let ran = self.on(name, &["status", "--brief", "--format", "json"]).run();
        assert!(!ran.stdout.is_empty(), "{ran:?}");
        let status = Record::parse(&ran.stdout);
        let problems = status["problems"].as_array().unwrap().iter();
        problems.map(|problem| problem["code"].as_str().unwrap().into()).collect()
    }
}

pub fn line(record: &Record) -> (u64, bool) {
    (record.text("message").split(' ').next().unwrap().parse().unwrap(), record["spooled"] == true)
}
