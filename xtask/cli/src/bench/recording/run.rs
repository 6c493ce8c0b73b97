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
    /// The standard error of `instructions`, as a share of them. It is zero for one round.
    pub error: f64,
    pub stored: Option<Stored>,
}

impl Sample {
    /// The mean of several rounds of one workload.
    pub fn mean(rounds: &[Self]) -> Self {
        let count = rounds.len() as f64;
        let sum = |of: &dyn Fn(&Self) -> f64| rounds.iter().map(of).sum::<f64>();
        let instructions = sum(&|it| it.instructions) / count;
        let squares = sum(&|it| (it.instructions / instructions - 1.0).powi(2));
        Self {
            workload: rounds[0].workload,
            units: sum(&|it| it.units),
            nanos: sum(&|it| it.nanos) / count,
            instructions,
            error: (squares / (count - 1.0).max(1.0) / count).sqrt(),
            stored: rounds.iter().filter_map(|it| it.stored.clone()).reduce(Stored::and),
        }
    }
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
        if !matches!(self.machine.mode, Mode::Protected | Mode::External) {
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
            Ok(Sample {
                workload,
                units: numbers[0],
                nanos,
                instructions,
                error: 0.0,
                stored: None,
            })
        };
        workloads.iter().map(sample).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_give_a_mean_and_its_standard_error() {
        let round = |instructions| Sample {
            workload: GETPID,
            units: 10.0,
            nanos: 1.0,
            instructions,
            error: 0.0,
            stored: None,
        };
        let mean = Sample::mean(&[98.0, 102.0].map(round));
        assert_eq!((mean.units, mean.instructions), (20.0, 100.0));
        assert!((mean.error - 0.02).abs() < 1e-9);
        assert_eq!(Sample::mean(&[round(5.0)]).error, 0.0);
    }
}
