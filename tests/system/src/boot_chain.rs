//! A host that boots as an installed one does: the locked U-Boot loads all from /boot.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, ensure};
use xtask::command::{Run, tool};
use xtask::debian::Kernel;
use xtask::{contents, files, qemu, root};

use crate::system_disk::{self, IMAGE, PARTITION_OFFSET};
use crate::{Host, Live, must, scratch, u_boot};

const FOLDER: &str = "boot/hitchhiker";

static KEY: LazyLock<PathBuf> =
    LazyLock::new(|| must(u_boot::new_key(scratch("boot-key").join("boot.key"))));

/// The files in a host's /boot/hitchhiker, which can be changed while the host is off.
pub struct BootChain {
    state: PathBuf,
}

impl BootChain {
    /// Installs an image of the host's present settings, which must name `store.when_full`.
    #[track_caller]
    pub fn install(host: &mut Host) -> Self {
        must(Self::try_install(host))
    }

    fn try_install(host: &mut Host) -> Result<Self> {
        const PARTITION_MIB: u32 = 256;
        let fit = u_boot::sign(host, &KEY)?;
        host.firmware = u_boot::locked(host, &KEY, &fit)?;
        host.restarts = true;

        let tree = tempfile::tempdir_in(&host.state)?;
        let folder = tree.path().join(FOLDER);
        let kernel = Kernel::fetch()?;
        files::copy(&fit, &folder.join("hitchhiker.fit"))?;
        fs::copy(kernel.image(), folder.join("vmlinuz"))?;
        fs::write(folder.join("initrd.img"), contents::initramfs(host, &kernel)?)?;
        fs::write(folder.join("bootargs.env"), format!("bootargs={}\n", qemu::KERNEL_ARGUMENTS))?;

        let image = system_disk::attach(host, PARTITION_MIB)?;
        let mut format = tool("mke2fs");
        format.args(["-q", "-t", "ext4", "-E", &format!("offset={PARTITION_OFFSET}"), "-d"]);
        format.arg(tree.path()).arg(image).arg(format!("{PARTITION_MIB}M")).read()?;
        Ok(Self { state: host.state.clone() })
    }

    /// Signs an image of the host's present settings, and gives it this name.
    #[track_caller]
    pub fn put(&self, host: &Host, name: &str) {
        self.copy(&must(u_boot::sign(host, &KEY)), name);
    }

    #[track_caller]
    pub fn copy(&self, file: &Path, name: &str) {
        self.write(name, must(files::read(file)));
    }

    #[track_caller]
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        must(fs::write(self.state.join("file"), contents));
        self.remove(name);
        must(self.edit(&format!("write file {FOLDER}/{name}")).and_then(|output| {
            ensure!(output.contains("Allocated inode"), "cannot write {name}: {output}");
            Ok(())
        }));
    }

    #[track_caller]
    pub fn remove(&self, name: &str) {
        must(self.edit(&format!("rm {FOLDER}/{name}")));
    }

    fn edit(&self, request: &str) -> Result<String> {
        let partition = format!("{IMAGE}?offset={PARTITION_OFFSET}");
        tool("debugfs").current_dir(&self.state).args(["-w", "-R", request, &partition]).read()
    }

    /// Does what `hitchhiker.service` does in each boot, and returns the names of the images.
    #[track_caller]
    pub fn check_boot(&self, live: &Live) -> Vec<String> {
        let check = root().join("guest-patches/package/usr/lib/hitchhiker/check-boot");
        let check = must(fs::read_to_string(check));
        let names = live.sh(&format!(
            "modprobe nvme
            until [ -b /dev/nvme0n1p1 ]; do sleep 0.1; done
            mkdir -p /boot /mnt
            mount /dev/nvme0n1p1 /mnt
            mount --bind /mnt/boot /boot
            sh >&2 <<'CHECK'\n{check}CHECK
            (cd /boot/hitchhiker; ls *.fit)
            umount /boot /mnt"
        ));
        names.lines().map(String::from).collect()
    }
}
