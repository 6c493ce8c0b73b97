#!/bin/sh
# The initramfs: mounts the root disk, starts recording, and only then starts the system.
set -eu
trap 'echo "guest: the boot failed"; /bin/busybox poweroff -f' EXIT

/bin/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for driver in /drivers/*; do
	insmod "$driver"
done
# The kernel's command line says so if a board's disks are not virtio's. Some come late.
root=${guest_disks:-vd}a payload=${guest_disks:-vd}b
# A disk has its node a moment before it can be opened.
until head -c 1 "/dev/$root" "/dev/$payload" >/dev/null 2>&1 && [ -e /sys/class/net/eth0 ]; do
	sleep 0.1
done
# They may come in either order, and only the payload is read-only.
read -r is_read_only <"/sys/block/$root/ro"
if [ "$is_read_only" = 1 ]; then
	root=$payload payload=${guest_disks:-vd}a
fi
mount -t ext4 -o noatime "/dev/$root" /root
cd /root
cpio -i -u -d <"/dev/$payload" 2>/dev/null
cd /

if [ -e /hitchhiker.ko ]; then
	read -r parameters </module-parameters
	insmod /hitchhiker.ko ${parameters:+"$parameters"}
	/usr/sbin/hk-agent start
fi
if [ -e /root/etc/guest-recorder ]; then
	insmod /root/hitchhiker.ko recorder=1
	ifconfig eth0 10.0.2.15
fi

# BusyBox finds its commands through /proc, so that goes last.
for folder in dev sys proc; do
	mount -o move /$folder /root/$folder
done
# With an external recorder the agent runs on the root disk, where its key and its spool are.
if [ -e /root/etc/guest-recorder ]; then
	read -r recorder token </root/etc/guest-recorder
	if [ ! -e /root/var/lib/hitchhiker-link/enrolment ]; then
		/bin/busybox chroot /root /usr/sbin/hk-agent enrol "$recorder" "$token"
	fi
	/bin/busybox chroot /root /usr/sbin/hk-agent start
fi
exec /bin/busybox switch_root /root /usr/local/bin/guest-init
