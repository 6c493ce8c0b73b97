//! From events to the graph.

use std::net::SocketAddr;
use std::sync::Arc;

use hk_event::{Bytes, Event, Field, Kind, Name, Process};
use rustc_hash::FxHashMap;

use crate::provenance::action::{Object, actions};
use crate::provenance::graph::*;

/// Nodes and edges together. It bounds the graph's memory.
const MAX_PARTS: usize = 4_000_000;
const MAX_NOTE_BYTES: usize = 64 * 1024 * 1024;
const MAX_COMMAND_CHARS: usize = 1000;
const MAX_COMMANDS: usize = 16;
const MAX_USERS: usize = 256;
/// How many renames of its folders a file is followed through, between two uses of it.
const MAX_MOVES: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error(
    "these records hold over {MAX_PARTS} processes, files and links; narrow them with --since, \
     --until or --boot"
)]
pub struct TooLarge;

/// What means nothing after a reboot.
#[derive(Default)]
struct Boot {
    number: u64,
    /// The newest process of each pid.
    tasks: FxHashMap<u32, NodeId>,
    /// Children that have no record yet, with their parent and their fork.
    forks: FxHashMap<u32, (NodeId, Stamp)>,
    /// Children whose parent has no record yet, by its pid.
    waiting_for_parent: FxHashMap<u32, Vec<NodeId>>,
    connections: FxHashMap<[Option<SocketAddr>; 2], NodeId>,
    /// Deleted files that may still be open, pipes, and the files of `/proc`.
    nameless: FxHashMap<Bytes, NodeId>,
    /// Each thread's last call, if that took data in.
    reading: FxHashMap<u32, EdgeId>,
}

#[derive(Default)]
pub struct Builder {
    graph: Graph,
    moment: Moment,
    boot: Boot,
    files: FxHashMap<Bytes, NodeId>,
    /// By each new name, the old one and the rename. Any of them may be a folder.
    renames: FxHashMap<Bytes, (Bytes, Stamp)>,
    edges: FxHashMap<(NodeId, NodeId, Relation), EdgeId>,
    kernel: Option<NodeId>,
    note_bytes: usize,
    /// Leaves files and connections out.
    processes_only: bool,
}

impl Builder {
    /// For a process tree, which takes far less memory.
    pub fn processes_only() -> Self {
        Self { processes_only: true, ..Self::default() }
    }

    /// Takes events in the order in which they happened.
    pub fn add(&mut self, event: &Event) -> Result<(), TooLarge> {
        self.moment += 1;
        self.graph.gaps += u64::from(event.kind == Kind::Gap);
        if event.boot != self.boot.number {
            self.boot = Boot { number: event.boot, ..Boot::default() };
        }
        let Some(process) = &event.process else { return Ok(()) };
        let stamp = Stamp::of(event, self.moment);
        let task = self.task(process, stamp);
        self.update(task, event, stamp);
        if !self.processes_only {
            self.act(task, event, stamp);
        }
        let parts = self.graph.nodes.len() + self.graph.edges.len();
        if parts > MAX_PARTS { Err(TooLarge) } else { Ok(()) }
    }

    pub fn finish(self) -> Graph {
        self.graph
    }

    fn node(&mut self, thing: Thing, stamp: Stamp) -> NodeId {
        self.graph.nodes.push(Node { thing, stamp, inputs: Vec::new(), outputs: Vec::new() });
        self.graph.nodes.len() - 1
    }

    fn link(&mut self, from: NodeId, to: NodeId, relation: Relation, stamp: Stamp) -> EdgeId {
        let Graph { nodes, edges, .. } = &mut self.graph;
        let id = *self.edges.entry((from, to, relation)).or_insert_with(|| {
            nodes[from].outputs.push(edges.len());
            nodes[to].inputs.push(edges.len());
            let (last, tally) = (stamp.moment, Tally::default());
            edges.push(Edge { from, to, relation, stamp, last, tally, peer: None });
            edges.len() - 1
        });
        edges[id].last = stamp.moment;
        edges[id].stamp.weaken(stamp);
        id
    }

    fn task_mut(&mut self, node: NodeId) -> &mut Task {
        match &mut self.graph.nodes[node].thing {
            Thing::Task(task) => task,
            _ => unreachable!("only a process's node is asked for its task"),
        }
    }

    fn task(&mut self, process: &Arc<Process>, stamp: Stamp) -> NodeId {
        if let Some(&node) = self.boot.tasks.get(&process.pid) {
            let task = self.task_mut(node);
            if task.process.started == process.started {
                if !Arc::ptr_eq(&task.process, process) {
                    let is_other =
                        (task.process.uid, task.process.euid) != (process.uid, process.euid);
                    if is_other && task.former_users.len() < MAX_USERS {
                        task.former_users.push((stamp.moment, task.user()));
                    }
                    task.process = process.clone();
                }
                return node;
            }
        }
        let (pid, ppid, started) = (process.pid, process.ppid, process.started);
        let task = Task { boot: self.boot.number, process: process.clone(), ..Task::default() };
        let node = self.node(Thing::Task(task.into()), stamp);
        let first = self.graph.nodes.iter().find_map(Node::task);
        self.graph.spans_boots |= first.is_some_and(|first| first.boot != self.boot.number);
        let fork = self.boot.forks.remove(&pid);
        self.task_mut(node).forked = fork.map(|(_, fork)| fork.time);
        let by_ppid = self.boot.tasks.get(&ppid).map(|&parent| (parent, stamp));
        match fork.or(by_ppid) {
            Some((parent, fork)) => self.adopt(parent, node, fork),
            None => self.boot.waiting_for_parent.entry(ppid).or_default().push(node),
        }
        for child in self.boot.waiting_for_parent.remove(&pid).unwrap_or_default() {
            if self.task_mut(child).process.started >= started && !self.descends(node, child) {
                self.adopt(node, child, self.graph.nodes[child].stamp);
            }
        }
        self.boot.tasks.insert(pid, node);
        node
    }

    /// A hostile kernel can claim any parents, and the tree must stay a tree.
    fn descends(&self, node: NodeId, ancestor: NodeId) -> bool {
        let parent = |&node: &NodeId| self.graph.nodes[node].task()?.parent;
        std::iter::successors(Some(node), parent).any(|node| node == ancestor)
    }

    fn adopt(&mut self, parent: NodeId, child: NodeId, fork: Stamp) {
        self.task_mut(child).parent = Some(parent);
        self.link(parent, child, Relation::Started, fork);
    }

    /// Takes in what the event says about its own process.
    fn update(&mut self, node: NodeId, event: &Event, stamp: Stamp) {
        if event.denied_by().is_some() {
            return;
        }
        if let Some(child) = hk_event::search::forked_child(event) {
            self.boot.forks.insert(child, (node, stamp));
        } else if hk_event::search::is_exec(event) {
            self.graph.nodes[node].stamp.weaken(stamp);
            let commands = &mut self.task_mut(node).commands;
            // The first tells how it began, and the last what it is now.
            commands.truncate(MAX_COMMANDS - 1);
            commands.push(command(event));
        } else if let (Some("exit_group"), Some(call)) = (event.syscall(), &event.call) {
            self.task_mut(node).end = Some(format!("exit {}", call.registers[0] as u8));
        } else if event.name == Name::ProcessKilled {
            self.task_mut(node).end = event.text(Field::Signal).map(word);
        } else if matches!(event.kind, Kind::Auth | Kind::App) {
            self.note(node, event, stamp);
        }
    }

    fn note(&mut self, node: NodeId, event: &Event, stamp: Stamp) {
        let is_auth = event.kind == Kind::Auth;
        let from = event.text(Field::Address).map(|address| format!(" from {}", word(address)));
        // `su` and `sudo` start sessions too, but from no address.
        let logs_in =
            event.name == Name::Login || (event.name == Name::SessionStart && from.is_some());
        if is_auth && logs_in && hk_event::search::succeeded(event) == Some(true) {
            let process = event.process.as_deref();
            let account =
                event.text(Field::Account).or(process.and_then(|p| p.login_user.as_deref()));
            let login = account.map_or("a user".into(), word) + &from.unwrap_or_default();
            self.task_mut(node).login.get_or_insert(login);
        }
        if self.processes_only || is_routine_auth(event) {
            return;
        }
        let text = if is_auth {
            auth_summary(event)
        } else {
            let line = event.message.as_deref().unwrap_or_default().trim_ascii_end();
            let place = event.path().map(|path| format!(" to {}", word(path))).unwrap_or_default();
            format!("logged {}{place}", clipped(word(line), MAX_COMMAND_CHARS))
        };
        // Chatty applications must leave room for the logins.
        if self.note_bytes > if is_auth { 2 * MAX_NOTE_BYTES } else { MAX_NOTE_BYTES } {
            self.graph.dropped_notes += 1;
            return;
        }
        self.note_bytes += text.len() + size_of::<Note>();
        let address = hk_event::search::login_address(event);
        self.task_mut(node).notes.push(Note { stamp, is_auth, address, text });
    }

    fn act(&mut self, task: NodeId, event: &Event, stamp: Stamp) {
        // A call has the time of its entry, and a read that blocks gets data written after that.
        if let Some(read) = self.boot.reading.remove(&event.tid) {
            self.graph.edges[read].last = stamp.moment;
        }
        let mut old_name = None;
        for (relation, object, bytes) in actions(event).into_iter().flatten() {
            let Some(other) = self.object(object, stamp).filter(|&other| other != task) else {
                continue;
            };
            let is_new = self.graph.nodes[other].stamp.moment == stamp.moment;
            let edge = match relation {
                Relation::Became => {
                    old_name = Some(other);
                    continue;
                }
                // Nothing says whether the file was there before.
                Relation::Truncated if is_new && event.open_flags().is_some() => {
                    self.link(task, other, Relation::OpenedToWrite, stamp)
                }
                _ if relation.is_input() => {
                    let edge = self.link(other, task, relation, stamp);
                    self.boot.reading.insert(event.tid, edge);
                    edge
                }
                _ => self.link(task, other, relation, stamp),
            };
            let Graph { nodes, edges, .. } = &mut self.graph;
            edges[edge].tally.add(stamp, bytes);
            if let Object::Connection(local, remote) = object {
                edges[edge].peer = Some(remote);
                if relation == Relation::Connected {
                    nodes[other].thing = Thing::Connection { local, remote };
                }
            }
            if let Some(old) = old_name.filter(|&old| old != other) {
                self.link(old, other, Relation::Became, stamp);
                let ends = [old, other].map(|id| self.graph.nodes[id].path());
                if let [Some(old), Some(new)] = ends {
                    self.renames.insert(new.into(), (old.into(), stamp));
                }
            }
            // A later file of this name is another file.
            if let (Relation::Deleted, Object::File(path, _)) = (relation, object) {
                self.boot.nameless.extend(self.files.remove_entry(path));
            }
        }
    }

    /// The file that this one was before a folder above it was renamed, and that rename.
    fn before_folder_moved(&self, path: &[u8]) -> Option<(NodeId, Stamp)> {
        let mut path = path.to_vec();
        for _ in 0..MAX_MOVES {
            let slashes = (1..path.len()).filter(|&at| path[at] == b'/');
            let moves = slashes.filter_map(|at| Some((at, self.renames.get(&path[..at])?)));
            let (at, (old, rename)) = moves.max_by_key(|(_, (_, rename))| rename.moment)?;
            path.splice(..at, old.iter().copied());
            if let Some(&node) = self.files.get(&path[..]) {
                return (self.graph.nodes[node].stamp.moment < rename.moment)
                    .then_some((node, *rename));
            }
        }
        None
    }

    fn object(&mut self, object: Object<'_>, stamp: Stamp) -> Option<NodeId> {
        let next = self.graph.nodes.len();
        let (node, thing) = match object {
            Object::Pid(pid) => return self.boot.tasks.get(&pid).copied(),
            Object::Kernel => (*self.kernel.get_or_insert(next), Thing::Kernel),
            Object::Connection(local, remote) => {
                let mut ends = [local, Some(remote)];
                ends.sort();
                (
                    *self.boot.connections.entry(ends).or_insert(next),
                    Thing::Connection { local, remote },
                )
            }
            Object::File(path, deleted) => {
                let has_name = !deleted && path.starts_with(b"/") && !path.starts_with(b"/proc/");
                let known = if has_name { &mut self.files } else { &mut self.boot.nameless };
                if let Some(&node) = known.get(path) {
                    return Some(node);
                }
                let path = Bytes::from(path);
                known.insert(path.clone(), next);
                let former = self.before_folder_moved(&path);
                let node = self.node(Thing::File(path), stamp);
                if let Some((old, rename)) = former {
                    self.link(old, node, Relation::Became, rename);
                }
                return Some(node);
            }
        };
        Some(if node == next { self.node(thing, stamp) } else { node })
    }
}

/// With the real program in front if the first argument hides it.
pub(crate) fn command(event: &Event) -> String {
    let program = event.path().unwrap_or_default();
    let base = |path: &'_ [u8]| path.rsplit(|&byte| byte == b'/').next().map(<[u8]>::to_vec);
    let real = event.resolved_path().unwrap_or_default();
    let argv = event.argv.as_deref().unwrap_or_default();
    let is_honest = argv.first().is_some_and(|first| base(first) == base(program));
    let from = match event.file.as_deref() {
        Some(file) if file.in_memory => " (in memory)",
        Some(file) if file.deleted => " (deleted)",
        _ => "",
    };
    let program = (!is_honest || !from.is_empty()).then(|| format!("<{}{from}>", word(real)));
    let arguments = argv.iter().take(MAX_COMMAND_CHARS).map(|argument| word(argument));
    clipped(program.into_iter().chain(arguments).collect::<Vec<_>>().join(" "), MAX_COMMAND_CHARS)
}
