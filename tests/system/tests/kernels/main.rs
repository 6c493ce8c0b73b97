//! Each kernel that Debian ships, and how the package chooses among those that are installed.

mod package;

use hk_system_tests::machine::debian::Flavour;
use hk_system_tests::{Host, Live, must};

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

fn records(kernel: Flavour) {
    let host = host(kernel);
    let live = boot(&host);
    let hashes = live.sh(include_str!("work.sh"));
    let (program_hash, module_hash) = hashes.trim().split_once('\n').unwrap();
    assert_eq!(live.sh("dmesg | grep -E 'BUG:|WARNING:|Call trace' || true"), "");
    live.power_off();

    let the_one = |flags: &[&str]| {
        let mut found = host.records(flags);
        assert_eq!(found.len(), 1, "{flags:?}: {found:#?}");
        found.remove(0)
    };
    let run = the_one(&["--syscall", "execve", "--path", "/tmp/work/program"]);
    assert_eq!(run.text("sha256"), program_hash);
    assert_eq!(run["argv"][1], "an argument");
    assert_eq!(
        the_one(&["--syscall", "unlinkat", "--path", "/tmp/work/new"])["exe"],
        "/usr/bin/rm"
    );
    let rename = the_one(&["--syscall", "renameat2", "--exe", "/usr/bin/mv"]);
    assert_eq!([rename.text("path"), rename.text("path2")], ["/tmp/work/old", "/tmp/work/new"]);
    assert_eq!(the_one(&["--syscall", "symlinkat", "--exe", "/usr/bin/ln"])["target"], "new");
    assert_eq!(the_one(&["--kind", "net", "--event", "connect"])["remote"], "127.0.0.1:4000");
    the_one(&["--kind", "app", "--text", "a line for the log"]);
    assert_eq!(the_one(&["--syscall", "finit_module"]).text("sha256"), module_hash);
    assert_eq!(host.count(&["--kind", "gap"]), 0);
}

#[test]
fn the_newest_kernel() {
    records(Flavour::Backports);
}

#[test]
#[ignore = "slow"]
fn debian_13s_kernel() {
    records(Flavour::Trixie);
}

#[test]
#[ignore = "slow"]
fn pages_of_16_kib() {
    records(Flavour::Pages16k);
}

#[test]
#[ignore = "slow"]
fn the_real_time_kernel() {
    records(Flavour::RealTime);
}
