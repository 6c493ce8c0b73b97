#!/bin/sh
# Turns the system into a root partition that a stock U-Boot boots. Run it under fakeroot:
#   make-disk.sh SYSTEM_TAR GUEST_INIT KERNEL_ARGUMENTS IMAGE OFFSET SIZE FILE...
# The files go to /opt/in. IMAGE.vmlinuz and IMAGE.initrd are for a first boot with no boot loader.
set -eu
system=$1 guest_init=$2 arguments=$3 image=$4 offset=$5 size=$6
tree=$image.tree
mkdir "$tree"
trap 'rm -r "$tree"' EXIT
tar -xf "$system" -C "$tree"

shift 6
install -D -m 644 -t "$tree/opt/in" "$@"
install "$guest_init" "$tree/usr/local/bin"
cat >"$tree/etc/systemd/system/scripts.service" <<UNIT
[Unit]
After=ssh.service systemd-networkd.service hitchhiker.service systemd-user-sessions.service
[Service]
ExecStart=/usr/local/bin/guest-init --serve
UNIT
ln -s ../scripts.service "$tree/etc/systemd/system/multi-user.target.wants"
# They would run at moments of their own, and take an emulated CPU for minutes.
rm -f "$tree"/etc/systemd/system/timers.target.wants/*
ln -s /dev/null "$tree/etc/systemd/system/getty.target"
echo 'LABEL=root / ext4 defaults 0 0' >"$tree/etc/fstab"
printf '[Match]\nType=ether\n[Network]\nAddress=10.0.2.15/24\n' >"$tree/etc/systemd/network/lan.network"
ln -s /lib/systemd/system/systemd-networkd.service "$tree/etc/systemd/system/multi-user.target.wants"
echo debian >"$tree/etc/hostname"
echo '127.0.0.1 localhost debian' >"$tree/etc/hosts"
echo 'alice ALL=(ALL) NOPASSWD: ALL' >"$tree/etc/sudoers.d/alice"

initramfs=$(cd "$tree/boot" && echo initrd.img-*)
cp "$tree/boot/vmlinuz-${initramfs#initrd.img-}" "$image.vmlinuz"
cp "$tree/boot/$initramfs" "$image.initrd"
mkdir "$tree/boot/extlinux"
cat >"$tree/boot/extlinux/extlinux.conf" <<MENU
label debian
	linux /boot/vmlinuz-${initramfs#initrd.img-}
	initrd /boot/$initramfs
	append $arguments root=LABEL=root
MENU
mke2fs -q -F -t ext4 -L root -E "offset=$offset,nodiscard" -d "$tree" "$image" "$size"
