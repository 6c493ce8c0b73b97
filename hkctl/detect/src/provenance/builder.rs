//! Builds the provenance graph from events.

use std::net::SocketAddr;
use std::sync::Arc;

use hk_event::{Bytes, Event, Field, Kind, Name, Operation, Process, Side};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::provenance::action::{self, Object, actions};
use crate::provenance::graph::*;
use crate::provenance::keep::Pins;
use crate::provenance::requests::{Requests, UnixSockets, is_wait};
use crate::provenance::trace::{is_routine, is_volatile};
use crate::provenance::{Detail, Subject};

/// The number of nodes, edges and annotations at which the graph is first swept.
const FIRST_SWEEP: usize = 300_000;
/// The most nodes and edges together, which bounds the graph's memory.
const MAX_PARTS: usize = 4_000_000;
const MAX_ANNOTATIONS: usize = 500_000;
const MAX_ALIASES: usize = 8;
const MAX_RENAMES: usize = 100_000;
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

struct Connection {
    node: NodeId,
    /// How many of its ends are open on this host, if its start is among the records.
    open_ends: Option<u8>,
}

/// The builder's state for one boot. A reboot resets it.
#[derive(Default)]
struct Boot {
    host: String,
    number: u64,
    /// The newest process of each pid.
    tasks: FxHashMap<u32, NodeId>,
    /// The parent and the fork of each child that has no record yet, by the child's pid.
    forks: FxHashMap<u32, (NodeId, Stamp)>,
    /// Children whose parent has no record yet, by the parent's pid.
    waiting_for_parent: FxHashMap<u32, Vec<NodeId>>,
    connections: FxHashMap<[Option<SocketAddr>; 2], Connection>,
    unix: UnixSockets,
    requests: Requests,
    /// Deleted files that may still be open, pipes, and the files of `/proc`.
    nameless: FxHashMap<Bytes, NodeId>,
    /// The edge of each thread's last call, if that call read data.
    reading: FxHashMap<u32, EdgeId>,
}

#[derive(Default)]
pub struct Builder {
    pub graph: Graph,
    pub moment: Moment,
    /// How many processes were seen, including those that a sweep has dropped.
    pub processes: u64,
    pub files: FxHashMap<Bytes, NodeId>,
    pub pins: Pins,
    pub first_sweep: usize,
    pub next_sweep: usize,
    boot: Boot,
    first_boot: Option<u64>,
    /// Each rename's old path and stamp, by its new path. A path may be a folder.
    renames: FxHashMap<Bytes, (Bytes, Stamp)>,
    edges: FxHashMap<(NodeId, NodeId, Relation), EdgeId>,
    kernel: Option<NodeId>,
    /// The files that applications log to.
    logs: FxHashSet<Bytes>,
    /// The subjects of the trace. Reads of them are kept even if they are routine.
    subjects: Vec<Subject>,
    detail: Detail,
    /// Whether files and connections are left out.
    processes_only: bool,
}

impl Builder {
    pub fn new(subjects: Vec<Subject>, detail: Detail) -> Self {
        Self {
            subjects,
            detail,
            first_sweep: FIRST_SWEEP,
            next_sweep: FIRST_SWEEP,
            ..Self::default()
        }
    }

    /// A builder for a process tree, which needs far less memory than the full graph.
    pub fn processes_only() -> Self {
        // Sweeping a tree is cheap, so it can start sooner.
        let (first_sweep, next_sweep) = (FIRST_SWEEP / 30, FIRST_SWEEP / 30);
        Self {
            processes_only: true,
            first_sweep,
            next_sweep,
            ..Self::new(Vec::new(), Detail::Relevant)
        }
    }

    /// Starts again from an empty graph.
    pub fn restart(&mut self, pins: Pins) {
        let empty = Self::new(std::mem::take(&mut self.subjects), self.detail);
        *self = Self { pins, first_sweep: self.first_sweep, next_sweep: self.first_sweep, ..empty };
    }

    /// Adds an event, in time order. Returns the node of the process or the request that acted.
    pub fn add(&mut self, event: &Event) -> Result<Option<NodeId>, TooLarge> {
        self.moment += 1;
        self.graph.gaps += u64::from(event.kind == Kind::Gap);
        if event.boot != self.boot.number || event.host.id != self.boot.host {
            if event.host.id != self.boot.host {
                (self.files, self.renames, self.kernel) = Default::default();
            }
            self.boot = Boot { host: event.host.id.clone(), number: event.boot, ..Boot::default() };
        }
        let Some(process) = &event.process else { return Ok(None) };
        let stamp = Stamp::of(event, self.moment);
        let task = self.task(process, stamp);
        let actor = if self.processes_only { task } else { self.act(task, event, stamp) };
        self.update(task, actor, event, stamp);
        self.graph.nodes[actor].used = self.moment;
        if self.graph.parts() > MAX_PARTS { Err(TooLarge) } else { Ok(Some(actor)) }
    }

    pub fn size(&self) -> usize {
        self.graph.parts() + self.graph.annotations
    }

    /// The nodes that may still be used: running processes, their requests, and open connections
    /// and pipes.
    pub fn nodes_in_use(&self) -> Vec<NodeId> {
        let Boot { tasks, forks, connections, unix, requests, .. } = &self.boot;
        let is_running =
            |id: &NodeId| self.graph.nodes[*id].task().is_some_and(|task| task.end.is_none());
        let owners = requests.owners.values().map(|&(request, _)| request);
        let mut open: Vec<_> = tasks.values().copied().chain(owners).filter(is_running).collect();
        let outputs =
            open.iter().flat_map(|&task| self.graph.outputs(task).map(|(_, edge)| edge.to));
        let pipes: Vec<_> = outputs
            .filter(|&id| self.graph.nodes[id].is_pipe() && self.graph.nodes[id].outputs.is_empty())
            .collect();
        open.extend(pipes);
        open.extend(forks.values().map(|&(parent, _)| parent));
        open.extend(
            connections
                .values()
                .filter(|c| c.open_ends.is_some_and(|ends| ends > 0))
                .map(|c| c.node),
        );
        let runs = |pid: &u32| tasks.get(pid).is_some_and(is_running);
        open.extend(unix.ends.iter().filter(|((pid, _), _)| runs(pid)).map(|(_, &node)| node));
        open.sort_unstable();
        open
    }

    /// Removes the references to nodes and edges that a sweep has dropped.
    pub fn drop_references(&mut self) {
        let Graph { nodes, edges, .. } = &self.graph;
        let Boot {
            tasks, waiting_for_parent, connections, unix, requests, nameless, reading, ..
        } = &mut self.boot;
        tasks.retain(|_, id| nodes.has(*id));
        waiting_for_parent.retain(|_, children| {
            children.retain(|&id| nodes.has(id));
            !children.is_empty()
        });
        connections.retain(|_, connection| nodes.has(connection.node));
        unix.ends.retain(|_, id| nodes.has(*id));
        unix.names.retain(|_, unpaired| {
            unpaired.connected.retain(|&(id, _)| nodes.has(id));
            unpaired.accepted.retain(|((pid, _), _)| tasks.contains_key(pid));
            !unpaired.connected.is_empty() || !unpaired.accepted.is_empty()
        });
        requests.current.retain(|_, (request, _)| nodes.has(*request));
        requests.latest.retain(|_, request| nodes.has(*request));
        requests
            .owners
            .retain(|&(_, channel), (request, _)| nodes.has(channel) && nodes.has(*request));
        nameless.retain(|_, id| nodes.has(*id));
        reading.retain(|_, id| edges.has(*id));
        self.files.retain(|_, id| nodes.has(*id));
        self.edges.retain(|_, id| edges.has(*id));
        self.kernel = self.kernel.filter(|&id| nodes.has(id));
        if self.renames.len() > MAX_RENAMES {
            self.renames.retain(|path, _| self.files.contains_key(path));
        }
        self.logs.retain(|path| self.files.contains_key(path));
    }

    fn node(&mut self, entity: Entity, stamp: Stamp) -> NodeId {
        let (aliases, inputs, outputs) = Default::default();
        self.graph.nodes.push(Node {
            entity,
            stamp,
            aliases,
            used: stamp.moment,
            has_lost_inputs: false,
            inputs,
            outputs,
        })
    }

    fn link(&mut self, from: NodeId, to: NodeId, relation: Relation, stamp: Stamp) -> EdgeId {
        let Graph { nodes, edges, .. } = &mut self.graph;
        let id = *self.edges.entry((from, to, relation)).or_insert_with(|| {
            let (last, tally) = (stamp.moment, Tally::default());
            let id = edges.push(Edge { from, to, relation, stamp, last, tally, peer: None });
            nodes[from].outputs.push(id);
            nodes[to].inputs.push(id);
            id
        });
        let edge = &mut edges[id];
        edge.last = stamp.moment;
        edge.stamp.weaken(stamp);
        id
    }

    pub fn task_mut(&mut self, node: NodeId) -> &mut Task {
        match &mut self.graph.nodes[node].entity {
            Entity::Task(task) => task,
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
        let node = self.node(Entity::Task(task.into()), stamp);
        self.processes += 1;
        self.graph.spans_boots |=
            *self.first_boot.get_or_insert(self.boot.number) != self.boot.number;
        let fork = self.boot.forks.remove(&pid);
        self.task_mut(node).forked = fork.map(|(_, fork)| fork.time);
        let by_ppid = self.boot.tasks.get(&ppid).map(|&parent| (parent, stamp));
        match fork.or(by_ppid) {
            Some((parent, fork)) => {
                self.task_mut(node).is_selected = self.task_mut(parent).is_selected;
                self.adopt(parent, node, fork);
            }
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

    /// Whether `node` descends from `ancestor`. A hostile kernel could claim a cycle of parents.
    fn descends(&self, node: NodeId, ancestor: NodeId) -> bool {
        let parent = |&node: &NodeId| self.graph.nodes[node].task()?.parent;
        std::iter::successors(Some(node), parent).any(|node| node == ancestor)
    }

    fn adopt(&mut self, parent: NodeId, child: NodeId, fork: Stamp) {
        self.task_mut(child).parent = Some(parent);
        self.link(parent, child, Relation::Started, fork);
    }

    /// Records what the event says of its own process: a fork, an exec, an exit or a log line.
    fn update(&mut self, node: NodeId, actor: NodeId, event: &Event, stamp: Stamp) {
        if event.denied_by().is_some() {
            return;
        }
        if let Some(child) = hk_event::search::forked_child(event) {
            self.boot.forks.insert(child, (actor, stamp));
        } else if hk_event::search::is_exec(event) {
            self.graph.nodes[node].stamp.weaken(stamp);
            let task = self.task_mut(node);
            if let Some(after) = event
                .process_after()
                .filter(|after| after.uid == task.process.uid && after.euid == task.process.euid)
            {
                task.process = after.clone();
            }
            let commands = &mut task.commands;
            // Keep the first commands and the newest one.
            commands.truncate(MAX_COMMANDS - 1);
            commands.push(command(event));
        } else if let (Some("exit_group"), Some(call)) = (event.syscall(), &event.call) {
            self.end(node, format!("exit {}", call.registers[0] as u8));
        } else if event.name == Name::ProcessKilled {
            self.end(node, word(event.text(Field::Signal).unwrap_or_default()));
        } else if matches!(event.kind, Kind::Auth | Kind::App) {
            self.annotate(node, actor, event, stamp);
        }
    }

    /// Marks a process and its requests as ended.
    fn end(&mut self, process: NodeId, how: String) {
        let served =
            self.graph.outputs(process).filter(|(_, edge)| edge.relation == Relation::Served);
        for task in served.map(|(_, edge)| edge.to).chain([process]).collect::<Vec<_>>() {
            self.task_mut(task).end = Some(how.clone());
        }
    }

    fn annotate(&mut self, node: NodeId, actor: NodeId, event: &Event, stamp: Stamp) {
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
            self.logs.extend(
                event.resolved_path().filter(|path| !self.logs.contains(*path)).map(Bytes::from),
            );
            let line = event
                .text(Field::Line)
                .or(event.message.as_deref())
                .unwrap_or_default()
                .trim_ascii_end();
            let place = event.path().map(|path| format!(" to {}", word(path))).unwrap_or_default();
            format!("logged {}{place}", clipped(word(line), MAX_COMMAND_CHARS))
        };
        // Log lines get half the limit, so that there is always room for logins.
        if self.graph.annotations > if is_auth { 2 * MAX_ANNOTATIONS } else { MAX_ANNOTATIONS } {
            self.graph.dropped_annotations += 1;
            return;
        }
        self.graph.annotations += 1;
        let is_login = is_auth && (logs_in || is_of_login_or_account(event));
        let address = hk_event::search::login_address(event);
        self.task_mut(actor).annotations.push(Annotation {
            stamp,
            is_auth,
            is_login,
            address,
            text,
        });
    }

    /// Adds the edges of the event's actions. Returns the actor: the process, or one of its
    /// requests.
    fn act(&mut self, task: NodeId, event: &Event, stamp: Stamp) -> NodeId {
        // A call has the time of its entry, but a blocking read gets data that was written later.
        // So the read is taken to last until the thread's next event.
        if let Some(read) = self.boot.reading.remove(&event.tid) {
            self.graph.edges[read].last = stamp.moment;
        }
        let is_open = |request: NodeId| {
            self.graph.nodes[request].task().is_some_and(|task| task.end.is_none())
        };
        let requests = &mut self.boot.requests;
        let mut actor = requests.actor(task, event.tid, is_open);
        if actor != task && is_wait(event) && !is_open(actor) {
            requests.current.remove(&event.tid);
            actor = task;
        }
        self.track_sockets(task, event);
        let mut old_name = None;
        for (relation, object, bytes) in actions(event).into_iter().flatten() {
            let Some((other, is_accepted)) = self.object(object, relation, event, stamp) else {
                continue;
            };
            if other == task {
                continue;
            }
            self.graph.nodes[other].used = stamp.moment;
            if self.detail != Detail::All {
                actor =
                    self.choose_actor(task, actor, event, (other, relation, is_accepted), stamp);
            }
            if relation == Relation::Became {
                old_name = Some(other);
                continue;
            }
            self.record((task, actor), (relation, object, bytes), other, event, stamp);
            if let Some(old) = old_name.filter(|&old| old != other) {
                self.link(old, other, Relation::Became, stamp);
                let ends = [old, other].map(|id| self.graph.nodes[id].path());
                if let [Some(old), Some(new)] = ends {
                    self.renames.insert(new.into(), (old.into(), stamp));
                    if event.operation() == Some(Operation::Rename) {
                        self.files.remove(old);
                    }
                }
            }
        }
        actor
    }

    fn choose_actor(
        &mut self,
        task: NodeId,
        actor: NodeId,
        event: &Event,
        (other, relation, is_accepted): (NodeId, Relation, bool),
        stamp: Stamp,
    ) -> NodeId {
        let node = &self.graph.nodes[other];
        if !node.is_connection() && !node.is_pipe() {
            return actor;
        }
        if relation != Relation::Accepted && !is_accepted {
            return self.boot.requests.use_channel(task, event.tid, actor, other, relation);
        }
        let Task { boot, process, .. } = self.task_mut(task);
        let request = Task {
            boot: *boot,
            process: process.clone(),
            parent: Some(task),
            request: Some(other),
            ..Task::default()
        };
        let request = self.node(Entity::Task(request.into()), stamp);
        self.link(task, request, Relation::Served, stamp);
        if is_accepted {
            self.link(other, request, Relation::Accepted, stamp);
        }
        self.boot.requests.begin(task, event.tid, other, request);
        request
    }

    fn record(
        &mut self,
        (task, actor): (NodeId, NodeId),
        (relation, object, bytes): action::Action<'_>,
        other: NodeId,
        event: &Event,
        stamp: Stamp,
    ) {
        let node = &self.graph.nodes[other];
        let is_log = |path: &[u8]| path.starts_with(b"/var/log/") || self.logs.contains(path);
        let edge = match relation {
            // In format 1, nothing says whether the file was there before.
            Relation::Truncated
                if node.stamp.moment == stamp.moment && event.open_flags().is_some() =>
            {
                self.link(actor, other, Relation::OpenedToWrite, stamp)
            }
            // Link a log file to the process, not to each request, which has its line as an
            // annotation.
            Relation::Wrote if actor != task && node.path().is_some_and(is_log) => {
                self.link(task, other, relation, stamp)
            }
            _ if relation.is_input() => {
                let edge = self.link(other, actor, relation, stamp);
                self.boot.reading.insert(event.tid, edge);
                edge
            }
            _ => self.link(actor, other, relation, stamp),
        };
        let Graph { nodes, edges, .. } = &mut self.graph;
        edges[edge].tally.add(stamp, bytes);
        match object {
            Object::Connection(local, remote) => {
                edges[edge].peer = Some(remote);
                if relation == Relation::Connected {
                    nodes[other].entity = Entity::Connection { local, remote };
                }
            }
            // A later file of this name is another file.
            Object::File(path, _) if relation == Relation::Deleted => {
                self.boot.nameless.extend(self.files.remove_entry(path))
            }
            Object::File(path, _) => {
                let side =
                    if event.resolved_path() == Some(path) { Side::First } else { Side::Second };
                let aliases = &mut nodes[other].aliases;
                for alias in side.paths(event).filter(|&alias| alias != path) {
                    if aliases.len() < MAX_ALIASES && !aliases.iter().any(|known| **known == *alias)
                    {
                        aliases.push(alias.into());
                    }
                }
            }
            _ => {}
        }
    }

    /// Tracks the accepting and the closing of connections, which make no edge.
    fn track_sockets(&mut self, task: NodeId, event: &Event) {
        let closed = match (&event.call, event.file.as_deref().filter(|file| file.is_socket())) {
            (Some(call), Some(file)) if call.succeeded() => {
                let pid = event.pid().unwrap_or(0);
                match event.syscall() {
                    Some("accept" | "accept4") => {
                        let end = (pid, call.ret.unwrap_or(0).unsigned_abs());
                        return self.boot.unix.accept(&file.path, end, event.cursor);
                    }
                    Some("close") => {
                        self.boot.unix.close(&file.path, (pid, call.registers[0]), event.mono)
                    }
                    _ => None,
                }
            }
            _ if event.name == Name::Close => action::connection(event).and_then(|object| {
                let Object::Connection(local, remote) = object else { return None };
                let connection = self.boot.connections.get_mut(&ends(local, remote))?;
                connection.open_ends = Some(connection.open_ends.unwrap_or(0).saturating_sub(1));
                Some(connection.node)
            }),
            _ => None,
        };
        let Some(closed) = closed else { return };
        // The last to close a connection may be a child of the process that accepted it.
        let is_all_closed = event.name == Name::Close
            && self.graph.inputs(closed).all(|(_, edge)| edge.relation != Relation::Connected);
        let accepts =
            self.graph.outputs(closed).filter(|(_, edge)| edge.relation == Relation::Accepted);
        for request in accepts.map(|(_, edge)| edge.to).collect::<Vec<_>>() {
            let request = self.task_mut(request);
            if request.request.is_some() && (is_all_closed || request.parent == Some(task)) {
                request.end = Some("closed".into());
            }
        }
    }

    /// If a folder above this path was renamed: the file's node under its old path, and that
    /// rename.
    fn before_folder_moved(&self, path: &[u8]) -> Option<(NodeId, Stamp)> {
        if self.renames.is_empty() {
            return None;
        }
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

    /// The object's node, and whether this is the first use of a Unix connection that was accepted.
    fn object(
        &mut self,
        object: Object<'_>,
        relation: Relation,
        event: &Event,
        stamp: Stamp,
    ) -> Option<(NodeId, bool)> {
        let node = match object {
            Object::Pid(pid) => *self.boot.tasks.get(&pid)?,
            Object::Kernel => {
                let kernel = self.kernel.unwrap_or_else(|| self.node(Entity::Kernel, stamp));
                *self.kernel.insert(kernel)
            }
            Object::Connection(local, remote) => self.connection(local, remote, relation, stamp),
            Object::Socket(name) => return self.socket(name, relation, event, stamp),
            Object::File(path, deleted) => self.file(path, deleted, relation, event, stamp)?,
        };
        Some((node, false))
    }

    fn connection(
        &mut self,
        local: Option<SocketAddr>,
        remote: SocketAddr,
        relation: Relation,
        stamp: Stamp,
    ) -> NodeId {
        let (key, opens) =
            (ends(local, remote), matches!(relation, Relation::Accepted | Relation::Connected));
        // A new connection may reuse the ports of a closed one. But on the loopback a client may
        // close before it is accepted, and that is still the same connection.
        let is_over = |old: &Connection| {
            let edges = self.graph.inputs(old.node).chain(self.graph.outputs(old.node));
            opens
                && old.open_ends == Some(0)
                && edges.into_iter().any(|(_, edge)| edge.relation == relation)
        };
        if self.boot.connections.get(&key).is_none_or(is_over) {
            let node = self.node(Entity::Connection { local, remote }, stamp);
            self.boot.connections.insert(key, Connection { node, open_ends: None });
        }
        let connection = self.boot.connections.get_mut(&key).expect("it was just made");
        if opens {
            connection.open_ends = Some(connection.open_ends.unwrap_or(0).saturating_add(1));
        }
        connection.node
    }

    fn socket(
        &mut self,
        name: &[u8],
        relation: Relation,
        event: &Event,
        stamp: Stamp,
    ) -> Option<(NodeId, bool)> {
        let end = (event.pid()?, *event.call.as_ref()?.args().first()?);
        if relation == Relation::Connected {
            let node = self.node(Entity::Socket(name.into()), stamp);
            self.boot.unix.connect(name, end, node);
            return Some((node, false));
        }
        if let Some(&node) = self.boot.unix.ends.get(&end) {
            return Some((node, false));
        }
        let client = self.boot.unix.pair(name, end, event.mono)?;
        let node = client.unwrap_or_else(|| self.node(Entity::Socket(name.into()), stamp));
        self.boot.unix.ends.insert(end, node);
        Some((node, true))
    }

    /// Finds or makes a file's node. Returns `None` for a routine read of an unchanged file.
    fn file(
        &mut self,
        path: &[u8],
        deleted: bool,
        relation: Relation,
        event: &Event,
        stamp: Stamp,
    ) -> Option<NodeId> {
        let has_name = !deleted && path.contains(&b'/') && !path.starts_with(b"/proc/");
        let known = if has_name { &self.files } else { &self.boot.nameless }.get(path).copied();
        let is_subject =
            || event.paths().any(|path| self.subjects.iter().any(|subject| subject.is_path(path)));
        let is_unchanged =
            || known.is_none() && is_routine(path) && self.before_folder_moved(path).is_none();
        if relation.is_input()
            && self.detail != Detail::All
            && (is_volatile(path) || is_unchanged())
            && !is_subject()
        {
            return None;
        }
        known.or_else(|| {
            let (path, former) = (Bytes::from(path), self.before_folder_moved(path));
            let node = self.node(Entity::File(path.clone()), stamp);
            if has_name { &mut self.files } else { &mut self.boot.nameless }.insert(path, node);
            if let Some((old, rename)) = former {
                self.link(old, node, Relation::Became, rename);
            }
            Some(node)
        })
    }
}

/// A connection's key, which is the same from both of its ends.
fn ends(local: Option<SocketAddr>, remote: SocketAddr) -> [Option<SocketAddr>; 2] {
    let mut ends = [local, Some(remote)];
    ends.sort();
    ends
}

fn is_of_login_or_account(event: &Event) -> bool {
    use Name::*;
    (event.name == Authenticate && event.text(Field::Address).is_some())
        || matches!(
            event.name,
            UserAdd
                | UserDelete
                | AccountChange
                | PasswordChange
                | GroupAdd
                | GroupManage
                | AccountUnlock
        )
}

/// An exec's command line. The real program goes in front if `argv[0]` hides it.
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
