//! Health as text for people: a page for one host, a table for many.

use std::fmt::Write;

use hk_event::text::escaped;

use crate::health::{Activity, Health, Live};

/// A size as text, to one decimal, in the largest unit that fits.
pub fn size(bytes: u64) -> String {
    let units =
        ["KiB", "MiB", "GiB", "TiB"].into_iter().zip((1..5).map(|power| 1u64 << (10 * power)));
    match units.take_while(|&(_, unit)| unit <= bytes).last() {
        Some((name, unit)) => format!("{:.1} {name}", bytes as f64 / unit as f64),
        None => format!("{bytes} B"),
    }
}

fn span(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

fn fill(health: &Health) -> Option<String> {
    let (used, capacity) = (health.used_bytes?, health.live.as_ref()?.capacity_bytes);
    // A full disk goes on storing what was sealed, in a reserve beyond its capacity.
    Some(format!("{:.0}%", 100.0 * used.min(capacity) as f64 / capacity.max(1) as f64))
}

fn until_full(live: &Live) -> Option<String> {
    live.seconds_until_full.map(|seconds| span(seconds as f64))
}

fn drift(live: &Live) -> Option<String> {
    live.drift_seconds.map(|drift| format!("{drift:+.1} s"))
}

fn verdict(health: &Health) -> &'static str {
    if health.healthy { "healthy" } else { "UNHEALTHY" }
}

/// The keys of the settings that most affect what the log promises. The last two are the monitor's.
const KEY_SETTINGS: [&str; 4] = ["policy", "deadline", "seal", "deadline_owner"];

fn live_rows(health: &Health, live: &Live) -> Vec<(&'static str, String)> {
    let activity = match live.activity {
        Activity::Quiet => "quiet: the collector is alive, and has had nothing to record",
        activity => activity.name(),
    };
    let keys = if live.is_external() { &KEY_SETTINGS[..2] } else { &KEY_SETTINGS };
    let protection = keys.iter().filter_map(|key| {
        Some(format!("{key} = {}", live.settings.get("protection")?.get(key)?.as_str()?))
    });
    let (fill, capacity) = (fill(health).unwrap_or_default(), size(live.capacity_bytes));
    let forecast = until_full(live).map(|span| format!(", full in {span}")).unwrap_or_default();
    let confirmed = if live.confirmed_image == live.image_version { "" } else { "not " };
    let mut rows = vec![
        ("Activity", activity.into()),
        (
            "Boot",
            format!("{}, up {}, in epoch {}", live.boot, span(live.uptime_seconds), live.epoch),
        ),
        match live.is_external() {
            true => ("Kept by", "an external recorder".into()),
            false => ("Image", format!("{}, {confirmed}confirmed", live.image_version)),
        },
        ("Protection", protection.collect::<Vec<_>>().join(", ")),
        (
            "Lag",
            format!(
                "{}, with {} not yet durable",
                span(live.lag_seconds),
                size(live.pending_bytes)
            ),
        ),
        ("Space", format!("{fill} of {capacity} used, when_full = {}", live.when_full)),
        ("Growth", format!("{} a day{forecast}", size(live.bytes_per_day))),
    ];
    rows.extend(drift(live).map(|drift| ("Clock drift", drift)));
    rows
}

/// One host's health, a row for each fact.
pub fn page(health: &Health) -> String {
    let mut rows = Vec::from_iter(health.host_id.clone().map(|id| ("Id", id)));
    rows.extend(health.address.clone().map(|address| ("Address", address)));
    rows.extend(health.live.iter().flat_map(|live| live_rows(health, live)));
    rows.extend(health.used_bytes.map(|used| ("Held", size(used))));
    if let Some(findings) = &health.findings {
        rows.push(("Gaps", format!("{}, of {} records", findings.gaps, findings.lost)));
        rows.push(("Violations", findings.violations.to_string()));
        let alarms = findings.alarms.iter().map(|(name, count)| format!("{count} {name}"));
        rows.extend(alarms.reduce(|all, next| format!("{all}, {next}")).map(|all| ("Alarms", all)));
    }
    rows.extend(health.noisiest.iter().enumerate().map(|(rank, program)| {
        let label = if rank == 0 { "Noisiest" } else { "" };
        (label, format!("{:3.0}% {}", program.share * 100.0, program.exe))
    }));
    let remarks = [("Warning", &health.warnings), ("PROBLEM", &health.problems)];
    for (label, remarks) in remarks {
        rows.extend(remarks.iter().map(|remark| (label, escaped(remark.message.as_bytes()))));
    }
    let mut text = format!("{}: {}\n", name(health), verdict(health));
    for (label, value) in rows {
        _ = writeln!(text, "  {label:12} {value}");
    }
    text
}

fn name(health: &Health) -> &str {
    health.host.as_ref().or(health.address.as_ref()).map_or("", String::as_str)
}

/// A row for each host, and then every problem.
pub fn table(fleet: &[Health]) -> String {
    let heading =
        ["HOST", "STATE", "ACTIVITY", "USED", "FULL IN", "LAG", "GAPS", "VIOLATIONS", "DRIFT"];
    let mut rows = vec![heading.map(String::from)];
    rows.extend(fleet.iter().map(|health| {
        let (live, findings) = (health.live.as_ref(), health.findings.as_ref());
        [
            Some(name(health).into()),
            Some(verdict(health).into()),
            live.map(|live| live.activity.name().into()),
            fill(health),
            live.and_then(until_full),
            live.map(|live| span(live.lag_seconds)),
            findings.map(|findings| findings.gaps.to_string()),
            findings.map(|findings| findings.violations.to_string()),
            live.and_then(drift),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    }));
    let width = |column: usize| rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..heading.len()).map(width));
    let mut text = String::new();
    for row in &rows {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        _ = writeln!(text, "{}", cells.collect::<Vec<_>>().join("  ").trim_end());
    }
    for health in fleet {
        for problem in &health.problems {
            _ = writeln!(text, "{}: {}", name(health), escaped(problem.message.as_bytes()));
        }
    }
    text
}

/// A JSON object for each host.
pub fn json_lines(fleet: &[Health]) -> serde_json::Result<String> {
    fleet.iter().map(|health| Ok(serde_json::to_string(health)? + "\n")).collect()
}
