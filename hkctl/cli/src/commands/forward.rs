//! `hkctl forward`

mod destination;
mod settings;

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use hk_event::index;
use hk_evidence::Custody;
use hk_fleet::Witnesses;
use hk_fleet::forward::{Chore, Forwarder, Tenancy, default_poll};
use hk_fleet::remote::{Address, DEFAULT_TIMEOUT, Switchboard};
use hk_settings::units::parse_duration;

use self::destination::{DestinationArgs, Request};
use self::settings::Settings;
use crate::exit::Outcome;
use crate::source::AdminArgs;

const ADMIN_LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 4242);
/// A search reads whatever is newer than the index.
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
    // It comes first, since each field takes its flags out of the matches.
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

/// These are also the keys at the top of the settings.
#[derive(Default, clap::Args)]
#[command(about = None, long_about = None)]
struct ServiceArgs {
    /// A host to follow. Repeatable
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]")]
    host: Vec<Address>,

    /// A file that lists hosts, one a line
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    hosts: Option<PathBuf>,

    /// The folder of your key, and of the hosts' public keys
    #[arg(long, value_name = "DIR")]
    admin: Option<PathBuf>,

    /// Use this secret key, and not the folder's own
    #[arg(long, value_name = "FILE")]
    identity: Option<PathBuf>,

    /// Gets each host's whole log, whatever the filters
    #[arg(long, value_name = "DIR")]
    archive: Option<PathBuf>,

    /// Delete archived records from a host whose disk is this full [default: 70]
    #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = "70")]
    #[arg(value_parser = percent)]
    prune: Option<u8>,

    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "ADDR:PORT")]
    metrics: Option<SocketAddr>,

    /// Take calls from hosts that have the setting admin.dial, whose usual port is 4244
    #[arg(long, value_name = "ADDR:PORT")]
    listen: Option<SocketAddr>,

    /// Where hkctl then finds those hosts, as NAME=ADDR:PORT [default: 127.0.0.1:4242]
    #[arg(long, value_name = "ADDR:PORT")]
    admin_listen: Option<SocketAddr>,

    /// Have the witnesses of this C2SP policy cosign each host's archive
    #[arg(long, value_name = "FILE")]
    witnesses: Option<PathBuf>,

    /// How often, if the archive has grown [default: 1min]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    cosign_every: Option<Duration>,

    /// How often to ask each host for new records [default: 750ms, or more past 75 hosts a core]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    poll: Option<Duration>,

    /// How long a host has for each answer [default: 3min]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    timeout: Option<Duration>,
}

impl ServiceArgs {
    fn or(self, file: Self) -> Self {
        let has_hosts = !self.host.is_empty() || self.hosts.is_some();
        let (host, hosts) =
            if has_hosts { (self.host, self.hosts) } else { (file.host, file.hosts) };
        Self {
            host,
            hosts,
            admin: self.admin.or(file.admin),
            identity: self.identity.or(file.identity),
            archive: self.archive.or(file.archive),
            prune: self.prune.or(file.prune),
            metrics: self.metrics.or(file.metrics),
            listen: self.listen.or(file.listen),
            admin_listen: self.admin_listen.or(file.admin_listen),
            witnesses: self.witnesses.or(file.witnesses),
            cosign_every: self.cosign_every.or(file.cosign_every),
            poll: self.poll.or(file.poll),
            timeout: self.timeout.or(file.timeout),
        }
    }
}

/// The ids of the flags that were typed.
struct Given(Vec<String>);

impl FromArgMatches for Given {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let is_typed = |id: &&str| matches.value_source(id) == Some(ValueSource::CommandLine);
        Ok(Self(matches.ids().map(|id| id.as_str()).filter(is_typed).map(Into::into).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|given| *self = given)
    }
}

impl clap::Args for Given {
    fn augment_args(command: Command) -> Command {
        command
    }

    fn augment_args_for_update(command: Command) -> Command {
        command
    }
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number.filter(|number| (1..=100).contains(number)).ok_or("give a percentage from 1 to 100")
}

fn period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(86_400);
    Some(parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("give from 100ms to a day".into())
}

pub fn run(args: Args) -> Result<Outcome> {
    let Settings { service, mut requests } =
        args.config.as_deref().map(settings::read).transpose()?.unwrap_or_default();
    let typed = Request { name: None, args: args.destinations, given: args.given };
    typed.check(args.config.is_some())?;
    requests.push(typed);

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
    // Now, so that a passphrase is asked for once, and a missing key is not tried for ever.
    admin.identity()?;

    let witnesses = service.witnesses.as_deref().map(Witnesses::read).transpose()?;
    ensure!(witnesses.is_some() || service.cosign_every.is_none(), needs("witnesses"));
    let cosigning = witnesses.map(|it| it.into_chore(admin.clone(), service.cosign_every));

    ensure!(service.listen.is_some() || service.admin_listen.is_none(), needs("listen"));
    if args.check {
        let lines = destination::list(&requests)?;
        return crate::exit::print(format!("hosts: {}\n{lines}", hosts.len()))
            .map(|()| Outcome::Success);
    }
    // Before any file is opened, since another forwarder may be writing to it.
    let tenancy = Tenancy::take(&archive)?;
    let destinations = destination::open_all(&requests)?;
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
    let mut errors = forwarder.run(&tenancy, metrics);
    let last = errors.pop();
    errors.iter().for_each(|error| eprintln!("hkctl: {error:#}"));
    last.map_or(Ok(Outcome::Success), Err)
}

/// Damage is left to the follower, which mends it. A block with damage just gets no entry.
fn indexing() -> Chore {
    let run = |archive: &Custody| index::update(archive.read()?, &mut |_, _| {}).map(drop);
    Chore { name: "index", every: INDEX_EVERY, is_periodic: false, run: Box::new(run) }
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

fn listen(address: SocketAddr) -> Result<TcpListener> {
    let listener = bind(address)?;
    eprintln!("Serving http://{}/metrics", listener.local_addr()?);
    Ok(listener)
}
