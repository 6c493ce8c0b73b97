//! Level 2: checks a traced process's calls and returns against its known-good program.

mod graph;

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use hk_event::text::escaped;
use hk_event::{Event, Field};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use self::graph::{Graph, Instruction};

const MAX_PROGRAM_BYTES: u64 = 1 << 30;
/// Deeper frames are forgotten, and their returns judged like those from before the trace.
const MAX_FRAMES: usize = 4096;

/// The known-good programs, each read once.
pub struct Binaries {
    root: Option<PathBuf>,
    graphs: HashMap<String, Result<Graph, String>>,
}

impl Binaries {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root, graphs: HashMap::new() }
    }

    pub fn get(&mut self, exe: &str, is_listed: impl Fn(&str) -> bool) -> Result<&Graph, &String> {
        let load = || {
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
            ensure!(
                is_listed(&hex::encode(Sha256::digest(&bytes))),
                "the policy does not list {}",
                path.display()
            );
            Graph::of_elf(&bytes)
        };
        self.graphs
            .entry(exe.into())
            .or_insert_with(|| load().map_err(|error| format!("{error:#}")))
            .as_ref()
    }
}

/// Where an edge leads.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    Program(u64),
    /// Libraries are not traced, so any place in one is taken on trust.
    Library(String),
    /// No code that a file holds.
    Elsewhere(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Frame {
    callee: u64,
    returns_to: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Trace {
    /// By thread.
    frames: HashMap<u32, Vec<Frame>>,
    /// What follows a wrong edge is wrong for that reason, and says nothing new.
    astray: bool,
}

/// A shadow stack for each traced thread, by process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stacks(HashMap<u32, Trace>);

impl Stacks {
    pub fn forget(&mut self, pid: u64) {
        self.0.retain(|&traced, _| u64::from(traced) != pid);
    }

    /// Describes the edge if it is the first of its trace that the program does not allow.
    pub fn follow(&mut self, graph: &Graph, event: &Event) -> Option<String> {
        let trace = self.0.entry(event.pid()?).or_default();
        let (from, to) = (event.number(Field::From)?, event.number(Field::To)?);
        let target = match event.text(Field::Place)? {
            b"program" => graph.address(to).map_or(Target::Elsewhere(to), Target::Program),
            b"library" => Target::Library(escaped(event.path().unwrap_or(b"the vDSO"))),
            _ => Target::Elsewhere(to),
        };
        let site = graph.address(from).unwrap_or(from);
        let fault =
            judge(graph, trace.frames.entry(event.tid).or_default(), site, &target).err()?;
        let target = match target {
            Target::Program(address) => format!("{address:#x}"),
            Target::Library(name) => format!("{name}+{to:#x}"),
            Target::Elsewhere(address) => format!("{address:#x}, which is no file's code"),
        };
        (!std::mem::replace(&mut trace.astray, true))
            .then(|| format!("the {} at {site:#x} went to {target}: {fault}", event.name))
    }
}

fn judge(
    graph: &Graph,
    frames: &mut Vec<Frame>,
    site: u64,
    target: &Target,
) -> Result<(), &'static str> {
    // A call that ended in a library came back unseen.
    frames.pop_if(|top| {
        !graph.in_one_function(site, top.callee) && graph.in_one_function(site, top.returns_to)
    });
    let allow = |allowed: bool, fault| if allowed { Ok(()) } else { Err(fault) };
    let callee = match (graph.at(site), target) {
        (Some(Instruction::Call { target: named }), &Target::Program(to)) if named == to => to,
        (Some(Instruction::Call { .. }), _) => {
            return Err("the instruction names another function");
        }
        (_, Target::Elsewhere(_)) => return Err("the program never goes there"),
        (Some(Instruction::IndirectCall), Target::Library(_)) => return Ok(()),
        (Some(Instruction::IndirectCall), &Target::Program(to)) => {
            allow(graph.is_address_taken(to), "the program never takes that address")?;
            to
        }
        (Some(Instruction::Return), _) => {
            if let Some(depth) =
                frames.iter().rposition(|frame| Target::Program(frame.returns_to) == *target)
            {
                frames.truncate(depth);
                return Ok(());
            }
            let was_called =
                frames.last().is_some_and(|top| graph.in_one_function(site, top.callee));
            allow(!was_called, "the function was called from elsewhere")?;
            // Its call came before the trace, or from a library.
            let &Target::Program(to) = target else { return Ok(()) };
            let before = graph.at(to.wrapping_sub(4));
            let follows_call =
                matches!(before, Some(Instruction::Call { .. } | Instruction::IndirectCall));
            return allow(follows_call, "no call returns there");
        }
        _ => return Err("the known-good program has no such instruction there"),
    };
    if frames.len() == MAX_FRAMES {
        frames.drain(..MAX_FRAMES / 2);
    }
    frames.push(Frame { callee, returns_to: site + 4 });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::graph::Text;
    use super::*;

    const MAIN: u64 = 0x1000;
    const HANDLER: u64 = 0x1018;
    const PRIVATE: u64 = 0x101c;

    fn program() -> Graph {
        let words = vec![
            0x9000_0001, // main: adrp x1, .
            0x9100_6021, //   add x1, x1, #0x18
            0xd63f_0020, //   blr x1
            0x9400_0004, //   bl private
            0xd503_201f, //   nop
            0xd65f_03c0, //   ret
            0xd65f_03c0, // handler: ret
            0xd65f_03c0, // private: ret
        ];
        Graph::new(vec![Text { file_offset: 0, address: MAIN, words }], vec![MAIN])
    }

    fn first_fault(edges: &[(u64, Target)]) -> Option<&'static str> {
        let (graph, mut frames) = (program(), Vec::new());
        edges.iter().find_map(|(site, target)| judge(&graph, &mut frames, *site, target).err())
    }

    #[test]
    fn the_programs_own_path_is_allowed() {
        let path = [
            (0x1008, Target::Program(HANDLER)),
            (HANDLER, Target::Program(0x100c)),
            (0x100c, Target::Program(PRIVATE)),
            (PRIVATE, Target::Program(0x1010)),
            (0x1014, Target::Library("libc".into())),
        ];
        for start in 0..path.len() {
            assert_eq!(first_fault(&path[start..]), None, "a trace that starts at edge {start}");
        }
    }

    #[test]
    fn each_kind_of_wrong_edge_is_named() {
        let call = (0x1008, Target::Program(HANDLER));
        for (edges, fault) in [
            (vec![(0x1008, Target::Program(PRIVATE))], "never takes that address"),
            (vec![(0x1008, Target::Elsewhere(0x7000))], "never goes there"),
            (vec![(0x100c, Target::Program(HANDLER))], "names another function"),
            (vec![call.clone(), (HANDLER, Target::Program(0x1010))], "called from elsewhere"),
            (vec![call, (HANDLER, Target::Library("libc".into()))], "called from elsewhere"),
            (vec![(HANDLER, Target::Program(PRIVATE))], "no call returns there"),
            (vec![(0x1010, Target::Program(HANDLER))], "no such instruction"),
        ] {
            let found = first_fault(&edges);
            assert!(found.is_some_and(|found| found.contains(fault)), "{edges:x?}: {found:?}");
        }
    }
}
