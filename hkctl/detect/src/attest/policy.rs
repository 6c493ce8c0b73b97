//! The policy file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use hk_abi::directive::{MAX_EDGES, MAX_LIBRARIES, MAX_LIBRARY_BYTES, MAX_SECONDS, Scope};
use hk_record::Granularity;
use hk_settings::text::{self, suggestion};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use toml_parser::lexer::TokenKind;

const VERSION: u32 = 1;
const CALM_SECONDS: u32 = 2;
const MAX_FILE_MEBIBYTES: u64 = 64;
/// The parser takes about 100 bytes for each token, and over 1000 for each table.
const MAX_TOKENS: usize = 4_000_000;
const MAX_INNER_TABLES: usize = 100_000;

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
    /// The watched programs, by path.
    #[serde(default)]
    pub programs: BTreeMap<String, Program>,
    /// The digests of code that may run, under the path where each was found. Any is allowed at
    /// any path.
    #[serde(default)]
    pub code: BTreeMap<String, Names>,
}

/// How far a trace reaches, and when it ends. What is not given is not written back, so a policy
/// keeps its digest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tracing {
    pub seconds: u32,
    pub edges: u32,
    /// The granularity with which a trace starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub granularity: Option<String>,
    /// The granularity up to which further departures raise it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finest: Option<String>,
    /// After so long with no departure, it falls by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calm_seconds: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub children: Option<bool>,
    /// The libraries to trace too, by how their files' names start, with
    /// or without a `*` at the end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub libraries: Vec<String>,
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
        let (granularity, finest, calm_seconds, children, libraries) = Default::default();
        Self { seconds: 10, edges: 100_000, granularity, finest, calm_seconds, children, libraries }
    }
}

fn granularity(name: &str) -> Result<Granularity> {
    let names = || Granularity::ALL.iter().map(|granularity| granularity.name());
    Granularity::from_name(name).with_context(|| {
        let all = Vec::from_iter(names()).join(", ");
        format!("the granularities are {all}, and not {name:?}{}", suggestion(name, names()))
    })
}

impl Tracing {
    /// Checks all of it, and returns what the host needs besides the limits.
    pub(super) fn scope(&self) -> Result<Scope> {
        ensure!(
            (1..=MAX_SECONDS).contains(&self.seconds),
            "a trace lasts 1 to {MAX_SECONDS} seconds"
        );
        ensure!((1..=MAX_EDGES).contains(&self.edges), "a trace has 1 to {MAX_EDGES} edges");
        let first = self.granularity.as_deref().map_or(Ok(Granularity::Calls), granularity)?;
        let finest = self.finest.as_deref().map_or(Ok(Granularity::Branches), granularity)?;
        ensure!(first <= finest, "`finest` is coarser than `granularity`");
        let calm_seconds = self.calm_seconds.unwrap_or(CALM_SECONDS);
        ensure!(
            (1..=MAX_SECONDS).contains(&calm_seconds),
            "a calm lasts 1 to {MAX_SECONDS} seconds"
        );
        ensure!(
            self.libraries.len() <= MAX_LIBRARIES,
            "a trace names at most {MAX_LIBRARIES} libraries"
        );
        let mut libraries = [[0; MAX_LIBRARY_BYTES]; MAX_LIBRARIES];
        for (to, name) in libraries.iter_mut().zip(&self.libraries) {
            let start = name.trim().strip_suffix('*').unwrap_or(name.trim());
            ensure!(!start.contains([',', ' ']), "{name:?} has several names: give each by itself");
            ensure!(
                !name.trim().is_empty()
                    && !start.contains(['/', '*', '?', '\0'])
                    && start.len() <= to.len(),
                "{name:?} is no start of a library's name: give up to {MAX_LIBRARY_BYTES} bytes, \
                 such as \"libssl\", or \"*\" for all"
            );
            to[..start.len()].copy_from_slice(start.as_bytes());
        }
        Ok(Scope {
            first: first as u8,
            finest: finest as u8,
            children: self.children.unwrap_or(true).into(),
            library_count: self.libraries.len() as u8,
            calm_seconds,
            libraries,
        })
    }
}

impl Default for Policy {
    fn default() -> Self {
        let (boot, programs, code) = Default::default();
        Self { version: VERSION, tracing: Tracing::default(), boot, programs, code }
    }
}

/// The parser holds all of a file's tokens before it checks any, so they are counted first.
fn check_size(text: &str) -> Result<()> {
    let mut tables = 0;
    for (count, token) in toml_parser::Source::new(text).lex().enumerate() {
        tables += usize::from(matches!(token.kind(), TokenKind::Dot | TokenKind::LeftCurlyBracket));
        ensure!(count < MAX_TOKENS, "it has over {MAX_TOKENS} tokens (words, marks and spaces)");
        ensure!(tables <= MAX_INNER_TABLES, "it has over {MAX_INNER_TABLES} tables inside others");
    }
    Ok(())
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
        check_size(text)?;
        let Versioned { version } = toml::from_str(text).map_err(explain)?;
        ensure!(version == VERSION, "it is of version {version}, and this hkctl knows {VERSION}");
        let mut policy: Self = toml::from_str(text).map_err(explain)?;
        policy.tracing.scope()?;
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
                call.starts_with("syscall_")
                    || hk_record::syscalls::names().any(|name| name == call)
            };
            if let Some(call) = calls.find(|call| !is_known(call)) {
                bail!(
                    "{path:?}: there is no call {call:?}{}",
                    suggestion(call, hk_record::syscalls::names())
                );
            }
        }
        Ok(policy)
    }

    /// Replaces the file only once the new one is whole, since it may hold a person's edits.
    pub fn save(&self, path: &Path) -> Result<()> {
        let text = self.to_toml()?;
        let write = || -> Result<()> {
            let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
            let mode =
                path.metadata().map_or(Permissions::from_mode(0o666), |old| old.permissions());
            let mut file =
                tempfile::Builder::new().permissions(mode).tempfile_in(path.with_file_name(""))?;
            file.write_all(text.as_bytes())?;
            file.as_file().sync_data()?;
            Ok(file.persist(path).map(drop)?)
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn to_toml(&self) -> Result<String> {
        let text = format!("{PREAMBLE}{}", toml::to_string(self)?);
        check_size(&text).context("the policy would be too large to read back")?;
        Ok(text)
    }

    /// The same for two files that differ only in their layout.
    pub fn sha256(&self) -> Result<[u8; 32]> {
        Ok(Sha256::digest(serde_json::to_vec(self)?).into())
    }

    pub fn allows_boot(&self, measurement: &str, digest: &str) -> bool {
        self.boot.get(measurement).is_none_or(|allowed| allowed.contains(digest))
    }
}
