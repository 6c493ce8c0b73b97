//! Finds the hosts in the state folder, and takes connections for them.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hk_wire::link::HostTag;
use hk_wire::tcp::{Lobby, Ticket};

use crate::folder::{self, HostFolder, State};
use crate::host::Host;
use crate::{admin, entropy, link, lock, say};

/// How many connections to each port may be waiting to prove a key.
const MAX_STRANGERS: usize = 2048;
const SCAN_PERIOD: Duration = Duration::from_secs(5);
/// One store that hangs must not keep the others from being served.
const OPENING_TIME: Duration = Duration::from_secs(20);

enum Slot {
    Opening,
    Open(HostTag, Arc<Host>),
    /// It is tried again at the next scan, and the same cause is not said twice.
    Failed(String),
}

pub struct Recorder {
    state: State,
    runtime: PathBuf,
    pub(crate) tls: hk_wire::tls::Server,
    hosts: Arc<Mutex<BTreeMap<String, Slot>>>,
    _only_one: File,
}

impl Recorder {
    /// Opens every host's store, and serves both listeners from threads of its own.
    pub fn start(
        state: State,
        runtime: PathBuf,
        hosts: TcpListener,
        administrators: TcpListener,
    ) -> Result<Arc<Self>> {
        let tls = hk_wire::tls::Server::new(&state.key()?.0, &entropy());
        let only_one = File::open(&state.0)?;
        only_one
            .try_lock()
            .with_context(|| format!("another recorder has {}", state.0.display()))?;
        folder::make(&runtime)?;
        let recorder =
            Arc::new(Self { state, runtime, tls, hosts: Arc::default(), _only_one: only_one });
        recorder.scan(true)?;
        recorder.listen(hosts, link::serve)?;
        recorder.listen(administrators, admin::serve)?;
        let scanner = recorder.clone();
        thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(SCAN_PERIOD);
                scanner.scan(true).unwrap_or_else(|error| say(format_args!("{error:#}")));
            }
        })?;
        Ok(recorder)
    }

    /// Stores and signs all that has come.
    pub fn stop(&self) {
        thread::scope(|scope| {
            for host in self.open_hosts() {
                let complain = |error| say(format_args!("{error:#}"));
                scope.spawn(move || host.core.stop().unwrap_or_else(complain));
            }
        });
    }

    fn listen(
        self: &Arc<Self>,
        listener: TcpListener,
        serve: fn(&Self, Arc<TcpStream>, Ticket) -> Result<()>,
    ) -> Result<()> {
        let (recorder, strangers) = (self.clone(), Lobby::new(MAX_STRANGERS));
        let accept = move || {
            let stream = Arc::new(listener.accept()?.0);
            stream.set_nodelay(true)?;
            let (recorder, ticket) = (recorder.clone(), strangers.enter(&stream));
            // What a connection came to is in its host's log, if it had one.
            thread::Builder::new().spawn(move || _ = serve(&recorder, stream, ticket))
        };
        thread::Builder::new().spawn(move || {
            loop {
                if let Err(error) = accept() {
                    say(format_args!("cannot take a connection: {error}"));
                    thread::sleep(Duration::from_millis(100));
                }
            }
        })?;
        Ok(())
    }

    /// Opens the stores that are new, and with `retries` those that have failed.
    fn scan(&self, retries: bool) -> Result<()> {
        let (opening, all_done) = mpsc::channel::<()>();
        for folder in self.state.hosts()? {
            let mut hosts = lock(&self.hosts);
            let said = match hosts.get(&folder.name) {
                None => String::new(),
                Some(Slot::Failed(cause)) if retries => cause.clone(),
                Some(_) => continue,
            };
            let (name, opening) = (folder.name.clone(), opening.clone());
            let (all, runtime) = (self.hosts.clone(), self.runtime.clone());
            thread::Builder::new().spawn(move || {
                let name = folder.name.clone();
                let slot = open(folder, runtime, &said);
                let host = if let Slot::Open(_, host) = &slot { Some(host.clone()) } else { None };
                lock(&all).insert(name, slot);
                drop(opening);
                host.inspect(|host| host.consume());
            })?;
            hosts.insert(name, Slot::Opening);
        }
        drop(opening);
        _ = all_done.recv_timeout(OPENING_TIME);
        Ok(())
    }

    fn open_hosts(&self) -> Vec<Arc<Host>> {
        let hosts = lock(&self.hosts);
        let open = hosts.values().filter_map(|slot| match slot {
            Slot::Open(_, host) => Some(host.clone()),
            _ => None,
        });
        open.collect()
    }

    /// A host that was added a moment ago is found too.
    fn find(&self, is_it: impl Fn(&HostTag, &Host, usize) -> bool) -> Option<Arc<Host>> {
        let look = || {
            let hosts = lock(&self.hosts);
            hosts.values().find_map(|slot| match slot {
                Slot::Open(tag, host) if is_it(tag, host, hosts.len()) => Some(host.clone()),
                _ => None,
            })
        };
        look().or_else(|| self.scan(false).ok().and_then(|()| look()))
    }

    pub(crate) fn host_by_tag(&self, wanted: &HostTag) -> Option<Arc<Host>> {
        self.find(|tag, _, _| tag == wanted)
    }

    /// A client that names no host gets the only one.
    pub(crate) fn host_by_name(&self, wanted: Option<&str>) -> Option<Arc<Host>> {
        self.find(|_, host, count| wanted.map_or(count == 1, |name| host.server_name == name))
    }
}

fn open(folder: HostFolder, runtime: PathBuf, said: &str) -> Slot {
    let name = folder.name.clone();
    match folder.tag().and_then(|tag| Ok((tag, Host::open(folder, &runtime)?))) {
        Ok((tag, host)) => Slot::Open(tag, Arc::new(host)),
        Err(error) => {
            let cause = format!("{error:#}");
            if cause != said {
                say(format_args!("{name} is NOT being recorded: {cause}"));
            }
            Slot::Failed(cause)
        }
    }
}
