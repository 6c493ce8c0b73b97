#!/bin/sh
# Installs a whole Debian system, as an administrator would have it before Hitchhiker, and writes
# it as a tar file: make-system.sh bookworm|trixie SOURCES_LIST OUTPUT
# A newer kernel is left unpacked, for the test to finish the upgrade. The packages' scripts run
# under qemu-user, which needs root.
# shellcheck disable=SC2016 # The hooks' own shell expands $1.
set -eu
suite=$1 sources=$2 output=$3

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
for module in 'drivers/block/virtio_blk.*' 'drivers/char/tpm/*' 'drivers/char/virtio_console.*' \
	'drivers/net/net_failover.*' 'drivers/net/virtio_net.*' 'drivers/nvme/*' 'drivers/virtio/*' \
	'fs/efivarfs/*' 'fs/ext4/*' 'fs/fat/*' 'fs/jbd2/*' 'fs/mbcache.*' 'fs/nls/*' 'net/core/*'; do
	set -- "$@" --dpkgopt="path-include=$kernel/$module"
done

apt='APT_CONFIG=$MMDEBSTRAP_APT_CONFIG apt-get'
case $suite in
bookworm)
	newer=linux-headers-6.12-arm64
	set -- "$@" --include=linux-headers-arm64/bookworm-backports
	;;
trixie)
	# A server's: it starts by shim and GRUB, and dracut's package waits in /opt.
	newer='-t trixie-backports linux-headers-arm64 linux-image-arm64'
	set -- "$@" --include=linux-headers-arm64,grub-efi-arm64,grub-efi-arm64-signed,shim-signed \
		--include=efibootmgr,efitools,sbsigntool,dracut-core,e2fsprogs,linux-base/trixie-backports \
		--customize-hook="cd \"\$1/opt\" && $apt download dracut"
	;;
esac

mmdebstrap --verbose --variant=apt --architectures=arm64 "$@" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/man/*' --dpkgopt='path-exclude=/usr/lib/linux-image-*/*' \
	--dpkgopt='path-exclude=/usr/lib/modules/*/dtb/*' \
	--include=systemd-sysv,udev,openssh-server,openssl,sudo,initramfs-tools,lz4,dkms,pahole,zstd \
	--essential-hook='mkdir -p "$1/etc/initramfs-tools/conf.d"' \
	--essential-hook='printf "MODULES=list\nCOMPRESS=lz4\n" >"$1/etc/initramfs-tools/conf.d/small"' \
	--essential-hook='mkdir -p "$1/usr/share/initramfs-tools/modules.d"' \
	--essential-hook='printf "nvme\next4\n" >"$1/usr/share/initramfs-tools/modules.d/root"' \
	--customize-hook='chroot "$1" useradd -m -s /bin/bash -G sudo alice' \
	--customize-hook='rm -f "$1"/var/cache/apt/archives/*.deb' \
	--customize-hook="$apt install -y -d $newer" \
	--customize-hook='chroot "$1" sh -c "dpkg --unpack /var/cache/apt/archives/*.deb"' \
	"$suite" "$output" "$sources"
