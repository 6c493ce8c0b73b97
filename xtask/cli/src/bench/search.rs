//! How fast `hkctl log` reads a log that a guest recorded, and how `ausearch` compares.
//!
//! These are wall-clock times of the build machine itself. `hkctl` uses one core.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};
use hk_machine::command::Run;
use hk_machine::{Machine, Part, debian};

use super::Report;

/// About 10,000 records.
const ROUND: &str = "repeat-call getpid 4000; repeat-call read 4000; repeat-call open 400; \
                     repeat-call stat 800; ls -l /etc >/dev/null";

/// Opened once a boot.
const NEEDLE: &str = "/etc/shadow";

pub fn run(report: &mut Report) -> Result<()> {
    let machine = Machine { cpus: 1, log_size: "1G".into(), ..report.machine("host")? };
    let search = Search { hkctl: Part::ReleaseHkctl.get()?, machine };
    let sizes = if report.quick { [1, 2, 20] } else { [18, 100, 1000] };

    search.record(sizes[0])?;
    search.against_ausearch(report)?;
    for (name, rounds) in [("small", sizes[1] - sizes[0]), ("large", sizes[2] - sizes[1])] {
        search.record(rounds)?;
        let records = search.count()?;
        report.figure(format!("{name} log"), records, "records");
        for (task, flags) in [
            ("search by path", ["--path", NEEDLE]),
            ("all as JSON", ["--format", "json"]),
            ("all as text", ["--format", "text"]),
        ] {
            let cost = measure(&search.log(&flags), &search.machine.state)?;
            report.figure(format!("{name} log, {task}"), records / cost.seconds, "records/s");
            report.figure(format!("{name} log, {task}, peak memory"), cost.mib, "MiB");
        }
    }
    Ok(())
}

struct Search {
    hkctl: PathBuf,
    machine: Machine,
}

impl Search {
    /// Adds a boot to the log.
    fn record(&self, rounds: u32) -> Result<()> {
        let guest = self.machine.start()?;
        guest.wait_until_ready()?;
        guest.run(&format!("for _ in $(seq {rounds}); do {ROUND}; done; : <{NEEDLE}"))?;
        guest.power_off()
    }

    fn log(&self, flags: &[&str]) -> Command {
        let mut log = Command::new(&self.hkctl);
        log.arg("log").arg("--disk").arg(self.machine.log()).arg("--admin");
        log.arg(self.machine.admin()).args(flags);
        log
    }

    fn count(&self) -> Result<f64> {
        let mut log = self.log(&["--format", "json"]).stdout(Stdio::piped()).spawn()?;
        let lines = log.stdout.take().map_or(0, |out| BufReader::new(out).split(b'\n').count());
        ensure!(log.wait()?.success(), "hkctl log failed");
        Ok(lines as f64)
    }

    fn against_ausearch(&self, report: &mut Report) -> Result<()> {
        let folder = &self.machine.state;
        let audit_log = folder.join("audit.log");
        let written =
            self.log(&["--format", "audit"]).stdout(File::create(&audit_log)?).status()?;
        ensure!(written.success(), "hkctl log failed");

        let mut ausearch = debian::host_tool(debian::AUDIT_TOOLS, "sbin/ausearch")?;
        ausearch.arg("-if").arg(&audit_log).args(["--raw", "-sc", "56", "-f", NEEDLE]);
        let mut ours = self.log(&["--syscall", "openat", "--path", NEEDLE]);
        let found =
            [ausearch.read()?.matches("type=SYSCALL").count(), ours.read()?.lines().count()];
        ensure!(found[0] == found[1] && found[0] > 0, "the two searches found {found:?} calls");

        let (theirs, ours) = (measure(&ausearch, folder)?, measure(&ours, folder)?);
        report.figure("log for ausearch", self.count()?, "records");
        report.figure("ausearch", 1000.0 * theirs.seconds, "ms");
        report.figure("hkctl log, the same search", 1000.0 * ours.seconds, "ms");
        report.figure("ausearch's time over hkctl's", theirs.seconds / ours.seconds, "times");
        Ok(())
    }
}

struct Cost {
    seconds: f64,
    mib: f64,
}

/// The median of three runs, with the output thrown away.
fn measure(command: &Command, folder: &Path) -> Result<Cost> {
    let peak = folder.join("peak");
    let mut timed = Command::new("/usr/bin/time");
    timed.args(["--format=%M", "--output"]).arg(&peak).arg(command.get_program());
    timed.args(command.get_args()).stdout(Stdio::null());
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let mut costs = Vec::new();
    for _ in 0..3 {
        let start = Instant::now();
        ensure!(timed.status()?.success(), "{command:?} failed");
        let seconds = start.elapsed().as_secs_f64();
        costs.push(Cost {
            seconds,
            mib: fs::read_to_string(&peak)?.trim().parse::<f64>()? / 1024.0,
        });
    }
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(costs.swap_remove(1))
}
