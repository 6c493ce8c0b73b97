//! Each kernel that Debian ships, and how the package chooses among those that are installed.

mod package;

use hk_system_tests::machine::debian::Flavour;
use hk_system_tests::{Host, Live, Mode, must};

/// A host with two CPUs and this kernel.
fn host(kernel: Flavour) -> Host {
    Host::new(&kernel.to_string()).cpus(2).with(|machine| {
        (machine.kernel, machine.cpu_model) = (kernel, kernel.cpu_model().into());
    })
}

/// Boots, and checks that the kernel is what its name says.
fn boot(host: &Host) -> Live {
    let live = host.boot();
    assert_eq!(live.sh("uname -r").trim(), must(host.kernel.fetch()).release);
    let page_bytes = if host.kernel == Flavour::Pages16k { "16 kB" } else { " 4 kB" };
    assert!(live.sh("grep -m1 KernelPageSize /proc/self/smaps").contains(page_bytes));
    assert_eq!(live.sh("uname -v").contains("PREEMPT_RT"), host.kernel == Flavour::RealTime);
    live
}

fn runs_under_the_monitor(kernel: Flavour) {
    let host = host(kernel).with(|machine| machine.mode = Mode::MonitorOnly);
    let live = boot(&host);
    assert_eq!(live.sh("nproc"), "2\n");
    live.power_off();
    assert_eq!(host.count(&["--event", "boot"]), 1);
}

#[test]
fn the_newest_kernel() {
    runs_under_the_monitor(Flavour::Backports);
}

#[test]
#[ignore = "slow"]
fn debian_13s_kernel() {
    runs_under_the_monitor(Flavour::Trixie);
}

#[test]
#[ignore = "slow"]
fn pages_of_16_kib() {
    runs_under_the_monitor(Flavour::Pages16k);
}

#[test]
#[ignore = "slow"]
fn the_real_time_kernel() {
    runs_under_the_monitor(Flavour::RealTime);
}
