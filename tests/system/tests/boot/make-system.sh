#!/bin/sh
# Installs a whole Debian system, as an administrator would have it before Hitchhiker, and writes
# it as a tar file: make-system.sh SOURCES_LIST OUTPUT
# It runs the kernel of Debian's backports. The newer one of the security suite is left unpacked,
# for the test to finish the upgrade. The packages' scripts run under qemu-user, which needs root.
set -eu
sources=$1 output=$2

if ! arch-test arm64 >/dev/null; then
	mountpoint -q /proc/sys/fs/binfmt_misc || mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
	cat /usr/lib/binfmt.d/qemu-aarch64.conf >/proc/sys/fs/binfmt_misc/register
fi

# Without the thousands of drivers that this machine has no use for, depmod takes seconds.
kernel='*/lib/modules/*/kernel'
set --
for folder in drivers fs net sound; do
	set -- "$@" --dpkgopt="path-exclude=$kernel/$folder/*"
done
for module in 'drivers/nvme/*' 'fs/ext4/*' 'fs/jbd2/*' 'fs/mbcache.*' 'drivers/net/virtio_net.*' \
	'drivers/net/net_failover.*' 'net/core/*'; do
	set -- "$@" --dpkgopt="path-include=$kernel/$module"
done

# shellcheck disable=SC2016 # The hooks' own shell expands $1.
mmdebstrap --verbose --variant=apt --architectures=arm64 "$@" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/lib/linux-image-*/*' \
	--include=systemd-sysv,udev,openssh-server,sudo,initramfs-tools,lz4,dkms,pahole,zstd \
	--include=linux-headers-arm64/bookworm-backports \
	--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
	--essential-hook='printf "MODULES=list\nCOMPRESS=lz4\n" >"$1/etc/initramfs-tools/conf.d/small"' \
	--essential-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"' \
	--essential-hook='printf "nvme\next4\n" >"$1/usr/share/initramfs-tools/modules.d/root"' \
	--customize-hook='chroot "$1" useradd -m -s /bin/bash -G sudo alice' \
	--customize-hook='rm -f "$1"/var/cache/apt/archives/*.deb' \
	--customize-hook='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get install -y -d linux-headers-6.12-arm64' \
	--customize-hook='chroot "$1" sh -c "dpkg --unpack /var/cache/apt/archives/*.deb"' \
	bookworm "$output" "$sources"
