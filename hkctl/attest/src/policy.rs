//! The policy file.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hk_module::directive::{MAX_EDGES, MAX_SECONDS};
use hk_settings::text::{self, suggestion};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

const VERSION: u32 = 1;
const MAX_FILE_MEBIBYTES: u64 = 64;

/// What the monitor measures at boot. The boot record has each as `NAME_sha256`.
pub const MEASUREMENTS: [&str; 6] =
    ["daemon", "settings", "kernel", "initramfs", "command_line", "device_tree"];

const PREAMBLE: &str = "\
# What is normal on a host. Edit it freely: `hkctl attest --policy FILE` judges by it.
";

pub type Names = BTreeSet<String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Policy {
    version: u32,
    #[serde(default)]
    pub tracing: Tracing,
    /// The digests allowed for each of [`MEASUREMENTS`]. One that is not here is not checked.
    #[serde(default)]
    pub boot: BTreeMap<String, Names>,
    /// By path.
    #[serde(default)]
    pub programs: BTreeMap<String, Program>,
    /// The digests of code that may run, under the path where each was found. Any is allowed at
    /// any path.
    #[serde(default)]
    pub code: BTreeMap<String, Names>,
}

/// When a trace ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tracing {
    pub seconds: u32,
    pub edges: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Program {
    /// The programs that it may execute.
    pub children: Names,
    pub calls: Names,
    /// For each call whose order counts, which of them the same thread may make next.
    pub after: BTreeMap<String, Names>,
}

impl Default for Tracing {
    fn default() -> Self {
        Self { seconds: 10, edges: 100_000 }
    }
}

impl Tracing {
    pub fn check(self) -> Result<Self> {
        ensure!(
            (1..=MAX_SECONDS).contains(&self.seconds),
            "a trace lasts 1 to {MAX_SECONDS} seconds"
        );
        ensure!((1..=MAX_EDGES).contains(&self.edges), "a trace has 1 to {MAX_EDGES} edges");
        Ok(self)
    }
}

impl Default for Policy {
    fn default() -> Self {
        let (boot, programs, code) = Default::default();
        Self { version: VERSION, tracing: Tracing::default(), boot, programs, code }
    }
}

impl Policy {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || Self::parse(&text::read_up_to(path, MAX_FILE_MEBIBYTES)?);
        read().with_context(|| format!("cannot use the policy {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let explain = |error: toml::de::Error| {
            let offset = error.span().map_or(0, |span| span.start);
            let (line, hint) = (text::line_at(text, offset), text::pasting_hint(text, offset));
            anyhow!("line {line}: {}{hint}", error.message())
        };
        let Versioned { version } = toml::from_str(text).map_err(explain)?;
        ensure!(version == VERSION, "it is of version {version}, and this hkctl knows {VERSION}");
        let mut policy: Self = toml::from_str(text).map_err(explain)?;
        policy.tracing.check()?;
        if let Some(name) = policy.boot.keys().find(|name| !MEASUREMENTS.contains(&name.as_str())) {
            bail!("[boot] has no measurement {name:?}{}", suggestion(name, MEASUREMENTS));
        }
        for (name, digests) in policy.boot.iter_mut().chain(&mut policy.code) {
            let canonical = |text: &String| {
                let digest = hex::decode(text.trim()).ok().filter(|digest| digest.len() == 32);
                digest.map(hex::encode).with_context(|| format!("{name:?}: {text:?} is no SHA-256"))
            };
            *digests = digests.iter().map(canonical).collect::<Result<_>>()?;
        }
        for (path, program) in &policy.programs {
            let mut calls = program
                .calls
                .iter()
                .chain(program.after.keys())
                .chain(program.after.values().flatten());
            let is_known = |call: &str| {
                call.starts_with("syscall_") || hk_syscalls::names().any(|name| name == call)
            };
            if let Some(call) = calls.find(|call| !is_known(call)) {
                bail!(
                    "{path:?}: there is no call {call:?}{}",
                    suggestion(call, hk_syscalls::names())
                );
            }
        }
        Ok(policy)
    }

    pub fn to_toml(&self) -> Result<String> {
        Ok(format!("{PREAMBLE}{}", toml::to_string(self)?))
    }

    /// The same for two files that differ only in their layout.
    pub fn sha256(&self) -> Result<[u8; 32]> {
        Ok(Sha256::digest(serde_json::to_vec(self)?).into())
    }

    pub fn allows_boot(&self, measurement: &str, digest: &str) -> bool {
        self.boot.get(measurement).is_none_or(|allowed| allowed.contains(digest))
    }
}
