//! One host: its consumer, its manager, its boots, and the alarm for its silence.
//!
//! Locks are taken in this order: the manager, the consumer, the liveness, the ring.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use hk_abi::BLOCK_BYTES;
use hk_abi::daemon::{BootInfo, weakness};
use hk_abi::note::Field;
use hk_abi::note::Value::{Bytes, Number, Text};
use hk_store::Denied;
use hk_wire::link::{Hello, Terms};
use hk_wire::tcp::ConnectionLimit;
use hk_wire::{Machine, Measured};
use hkd::engine::mailbox::{Mailbox, Request};
use hkd::engine::{Consumer, EAGER_BYTES, StepResult};
use hkd::manager::{Daemon, Manager};
use zerocopy::FromZeros;

use crate::boot::Boot;
use crate::clock::{SECOND, unix_now};
use crate::folder::HostFolder;
use crate::journal::Journal;
use crate::monitor::SoftwareMonitor;
use crate::rate_limits::RateLimits;
use crate::ring::Ring;
use crate::{lock, log};

const WEAKNESSES: u32 = weakness::EXTERNAL_RECORDER | weakness::KERNEL_UNWATCHED;
/// A host is silent after as many missed heartbeats as make the monitor doubt one.
const SILENT_NANOS: u64 = 10 * SECOND;
/// A host has this long to find a recorder that has just started.
const RECONNECT_NANOS: u64 = 30 * SECOND;
/// How long a host that has announced a shutdown may be silent. Root can announce one and stay up.
const REBOOT_NANOS: u64 = 300 * SECOND;
const CHECK_PERIOD: Duration = Duration::from_secs(2);
/// The store keeps room for what so many full lanes hold when the host is told to stop.
const RESERVED_LANES: u32 = 4;

/// When the host was last heard, by the ring's clock.
#[derive(Default)]
pub struct Liveness {
    /// The collector's count of heartbeats, and when that last changed.
    heartbeats: Option<u64>,
    last_heartbeat: u64,
    /// No alarm comes before this.
    alarm_after: u64,
    /// How many messages have come on any link.
    pub messages: u64,
}

/// What the threads of one host share.
pub struct Shared {
    pub folder: HostFolder,
    pub terms: Terms,
    boot_info: BootInfo,
    store: File,
    pub ring: Arc<Mutex<Ring>>,
    pub liveness: Mutex<Liveness>,
    /// `None` while the store cannot be opened.
    consumer: Mutex<Option<Consumer<SoftwareMonitor>>>,
    /// Makes the consumer's lock fair: whoever waits for that holds this, so a busy thread cannot
    /// take it again first.
    fairness: Mutex<()>,
    mailbox: Box<Mailbox>,
    thread: Thread,
    /// The consumer's thread wants to be woken once the ring has so many bytes.
    wake_at: AtomicUsize,
    started: Instant,
}

pub struct Host {
    pub shared: Arc<Shared>,
    pub manager: Mutex<Manager<ManagerCalls>>,
    /// What a client calls it in TLS.
    pub server_name: String,
    pub administrators: ConnectionLimit,
    /// The one link, and what its thread holds for as long as it feeds the ring.
    pub link: ConnectionLimit,
    pub feeding: Mutex<()>,
    /// A new link holds this until it is the one, so a host cannot pile up threads.
    pub greeting: Mutex<()>,
    pub rate_limits: Mutex<RateLimits>,
}

impl Host {
    /// Opens the store. The calling thread must go on to [`Host::consume`].
    pub fn open(folder: HostFolder, runtime: &Path) -> Result<Self> {
        let (settings, limits, id) = (folder.settings()?, folder.limits()?, folder.id()?);
        let store = File::options().read(true).write(true).open(folder.file("store"));
        let mut store = store.context("cannot open the store")?;
        store.try_lock().context("another program has the store")?;
        let boot_info = BootInfo {
            lanes: RESERVED_LANES,
            disk_blocks: store.seek(SeekFrom::End(0))? / BLOCK_BYTES as u64,
            locked: hk_abi::locked::Locked { host_id: id, ..settings.locked() },
            ..BootInfo::new_zeroed()
        };
        let journal = Journal::new(runtime.join(hex::encode(id)));
        let ring = Ring::new(folder.name.clone(), Boot::load(&folder.file("boot"))?, journal);
        let shared = Arc::new(Shared {
            terms: Terms {
                name: folder.name.clone(),
                settings: settings.to_toml(),
                wait_nanos: limits.wait.as_nanos() as u64,
                spool_bytes: limits.spool,
            },
            folder,
            boot_info,
            store,
            ring: Arc::new(Mutex::new(ring)),
            liveness: Mutex::default(),
            consumer: Mutex::new(None),
            fairness: Mutex::new(()),
            mailbox: Box::default(),
            thread: thread::current(),
            wake_at: AtomicUsize::new(0),
            started: Instant::now(),
        });
        *shared.consumer() = Some(shared.open_store()?);
        shared.start_liveness();
        let manager = Manager::new(ManagerCalls(shared.clone()))?;
        Ok(Self {
            server_name: hk_wire::tls::server_name(&manager.public_key().to_p256()?),
            manager: Mutex::new(manager),
            shared,
            administrators: ConnectionLimit::new(hk_wire::relay::SLOTS),
            link: ConnectionLimit::new(1),
            feeding: Mutex::new(()),
            greeting: Mutex::new(()),
            rate_limits: Mutex::default(),
        })
    }

    pub fn consume(&self) -> ! {
        let mut checked = Instant::now();
        loop {
            if checked.elapsed() >= CHECK_PERIOD {
                checked = Instant::now();
                self.shared.check_silence();
                self.shared.reopen_if_closed();
                // An administrator's thread may hold the manager for long, and the ring comes
                // first.
                self.manager.try_lock().map(|mut manager| manager.record_due()).ok();
            }
            if let Some(pause) = self.shared.step() {
                thread::park_timeout(pause.min(CHECK_PERIOD));
            }
        }
    }
}

impl Shared {
    fn consumer(&self) -> MutexGuard<'_, Option<Consumer<SoftwareMonitor>>> {
        let _turn = lock(&self.fairness);
        lock(&self.consumer)
    }

    fn open_store(&self) -> Result<Consumer<SoftwareMonitor>> {
        let monitor = SoftwareMonitor::new(
            self.ring.clone(),
            self.store.try_clone()?,
            self.folder.file("boot"),
        );
        Ok(Consumer::open(monitor, &self.boot_info)?)
    }

    fn reopen_if_closed(&self) {
        let mut consumer = self.consumer();
        if consumer.is_none() {
            *consumer = self.open_store().ok();
        }
    }

    /// Does what is due, and returns how long there is then nothing to do.
    fn step(&self) -> Option<Duration> {
        let mut consumer = self.consumer();
        let Some(consumer) = consumer.as_mut() else { return Some(CHECK_PERIOD) };
        let StepResult::Idle(nanos) = consumer.step(&self.mailbox) else { return None };
        // The consumer has set a time for whatever it has seen, and more seals do not change that.
        let wake_at = match consumer.monitor.seen() {
            0 => 1,
            seen if seen < EAGER_BYTES as usize => EAGER_BYTES as usize,
            _ => usize::MAX,
        };
        self.wake_at.store(wake_at, SeqCst);
        let has_work = lock(&self.ring).bytes.len() >= wake_at;
        (!has_work).then(|| nanos.map_or(Duration::MAX, Duration::from_nanos))
    }

    /// Changes the ring, and wakes the consumer if that gives it work.
    pub fn with_ring<T>(&self, change: impl FnOnce(&mut Ring) -> T) -> T {
        let mut ring = lock(&self.ring);
        let (result, len) = (change(&mut ring), ring.bytes.len());
        drop(ring);
        if len >= self.wake_at.load(SeqCst) {
            self.wake_at.store(usize::MAX, SeqCst);
            self.thread.unpark();
        }
        result
    }

    pub fn note(&self, event: &str, fields: &[Field<'_>]) {
        self.with_ring(|ring| ring.note(event, fields));
    }

    /// Stores and signs all that has come, as far as the store allows.
    pub fn sync(&self) {
        self.consumer().iter_mut().for_each(|consumer| self.sync_with(consumer));
        self.thread.unpark();
    }

    /// Syncs for the last time, and saves how far the store has come.
    pub fn stop(&self) -> Result<()> {
        self.sync();
        // The consumer saves the boot too.
        let _consumer = self.consumer();
        lock(&self.ring).stop().save(&self.folder.file("boot"))
    }

    /// Syncs. After a shutdown it also drains, by which the store knows that the stop was clean.
    fn sync_with(&self, consumer: &mut Consumer<SoftwareMonitor>) {
        consumer.sync();
        if lock(&self.ring).boot.is_shut_down {
            consumer.monitor.is_draining = true;
            while consumer.step(&self.mailbox) == StepResult::More {}
            consumer.monitor.is_draining = false;
        }
    }

    /// Ends the previous boot, and opens the store for the one that says hello.
    pub fn begin_boot(&self, hello: &Hello) -> Result<()> {
        let mut consumer = self.consumer();
        self.sync_with(consumer.as_mut().context("the store cannot be opened")?);
        let mut ring = lock(&self.ring);
        ensure!(ring.is_durable(), "the store is full or fails");
        // The boot in which the store was opened for a host's first connection is that host's.
        let boot = if ring.boot.id.is_some() { ring.boot.next() } else { ring.boot.clone() };
        let origin = unix_now().saturating_sub_unsigned(hello.now);
        ring.boot = Boot { id: Some(hello.boot), settings: hello.settings, origin, ..boot };
        drop(ring);
        *consumer = None;
        let opened = self.open_store();
        *consumer =
            Some(opened.inspect_err(|error| log(format_args!("{}: {error:#}", self.terms.name)))?);
        drop(consumer);

        let last_heartbeat = lock(&self.ring).clock.now();
        let mut liveness = lock(&self.liveness);
        *liveness = Liveness { last_heartbeat, messages: liveness.messages, ..Liveness::default() };
        let fields = [
            ("boot_id", Bytes(&hello.boot)),
            ("settings_sha256", Bytes(&hello.settings)),
            ("weaknesses", Number(WEAKNESSES.into())),
        ];
        self.note("boot", &fields);
        Ok(())
    }

    fn start_liveness(&self) {
        let (mut liveness, mut ring) = (lock(&self.liveness), lock(&self.ring));
        let now = ring.clock.now();
        if ring.boot.id.is_some() {
            liveness.last_heartbeat = ring.boot.silent_since.unwrap_or(now);
            liveness.alarm_after =
                now + if ring.boot.is_shut_down { REBOOT_NANOS } else { RECONNECT_NANOS };
        }
        ring.note("recorder_started", &[("version", Text(env!("CARGO_PKG_VERSION")))]);
    }

    /// Counts a message. It is a sign of life if the collector's count of heartbeats has moved on.
    pub fn on_message(&self, heartbeats: u64) {
        let mut liveness = lock(&self.liveness);
        liveness.messages += 1;
        if liveness.heartbeats.replace(heartbeats).is_none_or(|before| before == heartbeats) {
            return;
        }
        self.with_ring(|ring| {
            liveness.last_heartbeat = ring.clock.now();
            if let Some(since) = ring.boot.silent_since.take() {
                let seconds = liveness.last_heartbeat.saturating_sub(since) / SECOND;
                ring.note("host_heard", &[("silent_seconds", Number(seconds))]);
            }
        });
    }

    /// Puts the silence alarm off, so that a host that is shutting down has the time to boot again.
    pub fn expect_reboot(&self) {
        let mut liveness = lock(&self.liveness);
        liveness.alarm_after = lock(&self.ring).clock.now() + REBOOT_NANOS;
    }

    fn check_silence(&self) {
        let liveness = lock(&self.liveness);
        self.with_ring(|ring| {
            let (now, last) = (ring.clock.now(), liveness.last_heartbeat);
            let is_due = now >= liveness.alarm_after.max(last + SILENT_NANOS);
            if is_due && ring.boot.id.is_some() && ring.boot.silent_since.is_none() {
                let fields = [
                    ("silent_seconds", Number((now - last) / SECOND)),
                    ("shut_down", Number(ring.boot.is_shut_down.into())),
                ];
                ring.boot.silent_since = ring.note("host_silent", &fields).then_some(last);
            }
        });
    }
}

/// The manager's access to its host.
pub struct ManagerCalls(Arc<Shared>);

impl Daemon for ManagerCalls {
    fn call(&mut self, request: Request, payload: &[u8]) -> Result<Vec<u8>, Denied> {
        let Shared { mailbox, thread, .. } = &*self.0;
        let mut consumer = self.0.consumer();
        let consumer = consumer.as_mut().ok_or(Denied::DiskFailed)?;
        let reply = mailbox.call(request, payload, || _ = consumer.step(mailbox));
        // An order may have given the consumer's own thread work.
        thread.unpark();
        reply
    }

    fn note(&mut self, note: &[u8]) -> bool {
        self.0.with_ring(|ring| ring.stage_note(note))
    }

    fn now(&self) -> u64 {
        self.0.started.elapsed().as_nanos() as u64
    }

    fn machine(&self) -> Machine {
        let (liveness, ring) = (lock(&self.0.liveness), lock(&self.0.ring));
        Machine {
            weaknesses: WEAKNESSES,
            last_heartbeat: liveness.last_heartbeat,
            last_seal: ring.last_seal,
            wall_offset: ring.wall_offset,
            measured: Measured { settings: ring.boot.settings, ..Measured::default() },
            ..Machine::default()
        }
    }

    fn settings(&self) -> String {
        self.0.terms.settings.clone()
    }

    fn heap_bytes(&self) -> u64 {
        lock(&self.0.ring).bytes.capacity() as u64
    }
}
