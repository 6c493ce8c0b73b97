//! The break-in that `cargo xtask qemu --demo` plays, and that tests investigate.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use crate::{Board, Machine};

const SCRIPT: &str = include_str!("../guest/demo.sh");
const PACKAGES: [&str; 4] = ["curl", "nginx-light", "openssh-client", "openssh-server"];

/// The intruder's copy of the secret.
pub const STOLEN: &str = "/tmp/.cache/stolen.tar";

/// One whole boot. What the intruder types and sees goes to `transcript`.
pub fn play(machine: &Machine, transcript: &mut impl Write) -> Result<()> {
    let mut machine = machine.clone();
    machine.packages.extend(PACKAGES.map(String::from));
    let guest = machine.boot()?;
    // With no monitor there is no pool to wipe, and stopping the collector is all that is left.
    let script = if machine.board == Board::Vm {
        SCRIPT.replace("run=stop,wipe", "run=stop")
    } else {
        SCRIPT.into()
    };
    let status = guest.spawn(script).relay(transcript, &mut io::stderr());
    ensure!(status == Some(0), "the break-in failed. The console has:\n{}", guest.console());
    guest.power_off()
}
