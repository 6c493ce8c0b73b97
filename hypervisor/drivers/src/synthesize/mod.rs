//! From a trace to a template's text.
//!
//! Bringing the controller up is replayed as recorded, less the commands that a log disk can do
//! without. Reading, writing and flushing are worked out from many samples of each.

mod fit;
mod moves;
mod writer;

use anyhow::{Context, Result, ensure};
use hk_abi::daemon::Operation;
use hk_replay::template::Program;
use moves::{Move, Moves, Place, Verb};
use writer::Writer;

use crate::class::{Class, Keep, Then};
use crate::trace::Trace;

/// Fewer samples could agree with a wrong formula by chance.
const MIN_SAMPLES: usize = 16;

pub fn synthesize(trace: &Trace) -> Result<String> {
    let moves = moves::moves(trace)?;
    let mut writer = Writer::new(trace.class)?;
    bring_up(trace.class, &moves, &mut writer)?;
    for (program, operation) in [
        (Program::Read, Operation::Read),
        (Program::Write, Operation::Write),
        (Program::Flush, Operation::Flush),
    ] {
        writer.program(program);
        let samples = moves.samples.iter().filter(|(sample, _)| sample.operation == operation);
        let samples: Vec<_> = samples.map(|(_, moves)| &moves[..]).collect();
        transfer(&samples, &mut writer).with_context(|| format!("in `{}`", program.name()))?;
    }
    Ok(writer.finish())
}

/// A template that does nothing. It tells a recording monitor which BAR to watch.
pub fn blank(class: &'static Class) -> Result<String> {
    let mut writer = Writer::new(class)?;
    Program::ALL.iter().for_each(|&program| writer.program(program));
    Ok(writer.finish())
}

fn bring_up(class: &Class, moves: &Moves, writer: &mut Writer) -> Result<()> {
    let kept = kept_commands(class, &moves.opcodes)?;
    let rank = |at: &Move| kept.iter().position(|&(command, _)| Some(command) == at.command);
    let replayed: Vec<&Move> =
        moves.bring_up.iter().filter(|at| at.command.is_none() || rank(at).is_some()).collect();

    writer.program(Program::Initialise);
    // The step at which each kept command starts.
    let mut starts = Vec::new();
    for (index, &at) in replayed.iter().enumerate() {
        if rank(at) == Some(starts.len()) {
            if starts.len() == class.initialise.len() {
                writer.program(Program::Identify);
            }
            writer.comment(&format!("command {:#x}", kept[starts.len()].1.0));
            starts.push(writer.steps());
        }
        writer.clear_if_new_ring(at.value);
        writer.fitted(&peers(at, &moves.bring_up))?;
        if let Some(rank) = rank(at)
            && replayed[index + 1..].iter().all(|later| later.command != at.command)
        {
            match kept[rank].1.1 {
                Then::Nothing => {}
                Then::Capture(name, bits) => writer.capture(name, bits),
                Then::RepeatUntil(bits, commands) => {
                    writer.repeat(bits, starts[rank + 1 - commands])
                }
                Then::Compute(steps) => steps.iter().for_each(|&step| writer.step(step.into())),
            }
        }
    }
    Ok(())
}

/// Finds the class's commands among Linux's, from the end: where it tried twice, the last worked.
fn kept_commands(class: &Class, mut opcodes: &[u32]) -> Result<Vec<(usize, Keep)>> {
    let mut kept = Vec::new();
    for &keep in class.initialise.iter().chain(class.identify).rev() {
        let index = opcodes.iter().rposition(|&opcode| opcode == keep.0);
        let index = index.with_context(|| format!("Linux never sent command {:#x}", keep.0))?;
        kept.insert(0, (index, keep));
        opcodes = &opcodes[..index];
    }
    Ok(kept)
}

/// The samples of a move that happened once. Leaving commands out renumbers a ring's entries, so
/// what a command does with a ring is compared with what the others did.
fn peers(at: &Move, all: &[Move]) -> Vec<Move> {
    let is_doorbell = matches!((at.verb, at.place), (Verb::Put, Place::Register { .. }));
    if at.ring.is_none() || at.command.is_none() || !is_doorbell {
        return vec![*at];
    }
    all.iter().filter(|other| (other.verb, other.place) == (at.verb, at.place)).copied().collect()
}

fn is_fill(at: &Move) -> bool {
    matches!((at.verb, at.place), (Verb::Clear | Verb::Put, Place::Memory { .. }))
}

fn transfer(samples: &[&[Move]], writer: &mut Writer) -> Result<()> {
    // Samples may fill more or less of a structure, but must agree on everything else. A few
    // won't, where a timer or an interrupt of Linux's came between.
    let shape = |moves: &[Move]| -> Vec<_> {
        moves.iter().filter(|at| !is_fill(at)).map(|at| (at.verb, at.place)).collect()
    };
    let alike = |model: &&[Move]| -> Vec<_> {
        samples.iter().copied().filter(|other| shape(other) == shape(model)).collect()
    };
    let samples = samples.iter().map(alike).max_by_key(Vec::len).unwrap_or_default();
    ensure!(
        samples.len() >= MIN_SAMPLES,
        "only {} samples agree, of {MIN_SAMPLES} needed",
        samples.len()
    );

    // The longest sample gives the order. Its surplus does no harm in a shorter transfer.
    let keyed: Vec<Vec<_>> = samples.iter().map(|moves| keyed(moves)).collect();
    let longest = keyed.iter().max_by_key(|moves| moves.len()).context("no samples")?;
    for &(key, at) in longest {
        let same = keyed.iter().flatten().filter(|(other, _)| *other == key).map(|(_, at)| *at);
        writer.fitted(&if at.verb == Verb::Clear { vec![at] } else { same.collect() })?;
    }
    Ok(())
}

/// Gives each move a key that the same move has in every sample of one shape.
fn keyed(moves: &[Move]) -> Vec<((usize, Verb, Place), Move)> {
    let mut passed = 0;
    let key = |at: &Move| {
        passed += usize::from(!is_fill(at));
        ((passed, at.verb, at.place), *at)
    };
    moves.iter().map(key).collect()
}
