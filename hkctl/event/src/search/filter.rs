//! Decides which events a search shows.

use std::ops::RangeInclusive;

use crate::event::COMM_BYTES;
use crate::index::terms::{Clause, Term};
use crate::search::patterns::UserPattern;
use crate::search::subtree::Subtree;
use crate::search::{AddressPattern, FilterArgs, PathPattern, is_exec, login_address, texts};
use crate::{Event, Field, Kind, Operation, Outline, Process};

#[derive(Clone, Debug)]
pub struct Filter {
    args: FilterArgs,
    times: RangeInclusive<i64>,
    subtree: Subtree,
    needs_process: bool,
}

/// Whether any of a flag's values matches. A flag that was not given lets everything through.
#[inline]
fn allows<T>(values: &[T], matches: impl FnMut(&T) -> bool) -> bool {
    values.is_empty() || values.iter().any(matches)
}

impl Default for Filter {
    fn default() -> Self {
        Self::new(FilterArgs::default())
    }
}

impl Filter {
    pub fn new(args: FilterArgs) -> Self {
        let FilterArgs { pid, session, user, login_user, exe, comm, container, .. } = &args;
        let given = pid.len() + session.len() + user.len() + login_user.len();
        let needs_process = given + exe.len() + comm.len() + container.len() > 0;
        Self { times: args.time.nanos(), subtree: Subtree::default(), needs_process, args }
    }

    /// Whether the event is selected. To follow a subtree, it must see in order every event that
    /// the hints below do not rule out.
    pub fn matches(&mut self, event: &Event) -> bool {
        (!self.needs_order() || self.subtree.holds(&self.args.subtree, event))
            && self.matches_alone(event)
    }

    /// Like [`Self::matches`], for a filter that does not [need order](Self::needs_order).
    #[inline]
    pub fn matches_alone(&self, event: &Event) -> bool {
        let args = &self.args;
        self.times.contains(&event.time)
            && allows(&args.boot, |&boot| boot == event.boot)
            && allows(&args.kind, |&kind| kind == event.kind)
            && allows(&args.syscall, |call| call.matches(event))
            && (!self.needs_process || self.is_by_either(event))
            && self.is_about(event)
    }

    /// A quick test of a call. It is false only if [`Self::matches`] need not see the call.
    pub fn may_match(&self, call: &Outline<'_>) -> bool {
        let args = &self.args;
        let is_on = |pattern: &PathPattern| call.path.is_some_and(|path| pattern.matches(path));
        let ends = call.socket.map_or([None; 2], |socket| [socket.local, socket.remote]);
        let is_with = |it: &AddressPattern| ends.into_iter().flatten().any(|end| it.matches(end));
        let starts_program = || call.operation() == Some(Operation::Exec);
        self.needs_order()
            || allows(&args.syscall, |pattern| pattern.has(call.abi, call.number))
                && allows(&args.kind, |&kind| kind == Kind::Syscall)
                && args.event.is_empty()
                && (call.names_more || allows(&args.path, is_on))
                && (call.names_more || args.sha256.is_empty())
                && (call.names_more || allows(&args.address, is_with))
                && (!self.needs_process
                    || call.process.is_some_and(|process| self.is_by(process, process))
                    || starts_program())
    }

    /// Whether an answer depends on the events that came before.
    pub fn needs_order(&self) -> bool {
        !self.args.subtree.is_empty()
    }

    /// Whether an answer can depend on the name that an address was resolved from.
    pub fn needs_names(&self) -> bool {
        self.args.text.len() + self.args.regex.len() + self.args.conditions.len() > 0
    }

    /// What an archive's index can look for. Each holds for every event that matches.
    pub fn clauses(&self) -> Vec<Clause> {
        fn of<T>(values: &[T], clause: impl Fn(&T) -> Option<Clause>) -> Option<Clause> {
            Clause::any(values.iter().map(clause))
        }
        let (args, one) = (&self.args, |term| Some(Clause::new([term])));
        let mut clauses = Vec::from_iter(
            [
                of(&args.path, PathPattern::clause),
                of(&args.exe, PathPattern::program_clause),
                of(&args.sha256, |digest| digest.clause()),
                of(&args.address, |address| address.clause()),
                of(&args.syscall, |call| call.clause()),
                of(&args.user, UserPattern::clause),
                of(&args.login_user, UserPattern::clause),
                of(&args.comm, |comm| Some(Clause::of_comm(comm.as_bytes()))),
                of(&args.pid, |&pid| one(Term::Pid.number(pid))),
                of(&args.session, |&session| one(Term::Session.number(session))),
                of(&args.event, |name| one(Term::Event.text(name.as_str().as_bytes()))),
            ]
            .into_iter()
            .flatten(),
        );
        match &args.conditions[..] {
            [only] => clauses.extend(only.clauses()),
            several => clauses.extend(of(several, |condition| condition.clauses().pop())),
        }
        if self.needs_order() { Vec::new() } else { clauses }
    }

    /// The kinds of record that must be read. Empty means every kind.
    pub fn kinds(&self) -> &[Kind] {
        if self.args.subtree.is_empty() { &self.args.kind } else { &[] }
    }

    /// The processes whose records must be read. Empty means every process.
    pub fn pids(&self) -> &[u32] {
        if self.args.subtree.is_empty() { &self.args.pid } else { &[] }
    }

    /// The boots that must be read. Empty means every boot.
    pub fn boots(&self) -> &[u64] {
        &self.args.boot
    }

    /// The times that must be read.
    pub fn times(&self) -> RangeInclusive<i64> {
        // A subtree is learnt from the forks that came before the range.
        let first = if self.args.subtree.is_empty() { *self.times.start() } else { i64::MIN };
        first..=*self.times.end()
    }

    /// The names of users that were asked for.
    pub fn user_names(&self) -> impl Iterator<Item = &str> {
        self.args.user.iter().chain(&self.args.login_user).filter_map(|user| match user {
            UserPattern::Name(name) if name != "root" => Some(name.as_str()),
            _ => None,
        })
    }

    /// Whether the process matches. An exec also counts for the program that it starts.
    fn is_by_either(&self, event: &Event) -> bool {
        let Some(process) = &event.process else { return false };
        let started = event.process_after().filter(|_| is_exec(event));
        self.is_by(process, process) || started.is_some_and(|started| self.is_by(process, started))
    }

    fn is_by(&self, process: &Process, program: &Process) -> bool {
        let args = &self.args;
        let container = process.container.as_deref();
        allows(&args.pid, |&pid| pid == process.pid)
            && allows(&args.session, |&session| Some(session) == process.session)
            && allows(&args.user, |user| {
                user.matches(&[process.uid, process.euid], &[&process.user, &process.host_user])
            })
            && allows(&args.login_user, |user| {
                user.matches(process.auid.as_slice(), &[&process.login_user])
            })
            && allows(&args.comm, |comm| {
                comm.as_bytes()[..comm.len().min(COMM_BYTES)] == *program.comm
            })
            && allows(&args.exe, |exe| exe.matches_program(program))
            && allows(&args.container, |id| {
                container.is_some_and(|c| c.starts_with(id.as_bytes()))
                    || process.container_name.as_deref() == Some(id.as_bytes())
            })
    }

    fn is_about(&self, event: &Event) -> bool {
        let args = &self.args;
        let addresses = || {
            let ends = event.socket.iter().flat_map(|socket| [socket.local, socket.remote]);
            ends.chain([login_address(event)]).flatten()
        };
        let keys =
            || event.text(Field::Key).into_iter().flat_map(|keys| keys.split(|&b| b == b','));
        allows(&args.event, |name| *name == event.name)
            && allows(&args.sha256, |digest| digest.matches(event))
            && allows(&args.conditions, |condition| condition.matches(event))
            && allows(&args.result, |result| result.matches(event))
            && allows(&args.path, |pattern| event.paths().any(|path| pattern.matches(path)))
            && allows(&args.address, |pattern| addresses().any(|address| pattern.matches(address)))
            && allows(&args.key, |wanted| keys().any(|key| key == wanted.as_bytes()))
            && allows(&args.text, |regex| texts::any(event, |text| regex.is_match(text)))
            && allows(&args.regex, |regex| texts::any(event, |text| regex.is_match(text)))
    }
}
