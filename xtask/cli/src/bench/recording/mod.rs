//! What recording costs. `docs/performance.md` explains the method.

mod run;
mod stored;

use anyhow::{Result, ensure};
use hk_machine::Mode;

use self::run::{Class, Configuration, Method, Recorder, Sample, Workload, boot};
use super::Report;

const fn workload(name: &'static str, class: Class, units: u64) -> Workload {
    Workload { name, class, units }
}

const GETPID: Workload = workload("getpid", Class::Call, 100_000);
const NGINX: Workload = workload("nginx", Class::Server, 1000);
const REDIS: Workload = workload("redis", Class::Server, 4000);
const FEW: [Workload; 3] = [GETPID, NGINX, REDIS];
const ALL: [Workload; 15] = [
    GETPID,
    workload("open", Class::Call, 10_000),
    workload("read", Class::Call, 40_000),
    workload("stat", Class::Call, 10_000),
    workload("fork", Class::Call, 200),
    workload("exec", Class::Call, 60),
    NGINX,
    workload("apache", Class::Server, 600),
    REDIS,
    workload("memcached", Class::Server, 2400),
    workload("mariadb", Class::Server, 60),
    workload("7zip", Class::Client, 1),
    workload("openssl", Class::Client, 1),
    workload("wget", Class::Client, 10),
    workload("idle", Class::Other, 20),
];

const fn without_log(name: &'static str, recorder: Recorder) -> Configuration {
    Configuration { name, recorder, settings: "" }
}

const fn recorded(name: &'static str, settings: &'static str) -> Configuration {
    Configuration { name, recorder: Recorder::Ours(Mode::Protected), settings }
}

const NATIVE: Configuration = without_log("native", Recorder::Ours(Mode::Native));
const AUDITD: Configuration = without_log("auditd", Recorder::Auditd);
const MONITOR_ONLY: Configuration = without_log("monitor-only", Recorder::Ours(Mode::MonitorOnly));
const CAPTURE_ONLY: Configuration = without_log("capture-only", Recorder::Ours(Mode::Unprotected));
const DEFAULT: Configuration = recorded("default", "");
const MONITOR_DEADLINE: Configuration =
    recorded("monitor-deadline", "protection.deadline_owner = 'monitor'");
const STRICT: Configuration = recorded("flip-strict", "protection.seal = 'flip-strict'");
const COPY: Configuration = recorded("copy", "protection.seal = 'copy'");

/// Every workload, with the default settings and with the monitor's deadline.
pub fn workloads(report: &mut Report) -> Result<()> {
    let workloads: &[_] = if report.quick { &FEW } else { &ALL };
    compare(report, &[DEFAULT, MONITOR_DEADLINE], workloads)
}

/// Where the cost comes from, and what auditd's is.
pub fn layers(report: &mut Report) -> Result<()> {
    let configurations = [CAPTURE_ONLY, DEFAULT, MONITOR_ONLY, AUDITD];
    compare(report, &configurations[..if report.quick { 2 } else { 4 }], &FEW)
}

/// The other seal modes, policies and deadlines, and the cost of hashing code.
pub fn settings(report: &mut Report) -> Result<()> {
    let configurations = [
        STRICT,
        COPY,
        recorded("policy-deadline", "protection.policy = 'deadline'"),
        recorded("policy-sync", "protection.policy = 'sync'"),
        recorded("deadline-500us", "protection.deadline = '500us'"),
        recorded("deadline-100us", "protection.deadline = '100us'"),
        recorded("no-hashes", "capture.hashes = false"),
    ];
    compare(report, &configurations[..if report.quick { 1 } else { configurations.len() }], &FEW)
}

fn compare(
    report: &mut Report,
    configurations: &[Configuration],
    workloads: &[Workload],
) -> Result<()> {
    let native = boot(report, NATIVE, Method::Counted, workloads)?;
    for Sample { workload, instructions, .. } in &native {
        ensure!(*instructions > 0.0, "the guest's CPU counts no instructions");
        report.figure(format!("native, {}", workload.name), instructions.round(), "instructions");
    }
    for &configuration in configurations {
        let samples = boot(report, configuration, Method::Counted, workloads)?;
        overheads(report, configuration.name, &native, &samples);
        storage(report, configuration.name, &samples);
    }
    Ok(())
}

fn overheads(report: &mut Report, name: &str, native: &[Sample], samples: &[Sample]) {
    let percent = |ratio: f64| 100.0 * (ratio - 1.0);
    let mut ratios = Vec::new();
    for (native, Sample { workload, instructions, .. }) in native.iter().zip(samples) {
        let (label, ratio) =
            (format!("{name}, {}", workload.name), instructions / native.instructions);
        match workload.class {
            Class::Server | Class::Client => report.figure(label, percent(ratio), "% more"),
            _ => report.figure(
                label,
                (instructions - native.instructions).round(),
                "instructions more",
            ),
        }
        ratios.push((workload.class, ratio));
    }
    for (class, label) in [(Class::Server, "servers"), (Class::Client, "clients")] {
        let logs: Vec<_> = ratios.iter().filter(|it| it.0 == class).map(|it| it.1.ln()).collect();
        if !logs.is_empty() {
            let mean = (logs.iter().sum::<f64>() / logs.len() as f64).exp();
            report.figure(format!("{name}, {label}, mean"), percent(mean), "% more");
        }
    }
}

fn storage(report: &mut Report, name: &str, samples: &[Sample]) {
    let (mut bytes, mut events, mut waits) = (0, 0, Vec::new());
    for Sample { workload, stored, .. } in
        samples.iter().filter(|it| it.workload.class == Class::Server)
    {
        let Some(stored) = stored else { return };
        let size = stored.bytes as f64 / stored.events as f64;
        report.figure(format!("{name}, {}, stored", workload.name), size, "bytes an event");
        (bytes, events) = (bytes + stored.bytes, events + stored.events);
        waits.extend_from_slice(&stored.waits);
    }
    report.figure(
        format!("{name}, servers, stored"),
        bytes as f64 / events as f64,
        "bytes an event",
    );
    waits.sort_unstable();
    for (label, share) in [("median", 0.5), ("99%", 0.99), ("99.9%", 0.999), ("longest", 1.0)] {
        let wait = waits[((waits.len() - 1) as f64 * share) as usize];
        report.figure(format!("{name}, event to seal, {label}"), wait as f64 / 1000.0, "µs");
    }
}

/// Throughput by the build machine's clock, which shows the cost of TLB misses too.
pub fn wall_clock(report: &mut Report) -> Result<()> {
    let rounds = if report.quick { 1 } else { 5 };
    let flood = workload("flood", Class::Call, 100_000);
    let on_two =
        [NATIVE, DEFAULT, STRICT, COPY, AUDITD].map(|it| (it, 2, vec![flood, NGINX, REDIS]));
    let on_others =
        [1, 4].into_iter().flat_map(|cpus| [NATIVE, DEFAULT].map(|it| (it, cpus, vec![flood])));
    let runs = on_two.into_iter().chain(on_others);
    for (configuration, cpus, workloads) in runs.take(if report.quick { 2 } else { usize::MAX }) {
        let samples =
            boot(report, configuration, Method::WallClock { cpus }, &workloads.repeat(rounds))?;
        for Workload { name, .. } in workloads {
            let own = samples.iter().filter(|sample| sample.workload.name == name);
            let mut rates: Vec<_> = own.map(|sample| 1e9 / sample.nanos).collect();
            rates.sort_by(f64::total_cmp);
            let (label, median) =
                (format!("{}, {cpus} CPUs, {name}", configuration.name), rates[rounds / 2]);
            report.figure(&label, median.round(), "a second");
            report.figure(label + ", spread", 100.0 * (rates[rounds - 1] - rates[0]) / median, "%");
        }
    }
    Ok(())
}
