//! The interpreter: one run of one checked program.

use core::task::{Poll, ready};

use crate::template::{Action, PORT_BYTES, Program, Space, Step, Template, VARIABLES};
use crate::{Controller, Error, Position};

/// How often one run may go back, over all its loops.
pub const MAX_REPEATS: u32 = 256;

pub type Variables = [u64; VARIABLES];

pub struct Run {
    at: Position,
    /// When the current step first had to wait.
    waiting_since: Option<u64>,
    repeats: u32,
}

impl Run {
    pub fn new(program: Program) -> Self {
        Self { at: Position { program, step: 0 }, waiting_since: None, repeats: 0 }
    }

    pub fn program(&self) -> Program {
        self.at.program
    }

    /// Runs until the program ends, fails or has to wait. No step runs twice in one call.
    pub fn resume(
        &mut self,
        template: &Template,
        variables: &mut Variables,
        controller: &mut impl Controller,
    ) -> Poll<Result<(), Error>> {
        while let Some(step) = template.step(self.at.program, self.at.step) {
            let allowed = u64::from(step.guard.least)..=step.guard.most.into();
            if allowed.contains(&step.guard.operand.value(variables)) {
                ready!(self.execute(&step, variables, controller))?;
            }
            self.at.step += 1;
            self.waiting_since = None;
        }
        Poll::Ready(Ok(()))
    }

    fn execute(
        &mut self,
        step: &Step,
        variables: &mut Variables,
        controller: &mut impl Controller,
    ) -> Poll<Result<(), Error>> {
        // The check has bounded the place and the variable's number.
        let offset = step.place.value(variables) as u32;
        let value = step.value.value(variables);
        let variable = &mut variables[usize::from(step.variable)];
        match step.action {
            Action::Put => put(controller, step, offset, value),
            Action::Clear => (offset..offset + value as u32)
                .step_by(step.width.into())
                .for_each(|offset| put(controller, step, offset, 0)),
            Action::Send | Action::Receive => {
                for at in (value as u32..value as u32 + PORT_BYTES).step_by(step.width.into()) {
                    if step.action == Action::Send {
                        let word = controller.load(at, step.width);
                        put(controller, step, offset, word);
                    } else {
                        let word = get(controller, step, offset);
                        controller.store(at, step.width, word);
                    }
                }
            }
            Action::Get => *variable = get(controller, step, offset) & step.mask,
            Action::Expect => {
                let answer = get(controller, step, offset);
                if answer & step.mask != value {
                    return Poll::Ready(Err(Error::Answer(self.at, answer)));
                }
            }
            Action::Wait => {
                // The clock comes first, so that a CPU that stalls here cannot time out on an
                // answer from before its stall.
                let late = self.has_waited(step, controller);
                let answer = get(controller, step, offset);
                if answer & step.errors != 0 {
                    return Poll::Ready(Err(Error::Answer(self.at, answer)));
                }
                if answer & step.mask != value {
                    return self.pending_unless(late);
                }
            }
            Action::Repeat => {
                if get(controller, step, offset) & step.mask != value {
                    self.repeats += 1;
                    self.at.step -= usize::from(step.back);
                    return self.pending_unless(self.repeats > MAX_REPEATS);
                }
            }
            Action::Pause => {
                if !self.has_waited(step, controller) {
                    return Poll::Pending;
                }
            }
            Action::Set => *variable = value,
            Action::Add => *variable = variable.wrapping_add(value),
            Action::Shift => *variable = variable.unbounded_shl(value.min(64) as u32),
        }
        Poll::Ready(Ok(()))
    }

    fn has_waited(&mut self, step: &Step, controller: &mut impl Controller) -> bool {
        let now = controller.now();
        let since = *self.waiting_since.get_or_insert(now);
        now.wrapping_sub(since) >= u64::from(step.millis) * 1_000_000
    }

    fn pending_unless(&self, late: bool) -> Poll<Result<(), Error>> {
        if late { Poll::Ready(Err(Error::TimedOut(self.at))) } else { Poll::Pending }
    }
}

fn get(controller: &mut impl Controller, step: &Step, offset: u32) -> u64 {
    match step.space {
        Space::Registers => controller.read(offset, step.width),
        Space::Memory => controller.load(offset, step.width),
    }
}

fn put(controller: &mut impl Controller, step: &Step, offset: u32, value: u64) {
    match step.space {
        Space::Registers => controller.write(offset, step.width, value),
        Space::Memory => controller.store(offset, step.width, value),
    }
}
