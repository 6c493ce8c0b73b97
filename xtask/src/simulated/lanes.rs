//! Writes records as the module does: a lane for each CPU, described once a generation, and sealed
//! each millisecond.

use std::net::SocketAddr;
use std::rc::Rc;

use anyhow::Result;
use hk_abi::note;
use hk_abi::seal::{Kind, Method, Origin, SealHeader, pid_bit};
use hk_record::{Address, Body, Encoder, File, Slot, Socket, Thread, UNSET};
use rustc_hash::FxHashMap;

use super::monitor::Daemon;

pub const CPUS: usize = 4;
pub const SECOND: u64 = 1_000_000_000;
const DEADLINE: u64 = 1_000_000;
const DAEMON_PERIOD: u64 = 50 * DEADLINE;
/// One deadline in so many is the monitor's, which takes a snapshot.
const SNAPSHOT_EVERY: u64 = 5003;

/// A process of one thread, at one moment.
#[derive(Clone)]
pub struct Task {
    pub pid: u32,
    pub ppid: u32,
    pub started: u64,
    pub user: (u32, &'static str),
    pub exe: Rc<str>,
    pub cwd: &'static str,
    pub unit: &'static str,
}

#[derive(Clone)]
pub enum Object {
    File { inode: u64, path: Rc<str> },
    Socket { inode: u64, is_stream: bool, local: SocketAddr, remote: SocketAddr },
}

#[derive(Default)]
struct Lane {
    encoder: Encoder,
    /// What a snapshot has shown already.
    bytes: Vec<u8>,
    header: SealHeader,
    is_open: bool,
    current: u32,
    generation_start: u64,
    tasks: FxHashMap<u32, Rc<str>>,
    /// The inode that each slot describes.
    slots: Vec<u64>,
}

pub struct Lanes {
    daemon: Daemon,
    lanes: [Lane; CPUS],
    generation_bytes: u64,
    next_deadline: u64,
    next_daemon: u64,
    pub now: u64,
    /// The CPU that writes.
    pub cpu: usize,
    /// How many events a reader will make of all this.
    pub records: u64,
}

impl Lanes {
    /// The boot starts at Unix second `start`.
    pub fn new(mut daemon: Daemon, start: i64, generation_bytes: u64) -> Self {
        daemon.stage().wall_offset = start * SECOND as i64;
        let lanes = Default::default();
        let (next_deadline, next_daemon) = (DEADLINE, DAEMON_PERIOD);
        Self {
            daemon,
            lanes,
            generation_bytes,
            next_deadline,
            next_daemon,
            now: 1,
            cpu: 0,
            records: 0,
        }
    }

    /// Lets time pass. A slot from [`Self::slot`] is valid only until then.
    pub fn wait(&mut self, nanos: u64) {
        self.now += nanos;
        if self.now < self.next_deadline {
            return;
        }
        self.daemon.stage().now = self.now;
        let is_snapshot = (self.next_deadline / DEADLINE).is_multiple_of(SNAPSHOT_EVERY);
        self.seal(is_snapshot);
        self.next_deadline = (self.now + 1).next_multiple_of(DEADLINE);
        let bytes = self.lanes.iter().map(|lane| lane.header.position - lane.generation_start);
        if !is_snapshot && bytes.sum::<u64>() > self.generation_bytes * CPUS as u64 {
            self.daemon.stage().generation += 1;
            for lane in &mut self.lanes {
                lane.generation_start = lane.header.position;
                lane.tasks.clear();
                lane.slots.clear();
            }
        }
        if self.now > self.next_daemon {
            self.next_daemon = self.now + DAEMON_PERIOD;
            self.daemon.run();
        }
    }

    fn seal(&mut self, is_snapshot: bool) {
        for (cpu, lane) in (0..).zip(&mut self.lanes).filter(|(_, lane)| lane.is_open) {
            lane.bytes.append(&mut lane.encoder.take());
            let header = SealHeader { origin: Origin::Linux as u8, lane: cpu, ..lane.header };
            if is_snapshot {
                let (method, kinds, pids) = (Method::Snapshot as u8, u16::MAX, u64::MAX);
                self.daemon.stage().seal(SealHeader { method, kinds, pids, ..header }, &lane.bytes);
                continue;
            }
            let header = SealHeader { method: Method::Copy as u8, ..header };
            self.daemon.stage().seal(header, &lane.bytes);
            let position = header.position + lane.bytes.len() as u64;
            lane.header = SealHeader { position, opened: self.now, ..SealHeader::default() };
            lane.is_open = false;
            lane.bytes.clear();
        }
    }

    fn push(&mut self, body: Body<'_>) {
        let lane = &mut self.lanes[self.cpu];
        if !std::mem::replace(&mut lane.is_open, true) {
            lane.encoder.push(self.now, Body::Start);
            lane.current = 0;
        }
        lane.encoder.push(self.now, body);
    }

    /// Writes a record of a task, or of none.
    pub fn write(&mut self, task: Option<&Task>, body: Body<'_>) {
        let (pid, lane) = (task.map_or(0, |task| task.pid), &mut self.lanes[self.cpu]);
        let is_described =
            |task: &&Task| lane.tasks.get(&task.pid).is_some_and(|exe| Rc::ptr_eq(exe, &task.exe));
        if let Some(task) = task.filter(|task| !is_described(task)) {
            lane.tasks.insert(pid, task.exe.clone());
            self.describe(task);
        } else if !lane.is_open || lane.current != pid {
            self.push(Body::Switch { tid: pid });
        }
        let (kind, is_event) = match body {
            Body::Message { .. } => (Kind::App, true),
            Body::Net(_) | Body::Attempt { .. } => (Kind::Net, true),
            Body::Dns { is_received, .. } => (Kind::Net, !is_received),
            Body::Outcome { .. } => (Kind::Net, false),
            Body::Code(code) if code.fresh => (Kind::Attest, true),
            Body::Enter { .. } | Body::Query { .. } | Body::Submit { .. } => (Kind::Syscall, true),
            _ => (Kind::Syscall, false),
        };
        self.push(body);
        self.records += u64::from(is_event);
        let lane = &mut self.lanes[self.cpu];
        lane.current = pid;
        lane.header.kinds |= kind.bit();
        lane.header.pids |= pid_bit(pid);
    }

    fn describe(&mut self, task: &Task) {
        let Task { pid, ppid, started, user: (uid, user), ref exe, cwd, unit } = *task;
        let name = exe.rsplit('/').next().unwrap_or_default();
        self.push(Body::Thread(Thread {
            tid: pid,
            pid,
            ppid,
            started,
            uid,
            gid: uid,
            suid: uid,
            sgid: uid,
            euid: uid,
            egid: uid,
            fsuid: uid,
            fsgid: uid,
            auid: UNSET,
            session: UNSET,
            comm: &name.as_bytes()[..name.len().min(15)],
            user: user.as_bytes(),
            cgroup: unit.as_bytes(),
            exe: exe.as_bytes(),
            cwd: cwd.as_bytes(),
            ..Thread::default()
        }));
    }

    /// Describes the object on this CPU, unless that is done.
    pub fn slot(&mut self, object: &Object) -> Slot {
        let (Object::File { inode, .. } | Object::Socket { inode, .. }) = *object;
        let (slot, slots) = (inode as Slot, &mut self.lanes[self.cpu].slots);
        slots.resize(usize::from(Slot::MAX) + 1, 0);
        if std::mem::replace(&mut slots[usize::from(slot)], inode) == inode {
            return slot;
        }
        self.push(match *object {
            Object::File { ref path, .. } => {
                let (path, mode, device) = (path.as_bytes(), 0o100_644, 254 << 20);
                Body::File(File { slot, mode, device, inode, path, ..File::default() })
            }
            Object::Socket { is_stream, local, remote, .. } => Body::Socket(Socket {
                slot,
                family: 2,
                socket_type: if is_stream { 1 } else { 2 },
                protocol: 0,
                inode,
                local: Address::Inet(local),
                remote: Address::Inet(remote),
            }),
        });
        slot
    }

    /// Seals and stores what is left, and returns how many records there were.
    pub fn shut_down(mut self, doubts_from: Option<u64>) -> Result<u64> {
        self.daemon.stage().now = self.now;
        self.seal(false);
        if let Some(second) = doubts_from {
            let (mut bytes, fields) =
                (Vec::new(), [("since", note::Value::Number(second * SECOND))]);
            note::encode(Kind::System, "doubt", &fields, |piece| bytes.extend(piece));
            self.daemon.stage().add_note(Origin::Monitor, &bytes);
        }
        self.daemon.drain().map(|()| self.records)
    }
}
