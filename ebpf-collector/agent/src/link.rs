//! Joins the module to an external recorder, on a host that has no monitor.

use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::{Context, Result};
use hk_abi::locked::{DeadlineOwner, Locked};
use hk_abi::seal::{SealHeader, stored_bytes};
use hk_record::Parser;
use hk_record::collector::link::{Attach, Exchange, FromModule, ToModule};
use hk_settings::Settings;
use hk_uplink::{Collector, Enrolment, Uplink};
use zerocopy::{FromBytes, IntoBytes};

pub const FOLDER: &str = "/var/lib/hitchhiker-link";
/// `hk-agent leave` makes this file, and the running agent takes it away.
const LEAVING: &str = "/run/hitchhiker-leaving";
const LEAVING_CHECK: Duration = Duration::from_millis(500);

static IS_TERMINATED: AtomicBool = AtomicBool::new(false);

/// Makes the C library use its built-in resolver: a static program cannot load the name services
/// that `nsswitch.conf` may list.
pub fn use_built_in_resolver() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> libc::c_int;
    }
    // SAFETY: both texts end in a zero, and no other thread runs yet.
    unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
}

/// Has the running agent tell the recorder that a shutdown is about to take the network down.
pub fn leave() -> Result<()> {
    fs::write(LEAVING, "").with_context(|| format!("cannot write {LEAVING}"))?;
    let start = Instant::now();
    while Path::new(LEAVING).exists() && start.elapsed() < 4 * LEAVING_CHECK {
        thread::sleep(LEAVING_CHECK / 10);
    }
    thread::sleep(LEAVING_CHECK / 10);
    Ok(())
}

pub struct Module {
    device: File,
    parser: Parser,
    leaving_checked: Instant,
}

/// Makes the module keep its seals for this process.
pub fn attach(device: &File, settings: &Settings, enrolment: Enrolment) -> Result<Uplink<Module>> {
    let locked = settings.locked();
    let locked = Locked {
        // A third of the deadline is left for the agent to wake and send.
        deadline_nanos: locked.deadline_nanos / 3 * 2,
        deadline_owner: DeadlineOwner::Kernel as u8,
        // The module's worker wakes the agent after a share of this time.
        durability_nanos: 0,
        ..locked
    };
    let attach = Attach { locked, wait_millis: enrolment.terms.wait_nanos / 1_000_000 };
    // SAFETY: the request reads an `Attach`, which outlives the call.
    if unsafe {
        libc::ioctl(device.as_raw_fd(), hk_record::collector::ATTACH as _, &raw const attach)
    } < 0
    {
        return Err(io::Error::last_os_error())
            .context("the module has another agent, or records without one");
    }
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .context("cannot read the boot's id")?;
    let mut boot = [0; 16];
    hex::decode_to_slice(text.trim().replace('-', ""), &mut boot)
        .ok()
        .context("the boot has no id")?;
    let module = Module {
        device: device.try_clone()?,
        parser: Parser::default(),
        leaving_checked: Instant::now(),
    };
    Uplink::new(module, FOLDER.into(), enrolment, boot)
}

/// Sends until the host shuts down.
pub fn serve(uplink: Uplink<Module>) -> Result<()> {
    extern "C" fn terminate(_: libc::c_int) {
        IS_TERMINATED.store(true, Relaxed);
    }
    // SAFETY: the handler only sets a flag, and the parameter outlives its call.
    unsafe {
        libc::signal(libc::SIGTERM, terminate as *const () as libc::sighandler_t);
        // The deadline must hold however busy ordinary programs keep the CPUs.
        let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
        libc::sched_setscheduler(0, policy, &libc::sched_param { sched_priority: 1 });
    }
    uplink.run()
}

impl AsFd for Module {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

impl Module {
    /// Dates each seal's opening by its first record, from which the recorder tells whether it is late.
    fn date(&mut self, mut run: &mut [u8]) {
        while let Ok((mut header, rest)) = SealHeader::read_from_prefix(run) {
            let first = self.parser.parse(&mut &rest[..header.len as usize]);
            header.opened = first.ok().flatten().map_or(0, |record| record.mono);
            _ = header.write_to_prefix(run);
            run = &mut run[stored_bytes(header.len as usize)..];
        }
    }
}

impl Collector for Module {
    fn exchange(&mut self, to_module: ToModule, buffer: &mut [u8]) -> io::Result<FromModule> {
        let (start, capacity) = (buffer.as_mut_ptr() as u64, buffer.len() as u64);
        let mut exchange =
            Exchange { to_module, buffer: start, capacity, from_module: FromModule::default() };
        // SAFETY: the request reads and writes the `Exchange`, and writes within the buffer.
        if unsafe {
            libc::ioctl(
                self.device.as_raw_fd(),
                hk_record::collector::EXCHANGE as _,
                &raw mut exchange,
            )
        } < 0
        {
            return Err(io::Error::last_os_error());
        }
        self.date(&mut buffer[..exchange.from_module.len as usize]);
        exchange.from_module.is_stopping |= u64::from(IS_TERMINATED.load(Relaxed));
        Ok(exchange.from_module)
    }

    fn direct(&mut self, directive: &[u8]) {
        crate::relay::direct(&self.device, directive);
    }

    fn is_leaving(&mut self) -> bool {
        self.leaving_checked.elapsed() >= LEAVING_CHECK && {
            self.leaving_checked = Instant::now();
            fs::remove_file(LEAVING).is_ok()
        }
    }
}
