//! The forwarder's global flags, and the parsers that its other flags share.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::parser::ValueSource;
use clap::{ArgMatches, Command, FromArgMatches};
use hk_fleet::remote::Address;
use hk_settings::units::parse_duration;

/// These are also the keys at the top of the settings.
#[derive(Default, clap::Args)]
#[command(about = None, long_about = None)]
pub struct ServiceArgs {
    /// A host to follow. Repeatable
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]")]
    pub host: Vec<Address>,

    /// A file that lists hosts, one a line
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    pub hosts: Option<PathBuf>,

    /// The folder of your key, and of the hosts' public keys
    #[arg(long, value_name = "DIR")]
    pub admin: Option<PathBuf>,

    /// Use this secret key, and not the folder's own
    #[arg(long, value_name = "FILE")]
    pub identity: Option<PathBuf>,

    /// Gets each host's whole log, whatever the filters
    #[arg(long, value_name = "DIR")]
    pub archive: Option<PathBuf>,

    /// Delete archived records from a host whose disk is this full [default: 70]
    #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = "70")]
    #[arg(value_parser = percent)]
    pub prune: Option<u8>,

    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "ADDR:PORT")]
    pub metrics: Option<SocketAddr>,

    /// Take calls from hosts that have the setting admin.dial, whose usual port is 4244
    #[arg(long, value_name = "ADDR:PORT")]
    pub listen: Option<SocketAddr>,

    /// Where hkctl then finds those hosts, as NAME=ADDR:PORT [default: 127.0.0.1:4242]
    #[arg(long, value_name = "ADDR:PORT")]
    pub admin_listen: Option<SocketAddr>,

    /// Have the witnesses of this C2SP policy cosign each host's archive
    #[arg(long, value_name = "FILE")]
    pub witnesses: Option<PathBuf>,

    /// How often, if the archive has grown [default: 1min]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub cosign_every: Option<Duration>,

    /// How often to ask each host for new records [default: 750ms, or more past 75 hosts a core]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub poll: Option<Duration>,

    /// How long a host has for each answer [default: 3min]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    pub timeout: Option<Duration>,
}

impl ServiceArgs {
    pub fn or(self, file: Self) -> Self {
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
pub struct Given(pub Vec<String>);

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

pub fn period(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(100)..=Duration::from_secs(86_400);
    Some(parse_duration(text)?)
        .filter(|it| allowed.contains(it))
        .ok_or("give from 100ms to a day".into())
}
