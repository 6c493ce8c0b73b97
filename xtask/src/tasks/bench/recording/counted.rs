//! Configurations beside native, in instructions on one CPU.

use anyhow::Result;

use super::catalogue::*;
use super::run::{Host, Sample};
use super::stored::Stored;
use crate::bench::{Report, plot};
use crate::profile::plugin::Detail;

const FEW: [Workload; 3] = [GETPID, NGINX, REDIS];

#[derive(Clone)]
pub struct Run {
    pub host: Host,
    pub samples: Vec<Sample>,
}

/// The workloads that the recorder was tuned on.
pub fn workloads(report: &mut Report) -> Result<()> {
    let workloads: &[_] = if report.quick { &FEW } else { &WORKLOADS };
    let runs = compare(report, &[DEFAULT], workloads)?;
    plot_overheads(report, "overhead", &runs)
}

pub fn untuned(report: &mut Report) -> Result<()> {
    let workloads = if report.quick { &UNTUNED[1..3] } else { &UNTUNED };
    compare(report, &[DEFAULT], workloads).map(drop)
}

/// Where the cost comes from, and what other recorders' is.
pub fn layers(report: &mut Report) -> Result<()> {
    let configurations = [CAPTURE_ONLY, DEFAULT, MONITOR_ONLY, BPFTRACE, AUDITD];
    let runs = compare(report, &configurations[..if report.quick { 2 } else { 5 }], &FEW)?;
    for (capture, default) in runs[0].samples.iter().zip(&runs[1].samples) {
        let Sample { workload, units, instructions, stored: Some(stored), .. } = default else {
            continue;
        };
        let added = (instructions - capture.instructions) * units;
        let name = format!("protection and storage, {}", workload.name);
        report.figure(name, (added / stored.events as f64).round(), "instructions an event");
    }
    plot_overheads(report, "layers", &runs)
}

/// The other seal modes, policies and deadlines.
pub fn settings(report: &mut Report) -> Result<()> {
    let all = [
        DEFAULT,
        KERNEL_DEADLINE,
        DEADLINE_500,
        DEADLINE_100,
        STRICT,
        COPY,
        POLICY_DEADLINE,
        POLICY_SYNC,
    ];
    let runs = compare(report, &all[..if report.quick { 3 } else { all.len() }], &FEW)?;
    // Unlike the count, this shows what a flip's invalidations cost the emulator.
    for run in runs.iter().filter(|run| [DEFAULT, STRICT, COPY].contains(&run.host.configuration)) {
        for Sample { workload, emulator_nanos, .. } in &run.samples {
            let name =
                format!("{}, {}, QEMU's CPU time", run.host.configuration.name, workload.name);
            report.figure(name, emulator_nanos / 1000.0, "µs");
        }
    }
    let curve = |run: &Run| {
        let waits = waits(&run.samples);
        let points = (0..=200).map(|step| f64::from(step) / 2.0);
        let points = points.map(|percent| (percentile(&waits, percent), percent));
        (run.host.configuration.name, points.collect())
    };
    let curves: Vec<_> = runs.iter().take(4).map(curve).collect();
    let title = "Records sealed (%), by microseconds since their event (emulated)";
    report.plot("event-to-seal", plot::curves(title, &curves))
}

/// Boots the configuration, unless an earlier part has run these workloads in it.
pub fn count(
    report: &mut Report,
    configuration: Configuration,
    workloads: &[Workload],
) -> Result<Run> {
    let reuse = |run: &Run| {
        let find = |workload| run.samples.iter().find(|it| it.workload == workload).cloned();
        let samples = workloads.iter().copied().map(find).collect::<Option<_>>()?;
        Some(Run { host: run.host.clone(), samples })
    };
    let mut earlier = report.runs.iter().filter(|run| run.host.configuration == configuration);
    if let Some(run) = earlier.find_map(reuse) {
        return Ok(run);
    }
    let machine = report.machine(configuration.name)?;
    let host = Host::for_workloads(machine, configuration, workloads, Some(Detail::Total))?;
    let most = match configuration.recorder {
        // These take up to a hundred times as long, and are far from any other figure.
        Recorder::Other => 1,
        Recorder::Ours(_) if report.quick => 2,
        Recorder::Ours(_) => usize::MAX,
    };
    let rounds = workloads.iter().flat_map(|&it| std::iter::repeat_n(it, it.rounds.min(most)));
    let rounds = host.measure(&Vec::from_iter(rounds))?;
    let samples = rounds.chunk_by(|one, next| one.workload == next.workload).map(Sample::mean);
    let run = Run { samples: samples.collect(), host };
    report.runs.push(run.clone());
    Ok(run)
}

pub(super) fn compare(
    report: &mut Report,
    configurations: &[Configuration],
    workloads: &[Workload],
) -> Result<Vec<Run>> {
    compare_with(report, NATIVE, configurations, workloads)
}

pub(super) fn compare_with(
    report: &mut Report,
    native: Configuration,
    configurations: &[Configuration],
    workloads: &[Workload],
) -> Result<Vec<Run>> {
    let native = count(report, native, workloads)?.samples;
    for Sample { workload, instructions, .. } in &native {
        report.figure(format!("native, {}", workload.name), instructions.round(), "instructions");
    }
    let measure = |&configuration: &Configuration| {
        let run = count(report, configuration, workloads)?;
        overheads(report, configuration.name, &native, &run.samples);
        storage(report, configuration.name, &run.samples);
        Ok(run)
    };
    configurations.iter().map(measure).collect()
}

fn percent_more(ratio: f64) -> f64 {
    100.0 * (ratio - 1.0)
}

pub fn overheads(report: &mut Report, name: &str, base: &[Sample], samples: &[Sample]) {
    let mut ratios = Vec::new();
    for (base, Sample { workload, instructions, error, .. }) in base.iter().zip(samples) {
        let label = format!("{name}, {}", workload.name);
        let (ratio, added) = (instructions / base.instructions, instructions - base.instructions);
        match workload.class {
            Class::Server | Class::Client => report.figure(label, percent_more(ratio), "% more"),
            Class::Call | Class::Other => report.figure(label, added.round(), "instructions more"),
        }
        let error = error.hypot(base.error);
        report_error(report, &format!("{name}, {}", workload.name), ratio * error);
        ratios.push((workload.class, ratio, error));
    }
    for (class, label) in [(Class::Server, "servers"), (Class::Client, "clients")] {
        let logs: Vec<_> = ratios.iter().filter(|it| it.0 == class).map(|it| it.1.ln()).collect();
        if !logs.is_empty() {
            let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            report.figure(format!("{name}, {label}, mean"), percent_more(mean), "% more");
            let errors = ratios.iter().filter(|it| it.0 == class).map(|it| it.2);
            let error = errors.fold(0.0, f64::hypot) / logs.len() as f64;
            report_error(report, &format!("{name}, {label}, mean"), mean * error);
        }
    }
}

fn report_error(report: &mut Report, label: &str, error: f64) {
    if error > 0.0 {
        report.figure(format!("{label}, standard error"), 100.0 * error, "points");
    }
}

fn plot_overheads(report: &mut Report, name: &str, runs: &[Run]) -> Result<()> {
    let workloads: Vec<_> = runs[0].samples.iter().map(|sample| sample.workload).collect();
    let mut groups = Vec::new();
    for (index, native) in count(report, NATIVE, &workloads)?.samples.iter().enumerate() {
        if matches!(native.workload.class, Class::Server | Class::Client) {
            let ratios =
                runs.iter().map(|run| run.samples[index].instructions / native.instructions);
            groups.push((native.workload.name, ratios.map(percent_more).collect()));
        }
    }
    let names: Vec<_> = runs.iter().map(|run| run.host.configuration.name).collect();
    report.plot(name, plot::bars("Instructions over native (%, emulated)", &names, &groups))
}

fn servers(samples: &[Sample]) -> impl Iterator<Item = (&str, &Stored)> {
    let servers = samples.iter().filter(|sample| sample.workload.class == Class::Server);
    servers.filter_map(|sample| Some((sample.workload.name, sample.stored.as_ref()?)))
}

/// From event to seal, for each record of the servers, sorted.
fn waits(samples: &[Sample]) -> Vec<u64> {
    let mut waits = Vec::from_iter(servers(samples).flat_map(|(_, it)| it.waits.iter().copied()));
    waits.sort_unstable();
    waits
}

/// A percentile of sorted nanoseconds, in microseconds.
pub fn percentile(waits: &[u64], percent: f64) -> f64 {
    waits[((waits.len() - 1) as f64 * percent / 100.0) as usize] as f64 / 1000.0
}

pub fn storage(report: &mut Report, name: &str, samples: &[Sample]) {
    const UNIT: &str = "bytes an event";
    let flood = samples.iter().find(|sample| sample.workload == GETPID);
    if let Some(Stored { mut waits, .. }) = flood.and_then(|sample| sample.stored.clone()) {
        waits.sort_unstable();
        report.figure(
            format!("{name}, event to seal in a flood, 99.9%"),
            percentile(&waits, 99.9),
            "µs",
        );
    }
    let (mut bytes, mut events) = (0.0, 0.0);
    for (server, stored) in servers(samples) {
        let own = (stored.bytes as f64, stored.events as f64);
        report.figure(format!("{name}, {server}, stored"), own.0 / own.1, UNIT);
        (bytes, events) = (bytes + own.0, events + own.1);
    }
    if events == 0.0 {
        return;
    }
    report.figure(format!("{name}, servers, stored"), bytes / events, UNIT);
    let waits = waits(samples);
    for (label, percent) in [("median", 50.0), ("99%", 99.0), ("99.9%", 99.9), ("longest", 100.0)] {
        report.figure(format!("{name}, event to seal, {label}"), percentile(&waits, percent), "µs");
    }
}
