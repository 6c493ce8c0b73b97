//! Whatever root writes into /boot, Linux starts under the monitor or not at all.

use std::path::{Path, PathBuf};

use hk_abi::daemon::weakness::UNLOCKED_LOADER;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Kernel;
use hk_system_tests::machine::{files, qemu, tools};
use hk_system_tests::u_boot::{kit, new_key, sign};
use hk_system_tests::{BootChain, Host, LogDevice, must};

use crate::{HANDOVER, MARK, SIGNABLE, has, recorded_boot};

const FIT: &str = "hitchhiker.fit";
const SCRIPT: &str = "../boot.scr";

fn installed(name: &str) -> (Host, BootChain) {
    let mut host = Host::new(name).settings(SIGNABLE);
    let chain = BootChain::install(&mut host);
    (host, chain)
}

/// Returns the console of a boot that must have powered off without starting anything.
#[track_caller]
fn refusal(host: &Host) -> String {
    let console = host.start().wait_until_stopped();
    assert!(console.contains("hitchhiker: nothing was started"), "{console}");
    assert!(!console.contains(HANDOVER), "{console}");
    console
}

fn mkimage(host: &Host, flags: &[&str], data: &Path) -> PathBuf {
    let out = host.state.join("wrapped");
    let mut mkimage = tool("mkimage");
    must(mkimage.args(flags).args(["-A", "arm64", "-C", "none", "-d"]).args([data, &out]).read());
    out
}

/// Linux with no monitor, in one of `mkimage`'s formats.
fn wrap_linux(host: &Host, format: &[&str]) -> PathBuf {
    // Enough for U-Boot to hand over, and small enough that no size limit is what stops it.
    let head = host.write("head", &must(files::read(&must(Kernel::fetch()).image()))[..1 << 20]);
    let linux = ["-O", "linux", "-T", "kernel", "-a", "40200000", "-e", "40200000"];
    mkimage(host, &[format, &linux].concat(), &head)
}

#[test]
fn the_signed_image_boots_and_the_command_line_stays_text() {
    let (host, chain) = installed("signed");
    let arguments = format!("{} x='; poweroff; ${{bootcmd}}'", qemu::KERNEL_ARGUMENTS);
    chain.write(
        "bootargs.env",
        format!("hk_start=poweroff\r\nbootargs={arguments}\r\nverify=no\r\n"),
    );
    let devices = host.run(&format!("{MARK}; ls /sys/bus/platform/devices"));
    assert!(devices.contains("pcie") && !devices.contains("flash"), "{devices}");

    let boot = recorded_boot(&host);
    assert!(!has(&boot, UNLOCKED_LOADER));
    assert_eq!(boot.text("command_line"), arguments);
    let sum = must(tool("sha256sum").arg(must(Kernel::fetch()).image()).read());
    assert_eq!(boot.text("kernel_sha256"), &sum[..64]);
}

#[test]
fn a_changed_byte_is_refused() {
    let (host, chain) = installed("changed");
    let mut fit = must(files::read(&host.state.join(FIT)));
    let middle = fit.len() / 2;
    fit[middle] ^= 1;
    chain.write(FIT, fit);
    chain.write("bootargs.env", "verify=no\nbootargs=quiet\n");
    let console = refusal(&host);
    assert!(console.contains("Bad hash value"), "{console}");
}

#[test]
fn another_signer_is_refused_under_either_name() {
    let (host, chain) = installed("other-signer");
    let fit = must(sign(&host, &must(new_key(host.state.join("other.key")))));
    chain.copy(&fit, FIT);
    chain.copy(&fit, "next.fit");
    let console = refusal(&host);
    assert_eq!(console.matches("Failed to verify required signature").count(), 2, "{console}");
}

#[test]
fn unsigned_images_of_each_kind_are_refused() {
    let (host, chain) = installed("unsigned");
    let is_refused = |image: &Path, cause: &str| {
        chain.copy(image, FIT);
        let console = refusal(&host);
        assert!(console.contains(cause), "{console}");
    };
    is_refused(&wrap_linux(&host, &["-f", "auto"]), "Failed to verify required signature");
    is_refused(&wrap_linux(&host, &[]), "Wrong Image Type");
    let plain = host.state.join("plain");
    must(host.write_image(&plain));
    is_refused(&plain, "Wrong Image Type");
}

#[test]
fn a_script_that_the_stock_loader_runs_is_ignored() {
    let (mut host, chain) = installed("script");
    let script = host.write("script", "echo root has the loader\npoweroff\n");
    chain.copy(&mkimage(&host, &["-T", "script"], &script), SCRIPT);
    chain.remove(FIT);
    assert!(!refusal(&host).contains("root has the loader"));

    // The stock loader looks only at the first NVMe disk.
    (host.firmware, host.log_device) = (tools::U_BOOT.into(), None);
    assert!(host.start().wait_until_stopped().contains("root has the loader"));
}

#[test]
fn a_signed_image_must_name_its_policy_its_controller_and_its_host() {
    let mut host = Host::new("undecided");
    let key = host.write("boot.key", "");
    for line in SIGNABLE.lines() {
        host.set_settings(&SIGNABLE.replace(line, ""));
        let (error, name) = (sign(&host, &key).unwrap_err().to_string(), line.split(' ').next());
        assert!(error.contains(&format!("must name `{}`", name.unwrap())), "{error}");
        assert_eq!(error.matches("must name").count(), 1, "{error}");
    }
}

#[test]
fn a_key_that_the_loader_could_not_check_is_refused() {
    let host = Host::new("short-key").settings(SIGNABLE);
    let key = host.state.join("short.key");
    must(tool("openssl").args(["genrsa", "-out"]).arg(&key).arg("2048").read());
    for key in [key, host.write("text.key", "not a key")] {
        let error = sign(&host, &key).unwrap_err();
        assert!(error.to_string().contains("3072-bit RSA"), "{error}");
    }
}

#[test]
#[ignore = "slow"]
fn a_stock_loader_works_too_and_status_says_what_is_lost() {
    let (host, chain) = installed("unlocked");
    let mut host = host.reachable();
    // The stock loader looks only at the first NVMe disk.
    (host.firmware, host.log_device) = (tools::U_BOOT.into(), Some(LogDevice::Ahci));
    let image = host.state.join("image");
    must(host.write_image(&image));
    chain.copy(&image, "hitchhiker.img");
    // As on a board whose firmware brings no device tree.
    let script = must(std::fs::read_to_string(kit("unlocked.cmd")));
    let script =
        host.write("script", format!("setenv fdt_addr\nsetenv fdt_addr_r 0x42000000\n{script}"));
    chain.copy(&mkimage(&host, &["-T", "script"], &script), SCRIPT);

    let live = host.boot();
    live.sh(MARK);
    let status = crate::remote(&host, &live, &["status"]).run().stdout;
    assert!(status.contains("the boot loader is not locked"), "{status}");
    live.power_off();
    assert!(has(&recorded_boot(&host), UNLOCKED_LOADER));
}
