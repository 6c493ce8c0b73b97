//! The operator's guides, as they stand there, against a simulated host.

use std::fs;

use hk_system_tests::manual::{Page, table};

use crate::forward::scrape;
use crate::office::{Office, Running};

fn follow(name: &str) {
    let (office, web) = Office::with_host(name);
    web.mark(0..3);
    fs::write(office.path("hosts"), format!("web={}\n", web.address)).unwrap();
    fs::write(office.path("passphrase"), "correct horse\n").unwrap();
    let stand_ins = [("192.0.2.10:4242", &*web.address), ("192.0.2.10", &web.address)];
    Page::read(format!("docs/{name}.md")).follow(&office.path(""), &stand_ins);
}

#[test]
fn the_guide_to_operating_goes_as_written() {
    follow("operate");
}

#[test]
fn the_guide_to_feeds_goes_as_written() {
    follow("feeds");
}

#[test]
fn the_table_of_metrics_is_current() {
    let (office, web) = Office::with_host("metrics-page");
    let (_forwarder, address) =
        Running::forwarder(office.on(&web, &["forward", "--archive", "logs"]));
    let page = scrape(&address);
    let rows = page.lines().filter_map(|line| {
        let (name, help) = line.strip_prefix("# HELP ")?.split_once(' ')?;
        Some([format!("`{name}`"), help.into()])
    });
    Page::read("docs/feeds.md").assert_generated("metrics", &table(["Metric", "Meaning"], rows));
}
