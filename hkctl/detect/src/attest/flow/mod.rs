//! Level 2: checks a traced process's branches against its known-good program and libraries.

mod graph;
mod rules;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use hk_event::text::escaped;
use hk_event::{Event, Field};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::graph::Graph;
use self::rules::{Frame, Spot, Target};

const MAX_PROGRAM_BYTES: u64 = 1 << 30;

/// The known-good programs and libraries, each read once.
pub struct Binaries {
    root: Option<PathBuf>,
    graphs: HashMap<String, Result<Arc<Graph>, String>>,
    /// The SHA-256 of each that has been read, by path.
    digests: HashMap<String, String>,
}

impl Binaries {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root, graphs: HashMap::new(), digests: HashMap::new() }
    }

    pub fn digest(&self, path: &str) -> Option<&String> {
        self.digests.get(path)
    }

    pub fn get(
        &mut self,
        exe: &str,
        is_listed: impl Fn(&str) -> bool,
    ) -> Result<Arc<Graph>, String> {
        let mut load = || {
            let root =
                self.root.as_ref().context("give --root DIR, with the known-good program")?;
            ensure!(exe.split('/').all(|part| part != ".."), "its path leaves the root");
            let path = root.join(exe.trim_start_matches('/'));
            let about =
                path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(
                about.is_file() && about.len() <= MAX_PROGRAM_BYTES,
                "it is no file of up to 1 GiB"
            );
            let bytes = fs::read(&path)?;
            let digest = hex::encode(Sha256::digest(&bytes));
            ensure!(is_listed(&digest), "the policy does not list {}", path.display());
            self.digests.insert(exe.into(), digest);
            Graph::of_elf(&bytes).map(Arc::new)
        };
        self.graphs
            .entry(exe.into())
            .or_insert_with(|| load().map_err(|error| format!("{error:#}")))
            .clone()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Trace {
    /// Each thread's calls that have not returned.
    frames: HashMap<u32, Vec<Frame>>,
    /// What follows a wrong edge is wrong for that reason, and says nothing new.
    astray: bool,
    /// The program that the frames are of.
    #[serde(default)]
    exe: String,
}

/// A shadow stack for each traced thread, by process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stacks(HashMap<u32, Trace>);

impl Stacks {
    /// Forgets a process's frames, and with `all` that it has gone astray.
    pub fn forget(&mut self, pid: u64, all: bool) {
        let Ok(pid) = u32::try_from(pid) else { return };
        if all {
            self.0.remove(&pid);
        } else if let Some(trace) = self.0.get_mut(&pid) {
            trace.frames.clear();
        }
    }

    /// Describes the edge if it is the first of its process that the code does not allow. The
    /// error says why it cannot be checked.
    pub fn follow(
        &mut self,
        exe: &str,
        event: &Event,
        mut graph_of: impl FnMut(&str) -> Result<Arc<Graph>, String>,
    ) -> Result<Option<String>, String> {
        let [from, to] = [Field::From, Field::To].map(|field| event.number(field).unwrap_or(0));
        let trace = self.0.entry(event.pid().unwrap_or(0)).or_default();
        if trace.exe != exe {
            (trace.exe, trace.frames) = (exe.into(), HashMap::new());
        }
        let mut needed = |library: &str| {
            let path = if library.is_empty() { exe } else { library };
            graph_of(path)
                .map_err(|cause| format!("the trace of {path} cannot be checked: {cause}"))
        };
        let source = event.text(Field::FromPath).map(escaped).unwrap_or_default();
        let graph = needed(&source)?;
        let site =
            Spot { library: &source, address: graph.address(from).unwrap_or(from), graph: &graph };

        let place = event.text(Field::Place);
        let library = match place {
            Some(b"library") => escaped(event.path().unwrap_or(b"the vDSO")),
            _ => String::new(),
        };
        let other = match place {
            Some(b"program") => Some(needed("")?),
            Some(b"library") if event.path().is_some() => needed(&library).ok(),
            _ => None,
        };
        let target = match other.as_deref() {
            Some(graph) => graph.address(to).map_or(Target::Elsewhere, |address| {
                Target::Code(Spot { library: &library, address, graph })
            }),
            None if library.is_empty() => Target::Elsewhere,
            None => Target::Unknown,
        };
        let Err(fault) = rules::judge(trace.frames.entry(event.tid).or_default(), site, target)
        else {
            return Ok(None);
        };
        let target = match target {
            Target::Code(spot) => spot.to_string(),
            _ if library.is_empty() => format!("{to:#x}, which is no file's code"),
            _ => format!("{library}+{to:#x}"),
        };
        let is_first = !std::mem::replace(&mut trace.astray, true);
        Ok(is_first.then(|| format!("the {} at {site} went to {target}: {fault}", event.name)))
    }
}
