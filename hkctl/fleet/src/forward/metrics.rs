//! The forwarder's metrics, in Prometheus's text format.

use std::fmt::Write as _;

use hk_event::Alarm;

use super::Service;
use super::feed::{Progress, Route};
use super::host::{Gauges, Host};
use crate::lock;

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
];

/// Reads a metric from a host's progress and the end of its archive.
type RouteReading = fn(&Progress, u64) -> f64;

/// The metrics for each pair of a host and a destination.
#[rustfmt::skip]
const ROUTE_METRICS: &[(&str, &str, RouteReading)] = &[
    ("sent_records_total", "Records or alerts sent", |p, _| p.sent as f64),
    ("send_errors_total", "Failed attempts to send", |p, _| p.send_errors as f64),
    ("limited_alerts_total", "Alerts over the rate limit, which were merged", |p, _| p.limited as f64),
    ("backlog_bytes", "Archived log that the destination has not had yet", |p, end| end.saturating_sub(p.position) as f64),
    ("backlog_seconds", "Time since the destination last had all", |p, _| p.behind_since.map_or(0.0, |it| it.elapsed().as_secs_f64())),
];

fn describe(text: &mut String, name: &str, help: &str) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    _ = writeln!(text, "# HELP hitchhiker_{name} {help}.\n# TYPE hitchhiker_{name} {kind}");
}

/// A host's Prometheus labels. No name or address can hold a character that needs escaping.
fn labels(host: &Host) -> String {
    let gauges = lock(&host.gauges);
    let name = gauges.health.host.as_deref().or(host.address.expected.as_deref());
    let name = name.filter(|name| hk_store::roster::is_name(name)).unwrap_or_default();
    format!("host=\"{name}\",address=\"{}\"", host.address)
}

struct Page {
    text: String,
    /// Each host's labels.
    labels: Vec<String>,
}

impl Page {
    /// Writes a line for each host, by its number, that has a reading.
    fn sample(&mut self, name: &str, more_labels: &str, read: impl Fn(usize) -> Option<f64>) {
        for (number, labels) in self.labels.iter().enumerate() {
            if let Some(value) = read(number) {
                _ = writeln!(self.text, "hitchhiker_{name}{{{labels}{more_labels}}} {value}");
            }
        }
    }
}

pub fn render(Service { hosts, routes, chores, .. }: &Service<'_>) -> String {
    let mut page = Page { text: String::new(), labels: hosts.iter().map(labels).collect() };
    for (name, help, read) in METRICS {
        describe(&mut page.text, name, help);
        page.sample(name, "", |number| read(&lock(&hosts[number].gauges)));
    }
    describe(&mut page.text, "alarms", "The recorder's own alarms that are not accepted yet");
    for &alarm in Alarm::ALL {
        page.sample("alarms", &format!(",alarm=\"{}\"", alarm.name()), |number| {
            Some(lock(&hosts[number].gauges).health.findings.as_ref()?.count(alarm) as f64)
        });
    }
    describe(&mut page.text, "upkeep_errors_total", "Failed work on the archive");
    for job in chores {
        let label = format!(",task=\"{}\"", job.name);
        page.sample("upkeep_errors_total", &label, |number| Some(job.failures(number) as f64));
    }
    for (name, help, read) in ROUTE_METRICS {
        describe(&mut page.text, name, help);
        for route in routes {
            page.sample(name, &format!(",destination=\"{}\"", route.destination.name), |number| {
                let end = lock(&hosts[number].archive_state).end;
                Some(read(&lock(&route.progress[number]), end))
            });
        }
    }
    let mut of_routes = |name: &str, help: &str, read: fn(&Route<'_>) -> u64| {
        describe(&mut page.text, name, help);
        for route in routes {
            let (destination, value) = (&route.destination.name, read(route));
            _ = writeln!(page.text, "hitchhiker_{name}{{destination=\"{destination}\"}} {value}");
        }
    };
    of_routes("destination_up", "Whether the last try worked", |it| (!it.job.is_failing()).into());
    of_routes("dropped_records_total", "Records that the server says it dropped", |it| {
        *lock(&it.dropped)
    });
    page.text
}
