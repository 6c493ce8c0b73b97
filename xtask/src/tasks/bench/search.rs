//! How fast `hkctl` reads a log that a guest recorded, and how `ausearch` compares.
//!
//! These are CPU times of the build machine itself, so other work on it matters little.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use xtask::command::{Run, tool};
use xtask::{Machine, Part, debian, root};

use super::Report;
use super::cost::{median, once};

/// About 100,000 records, of which a fifth name a path.
const ROUND: &str = "repeat-call getpid 30000; repeat-call read 40000; repeat-call open 9000; \
                     repeat-call stat 11000; ls -l /etc >/dev/null";

/// The path that the searches look for, which the load opens once a boot.
const NEEDLE: &str = "/etc/shadow";

/// ausearch's time grows with the square of the events in a second, so it may need hours for a log
/// as recorded. It is stopped after this much CPU time.
const AUSEARCH_SECONDS: u32 = 30;
/// ausearch's best case, as a script for sed: each event's serial number becomes its time.
const ONE_EVENT_A_SECOND: &str = r"s/audit\([0-9.]+:([0-9]+)\)/audit(\1.000:\1)/";

pub fn run(report: &mut Report) -> Result<()> {
    let machine = Machine { cpus: 1, log_size: "1G".into(), ..report.machine("host")? };
    let search = Search { hkctl: Part::ReleaseHkctl.get()?, machine };
    let [small, more] = if report.quick { [1, 1] } else { [10, 90] };

    for (name, rounds) in [("small", small), ("large", more)] {
        search.record(rounds)?;
        let records = search.count()?;
        report.figure(format!("{name} log"), records, "records");
        if name == "small" {
            search.against_ausearch(report)?;
        }
        // The folder has the 150 built-in rules, so each runs twice.
        let mut detect = search.command("detect", &["--summary", "--builtin", "--rules"]);
        detect.arg(root().join("hkctl/detect/rules"));
        for (task, command) in [
            ("search by path", search.log(&["--path", NEEDLE])),
            ("all as JSON", search.log(&["--format", "json"])),
            ("all as text", search.log(&["--format", "text"])),
            ("300 rules", detect),
            ("trace", search.command("trace", &[NEEDLE])),
            ("report", search.command("report", &[])),
        ] {
            let cost = median(&command)?;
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
        self.command("log", flags)
    }

    fn command(&self, verb: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.hkctl);
        command.arg(verb).arg("--disk").arg(self.machine.log()).arg("--admin");
        command.arg(self.machine.admin()).args(flags);
        command
    }

    fn count(&self) -> Result<f64> {
        let mut log = self.log(&["--format", "json"]).stdout(Stdio::piped()).spawn()?;
        let lines = log.stdout.take().map_or(0, |out| BufReader::new(out).split(b'\n').count());
        ensure!(log.wait()?.success(), "hkctl log failed");
        Ok(lines as f64)
    }

    fn against_ausearch(&self, report: &mut Report) -> Result<()> {
        let audit_log = self.machine.state.join("audit.log");
        let written =
            self.log(&["--format", "audit"]).stdout(File::create(&audit_log)?).status()?;
        ensure!(written.success(), "hkctl log failed");

        let mut ausearch = debian::host_tool(debian::AUDIT_TOOLS, "sbin/ausearch")?;
        ausearch.arg("-if").arg(&audit_log).args(["--raw", "-sc", "56", "-f", NEEDLE]);
        let patience = if report.quick { 1 } else { AUSEARCH_SECONDS };
        let as_recorded = limited_seconds(&ausearch, patience)?;
        tool("sed").args(["-i", "-E", ONE_EVENT_A_SECOND]).arg(&audit_log).run()?;

        let mut ours = self.log(&["--syscall", "openat", "--path", NEEDLE]);
        let found =
            [ausearch.read()?.matches("type=SYSCALL").count(), ours.read()?.lines().count()];
        ensure!(found[0] == found[1] && found[0] > 0, "the two searches found {found:?} calls");

        let (theirs, ours) = (median(&ausearch)?, median(&ours)?);
        report.figure("hkctl log", 1000.0 * ours.seconds, "ms");
        for (name, seconds) in [
            ("ausearch, as recorded, at least", as_recorded),
            ("ausearch, an event a second", theirs.seconds),
        ] {
            report.figure(name, 1000.0 * seconds, "ms");
            report.figure(format!("{name}, over hkctl"), seconds / ours.seconds, "times");
        }
        Ok(())
    }
}

/// The CPU time of one run, which is killed at the limit.
fn limited_seconds(command: &Command, limit: u32) -> Result<f64> {
    Ok(once(command, &format!("ulimit -t {limit}; trap 'exit 0' EXIT"))?.seconds)
}
