//! `hkctl forward`

use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use hk_event::search::{FilterArgs, RedactArgs};
use hk_fleet::export::syslog::{DEFAULT_MAX_BYTES, Destination};
use hk_fleet::remote::Address;
use hk_fleet::{Forwarder, Metrics, Outlet, Tenancy};

use crate::exit::{self, Outcome};
use crate::live::Access;

const EXAMPLES: &str = "\
Examples:
  hkctl forward --host web --admin admin --archive logs --json web.jsonl
  hkctl forward --hosts hosts --admin admin --archive logs --prune=70 --metrics 127.0.0.1:9242 \\
      --syslog tcp://siem:514 --kind auth";

/// Follows hosts into an archive, and sends the records that a filter selects on
///
/// The recorder's own alarms pass every filter.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A host to follow. Repeatable
    #[arg(long, value_name = "[NAME=]ADDR[:PORT]", required_unless_present = "hosts")]
    host: Vec<Address>,

    /// A file that lists hosts, one a line
    #[arg(long, value_name = "FILE", conflicts_with = "host")]
    hosts: Option<PathBuf>,

    #[command(flatten)]
    access: Access,

    /// Gets each host's whole log, whatever the filter
    #[arg(long, value_name = "DIR")]
    archive: PathBuf,

    /// Append records to this file, as JSON Lines. `-` is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Send records as RFC 5424 syslog: tcp://HOST:PORT, udp://HOST:PORT or unix:///PATH
    #[arg(long, value_name = "URL")]
    syslog: Option<Destination>,

    /// Cut syslog messages to this size, which must not be above the server's limit
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MAX_BYTES)]
    syslog_max_bytes: usize,

    /// Delete archived records from a host whose disk is this full [default: 70]
    #[arg(long, value_name = "PERCENT", num_args = 0..=1, default_missing_value = "70")]
    #[arg(value_parser = percent)]
    prune: Option<u8>,

    /// Serve Prometheus metrics at /metrics
    #[arg(long, value_name = "ADDR:PORT", conflicts_with = "once")]
    metrics: Option<SocketAddr>,

    /// Catch up, and exit
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    redaction: RedactArgs,
}

fn percent(text: &str) -> Result<u8, &'static str> {
    let number = text.trim_end_matches('%').trim().parse().ok();
    number.filter(|number| (1..=100).contains(number)).ok_or("give a percentage from 1 to 100")
}

/// Standard output cannot be opened again, so the forwarder ends. The records stay unsent.
fn print(lines: &[u8]) -> Result<()> {
    exit::print(lines).inspect_err(|error| {
        eprintln!("hkctl: {error:#}");
        std::process::exit(2)
    })
}

pub fn run(args: Args) -> Result<Outcome> {
    let hosts = args.hosts.as_deref().map_or(Ok(args.host), hk_fleet::read_list)?;
    let (admin, redactor) = (args.access.keys.open()?, args.redaction.redactor(true)?);
    // Now, so that a passphrase is asked for once, and a missing key is not tried for ever.
    admin.identity()?;
    let tenancy = Tenancy::take(&args.archive)?;

    let mut outlets = Vec::new();
    if let Some(path) = &args.json {
        let is_output = ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name);
        outlets.push(if is_output { Outlet::output(print) } else { Outlet::file(path)? });
    }
    outlets.extend(args.syslog.map(|server| Outlet::syslog(server, args.syslog_max_bytes)));
    let metrics = Arc::new(Metrics::new(&hosts));
    if let Some(address) = args.metrics {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?;
        eprintln!("Serving http://{}/metrics", listener.local_addr()?);
        let metrics = metrics.clone();
        thread::spawn(move || metrics.serve(&listener));
    }

    let forwarder = Forwarder {
        hosts,
        timeout: args.access.timeout,
        admin,
        archive: args.archive,
        outlets,
        filter: args.filter,
        redactor,
        prune_at: args.prune,
        once: args.once,
    };
    let mut errors = forwarder.run(&tenancy, &metrics).into_iter().filter_map(Result::err);
    let last = errors.next_back();
    errors.for_each(|error| eprintln!("hkctl: {error:#}"));
    last.map_or(Ok(Outcome::Success), Err)
}
