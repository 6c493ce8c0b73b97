//! The agent: who it is, and how the module has it parse a file.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_record::collector::parsing::{Answer, Format, MAX_ANSWER_BYTES, Question};

use crate::linux::cell::Shared;
use crate::linux::files::OwnedFile;
use crate::linux::heap::{Bytes, read_from_user, write_to_user};
use crate::linux::layout::{File, Task};
use crate::linux::{E2BIG, EINTR, Result, check, sys};
use crate::threads::{self, Queue, Sleep};

const PARSE_MILLIS: u32 = 30_000;
/// How long a thread waits for the agent's answer, as any may have to about its container or its
/// user.
const ASK_MILLIS: u32 = 10_000;

/// The kernel's `struct pid` of the agent. A reference keeps a later process from passing for it.
static AGENT: AtomicU64 = AtomicU64::new(0);

#[derive(PartialEq, Eq)]
pub enum State {
    Gone,
    Frozen,
    Running,
}

pub fn appoint_current() {
    AGENT.store(sys::hk_hold_current_process(), Relaxed);
}

pub fn is_agent(task: Task) -> bool {
    let process = task.process().pid_entry();
    process != 0 && process == AGENT.load(Relaxed)
}

pub fn state() -> State {
    // SAFETY: it is null or held.
    match unsafe { sys::hk_process_state(AGENT.load(Relaxed)) } {
        ..0 => State::Gone,
        0 => State::Running,
        _ => State::Frozen,
    }
}

struct Open {
    serial: u64,
    format: Format,
    /// It is here until the agent takes it.
    subject: Option<Subject>,
    answer: Option<Bytes>,
}

enum Subject {
    File(OwnedFile),
    Number(u32),
}

static OPEN: Shared<[Option<Open>; 128]> = Shared::new([const { None }; _]);

fn with_question<R>(serial: u64, act: impl FnOnce(&mut Option<Open>) -> R) -> Option<R> {
    let is_it =
        |place: &&mut Option<Open>| place.as_ref().is_some_and(|open| open.serial == serial);
    OPEN.with(|all| all.iter_mut().find(is_it).map(act))
}

/// Has the agent parse the file, and sleeps meanwhile. `None` means that it did not answer.
pub fn parse(format: Format, file: File) -> Option<Bytes> {
    ask(format, Subject::File(OwnedFile::new(file)), PARSE_MILLIS)
}

/// Like [`parse`], for a question about a thread or a user.
pub fn ask_about(format: Format, id: u32) -> Option<Bytes> {
    ask(format, Subject::Number(id), ASK_MILLIS)
}

fn ask(format: Format, subject: Subject, millis: u32) -> Option<Bytes> {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    if state() != State::Running {
        return None;
    }
    let serial = SERIAL.fetch_add(1, Relaxed);
    let open = Open { serial, format, subject: Some(subject), answer: None };
    OPEN.with(|all| all.iter_mut().find(|place| place.is_none()).map(|place| *place = Some(open)))?;
    threads::wake(Queue::Questions);
    let has_answer =
        |place: &mut Option<Open>| place.as_ref().is_some_and(|open| open.answer.is_some());
    let is_answered = || with_question(serial, has_answer) == Some(true);
    threads::wait(Queue::Questions, Sleep::Killable, Some(millis), is_answered);
    with_question(serial, Option::take)??.answer
}

pub fn next_question(to: u64) -> Result<()> {
    let mut taken = None;
    threads::wait(Queue::Questions, Sleep::Interruptible, None, || {
        let take = |open: &mut Open| Some((open.serial, open.format, open.subject.take()?));
        taken = OPEN.with(|all| all.iter_mut().flatten().find_map(take));
        taken.is_some()
    });
    let (serial, format, subject) = taken.ok_or(EINTR)?;
    let subject = match subject {
        Subject::File(file) => {
            // SAFETY: the function takes over the reference.
            let descriptor = unsafe { sys::hk_install_file(file.leak()) };
            check(descriptor).map(|()| descriptor)?
        }
        Subject::Number(number) => number as i32,
    };
    write_to_user(to, &Question { serial, format: format as u32, subject })
}

pub fn answer(from: u64) -> Result<()> {
    let Answer { serial, bytes, len } = read_from_user(from)?;
    if len > MAX_ANSWER_BYTES as u64 {
        return Err(E2BIG);
    }
    // An answer that nobody waits for any more is dropped here, outside the lock.
    let mut answer = Some(Bytes::from_user(bytes, len as usize)?);
    with_question(serial, |place| {
        place.as_mut().map(|open| core::mem::swap(&mut open.answer, &mut answer))
    });
    threads::wake(Queue::Questions);
    Ok(())
}
