//! The provenance graph: processes, files and connections, and what each did to another.

use std::net::SocketAddr;
use std::sync::Arc;

use hk_event::text::escaped;
use hk_event::{Bytes, Event, Field, Name, Process, rfc3339};
use hk_settings::units::format_size;

use crate::provenance::arena::Arena;

pub type NodeId = usize;
pub type EdgeId = usize;

/// An event's sequence number among those that were read. Unlike the clock, it never steps back.
pub type Moment = u64;

/// When something happened, and how far to believe it.
#[derive(Clone, Copy, Debug)]
pub struct Stamp {
    pub moment: Moment,
    pub time: i64,
    pub verified: bool,
    pub in_doubt: bool,
    pub spooled: bool,
}

impl Stamp {
    pub fn of(event: &Event, moment: Moment) -> Self {
        let &Event { time, verified, in_doubt, spooled, .. } = event;
        Self { moment, time, verified, in_doubt, spooled }
    }

    /// Takes over the other's warnings: a fact is only as trustworthy as its worst record.
    pub fn weaken(&mut self, other: Self) {
        self.verified &= other.verified;
        self.in_doubt |= other.in_doubt;
        self.spooled |= other.spooled;
    }

    /// The warning to print. It goes before any text that the host chose, as in `hkctl log`.
    pub fn warning(self) -> &'static str {
        match self {
            Self { verified: false, .. } => "UNVERIFIED ",
            Self { in_doubt: true, .. } => "IN-DOUBT ",
            Self { spooled: true, .. } => "SPOOLED ",
            _ => "",
        }
    }
}

/// A login record or an application's log line, attached to a task.
#[derive(Debug)]
pub struct Annotation {
    pub stamp: Stamp,
    pub is_auth: bool,
    /// Whether it records a login or a change to an account.
    pub is_login: bool,
    /// Where a login came from.
    pub address: Option<SocketAddr>,
    /// The text to show, already escaped.
    pub text: String,
}

/// A process, or the work that one did for a single connection.
#[derive(Debug, Default)]
pub struct Task {
    pub boot: u64,
    /// The newest description of its process.
    pub process: Arc<Process>,
    /// The users that it ran as before, each with the moment at which that ended.
    pub former_users: Vec<(Moment, String)>,
    pub parent: Option<NodeId>,
    /// The connection that it serves, if it is a request. Its parent is then its own process.
    pub request: Option<NodeId>,
    /// Whether it or an ancestor has a record that the filters select.
    pub is_selected: bool,
    /// The time of its fork, if that is among the records.
    pub forked: Option<i64>,
    /// The escaped command line of each exec. It is empty if the process only ran its parent's
    /// program.
    pub commands: Vec<String>,
    /// Who logged in through this process, and from where.
    pub login: Option<String>,
    pub annotations: Vec<Annotation>,
    /// How it ended, such as `exit 1`.
    pub end: Option<String>,
}

impl Task {
    pub fn name(&self) -> String {
        process_name(&self.process)
    }

    pub fn user(&self) -> String {
        user_name(&self.process)
    }

    pub fn user_at(&self, moment: Moment) -> String {
        let former = self.former_users.iter().find(|&&(until, _)| moment < until);
        former.map_or_else(|| self.user(), |(_, user)| user.clone())
    }

    /// The last command, or else the executable.
    pub fn command(&self) -> String {
        let exe = || self.process.exe_path().map(word).unwrap_or_default();
        self.commands.last().cloned().unwrap_or_else(exe)
    }
}

/// A process's user, such as `alice`, or `alice(euid=0)` in a setuid program.
pub fn user_name(Process { user, uid, euid, .. }: &Process) -> String {
    let name = user.as_ref().map_or(uid.to_string(), |user| word(user));
    if uid == euid { name } else { format!("{name}(euid={euid})") }
}

/// A process's name and pid, such as `cat[412]`.
pub fn process_name(process: &Process) -> String {
    let comm = escaped(&process.comm).replace(' ', "\\x20").replace('[', "\\x5b");
    format!("{comm}[{}]", process.pid)
}

/// Escapes a host's bytes as one word, which is quoted if it is empty or has spaces.
pub fn word(bytes: &[u8]) -> String {
    let text = escaped(bytes).replace('"', "\\x22");
    if text.is_empty() || text.contains(char::is_whitespace) { format!("\"{text}\"") } else { text }
}

#[derive(Debug)]
pub enum Entity {
    Task(Box<Task>),
    File(Bytes),
    /// An IP connection. Both ends of a loopback one share a node, with the client's addresses.
    Connection {
        local: Option<SocketAddr>,
        remote: SocketAddr,
    },
    /// A Unix socket connection, with the name that the client connected to.
    Socket(Bytes),
    Kernel,
}

#[derive(Debug)]
pub struct Node {
    pub entity: Entity,
    /// The stamp of its first mention, with the warnings of its execs.
    pub stamp: Stamp,
    /// Other paths by which a file was named, such as a symbolic link's.
    pub aliases: Vec<Bytes>,
    /// When it was last mentioned.
    pub used: Moment,
    /// Whether a sweep has dropped some of its inputs.
    pub has_lost_inputs: bool,
    pub inputs: Vec<EdgeId>,
    pub outputs: Vec<EdgeId>,
}

impl Node {
    pub fn task(&self) -> Option<&Task> {
        match &self.entity {
            Entity::Task(task) => Some(task),
            _ => None,
        }
    }

    pub fn path(&self) -> Option<&[u8]> {
        match &self.entity {
            Entity::File(path) => Some(path),
            _ => None,
        }
    }

    pub fn is_connection(&self) -> bool {
        matches!(self.entity, Entity::Connection { .. } | Entity::Socket(_))
    }

    pub fn is_pipe(&self) -> bool {
        self.path().is_some_and(|path| path.starts_with(b"pipe:"))
    }

    pub fn name(&self) -> String {
        match &self.entity {
            Entity::Task(task) => task.name(),
            Entity::File(path) | Entity::Socket(path) => word(path),
            Entity::Connection { remote, .. } => remote.to_string(),
            Entity::Kernel => "the kernel".into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Relation {
    /// From a parent to its child, whether or not the fork is among the records.
    Started,
    /// From a process to one of its requests.
    Served,
    Ran,
    Read,
    Wrote,
    Made,
    OpenedToWrite,
    Truncated,
    /// From a file's old name to its new one, by a rename or a link.
    Became,
    Named,
    Changed,
    Deleted,
    Accepted,
    Received,
    Connected,
    Attempted,
    Sent,
    Controlled,
    Signalled,
    Loaded,
}

impl Relation {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::Served => "served",
            Self::Made => "made",
            Self::Attempted => "failed to connect to",
            Self::Ran => "ran",
            Self::Read => "read",
            Self::Wrote => "wrote",
            Self::OpenedToWrite => "opened to write",
            Self::Truncated => "emptied",
            Self::Became => "became",
            Self::Named => "named",
            Self::Changed => "changed the attributes of",
            Self::Deleted => "deleted",
            Self::Accepted => "accepted",
            Self::Received => "received from",
            Self::Connected => "connected to",
            Self::Sent => "sent to",
            Self::Controlled => "took control of",
            Self::Signalled => "signalled",
            Self::Loaded => "loaded code into",
        }
    }

    /// The label of an arrow, read from the edge's source to its target.
    pub fn arrow(self) -> &'static str {
        match self {
            Self::Ran => "run by",
            Self::Read => "read by",
            Self::Accepted => "accepted by",
            Self::Received => "received by",
            Self::OpenedToWrite => "opened",
            Self::Changed => "changed",
            Self::Loaded => "loaded into",
            _ => self.verb(),
        }
    }

    /// Whether the process takes something in, so that the edge points at it.
    pub fn is_input(self) -> bool {
        matches!(self, Self::Ran | Self::Read | Self::Accepted | Self::Received)
    }

    /// Whether a trace continues across the edge, since data or control passed along it.
    pub fn propagates(self) -> bool {
        !matches!(self, Self::Changed | Self::Deleted | Self::Signalled | Self::Attempted)
    }
}

/// All events of one relation between two nodes. It points the way that data or control went.
#[derive(Debug)]
pub struct Edge {
    pub from: NodeId,
    pub to: NodeId,
    pub relation: Relation,
    /// The stamp of the first event, with the warnings of all the others.
    pub stamp: Stamp,
    pub last: Moment,
    pub tally: Tally,
    /// On a connection, the other end as this process saw it.
    pub peer: Option<SocketAddr>,
}

/// The count and the bytes that are shown for an edge. Once data has moved, only the calls that
/// moved some are counted, and not the open before them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub bytes: u64,
    pub first_moment: Moment,
    pub first_time: i64,
    pub last_time: i64,
}

impl Tally {
    pub fn add(&mut self, stamp: Stamp, bytes: u64) {
        if self.bytes > 0 && bytes == 0 {
            return;
        }
        if self.count == 0 || (self.bytes == 0 && bytes > 0) {
            *self = Self { first_moment: stamp.moment, first_time: stamp.time, ..Self::default() };
        }
        self.count += 1;
        self.bytes = self.bytes.saturating_add(bytes);
        self.last_time = stamp.time;
    }
}

impl Edge {
    /// The edge's actor and its object.
    pub fn roles(&self) -> (NodeId, NodeId) {
        if self.relation.is_input() { (self.to, self.from) } else { (self.from, self.to) }
    }
}

/// A count of bytes, rounded down to the largest unit that leaves two digits.
pub fn amount(bytes: u64) -> String {
    let shift = (bytes / 10).checked_ilog2().unwrap_or(0) / 10 * 10;
    format_size(bytes >> shift << shift)
}

#[derive(Debug, Default)]
pub struct Graph {
    pub(crate) nodes: Arena<Node>,
    pub(crate) edges: Arena<Edge>,
    pub(crate) gaps: u64,
    /// Whether its processes are of more than one boot.
    pub(crate) spans_boots: bool,
    /// How many annotations were dropped at the limit on memory.
    pub(crate) dropped_annotations: u64,
    /// How many annotations it holds.
    pub(crate) annotations: usize,
    /// How many requests that changed nothing were dropped from a trace's effects to save memory.
    pub(crate) dropped_requests: u64,
    pub(crate) is_swept: bool,
    /// Whether a sweep has dropped files that were changed.
    pub(crate) has_lost_files: bool,
    /// Whether a trace's earliest causes may have been dropped.
    pub(crate) is_cut_short: bool,
    /// Whether an incident was too large to keep whole.
    pub(crate) is_incident_cut: bool,
}

impl Graph {
    pub(crate) fn inputs(&self, node: NodeId) -> impl Iterator<Item = (EdgeId, &Edge)> {
        self.nodes[node].inputs.iter().map(|&id| (id, &self.edges[id]))
    }

    pub(crate) fn outputs(&self, node: NodeId) -> impl Iterator<Item = (EdgeId, &Edge)> {
        self.nodes[node].outputs.iter().map(|&id| (id, &self.edges[id]))
    }

    /// A node's name. A process's includes its boot if there are several, since pids start again.
    pub(crate) fn full_name(&self, node: &Node) -> String {
        match node.task().filter(|_| self.spans_boots) {
            Some(task) => format!("{} of boot {}", task.name(), task.boot),
            None => node.name(),
        }
    }

    /// Whether the edge is known only from a child's `ppid`. Then nothing says when the child was
    /// forked, nor even by whom, since an orphan gets a new parent.
    pub(crate) fn is_inferred(&self, edge: &Edge) -> bool {
        edge.relation == Relation::Started
            && self.nodes[edge.to].task().is_some_and(|child| child.forked.is_none())
    }

    /// The word on an edge's arrow.
    pub(crate) fn arrow(&self, edge: &Edge) -> &'static str {
        if self.is_inferred(edge) { "parent of" } else { edge.relation.arrow() }
    }

    /// How many nodes and edges it holds.
    pub fn parts(&self) -> usize {
        self.nodes.len() + self.edges.len()
    }

    /// Reasons why what is drawn from this graph may be incomplete.
    pub fn caveats(&self) -> Vec<String> {
        let gaps = format!("the log has {} gaps here, so a link may be missing", self.gaps);
        let annotations =
            format!("{} log lines were left out to save memory", self.dropped_annotations);
        let requests = format!(
            "the counts leave out about {} requests that changed nothing",
            self.dropped_requests
        );
        let cut = "the earliest causes may be missing; trace one of the first steps".into();
        let caveats = [
            (self.gaps, gaps),
            (self.dropped_annotations, annotations),
            (self.dropped_requests, requests),
            (self.is_cut_short.into(), cut),
            (
                self.is_incident_cut.into(),
                "the incident is too large to show whole; narrow it with --since".into(),
            ),
        ];
        caveats.into_iter().filter(|&(count, _)| count > 0).map(|(_, text)| text).collect()
    }
}

/// Whether this is one of the successful steps that PAM takes around every login.
pub fn is_routine_auth(event: &Event) -> bool {
    matches!(
        event.name,
        Name::CredentialsAcquire
            | Name::CredentialsRefresh
            | Name::CredentialsDispose
            | Name::AccountCheck
    ) && hk_event::search::succeeded(event) == Some(true)
}

/// A login's record in a few words, such as `authenticate alice from 10.0.0.9: failure`.
pub fn auth_summary(event: &Event) -> String {
    let mut text = word(event.name.as_str().as_bytes());
    for (before, field) in [
        (" ", Field::Account),
        (" from ", Field::Address),
        (" ", Field::Command),
        (": ", Field::Result),
    ] {
        text.extend(event.text(field).map(|value| format!("{before}{}", word(value))));
    }
    text
}

/// Cuts a text to `limit` characters, of which the last is then an ellipsis.
pub fn clipped(text: String, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text;
    }
    text.chars().take(limit - 1).chain(['…']).collect()
}

/// The placeholder for an unknown time. It is as wide as a time.
pub const NO_TIME: &str = "(not in these records)  ";

/// Formats a time to the millisecond.
pub fn time(nanos: i64) -> String {
    format!("{}Z", &rfc3339(nanos)[..23])
}
