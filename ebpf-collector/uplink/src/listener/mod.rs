//! Carries TCP connections to and from the daemon's manager.
//!
//! It sees only TLS bytes. One thread serves every connection, and none can hold up another: a
//! client that stops reading is not listened to until it has taken its last answer.

mod dial;

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use hk_wire::relay::{Answer, Event, MAX_INBOUND_BYTES, Pages, Question, SLOTS, State};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

pub use crate::listener::dial::Calls;

/// A manager that was suspended just past its look at the pages needs a second run.
const RUNS_FOR_AN_ANSWER: usize = 2;

struct Link {
    stream: TcpStream,
    state: State,
    unsent: Vec<u8>,
    active: Instant,
}

struct Relay<'a, Run> {
    pages: Pages<'a>,
    run: Run,
    links: [Option<Link>; SLOTS],
    /// When the manager wants to run even without a question.
    due: Option<Instant>,
}

/// Serves until `run` fails. `run` runs the manager until it is idle, and returns how soon it
/// wants to run again.
pub fn serve(
    listener: &TcpListener,
    calls: Option<&Calls>,
    pages: Pages<'_>,
    run: impl FnMut() -> io::Result<Option<Duration>>,
) -> io::Result<Infallible> {
    listener.set_nonblocking(true)?;
    let mut relay = Relay { pages, run, links: [const { None }; SLOTS], due: None };
    loop {
        let links = relay.links.iter().map(|link| {
            let link = link.as_ref()?;
            let event = if link.unsent.is_empty() { PollFlags::IN } else { PollFlags::OUT };
            Some((link.stream.as_fd(), event))
        });
        let sources = [Some(listener.as_fd()), calls.map(|calls| calls.readable.as_fd())];
        let waits = Vec::from_iter(links.chain(sources.map(|door| Some((door?, PollFlags::IN)))));
        let limit = relay.due.map(|due| due.saturating_duration_since(Instant::now()));
        let ready = poll(&waits, limit)?;
        for slot in (0..SLOTS).filter(|&slot| ready[slot]) {
            relay.attend(slot)?;
        }
        // A failure to accept is one client's, such as a reset while it was queued.
        if ready[SLOTS]
            && let Ok(connection) = listener.accept()
        {
            relay.admit(connection)?;
        }
        if let Some(calls) = calls.filter(|_| ready[SLOTS + 1]) {
            relay.admit(calls.take()?)?;
        }
        if relay.due.is_some_and(|due| due <= Instant::now()) {
            relay.run_manager()?;
        }
    }
}

impl<Run: FnMut() -> io::Result<Option<Duration>>> Relay<'_, Run> {
    fn admit(&mut self, (stream, peer): (TcpStream, SocketAddr)) -> io::Result<()> {
        if stream.set_nonblocking(true).and(stream.set_nodelay(true)).is_err() {
            return Ok(());
        }
        // A free slot, or else a stranger's, or else the one that has been idle longest.
        let claim = |slot: &usize| self.links[*slot].as_ref().map(|link| (link.state, link.active));
        let slot = (0..SLOTS).min_by_key(claim).unwrap_or_default();
        let Answer { state, bytes } = self.ask(slot, Event::Opened(peer))?;
        let link = Link { stream, state, unsent: bytes, active: Instant::now() };
        self.links[slot] = (state != State::Closed).then_some(link);
        Ok(())
    }

    fn attend(&mut self, slot: usize) -> io::Result<()> {
        let Some(mut link) = self.links[slot].take() else { return Ok(()) };
        let mut alive = true;
        if link.unsent.is_empty() {
            let mut bytes = vec![0; MAX_INBOUND_BYTES];
            match link.stream.read(&mut bytes) {
                Ok(len @ 1..) => {
                    bytes.truncate(len);
                    Answer { state: link.state, bytes: link.unsent } =
                        self.ask(slot, Event::Received(bytes))?;
                }
                Ok(0) => alive = false,
                Err(error) => alive = is_transient(&error),
            }
        }
        if !link.unsent.is_empty() {
            match link.stream.write(&link.unsent) {
                Ok(len) => drop(link.unsent.drain(..len)),
                Err(error) => alive = is_transient(&error),
            }
        }
        if !alive {
            self.ask(slot, Event::Closed)?;
        } else if link.state != State::Closed || !link.unsent.is_empty() {
            self.links[slot] = Some(Link { active: Instant::now(), ..link });
        }
        Ok(())
    }

    fn ask(&mut self, slot: usize, event: Event) -> io::Result<Answer> {
        self.pages.ask(&Question { slot, event });
        for _ in 0..RUNS_FOR_AN_ANSWER {
            self.run_manager()?;
            if let Some(answer) = self.pages.answer() {
                return Ok(answer);
            }
        }
        Ok(Answer::CLOSED)
    }

    fn run_manager(&mut self) -> io::Result<()> {
        self.due = (self.run)()?.and_then(|delay| Instant::now().checked_add(delay));
        Ok(())
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}

/// Waits until `file` is readable, or for `limit`.
pub fn wait_until_readable(file: &impl AsFd, limit: Duration) -> io::Result<()> {
    poll(&[Some((file.as_fd(), PollFlags::IN))], Some(limit)).map(drop)
}

/// Waits for any of the events, for a signal, or for `limit`. Says of each file whether it is ready.
pub(crate) fn poll(
    waits: &[Option<(BorrowedFd<'_>, PollFlags)>],
    limit: Option<Duration>,
) -> io::Result<Vec<bool>> {
    let mut files =
        Vec::from_iter(waits.iter().flatten().map(|(file, event)| PollFd::new(file, *event)));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    match rustix::event::poll(&mut files, limit.as_ref()) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut ready = files.iter().map(|file| !file.revents().is_empty());
    Ok(waits.iter().map(|wait| wait.is_some() && ready.next() == Some(true)).collect())
}
