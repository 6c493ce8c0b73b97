//! The forwarder as a service: its settings, each kind of destination, and a fleet.

mod alerts;
mod metrics;
mod servers;
mod settings;
mod storm;
pub mod webhook;

use std::fs;

use hk_system_tests::Hkctl;

use crate::office::Office;
use crate::simulated::Simulated;

/// A rule that makes an alert of each application line with `attack` in it.
const RULE: &str = "title: Attack\nlevel: high\ntags: [attack.t1059.004]\nlogsource: {product: linux}\n\
                    detection: {words: [attack], condition: words}\n";

/// Writes `forward.toml` for these hosts, with `rest` behind that, and [`RULE`] as `rule.yml`.
fn configure(office: &Office, hosts: &[(&str, &Simulated)], rest: &str) {
    let hosts = hosts.iter().map(|(name, host)| format!("{name}={}\n", host.address));
    fs::write(office.path("hosts"), String::from_iter(hosts)).unwrap();
    fs::write(office.path("rule.yml"), RULE).unwrap();
    let settings = format!("hosts = 'hosts'\nadmin = 'admin'\narchive = 'logs'\n{rest}");
    fs::write(office.path("forward.toml"), settings).unwrap();
}

/// The forwarder's command. It starts in another folder, so paths must count from that of the
/// settings.
fn forward(office: &Office) -> Hkctl {
    Hkctl::new(&["forward", "--config"]).arg(office.path("forward.toml"))
}
