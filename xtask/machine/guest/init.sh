#!/bin/sh
# The initramfs: mounts the root disk, starts recording, and only then starts the system.
set -eu
trap 'echo "guest: the boot failed"; poweroff -f' EXIT

/bin/busybox mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for driver in /drivers/*; do
	insmod "$driver"
done
mount -t ext4 -o noatime /dev/vda /root
cd /root
cpio -i -u -d </dev/vdb 2>/dev/null
cd /

if [ -e /hitchhiker.ko ]; then
	read -r parameters </module-parameters
	insmod /hitchhiker.ko ${parameters:+"$parameters"}
	/usr/sbin/hk-agent start
fi

# BusyBox finds its commands through /proc, so that goes last.
for folder in dev sys proc; do
	mount -o move /$folder /root/$folder
done
exec /bin/busybox switch_root /root /usr/local/bin/guest-init
