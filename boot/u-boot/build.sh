#!/bin/sh
# Builds a locked U-Boot: build.sh U_BOOT_SOURCE DEFCONFIG BOARD_ENV OUTPUT_FOLDER [FOR_MAKE...]
# It boots nothing until lock.sh has put a key in its control device tree.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
source=$(realpath "$1") defconfig=$2 board=$3 output=$(realpath -m "$4")
shift 4
export CROSS_COMPILE="${CROSS_COMPILE-aarch64-linux-gnu-}"

cat "$board" "$here/locked.env" >"$source/hitchhiker.env"
make -s -C "$source" O="$output" "$defconfig"
cp "$source/hitchhiker.env" "$output"
# merge_config.sh cannot take a path with a space, and writes in the current folder.
cp "$here/locked.config" "$output"
(cd "$output" && "$source/scripts/kconfig/merge_config.sh" -m .config locked.config >/dev/null)
make -s -C "$source" O="$output" olddefconfig

# A board's own configuration can select an option again, and so undo the lock.
sed -n 's/^# \(CONFIG_[A-Z0-9_]*\) is not set$/\1=y/p' "$here/locked.config" >"$output/forbidden"
if grep -Fx -f "$output/forbidden" "$output/.config" >&2; then
	echo "build.sh: the board forces these options on" >&2
	exit 1
fi
if grep '^CONFIG_' "$here/locked.config" | grep -Fxv -f "$output/.config" >&2; then
	echo "build.sh: the board cannot have these options" >&2
	exit 1
fi
make -s -C "$source" O="$output" -j "$(nproc)" "$@"
