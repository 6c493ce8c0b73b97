//! What each process runs. Rules ask about parents, and a record names only its own process.

use std::sync::Arc;

use hk_event::search::texts::command_line;
use hk_event::{Bytes, Event, Process};
use rustc_hash::FxHashMap;

#[derive(Clone)]
pub struct Program {
    pub image: Option<Bytes>,
    /// Unknown for a process that is older than the records read.
    pub command_line: Option<Bytes>,
    pub user: Bytes,
}

/// One entry for each pid of one boot, so its size is bounded by the host's `pid_max`.
#[derive(Default)]
pub struct Programs {
    boot: u64,
    by_pid: FxHashMap<u32, (Arc<Process>, Program)>,
}

impl Programs {
    pub fn get(&self, pid: u32) -> Option<&Program> {
        self.by_pid.get(&pid).map(|(_, program)| program)
    }

    pub fn observe(&mut self, event: &Event) {
        let Some(process) = &event.process else { return };
        if event.boot != self.boot {
            *self = Self { boot: event.boot, ..Self::default() };
        }
        let known = self.by_pid.get(&process.pid).filter(|(old, _)| old.started == process.started);
        let is_exec = hk_event::search::is_exec(event);
        if !is_exec && known.is_some_and(|(old, _)| Arc::ptr_eq(old, process)) {
            return;
        }
        let inherited = known.map(|(_, program)| program).or(self.get(process.ppid));
        let image = if is_exec { &event.file } else { &process.exe };
        let inherited = inherited.filter(|_| known.is_some() || self.runs_parents_image(process));
        let program = Program {
            image: image.as_ref().map(|file| file.path.clone()),
            command_line: match is_exec {
                true => event.argv.as_ref().map(|argv| command_line(argv).into()),
                false => inherited.and_then(|program| program.command_line.clone()),
            },
            user: process
                .user
                .clone()
                .unwrap_or_else(|| process.uid.to_string().into_bytes().into()),
        };
        self.by_pid.insert(process.pid, (process.clone(), program));
    }

    fn runs_parents_image(&self, process: &Process) -> bool {
        self.get(process.ppid).is_some_and(|parent| parent.image.as_deref() == process.exe_path())
    }
}
