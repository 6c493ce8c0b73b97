//! What the simulated host's programs do.
//!
//! A call may return on another CPU, seconds or minutes later, or never. So do connections, DNS
//! questions and io_uring's operations, and some log lines come in two writes.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;

use hk_record::syscalls::Abi;
use hk_record::{Address, Body, Call, Code, CodeRole, Net, NetEvent, Slot, Text};

use super::lanes::{CPUS, Lanes, Object, SECOND, Task};

pub const INTRUDER_PROGRAM: &str = "/var/tmp/.font-cache/updater";
pub const INTRUDER_PATH: &str = "/etc/shadow";
pub const INTRUDER_ADDRESS: &str = "203.0.113.7";
pub const INTRUDER_HASH: [u8; 32] = [0xa7; 32];

const AT_FDCWD: u64 = -100i64 as u64;
const STACK: u64 = 0xffff_d3a0_0000;
const HEAP: u64 = 0xaaaa_e000_0000;
const OWN_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 5);
const TOOLS: [&str; 8] = ["cc", "as", "ld", "sed", "grep", "awk", "python3.11", "git"];
const WEB_WORKERS: usize = 8;
const DATABASE_WORKERS: usize = 6;
const IDLE_DAEMONS: usize = 12;

/// What has begun and is yet to end.
enum Later {
    /// A daemon's sleep, which is followed by another.
    Wake(Task),
    Answer(Task, Object, u64),
    Connected(Task, Object),
    Completion(u32),
    LineEnd(Task),
}

/// The numbers of the calls that are made.
macro_rules! calls {
    ($($name:ident)+) => {
        #[derive(Clone, Copy)]
        struct Calls { $($name: Call,)+ }

        impl Calls {
            fn new() -> Self {
                let call = |name| {
                    let (number, _) = hk_record::syscalls::by_name(Abi::Arm64, name).expect("it is arm64's");
                    Call { number, arm32: false }
                };
                Self { $($name: call(stringify!($name)),)+ }
            }
        }
    };
}

calls!(accept4 clone close connect epoll_pwait execve exit_group fstat futex io_uring_enter mmap
    nanosleep newfstatat openat pread64 pwrite64 read recvfrom sendto wait4 write writev);

pub struct Activity {
    pub lanes: Lanes,
    calls: Calls,
    state: u64,
    next_pid: u32,
    next_inode: u64,
    web: Vec<Task>,
    database: Vec<Task>,
    builder: Task,
    tools: [Rc<str>; TOOLS.len()],
    logs: [Object; 2],
    is_line_begun: bool,
    /// When each is due, and its place in `later`.
    due: BinaryHeap<Reverse<(u64, usize)>>,
    later: Vec<Option<Later>>,
}

fn file(inode: u64, path: impl Into<Rc<str>>) -> Object {
    Object::File { inode, path: path.into() }
}

fn text(bytes: &[u8]) -> Text<'_> {
    Text { pieces: bytes.into(), flags: 0 }
}

impl Activity {
    pub fn new(lanes: Lanes, seed: u64) -> Self {
        let service = |pid: usize, user, exe: &str, cwd, unit| Task {
            pid: pid as u32,
            ppid: 1,
            started: 0,
            user,
            exe: exe.into(),
            cwd,
            unit,
        };
        let web = |n| {
            service(
                800 + n,
                (33, "www-data"),
                "/usr/sbin/nginx",
                "/",
                "/system.slice/nginx.service",
            )
        };
        let postgres = "/usr/lib/postgresql/17/bin/postgres";
        let database = |n| {
            service(
                900 + n,
                (105, "postgres"),
                postgres,
                "/var/lib/postgresql",
                "/system.slice/postgresql.service",
            )
        };
        let mut this = Self {
            lanes,
            calls: Calls::new(),
            state: seed,
            next_pid: 2000,
            next_inode: 1 << 32,
            web: (0..WEB_WORKERS).map(web).collect(),
            database: (0..DATABASE_WORKERS).map(database).collect(),
            builder: service(
                1000,
                (1001, "ci"),
                "/usr/bin/make",
                "/home/ci",
                "/system.slice/ci.service",
            ),
            tools: TOOLS.map(|tool| format!("/usr/bin/{tool}").into()),
            logs: [file(11, "/var/log/nginx/access.log"), file(12, "/var/log/ci.log")],
            is_line_begun: false,
            due: BinaryHeap::new(),
            later: Vec::new(),
        };
        for n in 0..IDLE_DAEMONS {
            this.sleep(service(
                300 + n,
                (0, "root"),
                &format!("/usr/sbin/daemon{n}"),
                "/",
                "/system.slice",
            ));
        }
        this
    }

    fn below(&mut self, limit: u64) -> u64 {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.state >> 24) % limit
    }

    /// Small numbers come often, and large ones seldom.
    fn skewed(&mut self, bits: u64) -> u64 {
        let bits = 1 + self.below(bits);
        self.below(1 << bits)
    }

    pub fn run_until(&mut self, records: u64) {
        while self.lanes.records < records {
            let pause = self.below(1_000_000);
            self.lanes.wait(pause);
            self.lanes.cpu = self.below(CPUS as u64) as usize;
            while let Some(&Reverse((time, place))) = self.due.peek()
                && time <= self.lanes.now
            {
                self.due.pop();
                self.later[place].take().into_iter().for_each(|later| self.finish(later));
            }
            match self.below(1000) {
                ..660 => self.serve_page(),
                660..950 => self.run_query(),
                950..975 => self.submit_read(),
                975..988 => self.look_up(),
                _ => self.build(),
            }
        }
    }

    fn defer(&mut self, nanos: u64, later: Later) {
        let place = self.later.iter().position(Option::is_none).unwrap_or_else(|| {
            self.later.push(None);
            self.later.len() - 1
        });
        self.later[place] = Some(later);
        self.due.push(Reverse((self.lanes.now + nanos, place)));
    }

    fn enter(&mut self, task: &Task, call: Call, args: [u64; 4], on: Option<&Object>) {
        let pause = 1000 + self.below(8000);
        self.lanes.wait(pause);
        let ([a, b, c, d], file) = (args, on.map(|object| self.lanes.slot(object)));
        self.lanes.write(Some(task), Body::Enter { call, args: [a, b, c, d, 0, 0], file });
    }

    fn exit(&mut self, task: &Task, call: Call, ret: i64, got: Option<&Object>) {
        // Now and then the thread is put off, and goes on elsewhere.
        if self.below(50) == 0 {
            let pause = 1 + self.below(200_000);
            self.lanes.wait(pause);
            self.lanes.cpu = self.below(CPUS as u64) as usize;
        }
        let file = got.map(|object| self.lanes.slot(object));
        self.lanes.write(Some(task), Body::Exit { call, ret, file });
    }

    fn call(&mut self, task: &Task, call: Call, args: [u64; 4], on: Option<&Object>, ret: u64) {
        self.enter(task, call, args, on);
        self.exit(task, call, ret as i64, None);
    }

    fn name(&mut self, task: &Task, arg: u8, path: &str) {
        self.lanes.write(Some(task), Body::Name { arg, base: None, name: path.as_bytes() });
    }

    fn open(&mut self, task: &Task, path: &str, flags: u64, found: Option<&Object>) {
        const ENOENT: i64 = -2;
        self.enter(task, self.calls.openat, [AT_FDCWD, HEAP + 64, flags, 0], None);
        self.name(task, 1, path);
        self.exit(task, self.calls.openat, if found.is_some() { 14 } else { ENOENT }, found);
    }

    fn read_file(&mut self, task: &Task, inode: u64, path: &str) -> u64 {
        let (object, size, calls) = (file(inode, path), 200 + inode * 7919 % 30_000, self.calls);
        self.open(task, path, 0, Some(&object));
        self.call(task, calls.fstat, [14, STACK, 0, 0], Some(&object), 0);
        self.call(task, calls.read, [14, HEAP + 4096, 32_768, 0], Some(&object), size);
        self.call(task, calls.close, [14, 0, 0, 0], Some(&object), 0);
        size
    }

    fn log(&mut self, task: &Task, log: usize, line: &str) {
        let (object, len) = (self.logs[log].clone(), line.len() as u64);
        self.enter(task, self.calls.write, [5, STACK + 512, len, 0], Some(&object));
        let file = self.lanes.slot(&object);
        self.lanes.write(Some(task), Body::Message { file, text: text(line.as_bytes()) });
        self.exit(task, self.calls.write, len as i64, None);
    }

    fn socket(&mut self, is_stream: bool, port: u16, remote: SocketAddr) -> Object {
        self.next_inode += 1;
        let local = (OWN_ADDRESS, port).into();
        Object::Socket { inode: self.next_inode, is_stream, local, remote }
    }

    fn any_port(&mut self) -> u16 {
        32_768 + self.below(28_000) as u16
    }

    fn net(&mut self, task: &Task, event: NetEvent, socket: &Object, [sent, received]: [u64; 2]) {
        let (socket, address) = (self.lanes.slot(socket), Address::None);
        let net = Net { event, socket, address, result: 0, sent, received };
        self.lanes.write(Some(task), Body::Net(net));
    }

    fn close_socket(&mut self, task: &Task, socket: &Object, totals: [u64; 2]) {
        self.enter(task, self.calls.close, [13, 0, 0, 0], Some(socket));
        self.net(task, NetEvent::Close, socket, totals);
        self.exit(task, self.calls.close, 0, None);
    }

    fn serve_page(&mut self) {
        let (worker, calls) = (self.below(WEB_WORKERS as u64) as usize, self.calls);
        let (task, page) = (&self.web[worker].clone(), self.skewed(20));
        let client =
            Ipv4Addr::from_bits(0x6440_0000 + (self.skewed(21) * 40_503 % (1 << 22)) as u32);
        let (port, asked) = (self.any_port(), 300 + self.below(300));
        let socket = &self.socket(true, 443, (client, port).into());
        self.call(task, calls.epoll_pwait, [8, HEAP, 512, u64::MAX], None, 1);
        self.enter(task, calls.accept4, [6, STACK, STACK + 16, 0x800], None);
        self.net(task, NetEvent::Accept, socket, [0; 2]);
        self.exit(task, calls.accept4, 13, Some(socket));
        self.call(task, calls.recvfrom, [13, HEAP + 8192, 1024, 0], Some(socket), asked);
        let path = format!("/srv/www/section-{}/page-{page}.html", page % 97);
        self.enter(task, calls.newfstatat, [AT_FDCWD, HEAP + 64, STACK, 0], None);
        self.name(task, 1, &path);
        self.exit(task, calls.newfstatat, 0, None);
        let size = self.read_file(task, 1_000_000 + page, &path);
        self.call(task, calls.writev, [13, STACK + 64, 2, 0], Some(socket), size + 240);
        self.log(task, 0, &format!("{client} - - \"GET {} HTTP/1.1\" 200 {size}\n", &path[8..]));
        self.close_socket(task, socket, [size + 240, asked]);
    }

    fn run_query(&mut self) {
        let (worker, calls) = (self.below(DATABASE_WORKERS as u64), self.calls);
        let task = &self.database[worker as usize].clone();
        let (local, remote) =
            ((OWN_ADDRESS, 5432).into(), ([10, 0, 0, 9], 40_000 + worker as u16).into());
        let socket = &Object::Socket { inode: 100 + worker, is_stream: true, local, remote };
        let (asked, table) = (40 + self.below(200), self.skewed(8));
        let table =
            &file(20_000 + table, format!("/var/lib/postgresql/17/main/base/5/{}", 16_384 + table));
        self.call(task, calls.recvfrom, [9, HEAP, 8192, 0], Some(socket), asked);
        for _ in 0..4 + self.below(24) {
            let (buffer, offset) = (HEAP + 8192 * self.below(16_384), 8192 * self.skewed(17));
            match self.below(10) {
                0 => self.call(task, calls.pwrite64, [20, buffer, 8192, offset], Some(table), 8192),
                1..4 => self.call(task, calls.futex, [HEAP + 128 * worker, 129, 1, 0], None, 1),
                _ => self.call(task, calls.pread64, [20, buffer, 8192, offset], Some(table), 8192),
            }
        }
        let answered = 60 + self.skewed(13);
        self.call(task, calls.sendto, [9, HEAP, answered, 0], Some(socket), answered);
    }

    fn submit_read(&mut self) {
        const READ: u8 = 22;
        self.next_inode += 1;
        let (task, request, segment) =
            (&self.database[0].clone(), self.next_inode as u32, self.below(64));
        self.enter(task, self.calls.io_uring_enter, [7, 1, 0, 0], None);
        let object =
            file(30_000 + segment, format!("/var/lib/postgresql/17/main/pg_wal/{segment:024X}"));
        let file = Some(self.lanes.slot(&object));
        self.lanes.write(Some(task), Body::Submit { request, opcode: READ, file });
        self.exit(task, self.calls.io_uring_enter, 1, None);
        let delay = 1000 * self.skewed(21);
        self.defer(delay, Later::Completion(request));
    }

    /// Forks, and starts a program in the child.
    fn spawn(&mut self, parent: &Task, exe: Rc<str>, sha256: &[u8; 32], argv: &str) -> Task {
        self.next_pid = if self.next_pid == 4_000_000 { 2000 } else { self.next_pid + 1 };
        let (pid, calls) = (self.next_pid, self.calls);
        self.enter(parent, calls.clone, [0x120_0011, 0, 0, 0], None);
        self.lanes.write(Some(parent), Body::Target { pid, tid: pid });
        self.exit(parent, calls.clone, pid.into(), None);
        let child = Task { pid, ppid: parent.pid, started: self.lanes.now, ..parent.clone() };
        self.enter(&child, calls.execve, [HEAP, HEAP + 64, HEAP + 128, 0], None);
        self.name(&child, 0, &exe);
        let slot: Slot = self.lanes.slot(&file(40_000 + u64::from(sha256[0]), exe.clone()));
        let (role, fresh) = (CodeRole::Program, *sha256 == INTRUDER_HASH);
        let code = Code { role, file: Some(slot), fresh, sha256: Some(sha256) };
        self.lanes.write(Some(&child), Body::Code(code));
        self.lanes.write(Some(&child), Body::Argv(text(argv.replace(' ', "\0").as_bytes())));
        let child = Task { exe, ..child };
        self.exit(&child, calls.execve, 0, None);
        child
    }

    fn end(&mut self, task: &Task) {
        self.enter(task, self.calls.exit_group, [0; 4], None);
        self.lanes.write(Some(task), Body::Ended { status: 0 });
    }

    fn build(&mut self) {
        let (tool, source) = (self.below(TOOLS.len() as u64) as usize, self.below(5000));
        let (make, calls, hash) =
            (&self.builder.clone(), self.calls, hk_store::sha256(&[&[tool as u8]]));
        let argv = format!("{} -o out/unit{source}.o src/unit{source}.c ", TOOLS[tool]);
        let task = &self.spawn(make, self.tools[tool].clone(), &hash, &argv);
        self.enter(make, calls.wait4, [u64::MAX, STACK, 0, 0], None);
        for _ in 0..6 {
            let (len, address) =
                (4096 << self.below(8), 0xffff_8000_0000 + 4096 * self.below(1 << 16));
            self.call(task, calls.mmap, [0, len, 3, 0x22], None, address);
        }
        for _ in 0..self.below(30) {
            let header = self.skewed(12);
            self.open(task, &format!("/usr/local/include/header{header}.h"), 0, None);
            self.read_file(task, 50_000 + header, &format!("/usr/include/header{header}.h"));
        }
        let path = format!("/home/ci/out/unit{source}.o");
        let (out, size) = (&file(60_000 + source, &*path), 1000 + self.below(60_000));
        self.open(task, &path, 0o1101, Some(out));
        self.call(task, calls.write, [14, HEAP, size, 0], Some(out), size);
        self.call(task, calls.close, [14, 0, 0, 0], Some(out), 0);
        self.end(task);
        self.exit(make, calls.wait4, task.pid.into(), None);
        if !std::mem::replace(&mut self.is_line_begun, true) {
            self.log(make, 1, &format!("checking unit{source}... "));
            let delay = 1000 * self.skewed(21);
            self.defer(delay, Later::LineEnd(make.clone()));
        }
    }

    fn dns(&mut self, task: &Task, socket: &Object, partner: u64, answer: Option<Ipv4Addr>) {
        let label = format!("api{partner}");
        let flags: [u8; 2] = if answer.is_some() { [0x81, 0x80] } else { [1, 0] };
        let counts = [0, 1, 0, answer.is_some().into(), 0, 0, 0, 0, label.len() as u8];
        let id = (partner as u16).to_be_bytes();
        let mut data =
            [&id[..], &flags, &counts, label.as_bytes(), b"\x07example\0\0\x01\0\x01"].concat();
        if let Some(address) = answer {
            data.extend(b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04");
            data.extend(address.octets());
        }
        self.lanes.wait(1000);
        let (socket, server, is_received) =
            (self.lanes.slot(socket), Address::None, answer.is_some());
        let body = Body::Dns { socket, server, is_stream: false, is_received, data: text(&data) };
        self.lanes.write(Some(task), body);
    }

    fn look_up(&mut self) {
        let (task, partner, port) = (self.web[0].clone(), self.skewed(12), self.any_port());
        let socket = self.socket(false, port, ([10, 0, 0, 2], 53).into());
        self.dns(&task, &socket, partner, None);
        let delay = 1000 * self.skewed(21);
        self.defer(delay, Later::Answer(task, socket, partner));
    }

    fn connect(&mut self, task: &Task, remote: SocketAddr) -> Object {
        const EINPROGRESS: i64 = -115;
        let port = self.any_port();
        let (object, address) = (self.socket(true, port, remote), Address::Inet(remote));
        self.enter(task, self.calls.connect, [13, STACK, 16, 0], Some(&object));
        self.lanes.write(Some(task), Body::Address(address));
        let socket = self.lanes.slot(&object);
        self.lanes.write(Some(task), Body::Attempt { event: NetEvent::Connect, socket, address });
        self.exit(task, self.calls.connect, EINPROGRESS, None);
        object
    }

    /// From a millisecond to over an hour.
    fn sleep(&mut self, task: Task) {
        self.enter(&task, self.calls.nanosleep, [STACK, STACK + 16, 0, 0], None);
        let nanos = SECOND / 1000 * (1 + self.skewed(2 * u64::from(task.pid - 299)));
        self.defer(nanos, Later::Wake(task));
    }

    fn finish(&mut self, later: Later) {
        self.lanes.wait(1000);
        match later {
            Later::Wake(task) => {
                self.exit(&task, self.calls.nanosleep, 0, None);
                self.read_file(&task, 70, "/proc/loadavg");
                self.sleep(task);
            }
            Later::Answer(task, socket, partner) => {
                // Several names share each address.
                let address = Ipv4Addr::from_bits(0xc612_0000 + partner as u32 % 1500);
                self.dns(&task, &socket, partner, Some(address));
                self.close_socket(&task, &socket, [40, 56]);
                let (socket, delay) =
                    (self.connect(&task, (address, 443).into()), 1000 * self.skewed(21));
                self.defer(delay, Later::Connected(task, socket));
            }
            Later::Connected(task, socket) => {
                let slot = self.lanes.slot(&socket);
                self.lanes.write(None, Body::Outcome { socket: slot, result: 0 });
                self.call(&task, self.calls.sendto, [13, HEAP, 517, 0], Some(&socket), 517);
                self.call(&task, self.calls.recvfrom, [13, HEAP, 16_384, 0], Some(&socket), 3900);
                self.close_socket(&task, &socket, [517, 3900]);
            }
            Later::Completion(request) => {
                self.lanes.write(None, Body::Complete { request, result: 8192, more: false });
            }
            Later::LineEnd(task) => {
                self.log(&task, 1, "ok\n");
                self.is_line_begun = false;
            }
        }
    }

    /// A web server's worker starts a program that sends the passwords away.
    pub fn intrude(&mut self) {
        let worker = &self.web[3].clone();
        let task = &self.spawn(worker, INTRUDER_PROGRAM.into(), &INTRUDER_HASH, "updater --quiet ");
        self.read_file(task, 71, INTRUDER_PATH);
        let address: Ipv4Addr = INTRUDER_ADDRESS.parse().expect("it is a constant");
        let socket = self.connect(task, (address, 8443).into());
        self.finish(Later::Connected(task.clone(), socket));
        self.end(task);
    }
}
