//! What runs in a soak: the guest, its external recorder if it has one, and the forwarder.

use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use hk_evidence::{Archive, Source};
use serde_json::Value;
use xtask::command::{Run, tool};
use xtask::recorder::{Installation, Invitation, Recorder};
use xtask::{Board, Guest, Machine, Part, contents};

use super::heap;

pub const DISK_MIB: u64 = 16;
/// Selects the lines that the load writes.
pub const LINES: &str = "--kind app --path /var/log/soak";
/// Short epochs, so that a run sees as many changes of keys as a host does in days.
const SETTINGS: &str = "[store]\nepoch_time = \"20s\"\n";
/// The forwarder may pause for two minutes before it tries a host again.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Site {
    pub machine: Machine,
    pub guest: Guest,
    pub recorder: Option<Recorder>,
    /// As `--host` takes it. It stays the same from boot to boot.
    address: String,
    forwarder: Option<Forwarder>,
}

/// `hkctl forward`, until this is dropped.
struct Forwarder(Child);

impl Drop for Forwarder {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Site {
    /// Empties the folder, and starts everything there.
    pub fn new(folder: &Path, board: Board) -> Result<Self> {
        xtask::files::empty_folder(folder.into())?;
        fs::write(folder.join("settings.toml"), SETTINGS)?;
        let mut machine = Machine {
            board,
            cpus: 1,
            log_size: format!("{DISK_MIB}M"),
            admin_port: Some(0),
            settings: Some(folder.join("settings.toml")),
            ..Machine::new(folder)
        };
        let recorder = (board == Board::Vm).then(|| add_recorder(&mut machine)).transpose()?;
        let guest = machine.boot()?;
        let port =
            recorder.as_ref().map_or_else(|| guest.admin_port(), |it| Ok(it.admin.port()))?;
        machine.admin_port = Some(port);
        let address = format!("{}=127.0.0.1:{port}", machine.name);
        let mut site = Self { machine, guest, recorder, address, forwarder: None };
        let mut forward = site.forward("--prune=40")?;
        heap::profile(&mut forward, folder)?;
        site.forwarder = Some(Forwarder(forward.spawn()?));
        Ok(site)
    }

    pub fn hkctl(&self, words: &str) -> Result<Command> {
        // The forwarder would otherwise outlive a soak that is killed.
        let mut command = tool("setpriv");
        command.args(["--pdeathsig", "KILL"]).arg(Part::Hkctl.get()?);
        command.current_dir(&self.machine.state).args(words.split(' ')).args(["--admin", "admin"]);
        Ok(command)
    }

    fn forward(&self, flag: &str) -> Result<Command> {
        let host = &self.address;
        self.hkctl(&format!(
            "forward --host {host} --archive logs --json sent.jsonl {LINES} {flag}"
        ))
    }

    /// A power cut makes a host unhealthy, so the exit status is left aside.
    pub fn status(&self) -> Result<Value> {
        let words = format!("status --host {} --format json --brief", self.address);
        let output = self.hkctl(&words)?.output()?;
        serde_json::from_slice(&output.stdout)
            .with_context(|| format!("no status: {}", String::from_utf8_lossy(&output.stderr)))
    }

    pub fn archived_bytes(&self) -> Result<u64> {
        Ok(Archive::open(&self.machine.state.join("logs"))?.contents()?.end)
    }

    pub fn forwarder_id(&self) -> Result<u32> {
        Ok(self.forwarder.as_ref().context("the forwarder is stopped")?.0.id())
    }

    /// What the forwarder has sent on, as JSON Lines.
    pub fn forwarded(&self) -> String {
        // The forwarder makes the file a moment after it starts.
        fs::read_to_string(self.machine.state.join("sent.jsonl")).unwrap_or_default()
    }

    /// Waits until the forwarder has sent on so many lines of this series.
    pub fn wait_for_lines(&self, series: &str, count: u64) -> Result<()> {
        let start = Instant::now();
        while (numbers(&self.forwarded(), series).len() as u64) < count {
            ensure!(start.elapsed() < PATIENCE, "{count} lines of {series} were never forwarded");
            thread::sleep(Duration::from_millis(500));
        }
        Ok(())
    }

    /// Ends all of it in good order.
    pub fn shut_down(&mut self) -> Result<()> {
        self.forwarder = None;
        self.forward("--once")?.run()?;
        self.guest.power_off()?;
        self.recorder = None;
        Ok(())
    }
}

/// The numbers of the lines `SERIES NUMBER`, among records in JSON.
pub fn numbers(records: &str, series: &str) -> Vec<u64> {
    let number = |line| {
        let record: Value = serde_json::from_str(line).ok()?;
        let (name, number) = record["message"].as_str()?.trim().split_once(' ')?;
        number.parse().ok().filter(|_| name == series)
    };
    records.lines().filter_map(number).collect()
}

/// Starts a recorder that outlasts the guest. The guest's key and spool must outlast a cut too, so
/// it gets a root disk of its own, with a journal.
fn add_recorder(machine: &mut Machine) -> Result<Recorder> {
    let root = machine.state.join("root.img");
    let shared = contents::root_disk(&machine.kernel.fetch()?, &machine.packages)?;
    tool("cp").arg("--sparse=always").arg(shared).arg(&root).read()?;
    tool("tune2fs").args(["-O", "has_journal"]).arg(&root).read()?;
    for option in [format!("file={}", root.display()), "snapshot=off".into()] {
        machine.qemu_arguments.extend(["-set".into(), format!("drive.root.{option}")]);
    }

    let installation = Installation::new(&machine.state);
    let token = installation.add(machine, &[])?;
    let recorder = installation.start([0, 0])?;
    machine.recorder = Some(Invitation { port: recorder.hosts.port(), token });
    Ok(recorder)
}
