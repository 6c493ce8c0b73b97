//! The collector's part in user space. It loads the probes, starts the recording, parses files for
//! the module, and carries the daemon's network bytes or sends seals to an external recorder.
//!
//! The invariant: with a monitor, recording goes on whatever becomes of the agent, and no plain
//! record passes through it.

mod accounts;
mod bpf;
mod btf;
mod console;
mod containers;
mod link;
mod parsing;
mod probes;
mod processes;
mod relay;
mod setup;
mod sites;
mod start;

use std::fs::{self, File};
use std::io::{self, PipeWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::path::Path;
use std::process::ExitCode;
use std::thread;

use anyhow::{Context, Result, bail};
use hk_record::collector::setup::Field;
use hk_record::collector::{DEVICE, IS_STARTED};
use hk_settings::Settings;
use hk_uplink::Enrolment;

use crate::console::complain;

const USAGE: &str = "\
Usage: hk-agent start
       hk-agent enrol RECORDER[:PORT] TOKEN
       hk-agent leave
       hk-agent check VMLINUX

`start` starts recording, and returns once it has begun. The agent stays in the background, where it
relays the administrator's connections. If recording has begun already, it only relays. If it
cannot begin, the exit status is 2 and the agent still relays, so that `hkctl status` can say so.

`enrol` makes a host with no monitor known to an external recorder, to which `start` then sends its
records. `leave` tells that recorder that the host is shutting down.

`check` says whether the kernel in an ELF file with BTF has every hook and member that recording
needs. If not, it names what is missing, and the exit status is 1.";

const PROBES: &str = "/usr/lib/hitchhiker/probes.o";
/// Read only where there is no monitor to give the locked settings.
const UNPROTECTED_SETTINGS: &str = "/etc/hitchhiker/settings.toml";

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    link::use_built_in_resolver();
    let outcome = match arguments.as_slice() {
        [command, recorder, token] if command == "enrol" => {
            enrol(&recorder.to_string_lossy(), &token.to_string_lossy())
        }
        [command] if command == "leave" => link::leave().map(|()| ExitCode::SUCCESS),
        [command] if command == "start" => start(),
        [command, kernel] if command == "check" => check(kernel.as_ref()),
        [flag] if flag == "--help" || flag == "-h" => {
            writeln!(io::stdout(), "{USAGE}").map(|()| ExitCode::SUCCESS).map_err(Into::into)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    outcome.inspect_err(complain).unwrap_or(ExitCode::from(2))
}

fn enrol(recorder: &str, token: &str) -> Result<ExitCode> {
    let enrolment = hk_uplink::enrol(link::FOLDER.as_ref(), recorder, token)?;
    writeln!(io::stderr(), "This host is enrolled as {}.", enrolment.terms.name)?;
    Ok(ExitCode::SUCCESS)
}

fn check(kernel: &Path) -> Result<ExitCode> {
    let object = fs::read(PROBES).with_context(|| format!("cannot read {PROBES}"))?;
    let types = btf::Types::of_image(kernel)
        .with_context(|| format!("cannot read {}", kernel.display()))?;
    let checked = offsets(&types).and_then(|_| probes::check(&object, &types));
    Ok(checked.inspect_err(complain).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn offsets(types: &btf::Types) -> Result<Vec<u32>> {
    types.offsets(&Vec::from_iter(Field::ALL.iter().map(|field| field.name())))
}

/// Starts the agent in a child process, which does all the work: the module exempts the process
/// that starts it.
fn start() -> Result<ExitCode> {
    let (mut begun, tell) = io::pipe()?;
    // SAFETY: this process has one thread.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()).context("cannot fork"),
        0 => run(tell).map(|()| ExitCode::SUCCESS),
        _ => {
            drop(tell);
            // A child that fails says why itself.
            Ok(if begun.read(&mut [0])? == 1 { ExitCode::SUCCESS } else { ExitCode::from(2) })
        }
    }
}

fn run(mut tell: PipeWriter) -> Result<()> {
    let mut device = File::options()
        .read(true)
        .write(true)
        .open(DEVICE)
        .with_context(|| format!("cannot open {DEVICE}, which hitchhiker.ko makes for root"))?;
    let mut locked = String::new();
    device.read_to_string(&mut locked).context("cannot read the locked settings")?;
    let protected = !locked.is_empty();
    let enrolment = if protected { None } else { Enrolment::load(link::FOLDER.as_ref())? };
    let text = match &enrolment {
        Some(enrolment) => enrolment.terms.settings.clone(),
        None if protected => locked,
        None => unprotected_settings()?,
    };
    let settings = Settings::parse(&text).context("the settings are not valid")?;

    let had_begun = is_started(&device)?;
    if let Some(enrolment) = enrolment {
        let uplink = link::attach(&device, &settings, enrolment)?;
        if had_begun { parse_for(&device) } else { record(&device, &settings) }?;
        detach();
        tell.write_all(&[1])?;
        drop(tell);
        // The module may still know this thread as one to record, from before it was the agent's.
        let sending = thread::Builder::new().spawn(|| link::serve(uplink))?;
        return sending.join().unwrap_or_else(|_| bail!("the link has failed"));
    }
    let is_parsing = !had_begun && record(&device, &settings).inspect_err(complain).is_ok();
    detach();
    if had_begun || is_parsing {
        tell.write_all(&[1])?;
    }
    drop(tell);
    if protected {
        relay::serve(&device, &settings.admin).inspect_err(complain).ok();
    }
    // The module still has files to be parsed.
    if is_parsing {
        loop {
            thread::park();
        }
    }
    Ok(())
}

fn record(device: &File, settings: &Settings) -> Result<()> {
    let object = fs::read(PROBES).with_context(|| format!("cannot read {PROBES}"))?;
    let types = btf::Types::of_running_kernel()?;
    let found = start::check_switches()?;
    let offsets = offsets(&types)?;
    setup::prepare(device, settings, &offsets)?;
    parse_for(device)?;
    let links = probes::attach(&object, &types, &offsets)?;
    start::start(device, &links, found)
}

fn parse_for(device: &File) -> Result<()> {
    let questions = device.try_clone()?;
    let parse = move || {
        parsing::serve(&questions).context("cannot parse for the module").inspect_err(complain)
    };
    thread::Builder::new().spawn(parse)?;
    Ok(())
}

fn unprotected_settings() -> Result<String> {
    match fs::read_to_string(UNPROTECTED_SETTINGS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        read => read.with_context(|| format!("cannot read {UNPROTECTED_SETTINGS}")),
    }
}

fn is_started(device: &File) -> Result<bool> {
    // SAFETY: the request takes no argument.
    match unsafe { libc::ioctl(device.as_raw_fd(), IS_STARTED as _) } {
        ..0 => bail!("hitchhiker.ko is of another release: {}", io::Error::last_os_error()),
        started => Ok(started != 0),
    }
}

/// Puts the agent out of the way of a terminal's signals and of the out-of-memory killer.
fn detach() {
    // SAFETY: it takes no argument, and cannot fail in a process that has just been forked.
    unsafe { libc::setsid() };
    // Recording does not depend on the agent, so a system without /proc may do without this.
    let _ = fs::write("/proc/self/oom_score_adj", "-1000");
}
