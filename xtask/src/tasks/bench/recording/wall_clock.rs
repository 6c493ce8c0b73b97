//! Throughput on two CPUs by the build machine's clock, which shows the cost of TLB misses too.

use std::collections::BTreeMap;

use anyhow::Result;

use super::catalogue::{AUDITD, COPY, DEFAULT, FLOOD, NATIVE, NGINX, REDIS, STRICT, Workload};
use super::run::Host;
use crate::bench::{Report, plot};

/// The configurations take turns, so that a change in the build machine's load touches them all.
const TURNS: usize = 3;
const ROUNDS_IN_A_TURN: usize = 2;

pub fn run(report: &mut Report) -> Result<()> {
    let on_two = [NATIVE, DEFAULT, STRICT, COPY, AUDITD];
    let mut boots = Vec::new();
    for turn in 0..TURNS {
        // auditd is slow to measure, and too far behind for the load to matter.
        boots.extend(on_two.into_iter().filter(|&it| it != AUDITD || turn == 0));
    }
    boots.truncate(if report.quick { 2 } else { boots.len() });

    let mut rates = BTreeMap::<_, Vec<f64>>::new();
    for configuration in boots {
        let host = Host::new(report.machine(configuration.name)?, configuration)?;
        let rounds = [FLOOD, NGINX, REDIS].map(|workload| [workload; ROUNDS_IN_A_TURN]);
        for sample in host.measure(rounds.as_flattened())? {
            let key = (sample.workload.name, configuration.name);
            rates.entry(key).or_default().push(1e9 / sample.nanos);
        }
    }
    for ((workload, configuration), rates) in &mut rates {
        rates.sort_by(f64::total_cmp);
        let label = format!("{configuration}, {workload}");
        let spread = 100.0 * (rates[rates.len() - 1] - rates[0]) / median(rates);
        report.figure(&label, median(rates).round(), "a second");
        report.figure(label + ", spread", spread.round(), "%");
    }

    let names = on_two.map(|configuration| configuration.name);
    let groups = [NGINX, REDIS].map(|Workload { name: workload, .. }| {
        let medians = names.iter().filter_map(|&name| rates.get(&(workload, name)));
        (workload, medians.map(|rates| median(rates).round()).collect())
    });
    report
        .plot("throughput", plot::bars("Requests a second on two CPUs (emulated)", &names, &groups))
}

fn median(sorted: &[f64]) -> f64 {
    f64::midpoint(sorted[(sorted.len() - 1) / 2], sorted[sorted.len() / 2])
}
