//! Whatever root writes into /boot, Linux starts under the monitor or not at all.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::Result;
use hk_abi::daemon::weakness::UNLOCKED_LOADER;
use hk_system_tests::machine::command::{Run, tool};
use hk_system_tests::machine::debian::Kernel;
use hk_system_tests::machine::{contents, files, qemu};
use hk_system_tests::{Host, LogDevice, must};

use crate::firmware::{locked_u_boot, new_key, sign, u_boot_file};
use crate::{MARK, disk, has, recorded_boot};

const SETTINGS: &str = "[store]\nwhen_full = \"block\"";
const FIT: &str = "boot/hitchhiker/hitchhiker.fit";
/// What a loader prints before it gives up control.
const HANDOVER: &str = "Starting kernel";

/// What the administrator made.
struct Signed {
    u_boot: PathBuf,
    fit: PathBuf,
}

static SIGNED: LazyLock<Signed> = LazyLock::new(|| {
    let host = Host::new("administrator").settings(SETTINGS);
    let key = must(new_key(host.state.join("boot.key")));
    let fit = must(sign(&host, &key));
    Signed { u_boot: must(locked_u_boot(&host, &key, &fit)), fit }
});

/// A host with Debian's own U-Boot, and a /boot as installed and then changed by root.
fn stock_host(name: &str, change: impl FnOnce(&mut Host, &Path) -> Result<()>) -> Result<Host> {
    let mut host = Host::new(name).settings(SETTINGS);
    let tree = host.state.join("tree");
    let folder = tree.join("boot/hitchhiker");
    let kernel = Kernel::fetch()?;
    files::copy(&SIGNED.fit, &tree.join(FIT))?;
    fs::copy(kernel.image(), folder.join("vmlinuz"))?;
    fs::write(folder.join("initrd.img"), contents::initramfs(&host, &kernel)?)?;
    fs::write(folder.join("bootargs.env"), format!("bootargs={}\n", qemu::KERNEL_ARGUMENTS))?;
    change(&mut host, &tree)?;

    let image = host.state.join("system.img");
    disk::partition(&image, 256)?;
    let mut format = tool("mke2fs");
    format.args(["-q", "-t", "ext4", "-E", &format!("offset={}", disk::PARTITION_OFFSET), "-d"]);
    format.arg(&tree).arg(&image).arg("256M").read()?;
    fs::remove_dir_all(tree)?;
    disk::boot_from(&mut host, &image);
    Ok(host)
}

fn lock(mut host: Host) -> Host {
    host.firmware = SIGNED.u_boot.clone();
    host
}

/// Returns the console of a boot that must have powered off without starting anything.
#[track_caller]
fn refusal(host: Host) -> String {
    let live = lock(host).start();
    let console = live.wait_until_stopped();
    assert!(console.contains("hitchhiker: nothing was started"), "{console}");
    assert!(!console.contains(HANDOVER), "{console}");
    console
}

fn write_script(tree: &Path, source: &Path) -> Result<()> {
    let mut mkimage = tool("mkimage");
    mkimage.args(["-A", "arm64", "-T", "script", "-C", "none", "-d"]).arg(source);
    mkimage.arg(tree.join("boot/boot.scr")).read().map(drop)
}

/// Linux with no monitor, in one of `mkimage`'s formats.
fn wrap_linux(tree: &Path, format: &[&str]) -> Result<()> {
    let head = tree.join("head");
    // Enough for U-Boot to hand over, and small enough that no size limit is what stops it.
    fs::write(&head, &files::read(&Kernel::fetch()?.image())?[..1 << 20])?;
    let mut mkimage = tool("mkimage");
    mkimage.args(format).args(["-A", "arm64", "-O", "linux", "-T", "kernel", "-C", "none"]);
    mkimage.args(["-a", "40200000", "-e", "40200000", "-d"]).arg(head).arg(tree.join(FIT));
    mkimage.read().map(drop)
}

#[test]
fn the_signed_image_boots_and_the_command_line_stays_text() {
    let arguments = format!("{} x='; poweroff; ${{bootcmd}}'", qemu::KERNEL_ARGUMENTS);
    let host = lock(must(stock_host("signed", |_, tree| {
        let text = format!("hk_start=poweroff\nbootargs={arguments}\nverify=no\n");
        Ok(fs::write(tree.join("boot/hitchhiker/bootargs.env"), text)?)
    })));
    let flash = host.run(&format!("{MARK}; ls /sys/bus/platform/devices"));
    assert!(flash.contains("pcie") && !flash.contains("flash"), "{flash}");

    let boot = recorded_boot(&host);
    assert!(!has(&boot, UNLOCKED_LOADER));
    assert_eq!(boot.text("command_line"), arguments);
    let sum = must(tool("sha256sum").arg(must(Kernel::fetch()).image()).read());
    assert_eq!(boot.text("kernel_sha256"), &sum[..64]);
}

#[test]
fn a_changed_byte_is_refused() {
    let console = refusal(must(stock_host("changed", |_, tree| {
        let mut fit = files::read(&tree.join(FIT))?;
        let middle = fit.len() / 2;
        fit[middle] ^= 1;
        fs::write(tree.join("boot/hitchhiker/bootargs.env"), "verify=no\nbootargs=quiet\n")?;
        Ok(fs::write(tree.join(FIT), fit)?)
    })));
    assert!(console.contains("Bad hash value"), "{console}");
}

#[test]
fn another_signer_is_refused() {
    let console = refusal(must(stock_host("other-signer", |host, tree| {
        files::copy(&sign(host, &new_key(host.state.join("other.key"))?)?, &tree.join(FIT))
    })));
    assert!(console.contains("Failed to verify required signature"), "{console}");
}

#[test]
fn unsigned_images_of_each_kind_are_refused() {
    let console =
        refusal(must(stock_host("unsigned", |_, tree| wrap_linux(tree, &["-f", "auto"]))));
    assert!(console.contains("Failed to verify required signature"), "{console}");
    let console = refusal(must(stock_host("legacy", |_, tree| wrap_linux(tree, &[]))));
    assert!(console.contains("Wrong Image Format"), "{console}");
    let console =
        refusal(must(stock_host("plain", |host, tree| host.write_image(&tree.join(FIT)))));
    assert!(console.contains("Wrong Image Format"), "{console}");
}

#[test]
fn a_script_that_the_stock_loader_runs_is_ignored() {
    let mut host = must(stock_host("script", |host, tree| {
        fs::remove_file(tree.join(FIT))?;
        write_script(tree, &host.write("script", "echo root has the loader\npoweroff\n"))
    }));
    // The stock loader looks only at the first NVMe disk.
    let log_device = host.log_device.take();
    assert!(host.start().wait_until_stopped().contains("root has the loader"));
    host.log_device = log_device;
    assert!(!refusal(host).contains("root has the loader"));
}

#[test]
fn a_signed_image_must_choose_what_a_full_disk_means() {
    let host = Host::new("undecided");
    let error = sign(&host, &must(new_key(host.state.join("boot.key")))).unwrap_err();
    assert!(error.to_string().contains("must name `store.when_full`"), "{error}");
}

#[test]
fn a_key_that_the_loader_could_not_check_is_refused() {
    let host = Host::new("short-key").settings(SETTINGS);
    let key = host.state.join("short.key");
    must(tool("openssl").args(["genrsa", "-out"]).arg(&key).arg("2048").read());
    for key in [key, host.write("text.key", "not a key")] {
        let error = sign(&host, &key).unwrap_err();
        assert!(error.to_string().contains("3072-bit RSA"), "{error}");
    }
}

#[test]
#[ignore = "slow"]
fn a_stock_loader_works_too_and_the_log_says_so() {
    let host = must(stock_host("unlocked", |host, tree| {
        // The stock loader looks only at the first NVMe disk.
        host.log_device = Some(LogDevice::Ahci);
        host.write_image(&tree.join("boot/hitchhiker/hitchhiker.img"))?;
        write_script(tree, &u_boot_file("unlocked.cmd"))
    }));
    host.run(MARK);
    assert!(has(&recorded_boot(&host), UNLOCKED_LOADER));
}
