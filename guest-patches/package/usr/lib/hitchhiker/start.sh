# shellcheck shell=sh
# An initramfs sources this to start recording before the root disk is mounted. If that fails the
# boot goes on, so that the host stays reachable.
modprobe -q sha2-ce
mkdir -p /run/hitchhiker
if ! { modprobe hitchhiker && @hk-agent start; } 2>/run/hitchhiker/errors; then
	: >/run/hitchhiker/failed
	cat /run/hitchhiker/errors >&2
	echo "hitchhiker: this boot is NOT being recorded" >&2
fi
