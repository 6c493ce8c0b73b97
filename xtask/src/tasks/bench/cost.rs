//! What a command costs the build machine.

use std::process::Command;

use anyhow::{Result, bail};
use xtask::command::Run;

pub struct Cost {
    /// The CPU time of all cores together.
    pub seconds: f64,
    pub elapsed: f64,
    pub mib: f64,
}

/// The median of three runs.
pub fn median(command: &Command) -> Result<Cost> {
    let mut costs = [once(command, "")?, once(command, "")?, once(command, "")?];
    costs.sort_by(|a, b| a.elapsed.total_cmp(&b.elapsed));
    let [_, median, _] = costs;
    Ok(median)
}

/// One run, after the shell's `setup`, with the output thrown away.
pub fn once(command: &Command, setup: &str) -> Result<Cost> {
    // bash's `time` counts milliseconds, and GNU's only hundredths.
    const TIMED: &str = r#"TIMEFORMAT='%3R %3U %3S'
        { time /usr/bin/time --format=%M "$@" >/dev/null; } 2>&1"#;
    let mut timed = Command::new("bash");
    timed.args(["-c", &format!("{setup}\n{TIMED}"), "bash"]);
    timed.arg(command.get_program()).args(command.get_args()).env("LC_ALL", "C");
    timed.envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let said = timed.read()?;
    let numbers = said.split_whitespace().rev().map_while(|word| word.parse::<f64>().ok());
    let [system, user, elapsed, kib] = numbers.take(4).collect::<Vec<_>>()[..] else {
        bail!("{command:?} was not timed: {said}")
    };
    Ok(Cost { seconds: user + system, elapsed, mib: kib / 1024.0 })
}
