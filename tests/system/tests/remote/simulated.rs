//! A host without a guest: the real consumer, manager and listener, on a loopback port.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};
use std::thread;

use hk_abi::daemon::BootInfo;
use hk_abi::linux::Space;
use hk_abi::locked::Locked;
use hk_abi::note::{self, Field, Value};
use hk_abi::seal::{Kind, Origin};
use hk_record::{Body, Encoder, Text};
use hk_store::Denied;
use hk_uplink::listener::Calls;
use hk_wire::Machine;
use hk_wire::relay::{Answer, Event, Pages, Question, WORDS};
use hkd::engine::mailbox::{Mailbox, Request};
use hkd::engine::{Consumer, Monitor, Refusal, StepResult};
use hkd::manager::{Daemon, Manager};
use zerocopy::FromZeros;

use crate::board::Board;

/// The event of a marker. `--event` takes only real names, and no monitor uses this one.
pub const MARKER: &str = "other";

pub fn blank_pages() -> &'static [AtomicU64; WORDS] {
    Vec::from_iter((0..WORDS).map(|_| AtomicU64::new(0))).leak()[..].try_into().unwrap()
}

/// Bytes that do not compress.
pub fn noise(len: usize) -> Vec<u8> {
    (0u32..).flat_map(|block| hk_store::sha256(&[&block.to_le_bytes()])).take(len).collect()
}

/// What a host boots from.
#[derive(Clone)]
pub struct Image {
    pub kernel: &'static str,
    pub locked: Locked,
}

impl Default for Image {
    fn default() -> Self {
        Self { kernel: "a kernel", locked: Locked::DEFAULT }
    }
}

/// One boot's consumer, as the manager sees it.
#[derive(Clone)]
struct Boot {
    consumer: Arc<Mutex<Consumer<Board>>>,
    mailbox: Arc<Mailbox>,
}

impl Boot {
    fn begin(disk: &Path, image: &Image) -> Result<(Self, Manager<Self>), Refusal> {
        let mut board = Board::new(disk);
        let kernel = hk_store::sha256(&[image.kernel.as_bytes()]);
        let measured = encode(Kind::System, "boot", &[("kernel_sha256", Value::Bytes(&kernel))]);
        board.seal(Origin::Monitor, Kind::System, &measured);
        let (disk_blocks, locked) = (board.disk_blocks(), image.locked);
        let boot_info = BootInfo { lanes: 1, disk_blocks, locked, ..BootInfo::new_zeroed() };
        let consumer = Arc::new(Mutex::new(Consumer::open(board, &boot_info)?));
        let boot = Self { consumer, mailbox: Arc::default() };
        Ok((boot.clone(), Manager::new(boot).unwrap()))
    }

    /// Changes the board, and runs the consumer until it rests.
    fn with<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        let mut consumer = self.consumer.lock().unwrap();
        let result = change(&mut consumer.monitor);
        while consumer.step(&self.mailbox) == StepResult::More {}
        result
    }
}

impl Daemon for Boot {
    fn call(&mut self, request: Request, payload: &[u8]) -> Result<Vec<u8>, Denied> {
        self.mailbox.call(request, payload, || self.with(|_| {}))
    }

    fn note(&mut self, note: &[u8]) -> bool {
        self.with(|board| board.note(note))
    }

    fn now(&self) -> u64 {
        self.with(|board| board.now)
    }

    fn machine(&self) -> Machine {
        self.with(|board| board.machine)
    }

    fn settings(&self) -> String {
        hk_settings::Settings::default().to_toml()
    }

    fn heap_bytes(&self) -> u64 {
        0
    }
}

fn encode(kind: Kind, event: &str, fields: &[Field<'_>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    note::encode(kind, event, fields, |piece| bytes.extend_from_slice(piece));
    bytes
}

/// The running boot, or `None` while the host is off.
type Power = Option<(Boot, Manager<Boot>)>;

pub struct Simulated {
    pub address: String,
    pub disk: PathBuf,
    running: Arc<Mutex<Power>>,
    /// For a test that plays the agent. The listener has its own.
    pages: Pages<'static>,
}

impl Simulated {
    pub fn start(disk: &Path) -> Self {
        Self::serve(disk, None)
    }

    /// A host that also dials a forwarder on this loopback port.
    pub fn dialling(disk: &Path, port: u16) -> Self {
        let resolve = move || Ok(vec![(Ipv4Addr::LOCALHOST, port).into()]);
        Self::serve(disk, Some(Calls::start(resolve, drop).unwrap()))
    }

    fn serve(disk: &Path, calls: Option<Calls>) -> Self {
        let running = Arc::new(Mutex::new(Some(Boot::begin(disk, &Image::default()).unwrap())));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let (served, pages) = (running.clone(), Pages::new(blank_pages()));
        thread::spawn(move || {
            hk_uplink::listener::serve(&listener, calls.as_ref(), pages, || {
                match &mut *served.lock().unwrap() {
                    Some((_, manager)) => _ = manager.serve(pages),
                    None => pages.serve(|_| Answer::CLOSED),
                }
                Ok(None)
            })
        });
        Self { address, disk: disk.into(), running, pages: Pages::new(blank_pages()) }
    }

    pub fn power_off(&self) {
        if let Some((boot, _)) = self.running.lock().unwrap().take() {
            boot.with(|board| board.draining = true);
        }
    }

    /// Turns it off with no drain.
    pub fn cut_power(&self) {
        self.running.lock().unwrap().take();
    }

    /// Boots whatever is now at the disk's path.
    pub fn reboot(&self, image: &Image) -> Result<(), Refusal> {
        self.power_off();
        let boot = Boot::begin(&self.disk, image)?;
        *self.running.lock().unwrap() = Some(boot);
        Ok(())
    }

    pub fn board<T>(&self, change: impl FnOnce(&mut Board) -> T) -> T {
        self.running.lock().unwrap().as_ref().unwrap().0.with(change)
    }

    pub fn run_manager(&self, pages: Pages<'_>) {
        self.running.lock().unwrap().as_mut().unwrap().1.serve(pages);
    }

    /// What the manager has for the collector.
    pub fn take_directive(&self) -> Option<Vec<u8>> {
        self.running.lock().unwrap().as_mut().unwrap().1.take_directive()
    }

    pub fn exchange(&self, slot: usize, event: Event) -> Answer {
        self.pages.ask(&Question { slot, event });
        self.run_manager(self.pages);
        self.pages.answer().unwrap()
    }

    pub fn pass_seconds(&self, seconds: u64) {
        self.board(|board| board.now += seconds * 1_000_000_000);
    }

    pub fn monitor_note(&self, kind: Kind, event: &str, fields: &[Field<'_>]) {
        self.board(|board| board.seal(Origin::Monitor, kind, &encode(kind, event, fields)));
    }

    /// Stores a `marker` record for each number, each in a generation of its own.
    pub fn mark(&self, numbers: Range<i64>) {
        numbers.for_each(|number| self.mark_padded(number, &[]));
    }

    fn mark_padded(&self, number: i64, padding: &[u8]) {
        let fields = [("number", Value::Number(number as u64)), ("padding", Value::Bytes(padding))];
        self.board(|board| board.next.generation += 1);
        self.monitor_note(Kind::System, MARKER, &fields);
        self.board(|board| {
            board.now += Locked::DEFAULT.durability_nanos;
            (board.machine.last_seal, board.machine.last_heartbeat) = (board.now, board.now);
        });
    }

    /// Stores large markers from `first` on until the disk is full, and returns the next number.
    pub fn fill(&self, first: i64) -> i64 {
        // Each segment is compressed alone, so the same noise serves for all.
        let noise = noise(60_000);
        let has_room = || matches!(self.board(|board| board.space), Space::Enough | Space::Low);
        let marked =
            (first..).take_while(|_| has_room()).map(|number| self.mark_padded(number, &noise));
        first + marked.count() as i64
    }

    pub fn application_line(&self, line: &[u8]) {
        self.board(|board| {
            let message = Body::Message { file: 0, text: Text { pieces: line.into(), flags: 0 } };
            let bytes =
                Encoder::default().push(board.now, Body::Start).push(board.now, message).take();
            board.seal(Origin::Linux, Kind::App, &bytes);
        });
    }
}
