//! What a template must prove before its first step runs.

use crate::template::{
    Action, DATA_OFFSET, DMA_BYTES, PORT_BYTES, Program, Space, Step, Template, VARIABLES,
};
use crate::{Error, Position};

pub fn check(template: &Template, register_bytes: u32) -> Result<(), Error> {
    for &program in Program::ALL {
        for (index, step) in template.steps(program).enumerate() {
            check_step(&step, index, register_bytes)
                .map_err(|why| Error::Unsafe(Position { program, step: index }, why))?;
        }
    }
    Ok(())
}

fn check_step(step: &Step, index: usize, register_bytes: u32) -> Result<(), &'static str> {
    let named = [step.place, step.value, step.guard.operand].map(|operand| operand.variable);
    if named.iter().chain([&step.variable]).any(|&variable| usize::from(variable) >= VARIABLES) {
        return Err("names no variable");
    }
    if usize::from(step.back) > index {
        return Err("goes back past the start");
    }
    let width = u64::from(step.width);
    let length = match step.action {
        Action::Pause | Action::Set | Action::Add | Action::Shift => return Ok(()),
        Action::Put | Action::Get | Action::Expect | Action::Wait | Action::Repeat => width,
        Action::Send | Action::Receive => {
            let (first, varying) = (step.value.constant, step.value.varying_bits());
            let end = first.saturating_add(varying).saturating_add(PORT_BYTES.into());
            if end > DMA_BYTES as u64 || !(first | varying).is_multiple_of(PORT_BYTES.into()) {
                return Err("moves what is not a sector of the DMA area");
            }
            width
        }
        Action::Clear if step.space == Space::Memory && step.value.bits == 0 => step.value.constant,
        Action::Clear => return Err("clears registers, or a varying length"),
    };
    if !matches!(width, 1 | 2 | 4 | 8) {
        return Err("has no valid width");
    }
    let (first, varying) = (step.place.constant, step.place.varying_bits());
    if !(first | varying | length).is_multiple_of(width) {
        return Err("is not aligned");
    }
    // The data is out of bounds too: a template can only move it to or from the controller.
    let limit = match step.space {
        Space::Registers => register_bytes.into(),
        Space::Memory => DATA_OFFSET as u64,
    };
    if first.saturating_add(varying).saturating_add(length) > limit {
        return Err("reaches out of bounds");
    }
    Ok(())
}
