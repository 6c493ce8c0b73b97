//! Powers a machine on.

mod common;
mod pci;
mod soc;

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::command::progress;
use crate::recorder::Recorder;
use crate::{Board, Guest, Machine, Mode, tools};

impl Machine {
    /// Powers on, and returns at once. [`Guest::wait_until_ready`] waits for Linux.
    pub fn start(&self) -> Result<Guest> {
        let (machine, recorder) = self.with_recorder()?;
        let (qemu, files) = machine.prepare(false)?;
        Ok(Guest::start(self, qemu, files)?.with_recorder(recorder))
    }

    /// Powers on, and returns when recording has begun and the guest takes scripts.
    pub fn boot(&self) -> Result<Guest> {
        let guest = self.start()?;
        guest.wait_until_ready()?;
        Ok(guest)
    }

    /// Gives the terminal to a root shell in the guest, until that ends.
    pub fn interact(&self) -> Result<()> {
        let (machine, _recorder) = self.with_recorder()?;
        let (mut qemu, _files) = machine.prepare(true)?;
        progress("Booting. `exit` powers off; Ctrl-A X cuts the power.");
        let status = qemu.status().context("cannot start QEMU")?;
        ensure!(status.success(), "QEMU failed ({status})");
        Ok(())
    }

    /// The machine as it is to boot, and the recorder that was started for it if it needs one.
    fn with_recorder(&self) -> Result<(Self, Option<Recorder>)> {
        let mut machine = self.clone();
        if self.board == Board::Vm {
            ensure!(self.mode != Mode::MonitorOnly, "this board has no EL2 for a monitor");
            machine.mode = if self.mode == Mode::Protected { Mode::External } else { self.mode };
        }
        if machine.mode != Mode::External || self.recorder.is_some() {
            return Ok((machine, None));
        }
        let (recorder, invitation) = Recorder::for_machine(self)?;
        Ok((Self { recorder: Some(invitation), ..machine }, Some(recorder)))
    }

    fn prepare(&self, interactive: bool) -> Result<(Command, tempfile::TempDir)> {
        tools::install(tools::TO_BOOT)?;
        let state = self.state.display();
        fs::create_dir_all(&self.state).with_context(|| format!("cannot make {state}"))?;
        let files = tempfile::Builder::new().prefix("boot-").tempdir_in(&self.state)?;
        let qemu = match self.board.soc() {
            Some(soc) => soc.command(self, files.path(), interactive),
            None => pci::command(self, files.path(), interactive),
        };
        Ok((qemu?, files))
    }
}
