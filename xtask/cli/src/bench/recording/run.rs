//! One boot of the benchmark: a configuration, and the workloads that run in it.

use std::fs;

use anyhow::{Context, Result, ensure};
use hk_machine::command::progress;
use hk_machine::{Machine, Mode};

use super::stored::{self, Stored};
use crate::bench::Report;

const PACKAGES: &str = "7zip apache2-bin apache2-utils auditd libmemcached-tools \
    mariadb-server-core memcached nginx-light openssl redis-server sysbench wget";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorder {
    Ours(Mode),
    Auditd,
}

#[derive(Clone, Copy, Debug)]
pub struct Configuration {
    pub name: &'static str,
    pub recorder: Recorder,
    /// As TOML.
    pub settings: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Call,
    Server,
    Client,
    Other,
}

/// A function of `workloads.sh`.
#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub name: &'static str,
    pub class: Class,
    pub units: u64,
}

#[derive(Clone, Copy, Debug)]
pub enum Method {
    Counted,
    WallClock { cpus: u32 },
}

pub struct Sample {
    pub workload: Workload,
    /// For one unit.
    pub nanos: f64,
    /// For one unit.
    pub instructions: f64,
    pub stored: Option<Stored>,
}

/// Fails if any record was lost.
pub fn boot(
    report: &Report,
    configuration: Configuration,
    method: Method,
    workloads: &[Workload],
) -> Result<Vec<Sample>> {
    progress(format_args!("Running {} workloads: {}", workloads.len(), configuration.name));
    let machine = machine(report, configuration, method)?;
    let is_auditd = configuration.recorder == Recorder::Auditd;
    // auditd takes over a hundred times as long for a call.
    let shortened = |workload: &Workload| match workload.class {
        Class::Call if is_auditd => Workload { units: (workload.units / 20).max(20), ..*workload },
        _ => *workload,
    };
    let workloads: Vec<_> = workloads.iter().map(shortened).collect();
    let runs =
        String::from_iter(workloads.iter().map(|it| format!("run_{} {}\n", it.name, it.units)));
    let runs = if is_auditd { format!("start_auditd\n{runs}check_auditd") } else { runs };

    let guest = machine.boot()?;
    guest.run(&format!(
        "cat >/tmp/workloads.sh <<'WORKLOADS'\n{}WORKLOADS",
        include_str!("workloads.sh")
    ))?;
    let output = guest.run(&format!(". /tmp/workloads.sh\n{runs}"))?;
    guest.power_off()?;

    let has_log = machine.mode == Mode::Protected;
    let mut stored = if has_log { stored::read(&machine)? } else { Vec::new() }.into_iter();
    let mut lines = output.lines().filter(|line| line.starts_with("measured "));
    let sample = |workload: Workload| {
        let name = workload.name;
        let line = lines.next().with_context(|| format!("{name} printed nothing"))?;
        let numbers: Vec<f64> =
            line.split(' ').skip(3).map(str::parse).collect::<Result<_, _>>()?;
        let [nanos, instructions] = [0, 1].map(|index| numbers[index] / workload.units as f64);
        let stored = stored.next();
        ensure!(stored.is_some() == has_log, "the log lacks {name}");
        if let Some(Stored { getpids, .. }) = stored.as_ref().filter(|_| name == "getpid") {
            ensure!(
                *getpids >= workload.units,
                "the log has {getpids} of {} calls",
                workload.units
            );
        }
        Ok(Sample { workload, nanos, instructions, stored })
    };
    workloads.into_iter().map(sample).collect()
}

fn machine(report: &Report, configuration: Configuration, method: Method) -> Result<Machine> {
    let mut machine = report.machine(configuration.name)?;
    let settings = machine.state.join("settings.toml");
    fs::write(&settings, configuration.settings)?;
    machine.settings = Some(settings);
    machine.packages = PACKAGES.split_whitespace().map(String::from).collect();
    machine.mode = match configuration.recorder {
        Recorder::Ours(mode) => mode,
        Recorder::Auditd => Mode::Native,
    };
    match method {
        Method::Counted => machine.icount = true,
        Method::WallClock { cpus } => machine.cpus = cpus,
    }
    // The build machine's own disk is not what is measured.
    machine.log_options.push("cache=unsafe".into());
    Ok(machine)
}
