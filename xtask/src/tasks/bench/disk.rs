//! The replayed drivers beside Linux's own: sequential 64 KiB writes, one at a time, by the wall
//! clock. Both get the same controller and the same kind of image.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use hk_abi::daemon::{Call, Operation, RAM, RAM_BYTES, TRANSFER_BYTES};
use hk_abi::{BLOCK_BYTES, Status};
use xtask::command::{Run, tool};
use xtask::{LogDevice, Machine, Mode, Part, hkctl, qemu, root};

use super::Report;
use crate::record::{Subject, subject};

const DISK_BYTES: u64 = 256 << 20;

#[derive(Clone, Copy)]
struct Work {
    writes: u32,
    rounds: usize,
}

pub fn run(report: &mut Report) -> Result<()> {
    // QEMU's SD card moves one byte at a time.
    for (device, writes) in
        [(LogDevice::Nvme, 4096), (LogDevice::Ahci, 4096), (LogDevice::Sdhci, 128)]
    {
        let work = match report.quick {
            true => Work { writes: 8, rounds: 1 },
            false => Work { writes, rounds: 7 },
        };
        let name = device.name();
        let linux = work.rate(by_linux(machine(report, device)?, device, work)?)?;
        let replay = work.rate(by_replay(machine(report, device)?, device, work)?)?;
        report.figure(format!("{name}: Linux's driver"), linux, "MiB/s");
        report.figure(format!("{name}: replayed"), replay, "MiB/s");
        report.figure(format!("{name}: replayed, of Linux's"), 100.0 * replay / linux, "%");
    }
    Ok(())
}

impl Work {
    /// The rate of the median round.
    fn rate(self, mut seconds: Vec<f64>) -> Result<f64> {
        ensure!(seconds.len() == self.rounds, "only {} rounds ended", seconds.len());
        seconds.sort_by(f64::total_cmp);
        let mebibytes = f64::from(self.writes) * TRANSFER_BYTES as f64 / f64::from(1 << 20);
        Ok(mebibytes / seconds[self.rounds / 2])
    }
}

/// A machine with an empty disk on this controller.
fn machine(report: &Report, device: LogDevice) -> Result<Machine> {
    let mut machine = Machine { cpus: 1, log_device: None, ..report.machine(device.name())? };
    File::create(machine.log())?.set_len(DISK_BYTES)?;
    let drive =
        format!("if=none,id=log,format=raw,cache=unsafe,file={}", qemu::quote(&machine.log()));
    let devices = subject(device).devices.iter().flat_map(|&device| ["-device", device]);
    machine.qemu_arguments =
        ["-drive", &drive].into_iter().chain(devices).map(String::from).collect();
    Ok(machine)
}

/// Linux at its best: with no monitor and no SMMU, and writing straight from the program's buffer.
fn by_linux(machine: Machine, device: LogDevice, work: Work) -> Result<Vec<f64>> {
    let (Subject { modules, node, .. }, Work { writes, rounds }) = (subject(device), work);
    let guest = Machine { mode: Mode::Native, smmu: false, ..machine }.boot()?;
    let output = guest.run(&format!(
        "modprobe -a {}
        until head -c 1 {node} >/dev/null 2>&1; do sleep 0.2; done
        for _ in $(seq {rounds}); do
            dd if=/dev/zero of={node} bs={TRANSFER_BYTES} count={writes} oflag=direct 2>&1 |
                sed -n 's/.* copied, \\([^ ]*\\) s,.*/\\1/p'
        done",
        modules.join(" ")
    ))?;
    output.lines().map(|line| Ok(line.parse()?)).collect()
}

/// The production monitor, with a daemon that only writes.
fn by_replay(machine: Machine, device: LogDevice, work: Work) -> Result<Vec<f64>> {
    let image = machine.state.join("image");
    let mut make = hkctl()?;
    make.args(["image", "--unsigned", "--driver", device.name(), "--out"]).arg(&image);
    make.arg("--monitor").arg(Part::Monitor.get()?);
    make.arg("--daemon").arg(build_writer(&machine.state, work)?).run()?;

    let guest = Machine { mode: Mode::MonitorOnly, image: Some(image), ..machine }.start()?;
    let line = guest.wait_for_console("the daemon stopped")?;
    let (_, times) = line.rsplit_once(':').context("the writer gave no times")?;
    times.split_whitespace().map(|micros| Ok(micros.parse::<f64>()? / 1e6)).collect()
}

fn build_writer(folder: &Path, work: Work) -> Result<PathBuf> {
    let (program, image) = (folder.join("writer.elf"), folder.join("writer.bin"));
    let mut gcc = tool("aarch64-linux-gnu-gcc");
    gcc.args(["-O2", "-Wall", "-Wextra", "-Werror", "-ffreestanding", "-nostdlib", "-static"]);
    for (name, value) in [
        ("SUBMIT", Call::Submit as i64),
        ("POLL", Call::Poll as i64),
        ("REFUSE", Call::Refuse as i64),
        ("WRITE", Operation::Write as i64),
        ("BUSY", Status::Busy as i64),
        ("STACK", (RAM + RAM_BYTES) as i64),
        ("BLOCKS", (TRANSFER_BYTES / BLOCK_BYTES) as i64),
        ("WRITES", work.writes.into()),
        ("ROUNDS", work.rounds as i64),
    ] {
        gcc.arg(format!("-D{name}={value}"));
    }
    gcc.arg(root().join("xtask/src/tasks/bench/disk-writer.c")).arg("-o").arg(&program).run()?;
    tool("aarch64-linux-gnu-objcopy")
        .args(["-O", "binary", "-j", ".text"])
        .arg(program)
        .arg(&image)
        .run()?;
    Ok(image)
}
