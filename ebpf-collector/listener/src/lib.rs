//! Carries TCP connections to and from the daemon's manager.
//!
//! It sees only TLS bytes. One thread serves every connection, and none can hold up another: a
//! client that stops reading is not listened to until it has taken its last answer.

mod dial;

use std::convert::Infallible;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use hk_relay::{Answer, Event, MAX_INBOUND_BYTES, Pages, Question, SLOTS, State};

pub use crate::dial::Calls;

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
        let mut waits = Vec::from_iter(relay.links.iter().map(|link| match link {
            Some(link) if link.unsent.is_empty() => interest(link.stream.as_raw_fd(), libc::POLLIN),
            Some(link) => interest(link.stream.as_raw_fd(), libc::POLLOUT),
            None => interest(-1, 0),
        }));
        let doors = [listener.as_raw_fd(), calls.map_or(-1, |calls| calls.bell.as_raw_fd())];
        waits.extend(doors.map(|door| interest(door, libc::POLLIN)));
        poll(&mut waits, relay.due.map(|due| due.saturating_duration_since(Instant::now())))?;
        for slot in (0..SLOTS).filter(|&slot| waits[slot].revents != 0) {
            relay.attend(slot)?;
        }
        // A failure to accept is one client's, such as a reset while it was queued.
        if waits[SLOTS].revents != 0
            && let Ok(connection) = listener.accept()
        {
            relay.admit(connection)?;
        }
        if let Some(calls) = calls.filter(|_| waits[SLOTS + 1].revents != 0) {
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
pub fn wait_until_readable(file: &impl AsRawFd, limit: Duration) -> io::Result<()> {
    poll(&mut [interest(file.as_raw_fd(), libc::POLLIN)], Some(limit))
}

/// A negative descriptor is passed over.
pub fn interest(fd: RawFd, events: i16) -> libc::pollfd {
    libc::pollfd { fd, events, revents: 0 }
}

/// Waits for any of the events, for a signal, or for `limit`.
pub fn poll(waits: &mut [libc::pollfd], limit: Option<Duration>) -> io::Result<()> {
    // Rounded up, so that the wait does not end just short of its time and spin.
    let millis = limit.map_or(-1, |limit| (limit.as_millis() + 1).try_into().unwrap_or(i32::MAX));
    // SAFETY: the pointer and the count describe a slice that is ours to write.
    if unsafe { libc::poll(waits.as_mut_ptr(), waits.len() as libc::nfds_t, millis) } >= 0 {
        return Ok(());
    }
    let error = io::Error::last_os_error();
    if is_transient(&error) { Ok(()) } else { Err(error) }
}
