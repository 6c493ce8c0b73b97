//! Turns flags, or a section of the settings file, into destinations.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result, bail, ensure};
use clap::{Args, Command};
use hk_detect::sigma::Level;
use hk_event::schema::Schema;
use hk_event::search::{FilterArgs, RedactArgs};
use hk_fleet::export::syslog::{self, DEFAULT_MAX_BYTES};
use hk_fleet::export::{JsonLines, Otlp, Output, Sink, Store, Syslog, Webhook};
use hk_fleet::forward::{Alerting, Destination, Selection, Transport};
use hk_fleet::net::Tls;

use super::flags::{Given, period};
use crate::exit;
use crate::rules::RuleArgs;

const KINDS: [&str; 5] = ["json", "syslog", "otlp", "alerts", "parquet"];

/// The options that only some kinds of destination have.
const ONLY_FOR: [(&[&str], &[&str]); 4] = [
    (&["rules", "builtin", "exceptions", "level", "rate_limit"], &["alerts"]),
    (&["every", "s3_endpoint", "s3_region"], &["parquet"]),
    (&["schema"], &["json", "syslog", "otlp", "alerts"]),
    (&["select"], &KINDS),
];

/// These are also the keys of a `[destination.NAME]` in the settings.
#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Destinations")]
pub struct DestinationArgs {
    /// Append records to this file, as JSON Lines. `-` is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,

    /// Send records as RFC 5424 syslog: tls://, tcp:// or udp://HOST:PORT, or unix:///PATH
    #[arg(long, value_name = "URL")]
    syslog: Option<syslog::Destination>,

    /// Send records to an OpenTelemetry collector's HTTP port, such as https://otel:4318
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,

    /// Run the rules, and send alerts to a file, a syslog URL, or a webhook at https://
    #[arg(long, value_name = "FILE|URL")]
    alerts: Option<String>,

    /// Add records to a Parquet table, in a folder or at s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR|URL")]
    parquet: Option<String>,

    /// A ready choice of records, which the filters narrow
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    select: Selection,

    /// The form of each record or alert
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    schema: Schema,

    /// Cut syslog messages to this size, which must not be above the server's limit
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_MAX_BYTES)]
    syslog_max_bytes: usize,

    /// A header for the collector or the webhook, such as "Authorization: Bearer TOKEN". Repeatable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,

    /// Trust these authorities, in PEM, and not the system's
    #[arg(long, value_name = "FILE")]
    tls_ca: Option<PathBuf>,

    /// Show the server this certificate
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// The key of that certificate [default: in the same file]
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// How often each host gets a new Parquet file
    #[arg(long, value_name = "DURATION", default_value = "5min", value_parser = period)]
    every: Duration,

    /// The store, if it is not Amazon's [default: $AWS_ENDPOINT_URL]
    #[arg(long, value_name = "URL")]
    s3_endpoint: Option<String>,

    /// The bucket's region [default: $AWS_REGION, or us-east-1]
    #[arg(long, value_name = "REGION")]
    s3_region: Option<String>,

    /// Leave out alerts below informational, low, medium, high or critical
    #[arg(long, default_value = "informational")]
    level: Level,

    /// Alerts a minute for each rule on each host. The rest then come as one, with their count
    #[arg(long, value_name = "N", default_value_t = 60, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    rate_limit: u32,

    #[command(flatten)]
    rules: RuleArgs,

    #[command(flatten)]
    filter: FilterArgs,

    #[command(flatten)]
    redaction: RedactArgs,
}

/// Destinations as the user gave them: one named section of the settings file, or the flags.
pub struct DestinationSpec {
    pub name: Option<String>,
    pub args: DestinationArgs,
    pub given: Given,
}

/// Writes to standard output, and exits on an error, since it cannot be reopened. The records stay
/// marked as unsent.
fn print(lines: &[u8]) -> Result<()> {
    exit::print(lines).inspect_err(|error| {
        eprintln!("hkctl: {error:#}");
        std::process::exit(2)
    })
}

fn has_scheme(place: &Option<String>, schemes: &[&str]) -> bool {
    let typed = place.as_ref().and_then(|place| place.trim().split_once("://"));
    typed.is_some_and(|(typed, _)| schemes.iter().any(|it| it.eq_ignore_ascii_case(typed)))
}

impl DestinationSpec {
    fn has(&self, id: &str) -> bool {
        self.given.0.iter().any(|given| given == id)
    }

    fn kinds(&self) -> impl Iterator<Item = &'static str> {
        KINDS.into_iter().filter(|kind| self.has(kind))
    }

    fn spelled(&self, id: &str) -> String {
        if self.name.is_some() { id.into() } else { format!("--{}", id.replace('_', "-")) }
    }

    /// Refuses an option that would have no effect.
    pub fn check(&self, has_settings: bool) -> Result<()> {
        let list = |ids: &[&str]| Vec::from_iter(ids.iter().map(|id| self.spelled(id))).join(", ");
        let count = self.kinds().count();
        ensure!(self.name.is_none() || count == 1, "give exactly one of {}", list(&KINDS));
        for (options, kinds) in ONLY_FOR {
            if let Some(option) = options.iter().find(|option| self.has(option)) {
                let is_used = kinds.iter().any(|kind| self.has(kind));
                ensure!(is_used, "{} is only for {}", self.spelled(option), list(kinds));
            }
        }
        let own = DestinationArgs::augment_args(Command::new(""));
        if let Some(option) = own.get_arguments().find(|option| self.has(option.get_id().as_str()))
            && has_settings
            && count == 0
        {
            let flag = option.get_long().unwrap_or_default();
            bail!("--{flag} does not reach the file's destinations: write it in their sections");
        }
        let DestinationArgs { header, otlp, tls_cert, tls_key, .. } = &self.args;
        ensure!(tls_key.is_none() || tls_cert.is_some(), "{} is missing", self.spelled("tls_cert"));
        // A user who gives a certificate expects encryption, so refuse to send in the clear.
        if let Some(option) = ["tls_ca", "tls_cert"].into_iter().find(|option| self.has(option)) {
            let advice = "write tls:// or https://";
            let option = self.spelled(option);
            ensure!(
                self.may_use_tls(),
                "{option} is given, but the way is not encrypted: {advice}"
            );
        }
        ensure!(
            header.is_empty() || otlp.is_some() || self.has_webhook(),
            "{} is only for a collector or a webhook",
            self.spelled("header")
        );
        ensure!(
            header.is_empty() || otlp.is_none() || !self.has_webhook(),
            "--header would go to both servers: give each its own in the file of --config"
        );
        Ok(())
    }

    fn has_webhook(&self) -> bool {
        has_scheme(&self.args.alerts, &["http", "https"])
    }

    fn may_use_tls(&self) -> bool {
        let DestinationArgs { syslog, otlp, alerts, parquet, s3_endpoint, .. } = &self.args;
        matches!(syslog, Some(syslog::Destination::Tls(_)))
            || [otlp, alerts].into_iter().any(|place| has_scheme(place, &["https", "tls"]))
            || has_scheme(parquet, &["s3", "s3a"]) && !has_scheme(s3_endpoint, &["http"])
    }

    fn tls(&self) -> Tls {
        let DestinationArgs { tls_ca, tls_cert, tls_key, .. } = &self.args;
        let identity = tls_cert.clone().map(|cert| (cert.clone(), tls_key.clone().unwrap_or(cert)));
        Tls { ca: tls_ca.clone(), identity }
    }

    /// The file or the folder that opening this kind would make or change.
    fn path(&self, kind: &str) -> Option<&Path> {
        let place = match kind {
            "json" => return self.args.json.as_deref(),
            "alerts" => &self.args.alerts,
            "parquet" => &self.args.parquet,
            _ => return None,
        };
        place.as_deref().filter(|place| !place.contains("://")).map(Path::new)
    }

    fn transport(&self, kind: &str) -> Result<Transport> {
        let (args, tls) = (&self.args, &self.tls());
        let (schema, text) =
            (args.schema, |place: &Option<String>| place.clone().unwrap_or_default());
        let syslog = |server| Syslog::new(server, tls, schema, args.syslog_max_bytes).map(Box::new);
        let sink: Box<dyn Sink> = match (kind, self.path(kind), &args.syslog) {
            ("parquet", ..) => {
                let (endpoint, region) = (args.s3_endpoint.as_deref(), args.s3_region.as_deref());
                let store = Store::open(&text(&args.parquet), endpoint, region, tls)?;
                return Ok(Transport::Tables(store, args.every));
            }
            (_, Some(path), _) if ["-", "/dev/stdout"].iter().any(|it| path.as_os_str() == *it) => {
                Box::new(Output { schema, write: print })
            }
            (_, Some(path), _) => Box::new(JsonLines::open(path, schema)?),
            ("syslog", _, Some(server)) => syslog(server.clone())?,
            ("otlp", ..) => Box::new(Otlp::new(&text(&args.otlp), tls, &args.header, schema)?),
            _ if self.has_webhook() => {
                Box::new(Webhook::new(&text(&args.alerts), tls, &args.header, schema)?)
            }
            _ => {
                let advice =
                    |cause| Error::msg(format!("{cause}, or a file, or https://HOST/PATH"));
                syslog(text(&args.alerts).parse().map_err(advice)?)?
            }
        };
        Ok(Transport::Messages(sink))
    }

    fn alerting(&self, kind: &str) -> Result<Option<Alerting>> {
        let DestinationArgs { ref rules, level, rate_limit, .. } = self.args;
        (kind == "alerts")
            .then(|| Ok(Alerting { rules: rules.load()?, level, rate_limit }))
            .transpose()
    }

    fn label(&self, kind: &str) -> String {
        self.name
            .as_ref()
            .map_or_else(|| self.spelled(kind), |name| format!("[destination.{name}]"))
    }

    fn open(&self, kind: &'static str) -> Result<Destination> {
        // When records and alerts share one set of flags, the filter applies only to the records.
        let is_filtered = kind != "alerts" || self.kinds().count() == 1;
        Ok(Destination {
            name: self.name.clone().unwrap_or(kind.into()),
            is_named: self.name.is_some(),
            kind,
            selection: if is_filtered { self.args.select } else { Selection::All },
            filter: if is_filtered { self.args.filter.clone() } else { FilterArgs::default() },
            redactor: self.args.redaction.redactor(true)?,
            alerting: self.alerting(kind)?,
            transport: self.transport(kind)?,
        })
    }

    /// Does all that [`Self::open`] does, except touch a file.
    fn describe(&self, kind: &'static str) -> Result<String> {
        self.args.redaction.redactor(true)?;
        let rules = self.alerting(kind)?.map(|it| format!(", {} rules", it.rules.runnable().len()));
        let place = match self.path(kind) {
            Some(path) => path.display().to_string(),
            None => self.transport(kind)?.shown(),
        };
        let name = self.name.as_deref().unwrap_or(kind);
        Ok(format!("{name}: {kind} to {place}{}\n", rules.unwrap_or_default()))
    }
}

fn each(specs: &[DestinationSpec]) -> impl Iterator<Item = (&DestinationSpec, &'static str)> {
    specs.iter().flat_map(|spec| spec.kinds().map(move |kind| (spec, kind)))
}

/// Describes each destination in one line, for `--check`.
pub fn list(specs: &[DestinationSpec]) -> Result<String> {
    each(specs).map(|(it, kind)| it.describe(kind).with_context(|| it.label(kind))).collect()
}

pub fn open_all(specs: &[DestinationSpec]) -> Result<Vec<Destination>> {
    let mut opened = Vec::<Destination>::new();
    for (spec, kind) in each(specs) {
        let new = spec.open(kind).with_context(|| spec.label(kind))?;
        let is_file = spec.path(kind).is_some_and(|path| path.exists());
        for known in &opened {
            ensure!(known.name != new.name, "two destinations are called {}", new.name);
            ensure!(
                known.transport.identity() != new.transport.identity()
                    || !(is_file || kind == "parquet"),
                "{} and {} both write to {}",
                known.name,
                new.name,
                new.transport.shown()
            );
        }
        opened.push(new);
    }
    Ok(opened)
}
