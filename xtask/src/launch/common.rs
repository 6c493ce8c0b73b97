//! The parts of QEMU's command line that every board has.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::debian::Kernel;
use crate::invitation::GUEST_ADDRESS;
use crate::qemu::{capture_console, quote};
use crate::{Machine, contents, tools};

/// The default ports of an external recorder, and of a forwarder that hosts dial.
const RECORDER_PORT: u16 = 4243;
const DIAL_PORT: u16 = 4244;

/// Adds the CPUs, and the board with its own devices.
pub fn add_board(qemu: &mut Command, machine: &Machine) {
    let cpus = if machine.icount { 1 } else { machine.cpus };
    qemu.args(["-smp", &cpus.to_string()]);
    // Counted CPUs take turns on one thread. Given a thread each, so many would starve the CPU that
    // the others spin for, and Linux would see it as locked up.
    if machine.icount || cpus > 32 {
        // An idle guest that skipped ahead would time out before a real recorder could answer.
        let sleep = if machine.recorder.is_some() { "on" } else { "off" };
        qemu.args(["-icount", &format!("shift=0,sleep={sleep}")]);
    }
    // This comes after `-smp`, so that a board with a fixed number of CPUs can override that.
    machine.board.model().assemble(qemu, machine);
    if !machine.restarts {
        qemu.arg("-no-reboot");
    }
}

/// The build machine's ends of the guest's disks, of its network and of its port for scripts.
pub fn add_backends(
    qemu: &mut Command,
    machine: &Machine,
    kernel: &Kernel,
    files: &Path,
    interactive: bool,
) -> Result<()> {
    let root = quote(&contents::root_disk(kernel, &machine.packages)?);
    let payload = files.join("payload.cpio");
    fs::write(&payload, contents::payload(machine, interactive)?)?;
    let forward = |port| format!(",hostfwd=tcp:127.0.0.1:{port}-:{}", machine.forwarded_port);
    let forward = match &machine.recorder {
        Some(recorder) => forward_from_guest(RECORDER_PORT, recorder.port)?,
        None => machine.admin_port.map(forward).unwrap_or_default(),
    };
    let dial = machine.dial_port.map(|port| forward_from_guest(DIAL_PORT, port)).transpose()?;
    let forward = forward + &dial.unwrap_or_default();
    qemu.arg("-drive").arg(format!("if=none,id=root,format=raw,snapshot=on,file={root}"));
    qemu.arg("-drive");
    qemu.arg(format!("if=none,id=payload,format=raw,readonly=on,file={}", quote(&payload)));
    qemu.arg("-netdev").arg(format!("user,id=net,restrict=on,ipv6=off{forward}"));
    if !interactive {
        qemu.args(["-chardev", "stdio,id=scripts,signal=off"]);
    }
    Ok(())
}

/// The options of the log's `-drive`, but for its interface.
pub fn log_drive(machine: &Machine, is_card: bool) -> Result<String> {
    machine.provision()?;
    let is_card_sized = machine.log().metadata()?.len().is_power_of_two();
    ensure!(is_card_sized || !is_card, "the size of QEMU's SD card must be a power of two");
    let log = quote(&machine.log());
    let file = match &machine.log_faults {
        None => format!("file.driver=file,file.filename={log}"),
        Some(faults) => {
            format!("file.driver=blkdebug,file.config={},file.image.filename={log}", quote(faults))
        }
    };
    let mut drive = vec!["id=log,format=raw".into(), file];
    drive.extend(machine.log_options.iter().cloned());
    Ok(drive.join(","))
}

/// The option of QEMU's `-netdev` that leads from a port of [`GUEST_ADDRESS`] to one of loopback.
/// QEMU's own forwarding would carry only one connection.
fn forward_from_guest(guest_port: u16, port: u16) -> Result<String> {
    tools::install(tools::TO_LINK)?;
    let socat =
        format!("socat -lf /dev/null -b 65536 FD:0,,nodelay TCP4:127.0.0.1:{port},,nodelay");
    Ok(format!(",guestfwd=tcp:{GUEST_ADDRESS}:{guest_port}-cmd:{socat}"))
}

/// Gives the console to the terminal, or else captures it and adds this port for scripts.
pub fn add_console(qemu: &mut Command, interactive: bool, script_port: &str) {
    if interactive {
        qemu.args(["-serial", "mon:stdio"]);
    } else {
        capture_console(qemu);
        qemu.args(["-device", script_port]);
    }
}
