//! One boot of the benchmark: a configuration, and the workloads that run in it.

use std::fs;

use anyhow::{Context, Result, ensure};
use xtask::command::progress;
use xtask::{Guest, Machine, Mode};

use super::catalogue::{BPFTRACE, Class, Configuration, GETPID, Recorder, UNTUNED, Workload};
use super::outside;
use super::stored::{self, Stored};
use crate::profile::plugin::{self, Detail};

const PACKAGES: &str = "7zip apache2-bin apache2-utils auditd cron libmemcached-tools \
    mariadb-server-core memcached nginx-light openssh-server openssl redis-server rsyslog sysbench wget";
/// These take long to unpack, so only a guest that needs one of them has them.
const LARGE_PACKAGES: &str = "bpftrace gcc libc6-dev octave postgresql runc sqlite3";
const FUNCTIONS: &str = include_str!("workloads.sh");

#[derive(Clone)]
pub struct Sample {
    pub workload: Workload,
    /// How many were run.
    pub units: f64,
    /// For one unit.
    pub nanos: f64,
    /// For one unit. This and the next are zero unless the machine counts.
    pub instructions: f64,
    /// QEMU's own CPU time for one unit, in the fastest round.
    pub emulator_nanos: f64,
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
            emulator_nanos: rounds.iter().map(|it| it.emulator_nanos).fold(f64::MAX, f64::min),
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
    /// It counts instructions if the machine does, and can run any of [`super::catalogue::WORKLOADS`].
    pub fn new(machine: Machine, configuration: Configuration) -> Result<Self> {
        let detail = machine.icount.then_some(Detail::Total);
        Self::for_workloads(machine, configuration, &[], detail)
    }

    pub fn for_workloads(
        mut machine: Machine,
        configuration: Configuration,
        workloads: &[Workload],
        detail: Option<Detail>,
    ) -> Result<Self> {
        let settings = machine.state.join("settings.toml");
        fs::write(&settings, configuration.settings)?;
        machine.settings = Some(settings);
        machine.board = configuration.board;
        machine.packages = PACKAGES.split_whitespace().map(String::from).collect();
        if configuration == BPFTRACE || workloads.iter().any(|it| UNTUNED.contains(it)) {
            machine.packages.extend(LARGE_PACKAGES.split_whitespace().map(String::from));
        }
        machine.mode = match configuration.recorder {
            Recorder::Ours(mode) => mode,
            Recorder::Other => Mode::Native,
        };
        // The build machine's own disk is not what is measured.
        machine.log_options.push("cache=unsafe".into());
        // Under the monitor Linux has no SMMU to program for each transfer, which would pass for a gain.
        machine.kernel_arguments.push("iommu.passthrough=1".into());
        if let Some(detail) = detail {
            plugin::attach(&mut machine, detail)?;
        }
        if workloads.iter().any(|it| it.is_loaded_from_outside) {
            outside::prepare(&mut machine);
        }
        Ok(Self { machine, configuration })
    }

    /// Boots and runs the workloads. Fails if any record was lost.
    pub fn measure(&self, workloads: &[Workload]) -> Result<Vec<Sample>> {
        let guest = self.machine.boot()?;
        let samples = self.run(&guest, workloads)?;
        self.finish(&guest, samples)
    }

    /// Powers off, and adds to each sample what it left in the log.
    pub fn finish(&self, guest: &Guest, mut samples: Vec<Sample>) -> Result<Vec<Sample>> {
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

    /// A server that comes several times in a row is started once.
    pub fn run(&self, guest: &Guest, workloads: &[Workload]) -> Result<Vec<Sample>> {
        progress(format_args!("Running the workloads: {}", self.configuration.name));
        guest.run(&format!("cat >/tmp/workloads.sh <<'WORKLOADS'\n{FUNCTIONS}WORKLOADS"))?;
        let rounds = workloads.chunk_by(PartialEq::eq).map(|rounds| (rounds[0], rounds.len()));
        let output: String = if workloads.iter().any(|it| it.is_loaded_from_outside) {
            rounds
                .map(|(server, count)| outside::load(guest, server, count))
                .collect::<Result<_>>()?
        } else {
            guest.run(&self.script(rounds))?
        };

        let mut lines = output.lines().filter(|line| line.starts_with("measured "));
        let sample = |&workload: &Workload| {
            let line = lines.next().with_context(|| format!("{} printed nothing", workload.name));
            let numbers: Vec<f64> =
                line?.split(' ').skip(2).map(str::parse).collect::<Result<_, _>>()?;
            let (units, nanos) = (numbers[0], numbers[1] / numbers[0]);
            let (instructions, emulator_nanos, error) = (0.0, 0.0, 0.0);
            Ok(Sample { workload, units, nanos, instructions, emulator_nanos, error, stored: None })
        };
        let mut samples: Vec<_> = workloads.iter().map(sample).collect::<Result<_>>()?;
        if self.machine.icount {
            let spans = plugin::spans(&self.machine)?;
            ensure!(spans.len() == samples.len(), "the plugin saw {} workloads", spans.len());
            for (sample, span) in samples.iter_mut().zip(spans) {
                sample.instructions = span.instructions as f64 / sample.units;
                sample.emulator_nanos = span.emulator_nanos as f64 / sample.units;
            }
        }
        Ok(samples)
    }

    fn script(&self, rounds: impl Iterator<Item = (Workload, usize)>) -> String {
        let Configuration { name: recorder, recorder: kind, .. } = self.configuration;
        let runs = rounds.map(|(Workload { name, class, units, .. }, count)| match class {
            Class::Server => format!("load_server {name} {units} {count}\n"),
            // The other recorders take up to a hundred times as long for a call.
            Class::Call if kind == Recorder::Other => {
                format!("run_{name} {}\n", (units / 60).max(20)).repeat(count)
            }
            _ => format!("run_{name} {units}\n").repeat(count),
        });
        let runs = String::from_iter(runs);
        match kind {
            Recorder::Other => {
                format!(". /tmp/workloads.sh; prepare; start_{recorder}\n{runs}check_{recorder}")
            }
            Recorder::Ours(_) => format!(". /tmp/workloads.sh; prepare\n{runs}"),
        }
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
            emulator_nanos: 1.0,
            error: 0.0,
            stored: None,
        };
        let mean = Sample::mean(&[98.0, 102.0].map(round));
        assert_eq!((mean.units, mean.instructions), (20.0, 100.0));
        assert!((mean.error - 0.02).abs() < 1e-9);
        assert_eq!(Sample::mean(&[round(5.0)]).error, 0.0);
    }
}
