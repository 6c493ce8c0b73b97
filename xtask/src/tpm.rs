//! A software TPM 2.0. What it remembers is a folder of the machine's state.

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;
use std::{env, fs, thread};

use anyhow::{Result, bail};

use crate::command::{Run, tool};
use crate::qemu::quote;
use crate::{Machine, tools};

const TOOLS: &[tools::Package] = &[("swtpm", "swtpm")];

/// The TPM's state. Deleting it replaces the TPM with a new one.
pub fn folder(machine: &Machine) -> PathBuf {
    machine.state.join("tpm")
}

/// Starts the TPM, which ends with QEMU or else with this process.
pub(crate) fn attach(qemu: &mut Command, machine: &Machine) -> Result<()> {
    tools::install(TOOLS)?;
    fs::create_dir_all(folder(machine))?;
    // The state's own path can be too long for a socket.
    let place = tempfile::Builder::new().prefix("hk-tpm-").tempdir_in(env::temp_dir())?;
    let socket = place.path().join("socket");
    let mut swtpm = tool("setpriv");
    // The lock waits for the last boot's TPM to end.
    swtpm.current_dir(folder(machine)).args(["--pdeathsig", "KILL", "flock", "--no-fork", "."]);
    swtpm.args(["swtpm", "socket", "--tpm2", "--terminate", "--tpmstate", "dir=.", "--ctrl"]);
    swtpm.arg(format!("type=unixio,path={}", socket.display()));
    let running = thread::spawn(move || (swtpm.read(), drop(place)).0);
    while !socket.exists() {
        if running.is_finished() {
            bail!("swtpm does not start: {:?}", running.join());
        }
        thread::sleep(Duration::from_millis(10));
    }
    qemu.args(["-chardev", &format!("socket,id=tpm,path={}", quote(&socket))]);
    qemu.args(["-tpmdev", "emulator,id=tpm,chardev=tpm", "-device", "tpm-tis-device,tpmdev=tpm"]);
    Ok(())
}
