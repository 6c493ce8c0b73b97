//! `hkctl forward`

mod destination;
mod flags;
mod settings;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use hk_event::index;
use hk_evidence::Custody;
use hk_fleet::Witnesses;
use hk_fleet::forward::{Chore, Forwarder, ForwarderLock, default_poll};
use hk_fleet::remote::{DEFAULT_TIMEOUT, Switchboard};

use self::destination::{DestinationArgs, DestinationSpec};
use self::flags::{Given, ServiceArgs};
use self::settings::Settings;
use crate::exit::Outcome;
use crate::source::AdminArgs;

const ADMIN_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4242);
/// How often the index is updated. A search reads the newer blocks without it.
const INDEX_EVERY: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
Examples:
  hkctl forward --config /etc/hitchhiker/forward.toml
  hkctl forward --host web --admin admin --archive logs --json web.jsonl --alerts alerts.jsonl
  hkctl forward --hosts hosts --admin admin --archive logs --prune=70 --metrics 127.0.0.1:9242 \\
      --syslog tls://siem.example.org --select siem --schema ecs";

/// Follows hosts into an archive, and sends records and alerts on
///
/// The recorder's own alarms pass every filter. In the settings file each flag is a key, and each
/// destination has a [destination.NAME] of its own.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    // This must come first, since parsing a field removes its flags from clap's matches.
    #[command(flatten)]
    given: Given,

    /// The settings. Flags override them, and add destinations
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Catch up, and exit
    #[arg(long, conflicts_with = "metrics")]
    once: bool,

    /// Read the settings, rules and certificates, list the destinations, and exit
    #[arg(long)]
    check: bool,

    #[command(flatten)]
    service: ServiceArgs,

    #[command(flatten)]
    destinations: DestinationArgs,
}

pub fn run(args: Args) -> Result<Outcome> {
    let Settings { service, mut specs } =
        args.config.as_deref().map(settings::read).transpose()?.unwrap_or_default();
    let typed = DestinationSpec { name: None, args: args.destinations, given: args.given };
    typed.check(args.config.is_some())?;
    specs.push(typed);

    let service = args.service.or(service);
    let needs = |name: &str| format!("give --{name}, or {name} in the file of --config");
    let hosts = service.hosts.as_deref().map_or(Ok(service.host), hk_fleet::read_list)?;
    ensure!(!hosts.is_empty(), "give --host or --hosts, or either in the file of --config");
    let archive = service.archive.with_context(|| needs("archive"))?;
    let keys = AdminArgs {
        admin: service.admin.with_context(|| needs("admin"))?,
        identity: service.identity,
    };
    let admin = keys.open()?;
    // Load the key now, so that a passphrase is asked for once and a missing key fails at once.
    admin.identity()?;

    let witnesses = service.witnesses.as_deref().map(Witnesses::read).transpose()?;
    ensure!(witnesses.is_some() || service.cosign_every.is_none(), needs("witnesses"));
    let cosigning = witnesses.map(|it| it.into_chore(admin.clone(), service.cosign_every));

    ensure!(service.listen.is_some() || service.admin_listen.is_none(), needs("listen"));
    if args.check {
        let lines = destination::list(&specs)?;
        return crate::exit::print(format!("hosts: {}\n{lines}", hosts.len()))
            .map(|()| Outcome::Success);
    }
    // Lock before opening any file, since another forwarder may be writing to it.
    let forwarder_lock = ForwarderLock::take(&archive)?;
    let destinations = destination::open_all(&specs)?;
    let metrics = service.metrics.filter(|_| !args.once).map(listen).transpose()?;
    if let Some(address) = service.listen {
        let (hosts, clients) =
            (bind(address)?, bind(service.admin_listen.unwrap_or(ADMIN_LISTEN))?);
        eprintln!(
            "Hosts dial in at {}, and are reached at {}.",
            hosts.local_addr()?,
            clients.local_addr()?
        );
        Switchboard::start(admin.clone(), hosts, clients)?;
    }
    let forwarder = Forwarder {
        poll: service.poll.unwrap_or(default_poll(hosts.len())),
        hosts,
        timeout: service.timeout.unwrap_or(DEFAULT_TIMEOUT),
        admin,
        archive,
        destinations,
        chores: cosigning.into_iter().chain([indexing()]).collect(),
        prune_at: service.prune,
        once: args.once,
    };
    std::thread::spawn(return_free_memory);
    let mut errors = forwarder.run(&forwarder_lock, metrics);
    let last = errors.pop();
    errors.iter().for_each(|error| eprintln!("hkctl: {error:#}"));
    last.map_or(Ok(Outcome::Success), Err)
}

/// The chore that updates the index. It skips damaged blocks, which the follower repairs.
fn indexing() -> Chore {
    let run = |archive: &Custody| index::update(archive.read()?, &mut |_, _| {}).map(drop);
    Chore { name: "index", every: INDEX_EVERY, is_periodic: false, run: Box::new(run) }
}

/// The allocator gives freed pages back only as it frees others, which a forwarder at rest does not.
fn return_free_memory() {
    loop {
        std::thread::sleep(Duration::from_secs(1));
        mimalloc::collect(true);
    }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = bind(address)?;
    eprintln!("Serving http://{}/metrics", listener.local_addr()?);
    Ok(listener)
}
