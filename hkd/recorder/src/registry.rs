//! Finds the hosts in the state folder, and opens their stores.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hk_wire::link::HostTag;

use crate::folder::{HostFolder, State};
use crate::host::Host;
use crate::{lock, log};

/// How long a scan waits for stores to open. One that hangs must not keep the others from being
/// served.
const OPENING_TIME: Duration = Duration::from_secs(20);

enum Slot {
    Opening,
    Open(HostTag, Arc<Host>),
    /// Why the store did not open. It is tried again at the next scan, and the same cause is not
    /// logged twice.
    Failed(String),
}

/// Every host of one recorder, by name.
pub struct Registry {
    state: State,
    runtime: PathBuf,
    hosts: Arc<Mutex<BTreeMap<String, Slot>>>,
}

impl Registry {
    pub fn new(state: State, runtime: PathBuf) -> Self {
        Self { state, runtime, hosts: Arc::default() }
    }

    /// Opens the stores that are new, and with `retries` those that have failed.
    pub fn scan(&self, retries: bool) -> Result<()> {
        let (opening, all_done) = mpsc::channel::<()>();
        for folder in self.state.hosts()? {
            let mut hosts = lock(&self.hosts);
            let logged = match hosts.get(&folder.name) {
                None => String::new(),
                Some(Slot::Failed(cause)) if retries => cause.clone(),
                Some(_) => continue,
            };
            let (name, opening) = (folder.name.clone(), opening.clone());
            let (all, runtime) = (self.hosts.clone(), self.runtime.clone());
            thread::Builder::new().spawn(move || {
                let name = folder.name.clone();
                let slot = open(folder, runtime, &logged);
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

    pub fn open_hosts(&self) -> Vec<Arc<Host>> {
        let hosts = lock(&self.hosts);
        let open = hosts.values().filter_map(|slot| match slot {
            Slot::Open(_, host) => Some(host.clone()),
            _ => None,
        });
        open.collect()
    }

    /// Finds a host, and scans the folder again for one that was added a moment ago.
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

    pub fn host_by_tag(&self, wanted: &HostTag) -> Option<Arc<Host>> {
        self.find(|tag, _, _| tag == wanted)
    }

    /// Finds a host by its name in TLS. A client that names none gets the only one.
    pub fn host_by_name(&self, wanted: Option<&str>) -> Option<Arc<Host>> {
        self.find(|_, host, count| wanted.map_or(count == 1, |name| host.server_name == name))
    }
}

fn open(folder: HostFolder, runtime: PathBuf, logged: &str) -> Slot {
    let name = folder.name.clone();
    match folder.tag().and_then(|tag| Ok((tag, Host::open(folder, &runtime)?))) {
        Ok((tag, host)) => Slot::Open(tag, Arc::new(host)),
        Err(error) => {
            let cause = format!("{error:#}");
            if cause != logged {
                log(format_args!("{name} is NOT being recorded: {cause}"));
            }
            Slot::Failed(cause)
        }
    }
}
