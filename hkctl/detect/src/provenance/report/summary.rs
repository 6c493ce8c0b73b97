//! What the report keeps of each event, in bounded memory.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use hk_event::text::summary;
use hk_event::{Event, Field, Host, Kind, Name};

use super::html::Row;
use crate::provenance::action::actions;
use crate::provenance::graph::{
    Relation, Stamp, amount, auth_summary, clipped, is_routine_auth, process_name, time, user_name,
    word,
};

/// The most rows of each table.
pub const MAX_ROWS: usize = 5000;
/// How many rows before and after a severe alert are always kept.
const ROWS_AROUND: usize = 150;
const MAX_CELL_CHARS: usize = 2000;
const MAX_COLUMNS: usize = 240;
const EPERM: u16 = 1;
const EACCES: u16 = 13;

/// A bounded table of events. It keeps those around severe alerts, and then the newest.
#[derive(Default)]
pub struct Recent {
    rows: VecDeque<(&'static str, [String; 4])>,
    kept: Vec<(&'static str, [String; 4])>,
    /// How many of the coming rows go into `kept`.
    to_keep: usize,
    pub total: u64,
}

impl Recent {
    pub const HEADINGS: [&str; 4] = ["Time (UTC)", "User", "Process", "What happened"];

    fn push(&mut self, event: &Event, class: &'static str, what: String) {
        let warning = Stamp::of(event, 0).warning();
        let process = event.process.as_deref();
        let user = process.map(user_name);
        let name = process.map_or(event.origin.name().into(), process_name);
        let what = clipped(format!("{warning}{what}"), MAX_CELL_CHARS);
        if self.kept.len() + self.rows.len() >= MAX_ROWS {
            self.rows.pop_front();
        }
        let class = if event.verified { class } else { "bad" };
        self.rows.push_back((class, [time(event.time), user.unwrap_or_default(), name, what]));
        self.total += 1;
        if self.to_keep > 0 && self.kept.len() < MAX_ROWS * 4 / 5 {
            self.to_keep -= 1;
            self.kept.extend(self.rows.drain(..));
        }
    }

    /// Keeps the rows around this moment. A short log keeps all its rows anyway.
    pub fn keep_nearby(&mut self) {
        if self.kept.len() < MAX_ROWS * 4 / 5 {
            let is_long = self.kept.len() + self.rows.len() >= MAX_ROWS / 2;
            let skipped = if is_long { self.rows.len().saturating_sub(ROWS_AROUND) } else { 0 };
            self.kept.extend(self.rows.drain(..).skip(skipped));
            self.to_keep = ROWS_AROUND;
        }
    }

    pub fn table(&self) -> String {
        let rows = self
            .kept
            .iter()
            .chain(&self.rows)
            .map(|(class, cells)| Row { class, cells: cells.to_vec() });
        super::html::table(
            &Self::HEADINGS,
            rows,
            self.total - (self.kept.len() + self.rows.len()) as u64,
        )
    }
}

/// Counts of each kind over the time that the host was up. The wall clock can step, so it only
/// labels the columns.
#[derive(Default)]
pub struct Activity {
    pub columns: Vec<Column>,
    /// Each column covers `1 << shift` nanoseconds.
    shift: u32,
    elapsed: u64,
    /// The boot and the monotonic time of the last event.
    last: Option<(u64, u64)>,
}

#[derive(Clone, Copy, Default)]
pub struct Column {
    pub counts: [u64; Kind::ALL.len()],
    /// The time of its first event.
    pub time: Option<i64>,
}

impl Activity {
    fn add(&mut self, event: &Event) {
        let since = match self.last.replace((event.boot, event.mono)) {
            Some((boot, mono)) if boot == event.boot => event.mono.saturating_sub(mono),
            _ => 0,
        };
        self.elapsed = self.elapsed.saturating_add(since);
        while self.elapsed >> self.shift >= MAX_COLUMNS as u64 {
            let merge = |sum: Column, next: &Column| Column {
                counts: std::array::from_fn(|kind| sum.counts[kind] + next.counts[kind]),
                time: sum.time.or(next.time),
            };
            let pairs = self.columns.chunks(2);
            self.columns = pairs.map(|pair| pair.iter().fold(Column::default(), merge)).collect();
            self.shift += 1;
        }
        let index = (self.elapsed >> self.shift) as usize;
        self.columns.resize(self.columns.len().max(index + 1), Column::default());
        self.columns[index].counts[event.kind as usize] += 1;
        self.columns[index].time.get_or_insert(event.time);
    }
}

#[derive(Default)]
pub struct Peer {
    first: i64,
    connections: u64,
    sent: u64,
    received: u64,
    programs: BTreeSet<String>,
    warning: &'static str,
}

/// A protocol, an address, the port that was called, and whether this host made the call.
type PeerKey = (&'static str, IpAddr, u16, bool);

#[derive(Default)]
pub struct Summary {
    pub host: Option<Arc<Host>>,
    pub span: Option<(i64, i64)>,
    pub records: u64,
    pub unverified: u64,
    pub in_doubt: u64,
    pub spooled: u64,
    pub lost: u64,
    pub violations: u64,
    pub logins_made: u64,
    pub failed_logins: u64,
    pub activity: Activity,
    pub timeline: Recent,
    pub logins: Recent,
    pub alarms: Recent,
    pub peers: BTreeMap<PeerKey, Peer>,
    peer_counts: [usize; 2],
    peers_left_out: u64,
}

impl Summary {
    /// Counts an event. The timeline leaves out the lines that a server logs for each request.
    pub fn add(&mut self, event: &Event, is_of_request: bool) {
        self.host.get_or_insert_with(|| event.host.clone());
        self.span = Some((self.span.map_or(event.time, |(first, _)| first), event.time));
        self.records += 1;
        self.unverified += u64::from(!event.verified);
        self.in_doubt += u64::from(event.in_doubt);
        self.spooled += u64::from(event.spooled);
        self.activity.add(event);
        let failed = hk_event::search::succeeded(event) == Some(false);
        let is_alarm = hk_event::Alarm::of(event).is_some();
        if is_alarm {
            self.lost = self.lost.saturating_add(event.number(Field::Lost).unwrap_or(0));
            self.violations += u64::from(event.kind == Kind::Violation);
            self.alarms.push(event, "bad", format!("{}: {}", event.kind.name(), summary(event)));
        }
        match event.kind {
            Kind::Auth => {
                self.failed_logins += u64::from(failed && event.name == Name::Authenticate);
                self.logins_made += u64::from(
                    !failed
                        && event.name == Name::SessionStart
                        && event.text(Field::Address).is_some(),
                );
                let class = if failed { "warn" } else { "auth" };
                if !is_routine_auth(event) {
                    self.logins.push(event, class, auth_summary(event));
                    self.timeline.push(event, class, auth_summary(event));
                }
                return;
            }
            Kind::Net => {
                self.add_peer(event);
                if !matches!(event.name, Name::Connect | Name::Listen | Name::Dns) {
                    return;
                }
            }
            Kind::Syscall if !is_notable(event) => return,
            Kind::App if is_of_request => return,
            Kind::Attest if event.name != Name::KernelChanged => return,
            _ => {}
        }
        let class = match event.kind {
            _ if is_alarm => "bad",
            _ if failed => "warn",
            kind => kind.name(),
        };
        let what = match hk_event::search::is_exec(event) {
            true => format!("ran {}", crate::provenance::builder::command(event)),
            // A boot's record holds all the settings, so it is cut short.
            false if event.kind == Kind::System => clipped(summary(event), 160),
            false => summary(event),
        };
        self.timeline.push(event, class, what);
    }

    fn add_peer(&mut self, event: &Event) {
        let Some((local, remote)) = event.socket.as_ref().and_then(|s| Some((s.local, s.remote?)))
        else {
            return;
        };
        let ip = remote.ip().to_canonical();
        let proto =
            event.socket.as_ref().and_then(|socket| socket.proto).map_or("", |proto| proto.name());
        let (outgoing, incoming) =
            ((proto, ip, remote.port(), true), (proto, ip, local.map_or(0, |l| l.port()), false));
        let key = match event.name {
            Name::Connect => outgoing,
            Name::Accept => incoming,
            _ if self.peers.contains_key(&incoming) => incoming,
            Name::Receive if !self.peers.contains_key(&outgoing) => incoming,
            _ => outgoing,
        };
        if !self.peers.contains_key(&key) {
            // Each direction has its own limit, so that clients cannot crowd out outgoing
            // connections.
            let count = &mut self.peer_counts[usize::from(key.3)];
            if *count == MAX_ROWS / 2 {
                self.peers_left_out +=
                    u64::from(matches!(event.name, Name::Connect | Name::Accept));
                return;
            }
            *count += 1;
        }
        let peer =
            self.peers.entry(key).or_insert_with(|| Peer { first: event.time, ..Peer::default() });
        peer.connections += u64::from(matches!(event.name, Name::Connect | Name::Accept));
        peer.sent = peer.sent.saturating_add(event.number(Field::Sent).unwrap_or(0));
        peer.received = peer.received.saturating_add(event.number(Field::Received).unwrap_or(0));
        peer.warning = peer.warning.max(Stamp::of(event, 0).warning());
        if peer.programs.len() < 8 {
            peer.programs.extend(event.process.as_ref().map(|process| word(&process.comm)));
        }
    }

    pub fn peers_table(&self) -> String {
        let mut peers: Vec<_> = self.peers.iter().collect();
        peers.sort_by_key(|((.., is_outgoing), peer)| (!is_outgoing, peer.first));
        let rows = peers.into_iter().map(|(&(proto, ip, port, is_outgoing), peer)| {
            let who = match is_outgoing {
                true => format!("{}{proto} to {}", peer.warning, SocketAddr::new(ip, port)),
                false => format!("{}{proto} from {ip} to port {port}", peer.warning),
            };
            let programs = peer.programs.iter().cloned().collect::<Vec<_>>().join(", ");
            let counts = [peer.connections.to_string(), amount(peer.sent), amount(peer.received)];
            Row {
                class: "net",
                cells: [&[time(peer.first), who][..], &counts, &[programs]].concat(),
            }
        });
        let headings = ["First seen (UTC)", "Peer", "Connections", "Sent", "Received", "Programs"];
        super::html::table(&headings, rows, self.peers_left_out)
    }
}

/// Whether a call is an exec, is refused, or changes more than the bytes of an open file.
fn is_notable(event: &Event) -> bool {
    use Relation::*;
    let errno = event.call.as_ref().and_then(|call| call.errno());
    matches!(errno, Some(EPERM | EACCES))
        || actions(event).into_iter().flatten().any(|(relation, ..)| {
            !matches!(relation, Read | Wrote | Received | Sent | Signalled | Connected)
        })
}
