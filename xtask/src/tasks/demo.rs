//! `cargo xtask qemu --demo`

use std::io;

use anyhow::{Result, ensure};
use xtask::command::progress;
use xtask::{Board, Machine, demo, hkctl};

/// What an investigator asks first, each with `hkctl`'s words for it.
const QUESTIONS: &[(&str, &str)] = &[
    ("Is the log whole?", "verify"),
    ("What was grave?", "detect --summary --level high"),
    ("How did the copy come about, and where did it go?", "trace /tmp/.cache/stolen.tar"),
    ("Which files did that login change?", "changes --login-user alice"),
    ("What did the deleted auth.log say?", "log --path /var/log/auth.log --format raw"),
];

pub fn run(machine: &Machine) -> Result<()> {
    let (how, place) = match machine.board {
        Board::Vm => ("with no EL2, and an external recorder", "at the recorder"),
        _ => ("under the monitor", "on its log disk"),
    };
    progress(format_args!("Booting a Debian guest {how}"));
    demo::play(machine, &mut io::stdout())?;
    println!("\n# The guest is off. This is what survived {place}.");
    for (question, words) in QUESTIONS {
        println!("\n# {question}\n$ hkctl {words}");
        let mut command = hkctl()?;
        command.args(words.split(' ')).arg("--disk").arg(machine.log());
        let status = command.arg("--admin").arg(machine.admin()).status()?;
        ensure!(status.success(), "hkctl failed ({status})");
    }
    let (log, admin) = (machine.log(), machine.admin());
    println!("\n# Ask more with: --disk {log:?} --admin {admin:?}");
    Ok(())
}
