//! The threads that look after one QEMU process and gather all that comes out of it.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, thread};

use anyhow::{Context, Result};

use super::protocol::{self, Frame};

/// Why QEMU ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// The guest powered off or reset, or QEMU failed.
    Exited(ExitStatus),
    PowerCut,
    TimedOut,
}

impl fmt::Display for End {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(status) if status.success() => write!(out, "the guest stopped"),
            Self::Exited(status) => write!(out, "QEMU failed ({status})"),
            Self::PowerCut => write!(out, "the power was cut"),
            Self::TimedOut => write!(out, "the time limit passed"),
        }
    }
}

#[derive(Default)]
pub struct Script {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub status: Option<u8>,
}

#[derive(Default)]
pub struct State {
    pub console: Vec<u8>,
    /// How often the guest's first process has started.
    pub boots: u32,
    /// By job number.
    pub scripts: Vec<Script>,
    pub cut_power: bool,
    /// Set once QEMU is gone and all its output is here.
    pub end: Option<End>,
    console_closed: bool,
}

#[derive(Default)]
pub struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Waits until `check` finds what it looks for, or else until QEMU is gone.
    pub fn wait<T>(&self, mut check: impl FnMut(&mut State) -> Option<T>) -> Result<T, End> {
        let mut state = self.lock();
        loop {
            match (check(&mut state), state.end) {
                (Some(found), _) => return Ok(found),
                (None, Some(end)) => return Err(end),
                _ => state = self.changed.wait(state).unwrap_or_else(PoisonError::into_inner),
            }
        }
    }
}

pub struct Process {
    pub id: u32,
    pub shared: Arc<Shared>,
    pub port: Sender<Frame>,
}

pub struct Options {
    pub console_log: File,
    pub show_console: bool,
    pub time_limit: Option<Duration>,
}

/// QEMU's standard input and output are the port, and its standard error is the console.
pub fn spawn(mut qemu: Command, options: Options) -> Result<Process> {
    let (started, result) = mpsc::channel();
    // QEMU dies with the thread that starts it, and a guest may outlive its first user's.
    thread::spawn(move || {
        qemu.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        match qemu.spawn() {
            Ok(child) => supervise(child, options, |process| drop(started.send(Ok(process)))),
            Err(error) => drop(started.send(Err(error))),
        }
    });
    result.recv()?.context("cannot start QEMU")
}

fn supervise(mut child: Child, options: Options, started: impl FnOnce(Process)) {
    let (Some(mut input), Some(output), Some(console)) =
        (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return;
    };
    let shared = Arc::new(Shared::default());
    let (port, frames) = mpsc::channel::<Frame>();
    thread::spawn(move || frames.iter().try_for_each(|frame| frame.write(&mut input)));
    started(Process { id: child.id(), shared: shared.clone(), port: port.clone() });

    let end = thread::scope(|scope| {
        scope.spawn(|| read_port(BufReader::new(output), &port, &shared));
        scope.spawn(|| read_console(console, &options, &shared));
        let limit = options.time_limit.unwrap_or(Duration::MAX);
        let is_running = |state: &mut State| !state.console_closed && !state.cut_power;
        let waited = shared.changed.wait_timeout_while(shared.lock(), limit, is_running);
        let state = waited.unwrap_or_else(PoisonError::into_inner).0;
        let killed = if state.cut_power { End::PowerCut } else { End::TimedOut };
        let ended_by_itself = state.console_closed;
        drop(state);
        if !ended_by_itself {
            let _ = child.kill();
        }
        child.wait().ok().filter(|_| ended_by_itself).map_or(killed, End::Exited)
    });
    shared.update(|state| state.end = Some(end));
}

fn read_console(mut console: impl Read, options: &Options, shared: &Shared) {
    let mut buffer = [0; 4096];
    while let Ok(len @ 1..) = console.read(&mut buffer) {
        let bytes = &buffer[..len];
        // The copies are for people; the guest goes on without them.
        let _ = (&options.console_log).write_all(bytes);
        if options.show_console {
            let _ = io::stderr().write_all(bytes);
        }
        shared.update(|state| state.console.extend(bytes.iter().filter(|&&byte| byte != b'\r')));
    }
    shared.update(|state| state.console_closed = true);
}

fn read_port(mut output: impl Read, port: &Sender<Frame>, shared: &Shared) {
    while let Ok(frame) = Frame::read(&mut output) {
        if matches!(frame.kind, protocol::POWER_OFF | protocol::REBOOT) {
            let _ = port.send(frame);
            continue;
        }
        shared.update(|state| {
            let script = state.scripts.get_mut(frame.job as usize);
            match (frame.kind, script.filter(|script| script.status.is_none())) {
                (protocol::READY, _) => state.boots += 1,
                (protocol::STDOUT, Some(script)) => script.stdout.extend(frame.bytes),
                (protocol::STDERR, Some(script)) => script.stderr.extend(frame.bytes),
                (protocol::EXIT, Some(script)) => script.status = frame.bytes.first().copied(),
                _ => {}
            }
        });
    }
}
