//! The break-in that `cargo xtask qemu --demo` plays, and that tests investigate.

use std::io::{self, Write};
use std::thread;

use anyhow::{Result, ensure};

use crate::{Board, Machine, Part, contents, tools};

const SCRIPT: &str = include_str!("../guest/demo.sh");
const PACKAGES: [&str; 4] = ["curl", "nginx-light", "openssh-client", "openssh-server"];

/// The intruder's copy of the secret.
pub const STOLEN: &str = "/tmp/.cache/stolen.tar";

/// One whole boot. What the intruder types and sees goes to `transcript`.
pub fn play(machine: &Machine, transcript: &mut impl Write) -> Result<()> {
    let mut machine = machine.clone();
    machine.packages.extend(PACKAGES.map(String::from));
    prepare(&machine)?;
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

/// A boot would make all this too, but in turn, with the CPUs idle during each download and with
/// only one at work on each standard library.
fn prepare(machine: &Machine) -> Result<()> {
    let mut parts = vec![Part::Agent, Part::Probes, Part::Recorder];
    if !matches!(machine.board, Board::Vm | Board::Rme) {
        parts.extend([Part::Daemon, machine.monitor]);
    }
    thread::scope(|scope| {
        let hkctl = scope.spawn(|| Part::Hkctl.get());
        let root_disk = scope.spawn(|| {
            tools::install(tools::TO_BOOT)?;
            contents::root_disk(&machine.kernel.fetch()?, &machine.packages)
        });
        parts.into_iter().try_for_each(|part| part.get().map(drop))?;
        [hkctl, root_disk].into_iter().try_for_each(|job| job.join().unwrap().map(drop))
    })
}
