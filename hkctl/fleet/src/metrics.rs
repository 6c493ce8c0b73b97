//! The forwarder's Prometheus metrics, and the least HTTP that serves them.

use std::fmt::Write as _;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use crate::health::Health;
use crate::remote::Address;
use hk_event::Alarm;

const MAX_REQUEST_BYTES: u64 = 8 * 1024;
const CLIENT_TIMEOUT: Duration = Duration::from_secs(10);

/// What is known of one host.
#[derive(Default)]
pub struct Gauges {
    pub health: Health,
    pub up: bool,
    /// Unix nanoseconds.
    pub last_fetch: Option<i64>,
    pub pruned_bytes: u64,
    pub sent_records: u64,
    pub send_errors: u64,
}

type Reading = fn(&Gauges) -> Option<f64>;

/// Each metric's name, help and reading. A name that ends in `_total` is a counter.
#[rustfmt::skip]
const METRICS: &[(&str, &str, Reading)] = &[
    ("up", "Whether the last fetch succeeded", |g| Some(g.up.into())),
    ("healthy", "Whether hkctl status would find no problem", |g| Some(g.health.healthy.into())),
    ("last_fetch_timestamp_seconds", "When the archive last caught up", |g| Some(g.last_fetch? as f64 / 1e9)),
    ("lag_seconds", "Age of the oldest record that is sealed and not durable", |g| Some(g.health.live.as_ref()?.lag_seconds)),
    ("silence_seconds", "Time since the collector's last heartbeat", |g| Some(g.health.live.as_ref()?.silence_seconds)),
    ("drift_seconds", "How far the host's clock is ahead", |g| g.health.live.as_ref()?.drift_seconds),
    ("used_bytes", "Log held on the host", |g| Some(g.health.used_bytes? as f64)),
    ("capacity_bytes", "Log that fits on the host", |g| Some(g.health.live.as_ref()?.capacity_bytes as f64)),
    ("gaps", "Gaps that are not accepted yet", |g| Some(g.health.findings.as_ref()?.gaps as f64)),
    ("lost_records", "Records in those gaps", |g| Some(g.health.findings.as_ref()?.lost as f64)),
    ("violations", "Violations that are not accepted yet", |g| Some(g.health.findings.as_ref()?.violations as f64)),
    ("pruned_bytes_total", "Log that this forwarder deleted from the host", |g| Some(g.pruned_bytes as f64)),
    ("sent_records_total", "Records sent, over all destinations", |g| Some(g.sent_records as f64)),
    ("send_errors_total", "Failed attempts to send", |g| Some(g.send_errors as f64)),
];

fn describe(text: &mut String, name: &str, help: &str) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(text, "# HELP hitchhiker_{name} {help}.\n# TYPE hitchhiker_{name} {kind}");
}

/// The gauges of each host, in the order of the list.
pub struct Metrics(Vec<(Address, Mutex<Gauges>)>);

impl Metrics {
    pub fn new(hosts: &[Address]) -> Self {
        Self(hosts.iter().map(|host| (host.clone(), Mutex::default())).collect())
    }

    pub(crate) fn of(&self, host: usize) -> MutexGuard<'_, Gauges> {
        self.0[host].1.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The text exposition format. No name or address can hold a character that needs escaping.
    fn render(&self) -> String {
        let mut text = String::new();
        for (name, help, read) in METRICS {
            describe(&mut text, name, help);
            self.sample(&mut text, name, "", read);
        }
        describe(&mut text, "alarms", "The recorder's own alarms that are not accepted yet");
        for &alarm in Alarm::ALL {
            let read = |gauges: &Gauges| Some(gauges.health.findings.as_ref()?.count(alarm) as f64);
            self.sample(&mut text, "alarms", &format!(",alarm=\"{}\"", alarm.name()), read);
        }
        text
    }

    /// Writes a line for each host that has a reading.
    fn sample(
        &self,
        text: &mut String,
        name: &str,
        more_labels: &str,
        read: impl Fn(&Gauges) -> Option<f64>,
    ) {
        for (index, (address, _)) in self.0.iter().enumerate() {
            let gauges = self.of(index);
            let host = gauges.health.host.as_deref().filter(|name| hk_store::roster::is_name(name));
            if let Some(value) = read(&gauges) {
                let labels = format!("host=\"{}\",address=\"{address}\"", host.unwrap_or_default());
                _ = writeln!(text, "hitchhiker_{name}{{{labels}{more_labels}}} {value}");
            }
        }
    }

    /// Answers `GET /metrics` for ever.
    pub fn serve(&self, listener: &TcpListener) {
        for stream in listener.incoming().flatten() {
            // A scraper that went away is no concern of ours.
            _ = self.answer(stream);
        }
    }

    fn answer(&self, mut stream: TcpStream) -> io::Result<()> {
        stream.set_read_timeout(Some(CLIENT_TIMEOUT))?;
        stream.set_write_timeout(Some(CLIENT_TIMEOUT))?;
        let lines = BufReader::new((&stream).take(MAX_REQUEST_BYTES)).lines();
        let head: Vec<_> =
            lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let target =
            head.first().and_then(|line| line.strip_prefix("GET ")?.split([' ', '?']).next());
        let (status, body) = match target {
            Some("/metrics") => ("200 OK", self.render()),
            _ => ("404 Not Found", "See /metrics\n".into()),
        };
        let reply = format!(
            "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(reply.as_bytes())
    }
}
