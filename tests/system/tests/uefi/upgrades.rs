//! Changing the boot image under Secure Boot.

use hk_system_tests::machine::{root, uefi};
use hk_system_tests::{Live, must};

use crate::{LOADER, MOUNT, PACKAGES, boots, keep_partition, put_image, server};

/// Settings that would let Linux start without a log.
fn lenient(version: u32) -> String {
    format!("boot.require_log = false\nboot.image_version = {version}\n")
}

/// Does what the host's service does in each boot, and returns what is left of the images.
fn check_boot(live: &Live) -> String {
    let list = "ls /boot/efi/EFI/hitchhiker | grep -E 'efi|tried' | paste -sd ' '";
    live.sh(&format!("{MOUNT}; sh /opt/in/check-boot >&2; {list}; umount /boot/efi")).trim().into()
}

#[test]
#[ignore = "slow"]
fn a_failing_image_falls_back_and_a_confirmed_one_ends_the_older() {
    let mut host = server("upgrade").packages(PACKAGES).reachable().settings(&lenient(1));
    host.copies.push(root().join("guest-patches/package/usr/lib/hitchhiker/check-boot"));
    host.restarts = true;
    let first = host.state.join("first.efi");
    must(host.write_image(&first));
    host.image = Some(first.clone());

    host.set_settings(&format!("{}disk.controller = '00:09.0'", lenient(2)));
    put_image(&host, "next.efi");
    let live = host.boot();
    let console = live.console();
    assert!(console.contains("no log controller") && console.contains("had its try"), "{console}");
    assert_eq!(console.matches(LOADER).count(), 2);
    assert_eq!(check_boot(&live), "failed.efi hitchhiker.efi");
    live.power_off();

    keep_partition(&mut host);
    host.set_settings(&lenient(3));
    put_image(&host, "next.efi");
    let live = host.boot();
    assert_eq!(check_boot(&live), "failed.efi hitchhiker.efi");
    host.wait_until_listening(&live);
    host.hkctl_live(&live, &["confirm-image", "3", "--yes"]).ok();
    live.power_off();

    // What the owner has not signed falls back too, and now to the third.
    must(uefi::put(&host, &must(host.kernel.fetch()).image(), "next.efi"));
    let live = host.boot();
    assert!(live.console().contains("the firmware does not start"), "{}", live.console());
    assert_eq!(check_boot(&live), "failed.efi hitchhiker.efi");
    live.power_off();
    assert_eq!(boots(&host, "image_version"), [1, 3, 3]);

    // The first image no longer starts Linux, as the new image or as the usual one.
    for name in ["next.efi", uefi::IMAGE] {
        must(uefi::put(&host, &first, name));
    }
    let console = host.start().wait_until_stopped();
    assert_eq!(console.matches("version 3 is confirmed").count(), 2, "{console}");
    assert_eq!(console.matches("Linux is not started").count(), 2, "{console}");
}

#[test]
#[ignore = "slow"]
fn a_file_that_is_wrong_is_named_and_nothing_starts() {
    let mut host = server("wrong-files");
    put_image(&host, uefi::IMAGE);
    keep_partition(&mut host);
    for (name, contents, complaint) in [
        ("bootargs.env", &[b' '; 2049][..], "bootargs.env is over 2048 bytes"),
        ("bootargs.env", b"bootargs=quiet", r"cannot use \EFI\hitchhiker\vmlinuz: NOT_FOUND"),
        ("vmlinuz", &[0; 4096], r"initrd.img: NOT_FOUND"),
        ("initrd.img", b"", "the kernel is not an uncompressed arm64 Image"),
    ] {
        must(uefi::put(&host, &host.write(name, contents), name));
        let console = host.start().wait_until_stopped();
        assert!(console.contains(complaint), "{console}");
    }
}
