//! Takes connections from hosts and from administrators.

use std::fs::File;
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use hk_wire::tcp::{ConnectionLimit, Permit};
use hk_wire::tls::Server;

use crate::folder::{self, State};
use crate::registry::Registry;
use crate::{admin, entropy, link, log};

/// How many connections to each port may be waiting to prove a key.
const MAX_STRANGERS: usize = 2048;
const SCAN_PERIOD: Duration = Duration::from_secs(5);

/// A running external recorder.
pub struct Recorder {
    registry: Registry,
    tls: Server,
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
        let tls = Server::new(&state.key()?.0, &entropy());
        let only_one = File::open(&state.0)?;
        only_one
            .try_lock()
            .with_context(|| format!("another recorder has {}", state.0.display()))?;
        folder::make(&runtime)?;
        let recorder =
            Arc::new(Self { registry: Registry::new(state, runtime), tls, _only_one: only_one });
        recorder.registry.scan(true)?;
        recorder.listen(hosts, |recorder, stream, permit| {
            link::serve(&recorder.registry, &recorder.tls, stream, permit)
        })?;
        recorder.listen(administrators, |recorder, stream, permit| {
            admin::serve(&recorder.registry, stream, permit)
        })?;
        let scanner = recorder.clone();
        thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(SCAN_PERIOD);
                scanner.registry.scan(true).unwrap_or_else(|error| log(format_args!("{error:#}")));
            }
        })?;
        Ok(recorder)
    }

    /// Stores and signs all that has come.
    pub fn stop(&self) {
        thread::scope(|scope| {
            for host in self.registry.open_hosts() {
                let complain = |error| log(format_args!("{error:#}"));
                scope.spawn(move || host.shared.stop().unwrap_or_else(complain));
            }
        });
    }

    fn listen(
        self: &Arc<Self>,
        listener: TcpListener,
        serve: fn(&Self, Arc<TcpStream>, Permit) -> Result<()>,
    ) -> Result<()> {
        let (recorder, strangers) = (self.clone(), ConnectionLimit::new(MAX_STRANGERS));
        let accept = move || {
            let stream = Arc::new(listener.accept()?.0);
            stream.set_nodelay(true)?;
            let (recorder, permit) = (recorder.clone(), strangers.enter(&stream));
            // How a connection ended is in its host's log, if it had one.
            thread::Builder::new().spawn(move || _ = serve(&recorder, stream, permit))
        };
        thread::Builder::new().spawn(move || {
            loop {
                if let Err(error) = accept() {
                    log(format_args!("cannot take a connection: {error}"));
                    thread::sleep(Duration::from_millis(100));
                }
            }
        })?;
        Ok(())
    }
}
