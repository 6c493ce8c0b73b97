//! One boot of a host: the agent's real uplink, over a collector that the test writes to.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use hk_abi::seal::{ALIGN, Kind, Method, Origin, SealHeader};
use hk_record::collector::link::{FromModule, ToModule, link_flags};
use hk_record::{Body, Encoder, Text};
use hk_system_tests::must;
use hk_uplink::{Collector, Enrolment, Uplink};
use zerocopy::IntoBytes;

use crate::wait_until;

/// A seal with one line: a number, and so many bytes that compress badly.
pub fn seal(sequence: u64, now: u64, number: u64, padding: usize) -> (SealHeader, Vec<u8>) {
    let mut state = number + 1;
    let noise = (0..padding).map(|_| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        b'0' + (state >> 58) as u8
    });
    let line = Vec::from_iter(format!("{number} ").bytes().chain(noise));
    let message = Body::Message { file: 0, text: Text { pieces: line[..].into(), flags: 0 } };
    let bytes = Encoder::default().push(now, Body::Start).push(now, message).take();
    let header = SealHeader {
        len: bytes.len() as u32,
        origin: Origin::Linux as u8,
        method: Method::Sent as u8,
        sequence,
        sealed: now,
        opened: now,
        position: sequence << 20,
        generation: sequence as u32,
        kinds: Kind::App.bit(),
        wall_offset: hk_evidence::time::now() - now as i64,
        ..SealHeader::default()
    };
    (header, bytes)
}

pub fn run((header, bytes): (SealHeader, Vec<u8>)) -> Vec<u8> {
    let mut run = [header.as_bytes(), &bytes].concat();
    run.resize(run.len().next_multiple_of(ALIGN), 0);
    run
}

#[derive(Default)]
pub struct Kernel {
    seals: VecDeque<Vec<u8>>,
    heard: FromModule,
    pub told: ToModule,
    pub directives: Vec<Vec<u8>>,
    /// The collector has been stopped from inside the kernel, and the agent runs on.
    pub is_stopped: bool,
    pub is_leaving: bool,
    is_off: bool,
}

struct Module {
    kernel: Arc<Mutex<Kernel>>,
    started: Instant,
    bell: UnixStream,
}

impl AsFd for Module {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.bell.as_fd()
    }
}

impl Collector for Module {
    fn exchange(&mut self, told: ToModule, mut buffer: &mut [u8]) -> io::Result<FromModule> {
        _ = self.bell.read(&mut [0; 4096]);
        let kernel = &mut *self.kernel.lock().unwrap();
        if kernel.is_off {
            return Err(io::Error::other("the power is cut"));
        }
        (kernel.told, kernel.heard.len) = (told, 0);
        while let Some(seal) = kernel.seals.pop_front_if(|seal| seal.len() <= buffer.len()) {
            kernel.heard.len += buffer.write(&seal)? as u64;
            kernel.heard.taken += 1;
        }
        kernel.heard.now = self.started.elapsed().as_nanos() as u64;
        kernel.heard.heartbeats += u64::from(!kernel.is_stopped);
        Ok(kernel.heard)
    }

    fn direct(&mut self, directive: &[u8]) {
        self.kernel.lock().unwrap().directives.push(directive.into());
    }

    fn is_leaving(&mut self) -> bool {
        std::mem::take(&mut self.kernel.lock().unwrap().is_leaving)
    }
}

/// A host that is sending. Dropping it cuts the power.
pub struct Sender {
    kernel: Arc<Mutex<Kernel>>,
    started: Instant,
    bell: UnixStream,
    agent: Option<JoinHandle<anyhow::Result<()>>>,
}

impl Sender {
    pub fn boot(folder: &Path, boot: u8) -> Self {
        let (kernel, started, (bell, rung)) =
            (Arc::default(), Instant::now(), must(UnixStream::pair()));
        must(bell.set_nonblocking(true).and(rung.set_nonblocking(true)));
        let module = Module { kernel: Arc::clone(&kernel), started, bell: rung };
        let enrolment = must(Enrolment::load(folder)).unwrap();
        let uplink = must(Uplink::new(module, folder.into(), enrolment, [boot; 16]));
        Self { kernel, started, bell, agent: Some(thread::spawn(|| uplink.run())) }
    }

    /// Starts one, and returns once the recorder answers.
    pub fn connect(folder: &Path, boot: u8) -> Self {
        let sender = Self::boot(folder, boot);
        sender.wait_for_link(true);
        sender
    }

    pub fn kernel(&self) -> MutexGuard<'_, Kernel> {
        self.kernel.lock().unwrap()
    }

    /// Waits until calls would wait for the recorder, or would not.
    pub fn wait_for_link(&self, is_up: bool) {
        let is_responsive = || self.kernel().told.flags & link_flags::RESPONSIVE != 0;
        wait_until("the link changed", || is_responsive() == is_up);
    }

    fn ring(&self) {
        _ = (&self.bell).write(&[1]);
    }

    pub fn write_padded(&self, numbers: Range<u64>, padding: usize) {
        for number in numbers {
            let mut kernel = self.kernel();
            kernel.heard.sealed += 1;
            let now = self.started.elapsed().as_nanos() as u64;
            let seal = run(seal(kernel.heard.sealed, now, number, padding));
            kernel.seals.push_back(seal);
            self.ring();
        }
    }

    pub fn write(&self, numbers: Range<u64>) {
        self.write_padded(numbers, 0);
    }

    /// Waits until the agent has taken all that is written.
    pub fn wait_until_taken(&self) {
        wait_until("the agent took the seals", || self.kernel().seals.is_empty());
    }

    /// Waits as a critical call does, but with no time-out.
    pub fn acknowledge(&self) {
        let mut kernel = self.kernel();
        let wanted = kernel.heard.sealed;
        kernel.heard.wanted = wanted;
        drop(kernel);
        self.ring();
        wait_until("the recorder acknowledged", || self.kernel().told.acknowledged >= wanted);
    }

    pub fn shut_down(mut self) {
        self.kernel().heard.is_stopping = 1;
        self.ring();
        must(self.agent.take().unwrap().join().unwrap());
    }
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.kernel().is_off = true;
        self.ring();
        self.agent.take().map(JoinHandle::join);
    }
}
