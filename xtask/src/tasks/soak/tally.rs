//! Whether the archive holds all that a soak's rounds did, once.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::Value;
use xtask::command::Run;

use super::{CALLS, Office, PROGRAMS};

pub fn check(office: &Office<'_>, rounds: u64) -> Result<()> {
    office.hkctl("verify --disk log.img")?.read()?;
    let verdict = office.hkctl("verify --archive logs")?.read()?;
    ensure!(!verdict.contains("pruned"), "the archive lacks what the host pruned:\n{verdict}");

    let log = |flags: &str| office.hkctl(&format!("log --archive logs {flags}"))?.read();
    for (what, flags, expected) in [
        ("getpid calls", "--comm spread-getpid --syscall getpid", rounds * CALLS),
        ("programs started", "--syscall execve --path true", rounds * PROGRAMS),
        ("connections", "--kind net --event connect --address 127.0.0.1:9", rounds),
        ("gaps and violations", "--kind gap,violation", 0),
        ("daemon restarts", "--event daemon_restarted", 0),
        ("changes to the kernel", "--event kernel_changed", 0),
    ] {
        let found = log(flags)?.lines().count() as u64;
        println!("{what}: {found}");
        ensure!(found == expected, "the archive has {found} {what}, and should have {expected}");
    }

    let archived = log("--format json --kind app --path /var/log/rounds")?;
    let forwarded = fs::read_to_string(office.machine.state.join("rounds.jsonl"))?;
    for (place, lines) in [("archived", archived), ("forwarded", forwarded)] {
        let number = |line| {
            serde_json::from_str::<Value>(line).ok()?["message"].as_str()?.trim().parse().ok()
        };
        // The forwarder also sends alarms, such as that of a disk that was full for a moment.
        let lines = lines.lines().filter(|line| line.contains("\"kind\":\"app\""));
        let is_whole = lines.map(number).eq((0..rounds).map(Some));
        ensure!(is_whole, "the rounds' lines were not {place} once each, in order");
        println!("lines {place}: {rounds}");
    }
    Ok(())
}
