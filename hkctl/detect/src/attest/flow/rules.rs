//! Which edges the known-good code allows.

use std::fmt;

use hk_record::collector::branch::Branch;
use serde::{Deserialize, Serialize};

use super::graph::{Graph, Instruction};

/// Deeper frames are forgotten, and their returns judged like those from before the trace.
const MAX_FRAMES: usize = 4096;

/// An instruction's place.
#[derive(Clone, Copy)]
pub struct Spot<'a> {
    /// Empty for the program.
    pub library: &'a str,
    pub address: u64,
    pub graph: &'a Graph,
}

/// Where an edge leads.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Code(Spot<'a>),
    /// Into a library of which there is no good copy, so any place in it is taken on trust.
    Unknown,
    /// To no code that a file holds.
    Elsewhere,
}

/// A call that has not returned. Each address is in the program, unless its library is named.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    callee: u64,
    returns_to: u64,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    callees_library: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    callers_library: String,
}

impl fmt::Display for Spot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.library.is_empty() { "" } else { "+" };
        write!(f, "{}{separator}{:#x}", self.library, self.address)
    }
}

impl Spot<'_> {
    fn is_in_callee(self, frame: &Frame) -> bool {
        self.library == frame.callees_library
            && self.graph.share_function(self.address, frame.callee)
    }

    /// A table of cases takes an address inside a function, which then looks like two.
    fn may_be_in_callee(self, frame: &Frame) -> bool {
        self.library == frame.callees_library
            && self.graph.may_share_function(self.address, frame.callee)
    }

    fn is_in_caller(self, frame: &Frame) -> bool {
        self.library == frame.callers_library
            && self.graph.share_function(self.address, frame.returns_to)
    }

    /// Whether a pointer can honestly lead here. A library computes some that no reading can find.
    fn is_pointed_at(self) -> bool {
        match self.library {
            "" => self.graph.is_address_taken(self.address),
            _ => self.graph.may_start_function(self.address),
        }
    }
}

fn allow(is_allowed: bool, fault: &'static str) -> Result<(), &'static str> {
    if is_allowed { Ok(()) } else { Err(fault) }
}

/// Judges one edge of the thread whose shadow stack this is.
pub fn judge(
    frames: &mut Vec<Frame>,
    site: Spot<'_>,
    target: Target<'_>,
) -> Result<(), &'static str> {
    // A call that ended in code that is not traced came back unseen.
    frames.pop_if(|top| !site.may_be_in_callee(top) && site.is_in_caller(top));
    let Some(Instruction::Branch(branch)) = site.graph.at(site.address) else {
        return Err("the known-good code has no such instruction there");
    };
    let is_by = |distance: i32| {
        let named = (site.library, site.address.wrapping_add_signed(distance.into()));
        matches!(target, Target::Code(to) if (to.library, to.address) == named)
    };
    match (branch, target) {
        (Branch::Call { distance }, _) => {
            allow(is_by(distance), "the instruction names another function")?
        }
        (Branch::Jump { distance }, _) => {
            allow(is_by(distance), "the instruction names another place")?
        }
        (Branch::Conditional { distance, .. }, _) => {
            allow(is_by(distance) || is_by(4), "the instruction names another place")?;
        }
        (_, Target::Elsewhere) => return Err("the program never goes there"),
        (Branch::Return { .. } | Branch::IndirectJump { .. }, _) if site.graph.unwinds => {
            frames.clear()
        }
        (Branch::Return { .. }, _) => return judge_return(frames, site, target),
        (_, Target::Unknown) => {}
        (Branch::IndirectCall { .. }, Target::Code(to)) => {
            allow(to.is_pointed_at(), "the program never takes that address")?;
        }
        // It may go through a table of cases, stand for a call, or be a `longjmp`.
        (Branch::IndirectJump { .. }, Target::Code(to)) => {
            let is_near = site.library == to.library
                && site.graph.may_share_function(site.address, to.address);
            let is_allowed = is_near || to.is_pointed_at() || to.graph.follows_call(to.address);
            allow(is_allowed, "the program never takes that address")?;
        }
    }
    let Target::Code(to) = target else { return Ok(()) };
    let (callee, callees_library) = (to.address, || to.library.to_owned());
    if let Branch::Call { .. } | Branch::IndirectCall { .. } = branch {
        if frames.len() == MAX_FRAMES {
            frames.drain(..MAX_FRAMES / 2);
        }
        let (returns_to, callers_library) = (site.address + 4, site.library.into());
        frames.push(Frame {
            callee,
            returns_to,
            callees_library: callees_library(),
            callers_library,
        });
    } else if let Some(top) = frames.last_mut()
        && site.is_in_callee(top)
        && to.graph.may_start_function(callee)
    {
        // After a tail call, it is this function that has to return to the caller.
        (top.callee, top.callees_library) = (callee, callees_library());
    }
    Ok(())
}

fn judge_return(
    frames: &mut Vec<Frame>,
    site: Spot<'_>,
    target: Target<'_>,
) -> Result<(), &'static str> {
    let to = if let Target::Code(to) = target { Some(to) } else { None };
    let is_its = |frame: &Frame| {
        to.is_some_and(|to| (to.library, to.address) == (&frame.callers_library, frame.returns_to))
    };
    if let Some(depth) = frames.iter().rposition(is_its) {
        frames.truncate(depth);
        return Ok(());
    }
    allow(
        !frames.last().is_some_and(|top| site.is_in_callee(top)),
        "the function was called from elsewhere",
    )?;
    // Its call came before the trace or from code that is not traced. A library can also have a
    // function return to the start of another, as `makecontext` does.
    let is_allowed = |to: Spot<'_>| {
        to.graph.follows_call(to.address) || !to.library.is_empty() && to.is_pointed_at()
    };
    allow(to.is_none_or(is_allowed), "no call returns there")
}

#[cfg(test)]
mod tests {
    use super::super::graph::Text;
    use super::*;

    const MAIN: u64 = 0x1000;
    const HANDLER: u64 = 0x1018;
    const PRIVATE: u64 = 0x101c;
    const STUB: u64 = 0x1028;
    /// Added to an address, these stand for a library with the same code, for one of which there is
    /// no copy, and for no file.
    const LIBRARY: u64 = 1 << 32;
    const UNKNOWN: u64 = 2 << 32;
    const ELSEWHERE: u64 = 3 << 32;

    fn first_fault(edges: &[(u64, u64)]) -> Option<&'static str> {
        let words = vec![
            0x9000_0001, // main: adrp x1, .
            0x9100_6021, //   add x1, x1, #0x18
            0xd63f_0020, //   blr x1
            0x9400_0004, //   bl private
            0x9400_0006, //   bl stub
            0xd65f_03c0, //   ret
            0xd65f_03c0, // handler: ret
            0x3400_0040, // private: cbz w0, . + 8
            0xd61f_0020, //   br x1
            0xd65f_03c0, //   ret
            0xd61f_0220, // stub: br x17
        ];
        let graph =
            Graph::new(vec![Text { file_offset: 0, address: MAIN, words }], vec![MAIN], [].into());
        let spot = |at: u64| Spot {
            library: if at < LIBRARY { "" } else { "libc" },
            address: at % LIBRARY,
            graph: &graph,
        };
        let mut frames = Vec::new();
        edges.iter().find_map(|&(site, to)| {
            let target = match to {
                ELSEWHERE.. => Target::Elsewhere,
                UNKNOWN.. => Target::Unknown,
                _ => Target::Code(spot(to)),
            };
            judge(&mut frames, spot(site), target).err()
        })
    }

    #[test]
    fn the_programs_own_path_is_allowed() {
        let path = [
            (0x1008, HANDLER),
            (HANDLER, 0x100c),
            (0x100c, PRIVATE),
            (PRIVATE, 0x1020),
            (0x1020, 0x1024),
            (0x1024, 0x1010),
            (0x1010, STUB),
            (STUB, LIBRARY + HANDLER),
            (LIBRARY + HANDLER, 0x1014),
            (0x1014, UNKNOWN),
        ];
        for start in 0..path.len() {
            assert_eq!(first_fault(&path[start..]), None, "a trace that starts at edge {start}");
        }
    }

    #[test]
    fn a_function_with_a_table_of_cases_may_call_itself() {
        let words = vec![
            0x1000_0041, // adr x1, case
            0xd65f_03c0, // ret
            0x97ff_fffe, // case: bl . - 8
            0x17ff_fffe, // b . - 8
        ];
        let text = Text { file_offset: 0, address: MAIN, words };
        let (graph, mut frames) = (Graph::new(vec![text], vec![], [].into()), Vec::new());
        let spot = |offset| Spot { library: "", address: MAIN + offset, graph: &graph };
        for (site, to) in [(8, 0), (8, 0), (4, 12), (12, 4), (4, 12)] {
            assert_eq!(judge(&mut frames, spot(site), Target::Code(spot(to))), Ok(()));
        }
        assert!(frames.is_empty());
    }

    #[test]
    fn each_kind_of_wrong_edge_is_named() {
        let call = (0x1008, HANDLER);
        for (edges, fault) in [
            (&[(0x1008, PRIVATE)][..], "never takes that address"),
            (&[(0x1008, LIBRARY + 0x1024)], "never takes that address"),
            (&[(STUB, 0x1024)], "never takes that address"),
            (&[(0x1008, ELSEWHERE)], "never goes there"),
            (&[(0x100c, HANDLER)], "names another function"),
            (&[(PRIVATE, STUB)], "names another place"),
            (&[call, (HANDLER, 0x1010)], "called from elsewhere"),
            (&[call, (HANDLER, UNKNOWN)], "called from elsewhere"),
            (
                &[(0x1010, STUB), (STUB, LIBRARY + HANDLER), (LIBRARY + HANDLER, 0x100c)],
                "called from elsewhere",
            ),
            (&[(HANDLER, PRIVATE)], "no call returns there"),
            (&[(0x1004, HANDLER)], "no such instruction"),
        ] {
            let found = first_fault(edges);
            assert!(found.is_some_and(|found| found.contains(fault)), "{edges:x?}: {found:?}");
        }
    }
}
