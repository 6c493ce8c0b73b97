//! A run of seals, from the parser through the decoder to text, JSON, audit lines and HTML.

use std::sync::LazyLock;

use hk_abi::seal::{ALIGN, Method, Origin, SealHeader};
use hk_detect::provenance::report::{Report, Verification};
use hk_detect::sigma::Rules;
use hk_event::decode::{Batch, StoreOrder};
use hk_event::text::{self, Style};
use hk_event::{Event, json};
use hk_evidence::Selection;
use hk_record::{Body, Encoder};
use zerocopy::IntoBytes;

use crate::{Seeds, is_harmless, released};

/// Short inputs are tried many more times.
const MAX_SEED_BYTES: usize = 4096;

pub fn check(bytes: &[u8]) {
    static RULES: LazyLock<Rules> = LazyLock::new(Rules::builtin);
    let mut report = Report::new(&RULES, Default::default(), Vec::new());
    let mut audit = hk_event::audit::Writer::default();
    let mut each = |event: Event| {
        print(&event, &mut audit);
        report.add(event)
    };
    let mut order = StoreOrder::new(Default::default(), None, false);
    for seals in [&start(), bytes] {
        order.push(Batch { boot: 1, resume: 0, verified: true, seals }, &mut each).unwrap();
    }
    order.finish(&mut each).unwrap();
    let page = report.finish(&Verification { passed: true, findings: Vec::new() }).unwrap();
    assert_eq!(page.matches("<script").count(), 1);
}

/// A seal that starts the first lane's clock, so that seals from the middle of a log can be read.
fn start() -> Vec<u8> {
    let record = Encoder::default().push(0, Body::Start).take();
    let header = SealHeader {
        len: record.len() as u32,
        origin: Origin::Linux as u8,
        method: Method::Copy as u8,
        ..SealHeader::default()
    };
    let mut run = [header.as_bytes(), &record].concat();
    run.resize(run.len().next_multiple_of(ALIGN), 0);
    run
}

fn print(event: &Event, audit: &mut hk_event::audit::Writer) {
    let [mut as_text, mut as_json, mut as_audit] = [(); 3].map(|()| Vec::new());
    text::write(event, Style::Plain, &mut as_text);
    json::write(event, &mut as_json);
    audit.write(event, &mut as_audit);

    let lines = |output: &[u8]| output.iter().filter(|&&byte| byte == b'\n').count();
    for output in [&as_text, &as_json] {
        assert!(is_harmless(output) && lines(output) == 1, "{}", output.escape_ascii());
    }
    serde_json::from_slice::<serde_json::Value>(&as_json).unwrap();
    let mut audit_lines = as_audit.split_inclusive(|&byte| byte == b'\n');
    // One separator leads to the names of the enriched format.
    let is_ours = audit_lines.all(|line| {
        line.starts_with(b"type=") && line.splitn(2, |&byte| byte == 0x1d).all(is_harmless)
    });
    assert!(is_ours, "{}", as_audit.escape_ascii());
}

pub fn seeds() -> Seeds {
    let folder = released::unpack();
    let log = released::open(&folder.path().join("bundle"), released::trust(folder.path()));
    let mut reader = log.unwrap().read(Selection::default());
    let mut seeds = Seeds::new();
    while let Some(segment) = reader.next_segment().unwrap() {
        seeds.push(segment.run.into_iter().take(MAX_SEED_BYTES).collect());
    }
    seeds
}
