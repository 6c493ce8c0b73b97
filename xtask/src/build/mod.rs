//! Builds each part of the product, and publishes it in `target/parts/`.

mod kbuild;
mod programs;
mod rust;

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Mutex, PoisonError};
use std::{env, fmt};

use anyhow::{Result, bail};

pub use self::rust::Cross;
use crate::command::{Run, cargo};
use crate::{files, target, tools};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The loader, and after it the monitor that stays resident.
    Monitor,
    /// The monitor with the `record` feature, which traces Linux's use of a disk controller.
    RecordingMonitor,
    /// The loader, and after it the monitor that runs in the realm.
    RealmMonitor,
    Daemon,
    /// The daemon for CPUs without the AES and SHA-2 instructions.
    PortableDaemon,
    /// The Rust half of the module, as one object that serves every kernel.
    Recorder,
    Module,
    Probes,
    Agent,
    Hkctl,
    /// An optimised `hkctl`, for the benchmark and the release.
    ReleaseHkctl,
    /// The same for arm64, where `doctor` examines a host.
    Arm64Hkctl,
    ExternalRecorder,
    ReleaseExternalRecorder,
    Arm64ExternalRecorder,
    /// The test module that attacks the monitor.
    Hostile,
    /// The guest's own programs: its first process, and those of `tests/guest/`.
    Guest,
    /// A test's program for 32-bit Arm, which needs an assembler that nothing else does.
    OldAbi,
}

/// Each part, its name on the command line, and its file.
const PARTS: &[(Part, &str, &str)] = &[
    (Part::Monitor, "monitor", "monitor.bin"),
    (Part::RecordingMonitor, "recording-monitor", "recording-monitor.bin"),
    (Part::RealmMonitor, "realm-monitor", "realm-monitor.bin"),
    (Part::Daemon, "daemon", "daemon.bin"),
    (Part::PortableDaemon, "portable-daemon", "portable-daemon.bin"),
    (Part::Recorder, "recorder", "recorder.o_shipped"),
    (Part::Module, "module", "hitchhiker.ko"),
    (Part::Probes, "probes", "probes.o"),
    (Part::Agent, "agent", "hk-agent"),
    (Part::Hkctl, "hkctl", "hkctl"),
    (Part::ReleaseHkctl, "release-hkctl", "release/hkctl"),
    (Part::Arm64Hkctl, "arm64-hkctl", "arm64/hkctl"),
    (Part::ExternalRecorder, "external-recorder", "hitchhiker-recorder"),
    (Part::ReleaseExternalRecorder, "release-external-recorder", "release/hitchhiker-recorder"),
    (Part::Arm64ExternalRecorder, "arm64-external-recorder", "arm64/hitchhiker-recorder"),
    (Part::Hostile, "hostile", "hostile.ko"),
    (Part::Guest, "guest", "guest"),
    (Part::OldAbi, "old-abi", "old-abi"),
];

/// In the environment, it names parts that are used as they are: with commas between, or `1` for
/// every part that has been built.
pub const NO_BUILD: &str = "HK_NO_BUILD";

impl Part {
    /// All that an ordinary boot or a test needs.
    pub const USUAL: &[Self] = &[
        Self::Monitor,
        Self::Daemon,
        Self::Module,
        Self::Probes,
        Self::Agent,
        Self::Hkctl,
        Self::ExternalRecorder,
        Self::Hostile,
        Self::Guest,
    ];

    fn names(self) -> (&'static str, &'static str) {
        let (_, name, file) = PARTS[self as usize];
        (name, file)
    }

    /// Where the part is published, whether or not it is there.
    pub fn path(self) -> PathBuf {
        target().join("parts").join(self.names().1)
    }

    /// The part's file, brought up to date once in each process.
    pub fn get(self) -> Result<PathBuf> {
        // A lock for each part, so that threads can build different ones at once.
        static IS_FRESH: [Mutex<bool>; PARTS.len()] = [const { Mutex::new(false) }; _];
        let mut is_fresh = IS_FRESH[self as usize].lock().unwrap_or_else(PoisonError::into_inner);
        let trusted = env::var(NO_BUILD).unwrap_or_default();
        let is_trusted = trusted.split(',').any(|name| name == "1" || name == self.names().0);
        if !(*is_fresh || is_trusted && self.path().exists()) {
            self.build()?;
            *is_fresh = true;
        }
        Ok(self.path())
    }

    pub fn build(self) -> Result<()> {
        // It needs only cargo, so it need not wait while another thread installs packages.
        if self != Self::Hkctl {
            tools::install(tools::TO_BOOT)?;
        }
        match (self, Cross::of(self)) {
            (_, Some(cross)) => cross.build(&self.path()),
            (Self::Module, _) => kbuild::build("guest-patches/module", &self.path()),
            (Self::Hostile, _) => kbuild::build("tests/hostile", &self.path()),
            (Self::Guest, _) => programs::build(&self.path()),
            (Self::OldAbi, _) => programs::assemble("tests/guest/old-abi.arm.S", &self.path()),
            (Self::ReleaseHkctl | Self::ReleaseExternalRecorder, _) => {
                self.build_program("release", "release")
            }
            _ => self.build_program("dev", "debug"),
        }
    }

    /// Builds a program for the build machine. Its package has the name of its file.
    fn build_program(self, profile: &str, folder: &str) -> Result<()> {
        let name = files::name(&self.path());
        cargo().args(["build", "--package", &name, "--profile", profile]).run()?;
        files::copy(&target().join(folder).join(name), &self.path())
    }
}

impl fmt::Display for Part {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.names().0)
    }
}

impl FromStr for Part {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let Some(&(part, ..)) = PARTS.iter().find(|(_, name, _)| *name == text) else {
            let names: Vec<_> = PARTS.iter().map(|&(_, name, _)| name).collect();
            bail!("the parts are {}", names.join(", "));
        };
        Ok(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_part_is_found_by_its_own_name() {
        for &(part, ..) in PARTS {
            assert_eq!(part.to_string().parse::<Part>().unwrap(), part);
        }
        assert!("kernel".parse::<Part>().unwrap_err().to_string().contains("monitor"));
    }
}
