//! A running host, as a source of its log.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use hk_evidence::{Admin, Contents, Host, Source, keyfile};
use hk_store::keys::PublicKey;
use hk_store::order::Order;
use hk_store::{Codec, Denied, Hash, Stream};
use hk_wire::tls::Client;
use hk_wire::{Claims, MAX_READ_BYTES, Quote, Report, Request, Welcome};

use crate::lock;
use crate::remote::Address;
use crate::remote::channel::{Channel, Outage, is_unknown_peer};
use crate::remote::resident::Resident;

/// How long a host has for each answer.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(180);

/// A connection to one host's daemon, which is made again when it breaks. Clones share it.
#[derive(Clone)]
pub struct Remote {
    address: Address,
    timeout: Duration,
    host: Host,
    /// The TLS configuration, which accepts this host's key alone.
    client: Client,
    channel: Arc<Mutex<Option<Channel>>>,
}

impl Remote {
    /// Connects with the folder's key to a host that the folder knows.
    pub fn connect(address: &Address, admin: &Admin, timeout: Duration) -> Result<Self> {
        let resident = Resident::new(admin, address);
        let (hosts, wanted) = match &address.expected {
            Some(name) => (vec![admin.find_host(Some(name))?], name.clone()),
            None => match resident.expected(admin)? {
                Some(host) => {
                    let advice = format!("if that is right, name it once, as NAME={address}");
                    (vec![host.clone()], format!("{}; {advice}", host.name))
                }
                None => (admin.hosts()?, format!("one that {} knows", admin.path().display())),
            },
        };
        let opened = Channel::open(&address.endpoint, &client(admin, &hosts)?, timeout);
        let (channel, welcome) = opened
            .map_err(|error| match is_unknown_peer(&error) {
                true => anyhow!("the host there is not {wanted}"),
                false => error,
            })
            .with_context(|| format!("cannot connect to {address}"))?;
        let (id, proved) =
            (Welcome::decode(&welcome)?.host, channel.peer().map(PublicKey::from_p256));
        let host = hosts.into_iter().find(|host| Some(host.tls) == proved && host.id() == id);
        let host =
            host.with_context(|| format!("{address} has one host's key and another's id"))?;
        resident.remember(&host);
        let client = client(admin, std::slice::from_ref(&host))?;
        let channel = Arc::new(Mutex::new(Some(channel)));
        Ok(Self { address: address.clone(), timeout, host, client, channel })
    }

    /// The daemon's report on its state.
    pub fn report(&self) -> Result<Report> {
        Ok(Report::decode(&self.ask(&Request::Report)?)?)
    }

    /// What the daemon claims under a fresh nonce. If the error is a [`hk_wire::BadQuote`], the
    /// host is to blame.
    pub fn attest(&mut self) -> Result<Claims> {
        let nonce = *keyfile::random()?.secret().expose();
        let quote = Quote::decode(&self.ask(&Request::Attest(nonce))?)?;
        Ok(quote.check(&self.host.tls, &nonce)?)
    }

    /// Sends a request, and once more on a new connection if the old one broke: the daemon may have
    /// dropped it as idle, or the host may have rebooted. An order is safe to repeat, since it has
    /// a serial number.
    fn ask(&self, request: &Request) -> Result<Vec<u8>> {
        let is_broken = |outage: &Outage| matches!(outage, Outage::HungUp | Outage::Network(_));
        match self.ask_once(request) {
            Err(error) if error.downcast_ref().is_some_and(is_broken) => self.ask_once(request),
            answer => answer,
        }
        .with_context(|| format!("{} at {}", self.host.name, self.address))
    }

    fn ask_once(&self, request: &Request) -> Result<Vec<u8>> {
        let mut kept = lock(&self.channel);
        let mut channel = match kept.take() {
            Some(channel) => channel,
            None => Channel::open(&self.address.endpoint, &self.client, self.timeout)?.0,
        };
        let answer = channel.ask(request);
        if answer.as_ref().err().is_none_or(|error| error.is::<Denied>()) {
            *kept = Some(channel);
        }
        answer
    }
}

/// A TLS configuration that proves the folder's key, and accepts those of `hosts`.
pub(super) fn client(admin: &Admin, hosts: &[Host]) -> Result<Client> {
    ensure!(!hosts.is_empty(), "{} knows no host", admin.path().display());
    let pinned = hosts.iter().map(|host| host.tls.to_p256()).collect::<Result<_, _>>()?;
    Ok(Client::new(&admin.identity()?.0, pinned, keyfile::random()?.secret().expose()))
}

impl Source for Remote {
    fn host(&self) -> Hash {
        self.host.id()
    }

    fn contents(&mut self) -> Result<Contents> {
        Ok(Contents::of_host(&Codec::decode(&self.ask(&Request::Sync)?)?))
    }

    fn read(&mut self, stream: Stream, offset: u64, len: usize) -> Result<Vec<u8>> {
        let len = len.min(MAX_READ_BYTES as usize) as u32;
        self.ask(&Request::Read { stream, offset, len })
    }

    fn skim(&mut self, from: u64, until: u64) -> Result<Vec<u8>> {
        self.ask(&Request::Skim { from, until })
    }

    fn order(&mut self, order: &Order) -> Result<()> {
        self.ask(&Request::Order(order.encode())).map(drop)
    }
}
