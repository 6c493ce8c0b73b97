#!/bin/sh
# The recording guest: loads one disk driver and samples its disk, which the kernel's command line
# names as `disk=/dev/NAME`.
set -eu
trap 'poweroff -f' EXIT

/bin/busybox mount -t proc proc /proc
mount -t devtmpfs devtmpfs /dev
for driver in /drivers/*; do
	case $driver in
	# Page lists are mandatory in NVMe, and scatter-gather lists are not.
	*-nvme.ko) insmod "$driver" sgl_threshold=0 ;;
	# The log disk's link never sleeps.
	*-ahci.ko) insmod "$driver" mobile_lpm_policy=1 ;;
	*) insmod "$driver" ;;
	esac
done

# A disk's node appears before Linux has read its partition table, and opening it waits for that.
tries=0
until head -c 512 "${disk:?}" >/dev/null 2>&1; do
	[ $((tries += 1)) -lt 300 ]
	sleep 1
done
/sampler "$disk"
