//! The one loop: takes seals from the collector, and sends or spools them.
//!
//! While the recorder keeps up, nothing touches the host's disk. While it is merely slow, the seals
//! stay with the collector, which slows their producers. While it is out of reach they go to the
//! spool, and once that is full the collector counts what it loses.

use std::collections::VecDeque;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use hk_abi::linux::{Room, Space};
use hk_record::GapCause;
use hk_record::collector::link::{FromModule, ToModule, link_flags};
use hk_store::{Hash, sha256};
use hk_wire::link::{BatchHeader, BootId, Hello, MAX_RUN_BYTES, Progress, WINDOW_BYTES};
use rustix::event::PollFlags;

use crate::backlog::Backlog;
use crate::listener::poll;
use crate::session::{Event, Session};
use crate::{Collector, Connection, Enrolment, log};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(3);
/// The loop runs at least this often, and the second while it is dialling.
const TICK: Duration = Duration::from_millis(250);
const DIAL_TICK: Duration = Duration::from_millis(5);
/// While the link is down, no seal stays only in memory for longer.
const SPILL_PERIOD: Duration = Duration::from_secs(1);
/// A shutdown waits this long for the recorder, and then leaves the rest to the next boot.
const SHUTDOWN_TIME: Duration = Duration::from_secs(5);

enum Link {
    Down {
        until: Instant,
    },
    /// Looking a name up and connecting can block, so a thread does that.
    Dialling(JoinHandle<Result<(Enrolment, Connection)>>),
    Up(Box<Session>),
}

pub struct Uplink<C> {
    collector: C,
    folder: PathBuf,
    enrolment: Enrolment,
    /// The digest of the settings that the collector was started with.
    settings: Hash,
    wait: Duration,
    /// Past boots go first, so a session is for this boot only when there are none.
    past: VecDeque<Backlog>,
    current: Backlog,
    link: Link,
    retry: Duration,
    /// What it last said was wrong with the link, and with the spool.
    complaints: [Option<String>; 2],
    from_module: FromModule,
    /// No later seal of this boot has been sent, by this agent or an earlier one.
    sent: u64,
    acknowledged: u64,
    /// The oldest seal for which a call waits in vain so far, and since when.
    awaited: Option<(u64, Instant)>,
    last_spill: Instant,
    last_release: Instant,
    /// When the collector gave its last seals, in a shutdown.
    stopped: Option<Instant>,
    buffer: Vec<u8>,
}

impl<C: Collector> Uplink<C> {
    /// Reads the spool in `folder`. `enrolment` is the one there with whose settings the collector
    /// was started.
    pub fn new(collector: C, folder: PathBuf, enrolment: Enrolment, boot: BootId) -> Result<Self> {
        let spool = folder.join("spool").join(hex::encode(enrolment.host));
        let (past, current) = Backlog::load_all(&folder, &spool, boot)
            .with_context(|| format!("cannot read {}", spool.display()))?;
        let now = Instant::now();
        Ok(Self {
            collector,
            folder,
            settings: sha256(&[enrolment.terms.settings.as_bytes()]),
            wait: Duration::from_nanos(enrolment.terms.wait_nanos),
            enrolment,
            past,
            current,
            link: Link::Down { until: now },
            retry: FIRST_RETRY,
            complaints: [None, None],
            from_module: FromModule::default(),
            sent: 0,
            acknowledged: 0,
            awaited: None,
            last_spill: now,
            last_release: now,
            stopped: None,
            buffer: vec![0; MAX_RUN_BYTES],
        })
    }

    /// Returns when the host is shutting down, and all is sent or in the spool.
    pub fn run(mut self) -> Result<()> {
        self.from_module = self.collector.exchange(self.to_module(), &mut [])?;
        self.sent = self.from_module.taken;
        let is_delivered = loop {
            if self.on_link(Self::listen) == Some(true) {
                break true;
            }
            let has_more = self.collect()?;
            self.dial();
            self.on_link(Self::send);
            self.spill();
            if self.stopped.is_some_and(|since| {
                since.elapsed() >= SHUTDOWN_TIME || !self.is_live(SHUTDOWN_TIME)
            }) {
                break false;
            }
            if !has_more {
                self.pause()?;
            }
        };
        let kept = if is_delivered { self.current.remove() } else { self.current.spill_all() };
        self.collector
            .exchange(ToModule { flags: link_flags::FINISHED, ..self.to_module() }, &mut [])?;
        kept.context("cannot write to the spool")
    }

    /// Whether this boot's seals are going to a recorder that answers within the time.
    fn is_live(&self, time: Duration) -> bool {
        self.past.is_empty()
            && matches!(&self.link, Link::Up(session) if session.answers_within(time))
    }

    /// Whether the recorder has let go of nothing for a whole wait.
    fn is_stalled(&self) -> bool {
        self.last_release.elapsed() >= self.wait
    }

    /// How many bytes this boot may have in the spool.
    fn spool_limit(&self) -> u64 {
        let past = self.past.iter().map(|backlog| backlog.file_bytes).sum();
        self.enrolment.terms.spool_bytes.saturating_sub(past)
    }

    fn is_dropping(&self) -> bool {
        let is_spool_full = self.current.file_bytes >= self.spool_limit();
        let is_memory_full = self.current.memory_bytes >= WINDOW_BYTES;
        let cannot_spill = is_spool_full || self.complaints[1].is_some();
        self.is_stalled()
            && ((is_memory_full && cannot_spill) || (is_spool_full && !self.is_live(self.wait)))
    }

    fn to_module(&self) -> ToModule {
        let (recorders, room) = match &self.link {
            Link::Up(session) if session.answers_within(self.wait) => {
                let Progress { space, left, capacity, .. } = session.progress;
                (space, Room { left, capacity })
            }
            _ => (Space::Enough, Room::default()),
        };
        let (space, cause) = match recorders < Space::Block && self.is_dropping() {
            true => (Space::DropNew, GapCause::SpoolFull),
            false => (recorders, GapCause::DiskFull),
        };
        let is_overdue = self.awaited.is_some_and(|(_, since)| since.elapsed() >= self.wait);
        let flags = if self.is_live(self.wait) && !is_overdue { link_flags::RESPONSIVE } else { 0 };
        ToModule {
            acknowledged: self.acknowledged,
            space: space as u64,
            room,
            cause: cause as u64,
            flags,
        }
    }

    /// Returns whether the collector has more to give at once.
    fn collect(&mut self) -> Result<bool> {
        let mut to_module = self.to_module();
        // Once producers are stopped, what they left and the records of the gap must still fit.
        let most =
            if to_module.space >= Space::Block as u64 { 2 * WINDOW_BYTES } else { WINDOW_BYTES };
        let takes = self.stopped.is_none() && self.current.memory_bytes < most;
        self.take(to_module, takes)?;
        if self.from_module.is_stopping != 0 && self.stopped.is_none() {
            to_module.flags |= link_flags::SEAL_ALL;
            self.take(to_module, true)?;
            let last = self.from_module.sealed;
            while self.from_module.taken < last && self.from_module.len > 0 {
                self.take(self.to_module(), true)?;
            }
            (self.stopped, self.current.end.is_clean) = (Some(Instant::now()), true);
        }
        let FromModule { wanted, taken, sealed, .. } = self.from_module;
        self.awaited = self.awaited.filter(|&(seal, _)| seal > self.acknowledged);
        if wanted > self.acknowledged {
            self.awaited.get_or_insert((wanted, Instant::now()));
        }
        Ok(takes && taken < sealed)
    }

    fn take(&mut self, to_module: ToModule, takes: bool) -> Result<()> {
        let buffer = if takes { &mut self.buffer[..] } else { &mut [] };
        self.from_module =
            self.collector.exchange(to_module, buffer).context("the module gives no seals")?;
        self.current.push(&self.buffer[..self.from_module.len as usize]);
        self.current.end.last = self.from_module.taken;
        Ok(())
    }

    fn spill(&mut self) {
        let held = self.current.memory_bytes;
        // A recorder that has little to let go of is not stalled.
        if held < MAX_RUN_BYTES && self.current.file_bytes == 0 {
            self.last_release = Instant::now();
        }
        let is_due = match self.is_live(self.wait) {
            true => held >= WINDOW_BYTES && (self.current.file_bytes > 0 || self.is_stalled()),
            false => {
                held >= MAX_RUN_BYTES || (held > 0 && self.last_spill.elapsed() >= SPILL_PERIOD)
            }
        };
        if is_due {
            self.last_spill = Instant::now();
            let failure = self.current.spill(self.spool_limit()).err();
            self.complain(1, failure.map(|error| format!("cannot write to the spool: {error}")));
        }
    }

    /// Says each new complaint once.
    fn complain(&mut self, topic: usize, complaint: Option<String>) {
        if self.complaints[topic] != complaint {
            complaint.iter().for_each(log);
            self.complaints[topic] = complaint;
        }
    }

    fn hang_up(&mut self, cause: &anyhow::Error) {
        self.complain(0, Some(format!("records are being spooled: {cause:#}")));
        // Hosts that lost their recorder together come back at different times.
        let spread = f64::from(getrandom::u32().unwrap_or(0)) / f64::from(u32::MAX);
        self.link = Link::Down { until: Instant::now() + self.retry.mul_f64(0.5 + spread / 2.0) };
        self.retry = (self.retry * 2).min(LONGEST_RETRY);
    }

    fn dial(&mut self) {
        let outcome = match std::mem::replace(&mut self.link, Link::Down { until: Instant::now() })
        {
            Link::Down { until } if until <= Instant::now() => {
                let folder = self.folder.clone();
                let dialling = thread::Builder::new().spawn(move || Enrolment::connect(&folder));
                dialling.map(Link::Dialling).map_err(Into::into)
            }
            Link::Dialling(thread) if thread.is_finished() => thread
                .join()
                .unwrap_or_else(|_| Err(anyhow!("dialling failed")))
                .and_then(|(enrolment, connection)| {
                    self.enrolment = enrolment;
                    Ok(Link::Up(Session::new(connection)?.into()))
                }),
            link => Ok(link),
        };
        match outcome {
            Ok(link) => self.link = link,
            Err(cause) => self.hang_up(&cause),
        }
    }

    /// Acts on the session, if there is one. It ends if that fails or returns true.
    fn on_link(&mut self, act: fn(&mut Self, &mut Session) -> Result<bool>) -> Option<bool> {
        let mut session =
            match std::mem::replace(&mut self.link, Link::Down { until: Instant::now() }) {
                Link::Up(session) => session,
                link => {
                    self.link = link;
                    return None;
                }
            };
        let has_ended = act(self, &mut session).map_err(|cause| self.hang_up(&cause)).ok()?;
        if !has_ended {
            self.link = Link::Up(session);
        }
        // After a past boot's session, the next boot's follows.
        Some(has_ended && self.past.pop_front().is_none())
    }

    /// Returns whether the session's boot is wholly delivered.
    fn listen(&mut self, session: &mut Session) -> Result<bool> {
        while let Some(event) =
            session.listen(self.past.front_mut().unwrap_or(&mut self.current))?
        {
            match event {
                Event::Terms(terms) => {
                    (self.retry, self.last_release) = (FIRST_RETRY, Instant::now());
                    if self.complaints[0].take().is_some() {
                        log("the recorder is reached");
                    }
                    if terms != self.enrolment.terms {
                        self.enrolment.terms = terms;
                        self.enrolment
                            .save(&self.folder)
                            .unwrap_or_else(|error| log(format_args!("{error:#}")));
                    }
                }
                Event::Directive(directive) => self.collector.direct(&directive),
                Event::Released => self.last_release = Instant::now(),
                Event::Ended => {
                    self.past
                        .front()
                        .map(Backlog::remove)
                        .transpose()
                        .context("cannot clear the spool")?;
                    return Ok(true);
                }
            }
        }
        if self.past.is_empty() {
            self.acknowledged = self.acknowledged.max(session.progress.acknowledged);
        }
        Ok(false)
    }

    fn send(&mut self, session: &mut Session) -> Result<bool> {
        let (backlog, is_past) =
            self.past.front().map_or((&self.current, false), |past| (past, true));
        // A past boot has no heartbeat, so its progress stands for one.
        let (now, heartbeats, wanted) = match is_past {
            true => (backlog.last_time, session.sent, 0),
            false => (self.from_module.now, self.from_module.heartbeats, self.from_module.wanted),
        };
        let (host, settings) = (self.enrolment.host, self.settings);
        session.greet(Hello {
            host,
            boot: backlog.boot,
            is_past,
            now,
            sent: self.sent,
            settings,
        })?;
        let sending = session.send(backlog, BatchHeader { now, heartbeats, asks: false }, wanted);
        if !is_past {
            self.sent = self.sent.max(session.sent);
        }
        sending?;
        if is_past || self.stopped.is_some() {
            session.end(backlog)?;
        } else if session.is_welcome() && self.collector.is_leaving() {
            session.announce_leaving()?;
        }
        Ok(false)
    }

    fn pause(&self) -> Result<()> {
        let (socket, limit) = match &self.link {
            Link::Down { until } => (None, until.saturating_duration_since(Instant::now())),
            Link::Dialling(_) => (None, DIAL_TICK),
            Link::Up(session) => {
                let mut events = PollFlags::IN;
                events.set(PollFlags::OUT, session.connection.unsent() > 0);
                let socket = (session.connection.stream.as_fd(), events);
                (Some(socket), session.until_next_ask().unwrap_or(TICK))
            }
        };
        poll(&[Some((self.collector.as_fd(), PollFlags::IN)), socket], Some(limit.min(TICK)))?;
        Ok(())
    }
}
