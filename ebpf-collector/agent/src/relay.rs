//! Joins the administrator's port to the daemon, through the module's device.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpListener, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicU64;
use std::time::Duration;
use std::{ptr, thread};

use anyhow::{Context, Error, Result};
use hk_abi::directive;
use hk_abi::linux::{Outcome, RELAY_BYTES};
use hk_record::collector::{DIRECT, RUN_MANAGER, Ran};
use hk_settings::Admin;
use hk_uplink::listener::Calls;
use hk_wire::relay::{Pages, WORDS};

use crate::processes::Processes;

const BIND_RETRY: Duration = Duration::from_secs(1);
/// The device says when the consumer has run. This bounds the wait should it never say so.
const CONSUMER_WAIT: Duration = Duration::from_millis(100);

pub fn serve(device: &File, Admin { listen, dial }: &Admin) -> Result<Infallible> {
    let pages = map(device).context("cannot map the relay")?;
    let mut seen = 0;
    let mut run = || {
        let pause = run_manager(device)?;
        pages.directive(&mut seen).inspect(|directive| direct(device, directive));
        Ok(pause)
    };
    // The policy of an earlier boot, which must not wait for the network.
    run().context("the relay cannot start")?;
    let listener = bind(*listen).with_context(|| format!("cannot listen on {listen}"))?;
    let calls = dial.clone().map(call).transpose().context("cannot call the forwarder")?;
    hk_uplink::listener::serve(&listener, calls.as_ref(), pages, run)
        .context("the relay has stopped")
}

fn call(forwarder: String) -> io::Result<Calls> {
    let failure = format!("cannot reach the forwarder at {forwarder}");
    let complain =
        move |error| crate::console::complain(&Error::new(error).context(failure.clone()));
    let processes = Processes::mount()?;
    Calls::start(move || resolve(&processes, &forwarder), complain)
}

/// Looks a name up as the host would. The agent's own root is the initramfs, which has no resolver's
/// settings. The thread ends at once, so that it keeps no file system busy at a shutdown.
fn resolve(processes: &Processes, place: &str) -> io::Result<Vec<SocketAddr>> {
    let look_up = || {
        let root = processes.root(1).ok_or(io::Error::other("the host's root is out of reach"))?;
        // SAFETY: the only string is a constant. After the first call, the others affect only this thread.
        let has_failed = unsafe {
            libc::unshare(libc::CLONE_FS) != 0
                || libc::fchdir(root.0.as_raw_fd()) != 0
                || libc::chroot(c".".as_ptr()) != 0
        };
        if has_failed {
            Err(io::Error::last_os_error())
        } else {
            Ok(place.to_socket_addrs()?.collect())
        }
    };
    thread::scope(|scope| {
        let found = thread::Builder::new().spawn_scoped(scope, look_up)?.join();
        found.unwrap_or_else(|_| Err(io::Error::other("the resolver has failed")))
    })
}

/// Listens on an address that may not exist yet, since the agent starts before the network is set
/// up.
fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    loop {
        match TcpListener::bind(address) {
            Err(error) if error.kind() == ErrorKind::AddrNotAvailable => thread::sleep(BIND_RETRY),
            bound => return bound,
        }
    }
}

fn map(device: &File) -> io::Result<Pages<'static>> {
    let (access, fd) = (libc::PROT_READ | libc::PROT_WRITE, device.as_raw_fd());
    // SAFETY: a new mapping at an address of the kernel's choice replaces nothing.
    let start =
        unsafe { libc::mmap(ptr::null_mut(), RELAY_BYTES, access, libc::MAP_SHARED, fd, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the mapping is page-aligned, of this size and never unmapped, and atomics allow for
    // the daemon's writes.
    Ok(Pages::new(unsafe { &*start.cast::<[AtomicU64; WORDS]>() }))
}

/// Gives the module a directive. The module records what it made of that, and a refusal must not
/// stop the relay.
pub fn direct(device: &File, bytes: &[u8]) {
    if directive::purpose(bytes).is_some() {
        // SAFETY: this request reads a directive and its programs, which are all there.
        unsafe { libc::ioctl(device.as_raw_fd(), DIRECT as _, bytes.as_ptr()) };
    }
}

fn run_manager(device: &File) -> io::Result<Option<Duration>> {
    loop {
        let mut ran = Ran::default();
        // SAFETY: this request writes one `Ran` through the pointer.
        if unsafe { libc::ioctl(device.as_raw_fd(), RUN_MANAGER as _, &raw mut ran) } < 0 {
            match io::Error::last_os_error() {
                error if error.kind() == ErrorKind::Interrupted => continue,
                error => return Err(error),
            }
        }
        match Outcome::from_code(ran.outcome) {
            Some(Outcome::Idle) => {
                return Ok((ran.nanos != 0).then(|| Duration::from_nanos(ran.nanos)));
            }
            Some(Outcome::More | Outcome::Interrupted) => {}
            Some(Outcome::Waiting | Outcome::Busy) => {
                hk_uplink::listener::wait_until_readable(device, CONSUMER_WAIT)?;
            }
            Some(Outcome::Dead) | None => return Err(io::Error::other("the daemon is gone")),
        }
    }
}
