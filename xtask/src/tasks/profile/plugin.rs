//! Counts a guest's instructions from outside. Its own counter will not do, because the monitor
//! stops that while the daemon runs.

use std::fs;

use anyhow::{Context, Result};
use xtask::command::{Run, tool};
use xtask::qemu::quote;
use xtask::{Machine, root};

/// The plugin's output, in the machine's folder.
const COUNTS: &str = "counts";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    Total,
    Blocks,
}

/// One run of the guest's `measure`.
pub struct Span {
    pub instructions: u64,
    /// QEMU's own CPU time.
    pub emulator_nanos: u64,
    /// The address of each block of code, and the instructions that ran in it.
    pub blocks: Vec<(u64, u64)>,
}

/// Has the machine count its time in instructions, and the plugin count those.
pub fn attach(machine: &mut Machine, detail: Detail) -> Result<()> {
    let plugin = machine.state.join("count-blocks.so");
    let mut cc = tool("cc");
    cc.args(["-O2", "-Wall", "-Werror", "-shared", "-fPIC", "-o"]).arg(&plugin);
    cc.arg(root().join("xtask/src/tasks/profile/count-blocks.c")).run()?;
    let (plugin, out) = (quote(&plugin), quote(&machine.state.join(COUNTS)));
    let blocks = if detail == Detail::Blocks { "on" } else { "off" };
    machine
        .qemu_arguments
        .extend(["-plugin".into(), format!("{plugin},out={out},blocks={blocks}")]);
    machine.icount = true;
    Ok(())
}

/// Keeps an idle guest from skipping ahead in time, which would time out its clients outside.
pub fn idle_in_real_time(machine: &mut Machine) {
    machine.qemu_arguments.extend(["-icount", "sleep=on"].map(String::from));
}

/// The spans of the machine's latest boot, so far.
pub fn spans(machine: &Machine) -> Result<Vec<Span>> {
    let pair = |line: &str| {
        let (first, second) = line.split_once(' ').context("the plugin's line is short")?;
        anyhow::Ok((first.parse()?, second.parse()?))
    };
    let span = |text: &str| {
        let mut pairs = text.lines().map(pair);
        let (instructions, emulator_nanos) = pairs.next().context("a span is empty")??;
        Ok(Span { instructions, emulator_nanos, blocks: pairs.collect::<Result<_>>()? })
    };
    fs::read_to_string(machine.state.join(COUNTS))?.split_terminator("\n\n").map(span).collect()
}
