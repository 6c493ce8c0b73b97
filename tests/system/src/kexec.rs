//! Starts a second kernel in a running guest.

use xtask::{contents, files, qemu};

use crate::{Host, Live, must};

/// Puts the host's own kernel and initramfs among its files, from the next boot on.
pub fn prepare(host: &mut Host) {
    let kernel = must(host.kernel.fetch());
    let initramfs = host.write("initramfs", must(contents::initramfs(host, &kernel)));
    host.copies.extend([kernel.image(), initramfs]);
}

/// Runs `script` as the last thing under the first kernel, and returns when the second takes
/// scripts.
#[track_caller]
pub fn run(host: &Host, live: &Live, script: &str) {
    let image = files::name(&must(host.kernel.fetch()).image());
    let arguments = qemu::KERNEL_ARGUMENTS;
    live.sh(&format!(
        "kexec -c -l '/opt/in/{image}' --initrd /opt/in/initramfs --append '{arguments}'"
    ));
    live.spawn(format!("{script}\nkexec -e"));
    must(live.wait_for_boots(2));
}
