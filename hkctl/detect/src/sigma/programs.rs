//! What each process runs, and who started it. Rules ask about that, and a record does not say.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hk_event::search::{forked_child, is_exec};
use hk_event::{Bytes, Event, Field, Kind, Name, Operation, Process, Side};
use rustc_hash::FxHashMap;

/// Past this, ancestors that run the same program as a nearer one are dropped first.
const MAX_ANCESTORS: usize = 32;
/// The most processes, and the most logins, to keep. A process is dropped when it ends.
const MAX_ENTRIES: usize = 1 << 18;

/// One start of a program, which a process shares with the children that it forks.
#[derive(Debug, Default)]
pub struct Run {
    /// Its path as it was named, where links led, and a script's interpreter.
    pub images: Vec<Bytes>,
    /// Its arguments, which are unknown for a process that is older than the records read.
    pub argv: Option<Arc<[Bytes]>>,
    has_accepted: AtomicBool,
}

impl Run {
    /// The last part of each image, and the applet that BusyBox was asked for.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        let names = self.images.iter().map(|image| last_part(image));
        let is_busybox = names.clone().any(|name| name == b"busybox");
        let words =
            self.argv.iter().filter(move |_| is_busybox).flat_map(|argv| argv.iter().take(2));
        names.chain(words.map(|word| last_part(word)).find(|&word| word != b"busybox"))
    }

    /// Whether it has accepted a connection from the network.
    pub fn has_accepted(&self) -> bool {
        self.has_accepted.load(Ordering::Relaxed)
    }

    fn is_of(&self, exe: &[u8]) -> bool {
        self.images.iter().any(|image| **image == *exe)
    }
}

fn last_part(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// A process as it was when it forked, or before an exec.
#[derive(Clone, Debug)]
pub struct Ancestor {
    pub process: Arc<Process>,
    pub run: Arc<Run>,
}

/// What one process runs, and who started it.
pub struct Program {
    process: Arc<Process>,
    pub run: Arc<Run>,
    /// Its ancestors, the nearest first. They stay when it is orphaned, and include its own earlier
    /// runs.
    pub ancestors: Arc<[Ancestor]>,
}

impl Program {
    pub fn parent(&self) -> Option<&Ancestor> {
        self.ancestors.iter().find(|ancestor| ancestor.process.pid != self.process.pid)
    }

    /// The ancestors of whatever it starts next.
    fn lineage(&self) -> Arc<[Ancestor]> {
        let own = Ancestor { process: self.process.clone(), run: self.run.clone() };
        let mut lineage: Vec<_> = [own].into_iter().chain(self.ancestors.iter().cloned()).collect();
        if lineage.len() > MAX_ANCESTORS {
            let is_repeat = |&at: &usize| {
                let Ancestor { run, .. } = &lineage[at];
                !run.has_accepted()
                    && lineage[..at].iter().any(|near| near.run.images == run.images)
            };
            let dropped = (1..lineage.len()).rev().find(is_repeat).unwrap_or(MAX_ANCESTORS / 4);
            lineage.remove(dropped);
        }
        lineage.into()
    }
}

/// The processes and logins of one host's present boot.
#[derive(Default)]
pub struct Programs {
    boot: u64,
    by_pid: FxHashMap<u32, Program>,
    /// The ancestors of children that have no record yet.
    forked: FxHashMap<u32, Arc<[Ancestor]>>,
    /// Where each login session came from.
    logins: FxHashMap<u32, Bytes>,
    /// The process whose end was the last event.
    ended: Option<u32>,
}

impl Programs {
    #[inline]
    pub fn get(&self, pid: u32) -> Option<&Program> {
        self.by_pid.get(&pid)
    }

    pub fn login_address(&self, event: &Event) -> Option<&Bytes> {
        self.logins.get(&event.process.as_ref()?.session?)
    }

    #[inline]
    pub fn observe(&mut self, event: &Event) {
        let Some(process) = &event.process else { return };
        if event.boot != self.boot || self.by_pid.len().max(self.forked.len()) > MAX_ENTRIES {
            *self = Self { boot: event.boot, ..Self::default() };
        }
        if let Some(pid) = self.ended.take() {
            self.by_pid.remove(&pid);
        }
        if !self.get(process.pid).is_some_and(|known| Arc::ptr_eq(&known.process, process)) {
            self.describe(process);
        }
        match (event.kind, event.operation(), &event.name) {
            (_, Some(Operation::Exec), _) | (_, _, Name::KernelExec) if is_exec(event) => {
                self.exec(event)
            }
            (_, Some(Operation::Fork), _) => self.fork(process, event),
            (_, Some(Operation::Exit), _) | (_, _, Name::ProcessKilled)
                if event.denied_by().is_none() =>
            {
                self.ended = Some(process.pid);
            }
            (_, _, Name::Accept) => {
                self.by_pid[&process.pid].run.has_accepted.store(true, Ordering::Relaxed)
            }
            (Kind::Auth, ..) => self.login(process, event),
            _ => {}
        }
    }

    fn describe(&mut self, process: &Arc<Process>) {
        let own_run = || {
            Arc::new(Run {
                images: process.exe.iter().map(|exe| exe.path.clone()).collect(),
                ..Run::default()
            })
        };
        let runs = |run: &Run| process.exe_path().is_none_or(|exe| run.is_of(exe));
        if let Some(known) = self.by_pid.get_mut(&process.pid)
            && known.process.started == process.started
        {
            // Records from inside an exec still have the old program.
            if !runs(&known.run) && !known.ancestors.first().is_some_and(|former| runs(&former.run))
            {
                (known.ancestors, known.run) = (known.lineage(), own_run());
            }
            known.process = process.clone();
            return;
        }
        let by_ppid = || self.by_pid.get(&process.ppid).map(Program::lineage).unwrap_or_default();
        let ancestors = self.forked.remove(&process.pid).unwrap_or_else(by_ppid);
        let inherited = ancestors.first().map(|parent| parent.run.clone()).filter(|run| runs(run));
        let run = inherited.unwrap_or_else(own_run);
        self.by_pid.insert(process.pid, Program { process: process.clone(), run, ancestors });
    }

    fn fork(&mut self, parent: &Process, event: &Event) {
        let Some(child) = forked_child(event) else { return };
        // In the store's order, a child's records can come before its parent's call returns.
        if self.get(child).is_some_and(|known| {
            known.process.ppid == parent.pid && known.process.started >= event.mono
        }) {
            return;
        }
        // A process that is older than the records may have been seen before its own parent was.
        if self.by_pid[&parent.pid].ancestors.is_empty() && parent.ppid != parent.pid {
            let ancestors = self.get(parent.ppid).map(Program::lineage).unwrap_or_default();
            self.by_pid.entry(parent.pid).and_modify(|known| known.ancestors = ancestors);
        }
        self.forked.insert(child, self.by_pid[&parent.pid].lineage());
    }

    fn exec(&mut self, event: &Event) {
        let Some(after) = event.process_after() else { return };
        let Some(known) = event.pid().and_then(|pid| self.by_pid.get_mut(&pid)) else { return };
        let exe = event.call.as_ref().and_then(|call| call.after.as_ref()?.exe_path());
        let mut images = Vec::<Bytes>::new();
        for image in Side::First.paths(event).chain(event.text(Field::Interpreter)).chain(exe) {
            if !images.iter().any(|known| **known == *image) {
                images.push(image.into());
            }
        }
        // A child that still runs its parent's program adds nothing to its own ancestry.
        if !known.ancestors.first().is_some_and(|parent| Arc::ptr_eq(&parent.run, &known.run)) {
            known.ancestors = known.lineage();
        }
        known.run = Arc::new(Run { images, argv: event.argv.clone(), ..Run::default() });
        known.process = after.clone();
    }

    fn login(&mut self, process: &Process, event: &Event) {
        let (Some(session), Some(address)) = (process.session, event.text(Field::Address)) else {
            return;
        };
        match event.name {
            Name::Login | Name::SessionStart if self.logins.len() < MAX_ENTRIES => {
                self.logins.entry(session).or_insert_with(|| address.into());
            }
            _ => {}
        }
    }
}
