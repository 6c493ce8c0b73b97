//! Sends one boot's backlog over one connection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hk_abi::linux::{HEARTBEAT_MILLIS, Space};
use hk_wire::link::{
    BatchHeader, FromHost, FromRecorder, Hello, MAX_RUN_BYTES, Progress, Terms, WINDOW_BYTES,
};

use crate::Connection;
use crate::backlog::Backlog;

/// The recorder may first have to rule out a clone, and to open the store for a new boot.
const WELCOME_TIME: Duration = Duration::from_secs(60);
/// A connection is given up after this long without an answer. It is above the longest wait.
const ANSWER_TIME: Duration = Duration::from_secs(25);
const ASK_PERIOD: Duration = Duration::from_millis(HEARTBEAT_MILLIS as u64);
/// How often it asks what is durable, while half of the window is in use.
const HURRIED_ASK_PERIOD: Duration = Duration::from_millis(2);

/// What the recorder's message means for the caller.
pub enum Event {
    Terms(Terms),
    Directive(Vec<u8>),
    /// The backlog has shrunk.
    Released,
    /// The recorder wants nothing more of this boot.
    Ended,
}

#[derive(PartialEq)]
enum Phase {
    Handshake,
    Greeted,
    Sending,
    Ending,
}

pub struct Session {
    pub connection: Connection,
    phase: Phase,
    pub progress: Progress,
    pub sent: u64,
    /// The seals up to this one were made while there was no link.
    waited: u64,
    /// Each run that is sent and not durable: its last seal and its length.
    in_flight: VecDeque<(u64, usize)>,
    in_flight_bytes: usize,
    /// When it last asked, and the last seal that it had sent by then.
    asked: (Instant, u64),
    /// Since when an answer is due.
    unanswered: Option<Instant>,
}

impl Session {
    pub fn new(connection: Connection) -> Result<Self> {
        connection.stream.set_nonblocking(true)?;
        Ok(Self {
            connection,
            phase: Phase::Handshake,
            progress: Progress {
                acknowledged: 0,
                durable: 0,
                space: Space::Enough,
                left: 0,
                capacity: 0,
            },
            sent: 0,
            waited: 0,
            in_flight: VecDeque::new(),
            in_flight_bytes: 0,
            asked: (Instant::now(), 0),
            unanswered: Some(Instant::now()),
        })
    }

    pub fn is_welcome(&self) -> bool {
        matches!(self.phase, Phase::Sending | Phase::Ending)
    }

    pub fn answers_within(&self, time: Duration) -> bool {
        self.is_welcome() && self.unanswered.is_none_or(|since| since.elapsed() < time)
    }

    /// Takes what the recorder has sent, up to the first message that the caller must act on.
    pub fn listen(&mut self, backlog: &mut Backlog) -> Result<Option<Event>> {
        self.connection.flush()?;
        while let Some(message) = self.connection.receive()? {
            match message {
                FromRecorder::Welcome(welcome) if welcome.received == u64::MAX => {
                    return Ok(Some(Event::Ended));
                }
                FromRecorder::Welcome(welcome) if self.phase == Phase::Greeted => {
                    (self.sent, self.waited) = (welcome.received, backlog.end.last);
                    self.unanswered = Some(Instant::now());
                    return Ok(Some(Event::Terms(welcome.terms)));
                }
                FromRecorder::Progress(progress) => {
                    // The first of these says whether the store has room, so sending waits for it.
                    if self.phase == Phase::Greeted {
                        self.phase = Phase::Sending;
                    }
                    self.progress = progress;
                    self.unanswered = (self.phase == Phase::Ending).then(Instant::now);
                    while let Some((_, len)) =
                        self.in_flight.pop_front_if(|(last, _)| *last <= progress.durable)
                    {
                        self.in_flight_bytes -= len;
                    }
                    if backlog.release(progress.durable) {
                        return Ok(Some(Event::Released));
                    }
                }
                FromRecorder::Direct(directive) => return Ok(Some(Event::Directive(directive))),
                FromRecorder::Ended if self.phase == Phase::Ending => {
                    return Ok(Some(Event::Ended));
                }
                _ => bail!("a message came out of turn"),
            }
        }
        let patience = if self.is_welcome() { ANSWER_TIME } else { WELCOME_TIME };
        ensure!(
            self.unanswered.is_none_or(|since| since.elapsed() < patience),
            "the recorder does not answer"
        );
        Ok(None)
    }

    /// Says hello, once the handshake is over. Its time is then fresh.
    pub fn greet(&mut self, hello: Hello) -> Result<()> {
        if self.phase == Phase::Handshake && self.connection.is_open() {
            self.phase = Phase::Greeted;
            self.connection.send(&FromHost::Hello(hello))?;
        }
        Ok(())
    }

    /// Sends what the window allows. It asks for an acknowledgement as soon as seal `wanted` is sent.
    pub fn send(&mut self, backlog: &Backlog, batch: BatchHeader, wanted: u64) -> Result<()> {
        if self.phase != Phase::Sending {
            return Ok(());
        }
        // A full store's reserve is for what was on its way, and not for a whole spool.
        let is_withheld = self.progress.space >= Space::Block && backlog.has_files_after(self.sent);
        while !is_withheld
            && self.in_flight_bytes + MAX_RUN_BYTES <= WINDOW_BYTES
            && self.connection.unsent() == 0
            && let Some((run, last)) = backlog.after(self.sent, self.waited)
        {
            self.sent = last;
            self.in_flight.push_back((last, run.len()));
            self.in_flight_bytes += run.len();
            self.batch(batch, wanted, &run)?;
        }
        if self.must_ask(wanted) { self.batch(batch, wanted, &[]) } else { Ok(()) }
    }

    fn must_ask(&self, wanted: u64) -> bool {
        let is_awaited =
            wanted > self.asked.1.max(self.progress.acknowledged) && wanted <= self.sent;
        is_awaited || self.until_next_ask().is_some_and(|time| time.is_zero())
    }

    fn batch(&mut self, batch: BatchHeader, wanted: u64, run: &[u8]) -> Result<()> {
        let asks = self.must_ask(wanted);
        if asks {
            self.asked = (Instant::now(), self.sent);
            self.unanswered.get_or_insert(self.asked.0);
        }
        self.connection.send(&FromHost::Batch(BatchHeader { asks, ..batch }, run))
    }

    /// How long until it must ask the recorder again, whatever else happens.
    pub fn until_next_ask(&self) -> Option<Duration> {
        let is_hurried = self.in_flight_bytes >= WINDOW_BYTES / 2 && self.unanswered.is_none();
        let period = if is_hurried { HURRIED_ASK_PERIOD } else { ASK_PERIOD };
        (self.phase == Phase::Sending).then(|| period.saturating_sub(self.asked.0.elapsed()))
    }

    pub fn announce_leaving(&mut self) -> Result<()> {
        if self.phase == Phase::Sending { self.connection.send(&FromHost::Leaving) } else { Ok(()) }
    }

    /// Ends the boot, once all of it is sent.
    pub fn end(&mut self, backlog: &Backlog) -> Result<()> {
        if self.phase == Phase::Sending && backlog.after(self.sent, 0).is_none() {
            (self.phase, self.unanswered) = (Phase::Ending, Some(Instant::now()));
            self.connection.send(&FromHost::End(backlog.end))?;
        }
        Ok(())
    }
}
