//! How `hkctl` does on an archive of many varied records, and how DuckDB does on their export.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, bail, ensure};
use xtask::command::{Run, progress, tool};
use xtask::simulated::{self, Boot};
use xtask::{Part, tools};

use super::Report;
use super::cost::{median, once};

/// Prints how many rows a condition selects, and two medians of three runs in seconds: in a new
/// connection with default settings, and in one that has the files' footers cached. Both leave out
/// the start of Python and of DuckDB.
const DUCKDB: &str = r#"
import duckdb, sys, time
query = f"SELECT COLUMNS(*)::VARCHAR FROM read_parquet('{sys.argv[1]}/*/*/*.parquet') WHERE {sys.argv[2]}"
def connect(settings):
    return duckdb.connect().execute(f"SET enable_progress_bar = false; {settings}")
def run(connection):
    start = time.perf_counter()
    rows = len(connection.sql(query).fetchall())
    return time.perf_counter() - start, rows
first, rows = sorted(run(connect("")) for _ in range(3))[1]
warm = connect("SET parquet_metadata_cache = true")
cached, _ = sorted(run(warm) for _ in range(3))[1]
print(rows, first, cached)
"#;

pub fn run(report: &mut Report) -> Result<()> {
    let sizes = if report.quick { [100_000, 500_000] } else { [10_000_000, 100_000_000] };
    for (name, records) in ["small", "large"].into_iter().zip(sizes) {
        let archive = Archive::new(report.folder(name)?, name, records, report)?;
        archive.index(report)?;
        if name == "small" {
            archive.convert_on_one_core(report)?;
        }
        archive.convert(report)?;
        archive.search(report)?;
        fs::remove_dir_all(archive.table())?;
        archive.investigate(report)?;
        fs::remove_dir_all(archive.folder)?;
    }
    Ok(())
}

struct Archive {
    hkctl: PathBuf,
    folder: PathBuf,
    name: &'static str,
    boot: Boot,
    records: f64,
}

fn bytes_in(folder: &Path) -> Result<f64> {
    let said = tool("du").args(["--summarize", "--bytes"]).arg(folder).read()?;
    Ok(said.split_whitespace().next().unwrap_or_default().parse()?)
}

impl Archive {
    fn new(folder: PathBuf, name: &'static str, records: u64, report: &mut Report) -> Result<Self> {
        progress(format_args!("Simulating {records} records"));
        let (disk, boot) =
            (folder.join("log.img"), Boot { records, has_intruder: true, ..Boot::default() });
        simulated::provision_host(&disk, &folder.join("admin"), "web", records)?;
        let records = boot.record(&disk)? as f64;
        let this = Self { hkctl: Part::ReleaseHkctl.get()?, folder, name, boot, records };
        this.hkctl("fetch", &["--no-index", "--disk"]).arg(&disk).read()?;
        fs::remove_file(disk)?;
        report.figure(name, records, "records");
        let bytes = bytes_in(&this.folder.join("logs"))?;
        report.figure(format!("{name}, stored"), bytes / records, "bytes a record");
        Ok(this)
    }

    fn hkctl(&self, verb: &str, flags: &[&str]) -> Command {
        let mut command = Command::new(&self.hkctl);
        command.arg(verb).arg("--archive").arg(self.folder.join("logs"));
        command.arg("--admin").arg(self.folder.join("admin")).args(flags);
        command
    }

    fn table(&self) -> PathBuf {
        self.folder.join("table")
    }

    fn rate(&self, report: &mut Report, task: &str, command: &Command) -> Result<()> {
        let (cost, task) = (once(command, "")?, format!("{}, {task}", self.name));
        report.figure(&task, self.records / cost.seconds, "records/s for each core");
        report.figure(format!("{task}, cores at work"), cost.seconds / cost.elapsed, "cores");
        report.figure(format!("{task}, peak memory"), cost.mib, "MiB");
        Ok(())
    }

    fn index(&self, report: &mut Report) -> Result<()> {
        let bytes = bytes_in(&self.folder.join("logs"))?;
        self.rate(report, "index", &self.hkctl("index", &[]))?;
        let share = bytes_in(&self.folder.join("logs/web/index"))? / bytes;
        report.figure(format!("{}, index, size", self.name), 100.0 * share, "% of the log");
        Ok(())
    }

    fn conversions(&self) -> [(&'static str, Command); 4] {
        let mut export = self.hkctl("export", &["--parquet"]);
        export.arg(self.table());
        [
            ("scan", self.hkctl("log", &["--no-index", "--path", simulated::INTRUDER_PATH])),
            ("scan that decodes all", self.hkctl("log", &["--address", "203.0.113.0/24"])),
            ("JSON", self.hkctl("log", &["--format", "json"])),
            ("Parquet", export),
        ]
    }

    fn convert(&self, report: &mut Report) -> Result<()> {
        self.conversions().iter().try_for_each(|(task, command)| self.rate(report, task, command))
    }

    /// This leaves out what it costs to move records between cores.
    fn convert_on_one_core(&self, report: &mut Report) -> Result<()> {
        for (task, command) in self.conversions() {
            let mut pinned = tool("taskset");
            pinned.args(["--cpu-list", "0"]).arg(command.get_program()).args(command.get_args());
            let rate = self.records / median(&pinned)?.elapsed;
            report.figure(format!("{}, {task}, on one core", self.name), rate, "records/s");
        }
        Ok(())
    }

    fn investigate(&self, report: &mut Report) -> Result<()> {
        for (task, command) in [
            ("count", self.hkctl("count", &["exe,syscall"])),
            ("detect", self.hkctl("detect", &["--summary"])),
            ("tree", self.hkctl("tree", &["--exe", simulated::INTRUDER_PROGRAM])),
            ("trace", self.hkctl("trace", &[simulated::INTRUDER_ADDRESS])),
            ("report", self.hkctl("report", &[])),
        ] {
            self.rate(report, task, &command)?;
        }
        Ok(())
    }

    fn search(&self, report: &mut Report) -> Result<()> {
        let hash: String =
            simulated::INTRUDER_HASH.iter().map(|byte| format!("{byte:02x}")).collect();
        for (thing, flag, value, condition) in [
            ("path", "--path", simulated::INTRUDER_PATH, "path = @"),
            ("hash", "--sha256", &hash, "sha256 = @"),
            ("address", "--address", simulated::INTRUDER_ADDRESS, "remote_ip = @"),
            (
                "program",
                "--exe",
                simulated::INTRUDER_PROGRAM,
                "exe = @ OR path = @ AND syscall = 'execve'",
            ),
        ] {
            let mut ours = self.hkctl("log", &["--format", "json", flag, value]);
            let mut duckdb = tools::python_with("duckdb==2.0.1")?;
            duckdb.args(["-c", DUCKDB]).arg(self.table());
            let said = duckdb.arg(condition.replace('@', &format!("'{value}'"))).read()?;
            let [rows, first, cached] = said.split_whitespace().collect::<Vec<_>>()[..] else {
                bail!("DuckDB said {said:?}");
            };
            let found = [ours.read()?.lines().count(), rows.parse()?];
            ensure!(
                found[0] == found[1] && found[0] > 0,
                "the searches for a {thing} found {found:?}"
            );
            let (ours, task) = (median(&ours)?.elapsed, format!("{}, a rare {thing}", self.name));
            report.figure(&task, 1000.0 * ours, "ms");
            for (rival, theirs) in [("DuckDB", first), ("DuckDB with footers cached", cached)] {
                let theirs: f64 = theirs.parse()?;
                report.figure(format!("{task}, {rival}"), 1000.0 * theirs, "ms");
                report.figure(format!("{task}, {rival}, over hkctl"), theirs / ours, "times");
            }
        }
        let (length, mut slowest) = (self.boot.seconds() as i64 - 10, 0.0_f64);
        for fifth in 0..5 {
            let start = self.boot.start + length.max(0) * fifth / 5;
            let [since, until] = [start, start + 9].map(|second| format!("@{second}"));
            let command = self.hkctl("log", &["--since", &since, "--until", &until]);
            slowest = slowest.max(median(&command)?.elapsed);
        }
        report.figure(
            format!("{}, ten seconds, the slowest of five", self.name),
            1000.0 * slowest,
            "ms",
        );
        Ok(())
    }
}
