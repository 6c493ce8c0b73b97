//! What Prometheus gets, and the alert rules that come with the package.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::{debian, root};
use hk_system_tests::must;
use hk_system_tests::servers::free_port;

use super::webhook::Webhook;
use super::{configure, forward};
use crate::forward::{metric, scrape};
use crate::office::{Office, Running, wait_until};

const RULES: &str = "hkctl/cli/package/usr/share/hitchhiker/prometheus-rules.yml";
const CASES: &str = "tests/system/tests/remote/feeds/prometheus-cases.yml";

fn promtool() -> Command {
    must(debian::host_tool(&["prometheus"], "usr/bin/promtool"))
}

#[test]
fn each_alert_rule_fires_when_it_should_and_not_before() {
    must(promtool().args(["check", "rules", "--lint-fatal"]).arg(root().join(RULES)).read());
    must(promtool().args(["test", "rules"]).arg(root().join(CASES)).read());
    let [rules, cases] = [RULES, CASES].map(|path| must(fs::read_to_string(root().join(path))));
    for name in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(cases.contains(&format!("alertname=\"{name}\"")), "{name} has no test");
    }
}

#[test]
fn a_backlog_shows_for_the_destination_that_is_down_and_stalled_clients_block_no_scrape() {
    let (office, web) = Office::with_host("backlog");
    let up = Webhook::start(|_, _| (200, b""));
    let sections = format!(
        "[destination.up]\notlp = '{}'\n[destination.down]\nsyslog = 'tcp://127.0.0.1:{}'",
        up.url,
        free_port()
    );
    configure(&office, &[("web", &web)], &sections);
    web.mark(0..3);
    let (_forwarder, address) = Running::forwarder(forward(&office));
    let stalled = Vec::from_iter((0..40).map(|_| {
        let mut client = TcpStream::connect(&address).unwrap();
        client.write_all(b"GET /metr").unwrap();
        client
    }));
    let read = |name| metric(&address, name, "web").unwrap_or(f64::NAN);
    wait_until("one has all and the other has failed", || {
        read("sent_records_total \"up\"") > 0.0
            && read("backlog_bytes \"up\"") == 0.0
            && read("send_errors_total \"down\"") > 4.0
            && read("healthy") == 1.0
    });
    assert!(read("backlog_bytes \"down\"") > 0.0 && read("backlog_seconds \"down\"") > 0.0);
    let page = scrape(&address);
    for (name, is_up) in [("up", 1), ("down", 0)] {
        assert!(page.contains(&format!("destination_up{{destination=\"{name}\"}} {is_up}\n")));
    }
    drop(stalled);

    fs::write(office.path("page"), &page).unwrap();
    let checked =
        promtool().args(["check", "metrics"]).stdin(must(File::open(office.path("page")))).output();
    assert!(checked.as_ref().unwrap().status.success(), "{checked:?}");
    let rules = must(fs::read_to_string(root().join(RULES)));
    let words = rules.split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("hitchhiker_")) {
        assert!(page.contains(&format!("# TYPE {name} ")), "the rules use {name}");
    }
}
