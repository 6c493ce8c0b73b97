//! Starts the recording, and names what in the kernel stands in its way.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result, bail};
use hk_record::Hook;
use hk_record::collector::setup::{Start, found_flags};
use zerocopy::FromZeros;

use crate::setup::fill;

const FTRACE_ENABLED: &str = "/proc/sys/kernel/ftrace_enabled";

/// Switches the function tracer on if it is off, and returns [`found_flags`].
pub fn check_switches() -> Result<u32> {
    let mut found = if has_audit() { 0 } else { found_flags::AUDIT_OFF };
    // Without /proc, the module still refuses to start while the tracer is off.
    if fs::read_to_string(FTRACE_ENABLED).is_ok_and(|value| value.trim() == "0") {
        fs::write(FTRACE_ENABLED, "1").context("cannot switch kernel.ftrace_enabled on")?;
        found |= found_flags::FTRACE_OFF;
    }
    Ok(found)
}

/// Whether the kernel's audit is on. With `audit=0` there is no socket to which programs could
/// report logins.
fn has_audit() -> bool {
    // SAFETY: the call takes no address.
    match unsafe { libc::socket(libc::AF_NETLINK, libc::SOCK_RAW, libc::NETLINK_AUDIT) } {
        ..0 => io::Error::last_os_error().raw_os_error() != Some(libc::EPROTONOSUPPORT),
        // SAFETY: the descriptor is new, and nothing else uses it.
        socket => unsafe { libc::close(socket) == 0 },
    }
}

pub fn start(device: &File, links: &[OwnedFd], found: u32) -> Result<()> {
    let mut start = Start { found, ..Start::new_zeroed() };
    start.link_count =
        fill(&mut start.links, &Vec::from_iter(links.iter().map(AsRawFd::as_raw_fd)))?;
    // SAFETY: the request reads a `Start`, which outlives the call.
    match unsafe {
        libc::ioctl(device.as_raw_fd(), hk_record::collector::START as _, &raw const start)
    } {
        ..0 => Err(io::Error::last_os_error()).context("the module refused to start: see dmesg"),
        0 => Ok(()),
        silent if silent == 1 << Hook::Lsm as u8 => {
            bail!("the BPF security module is off: add bpf to the kernel's lsm= list")
        }
        silent => {
            let hooks = Hook::ALL.iter().filter(|&&hook| silent & 1 << hook as u8 != 0);
            let names = Vec::from_iter(hooks.map(|hook| hook.name()));
            bail!("the kernel does not run these kinds of hook: {}", names.join(", "))
        }
    }
}
