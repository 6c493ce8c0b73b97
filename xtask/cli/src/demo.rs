//! `cargo xtask qemu --demo`

use std::io;

use anyhow::{Result, ensure};
use hk_machine::command::progress;
use hk_machine::{Board, Machine, demo, hkctl};

/// What an investigator asks first, each with `hkctl`'s words for it.
const QUESTIONS: &[(&str, &str)] = &[
    ("Is the log whole?", "verify"),
    ("What did /var/log/auth.log say before it was deleted?", "log --kind app --text alice"),
    ("Who touched the secret?", "log --login-user alice --syscall openat --path /srv/secrets"),
    ("How did the copy come about, and where did it go?", "trace /tmp/.cache/stolen.tar"),
    ("How was it covered up?", "log --login-user alice --syscall unlinkat,finit_module"),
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
