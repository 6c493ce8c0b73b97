//! The Sigma engine, and the built-in rules.

mod builtin;
mod engine;

use hk_detect::sigma::{Alert, Detector, Rules};
use hk_event::Event;

fn alerts<'r>(rules: &'r Rules, events: &[Event]) -> Vec<Alert<'r>> {
    let mut detector = Detector::new(rules);
    let mut alerts: Vec<_> = events.iter().flat_map(|event| detector.check(event)).collect();
    alerts.extend(detector.finish());
    alerts
}
