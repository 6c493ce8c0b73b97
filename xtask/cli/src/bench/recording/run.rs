//! One boot of the benchmark: a configuration, and the workloads that run in it.

use std::fs;

use anyhow::{Context, Result, ensure};
use hk_machine::command::progress;
use hk_machine::{Guest, Machine, Mode};

use super::catalogue::{Class, Configuration, GETPID, Recorder, Workload};
use super::stored::{self, Stored};

const PACKAGES: &str = "7zip apache2-bin apache2-utils auditd libmemcached-tools \
    mariadb-server-core memcached nginx-light openssl redis-server sysbench wget";

#[derive(Clone)]
pub struct Sample {
    pub workload: Workload,
    /// How many were run.
    pub units: f64,
    /// For one unit.
    pub nanos: f64,
    /// For one unit.
    pub instructions: f64,
    pub stored: Option<Stored>,
}

/// A machine that is set up for a configuration.
#[derive(Clone)]
pub struct Host {
    pub machine: Machine,
    pub configuration: Configuration,
}

impl Host {
    pub fn new(mut machine: Machine, configuration: Configuration) -> Result<Self> {
        let settings = machine.state.join("settings.toml");
        fs::write(&settings, configuration.settings)?;
        machine.settings = Some(settings);
        machine.packages = PACKAGES.split_whitespace().map(String::from).collect();
        machine.mode = match configuration.recorder {
            Recorder::Ours(mode) => mode,
            Recorder::Auditd => Mode::Native,
        };
        // The build machine's own disk is not what is measured.
        machine.log_options.push("cache=unsafe".into());
        Ok(Self { machine, configuration })
    }

    /// Boots and runs the workloads. Fails if any record was lost.
    pub fn measure(&self, workloads: &[Workload]) -> Result<Vec<Sample>> {
        let guest = self.machine.boot()?;
        let mut samples = self.run(&guest, workloads)?;
        guest.power_off()?;
        if self.machine.mode != Mode::Protected {
            return Ok(samples);
        }
        // An earlier boot's runs come first.
        let mut runs = stored::read(&self.machine)?;
        for Sample { workload, stored, .. } in samples.iter_mut().rev() {
            let run = runs.pop().with_context(|| format!("the log lacks {}", workload.name))?;
            let (found, made) = (run.getpids, workload.units);
            ensure!(*workload != GETPID || found >= made, "the log has {found} of {made} calls");
            *stored = Some(run);
        }
        Ok(samples)
    }

    pub fn run(&self, guest: &Guest, workloads: &[Workload]) -> Result<Vec<Sample>> {
        progress(format_args!("Running the workloads: {}", self.configuration.name));
        let is_auditd = self.configuration.recorder == Recorder::Auditd;
        // auditd takes over a hundred times as long for a call.
        let units = |workload: &Workload| match workload.class {
            Class::Call if is_auditd => (workload.units / 20).max(20),
            _ => workload.units,
        };
        let runs = workloads.iter().map(|it| format!("run_{} {}\n", it.name, units(it)));
        let runs = String::from_iter(runs);
        let runs = if is_auditd { format!("start_auditd\n{runs}check_auditd") } else { runs };
        let functions = include_str!("workloads.sh");
        guest.run(&format!("cat >/tmp/workloads.sh <<'WORKLOADS'\n{functions}WORKLOADS"))?;
        let output = guest.run(&format!(". /tmp/workloads.sh\n{runs}"))?;

        let mut lines = output.lines().filter(|line| line.starts_with("measured "));
        let sample = |&workload: &Workload| {
            let line = lines.next().with_context(|| format!("{} printed nothing", workload.name));
            let numbers: Vec<f64> =
                line?.split(' ').skip(2).map(str::parse).collect::<Result<_, _>>()?;
            let [nanos, instructions] = [1, 2].map(|index| numbers[index] / numbers[0]);
            ensure!(instructions > 0.0 || !self.machine.icount, "the CPU counts no instructions");
            Ok(Sample { workload, units: numbers[0], nanos, instructions, stored: None })
        };
        workloads.iter().map(sample).collect()
    }
}
