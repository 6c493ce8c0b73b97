//! `hitchhiker-uefi`, from a firmware with no keys to a locked one and back.
//!
//! A Linux that the firmware starts with no monitor stands for the server's old system.

use hk_abi::daemon::weakness::{SECURE_BOOT_OFF, UNLOCKED_LOADER};
use hk_system_tests::machine::command::Run;
use hk_system_tests::machine::{Loader, Mode, contents, qemu, root, uefi};
use hk_system_tests::{Host, must};

use crate::{
    LOADER, MOUNT, NO_DISK_BOOTS, PACKAGES, boots, edit_variables, keep_partition, server,
};

/// Runs a script in the old system, as the package has left it.
fn in_old_system(host: &mut Host, script: &str) -> String {
    (host.mode, host.loader) = (Mode::Native, Loader::Direct);
    let output = host.run(&format!(
        "{MOUNT}; modprobe efivarfs; mount -t efivarfs none /sys/firmware/efi/efivars
        cd /opt/in; ln -s /opt/in /boot/hitchhiker; install hitchhiker-uefi /usr/sbin
        {script}
        umount /boot/efi"
    ));
    host.mode = Mode::Protected;
    keep_partition(host);
    output
}

#[test]
#[ignore = "slow"]
fn an_image_is_tried_once_then_locked_in_and_then_removed() {
    let mut host = server("install").packages(PACKAGES);
    let (kernel, keys) = (must(host.kernel.fetch()), must(uefi::keys()));
    let image = host.state.join(uefi::IMAGE);
    must(host.write_image(&image));
    host.copies = vec![
        image,
        root().join("guest-patches/package/usr/sbin/hitchhiker-uefi"),
        host.write("vmlinuz", must(std::fs::read(kernel.image()))),
        host.write("initrd.img", must(contents::initramfs(&host, &kernel))),
        host.write("bootargs.env", format!("bootargs={}", qemu::KERNEL_ARGUMENTS)),
    ];
    host.copies.extend(["db.crt", "db.auth", "KEK.auth", "PK.auth"].map(|name| keys.join(name)));
    must(must(uefi::mtool(&host, "mrd")).arg("::/EFI/hitchhiker").read());

    in_old_system(&mut host, "hitchhiker-uefi try hitchhiker.efi");
    host.run("true");
    let live = host.start();
    live.wait_for_console(NO_DISK_BOOTS);
    assert!(!live.console().contains(LOADER), "{}", live.console());
    drop(live);

    in_old_system(&mut host, "hitchhiker-uefi lock .");
    host.run(&format!("{MOUNT}; ! sh /opt/in/hitchhiker-uefi remove; umount /boot/efi"));
    assert_eq!(boots(&host, "weaknesses"), [(UNLOCKED_LOADER | SECURE_BOOT_OFF).into(), 0]);

    // This is what the owner does in the firmware's menu.
    edit_variables(&host, &["--set-false", "SecureBootEnable"]);
    let left = in_old_system(&mut host, "hitchhiker-uefi remove; efibootmgr; ls /boot/efi/EFI");
    assert!(left.contains("BootOrder") && !left.to_lowercase().contains("hitchhiker"), "{left}");
}
