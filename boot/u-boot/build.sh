#!/bin/sh
# Builds a locked U-Boot: build.sh U_BOOT_SOURCE DEFCONFIG BOARD.env OUTPUT_FOLDER [FOR_MAKE...]
# BOARD.config, if there is one beside BOARD.env, has the board's further options.
# It boots nothing until lock.sh has put a key in its control device tree.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
source=$(realpath "$1") defconfig=$2 board=$(realpath "$3") output=$(realpath -m "$4")
shift 4
export CROSS_COMPILE="${CROSS_COMPILE-aarch64-linux-gnu-}"

# Distributions put the fix into older releases, so the test is for its code and not for a version.
if ! grep -qs fit_config_get_hash_list "$source/boot/image-fit-sig.c"; then
	echo "build.sh: this U-Boot accepts forged images (CVE-2026-46728)." \
		"Use release 2026.04 or later, or a distribution's source that has the fix." >&2
	exit 1
fi

make -s -C "$source" O="$output" "$defconfig"
cd "$output"
cat "$board" "$here/locked.env" >hitchhiker.env
cp "$here/locked.config" .
# Two options had other names before 2025.10, and only some releases have NO_NET.
grep -q ENV_USE_DEFAULT_ENV_TEXT_FILE "$source/env/Kconfig" ||
	sed -i 's/ENV_\(USE_\)\?DEFAULT_ENV_TEXT_FILE/\1DEFAULT_ENV_FILE/' locked.config
grep -qx 'config NO_NET' "$source/Kconfig" "$source/net/Kconfig" ||
	sed -i /NO_NET/d locked.config
: >board.config
if [ -e "${board%.env}.config" ]; then
	cp "${board%.env}.config" board.config
fi
# merge_config.sh cannot take a path with a space, and writes in the current folder.
"$source/scripts/kconfig/merge_config.sh" -m .config locked.config board.config >/dev/null
make -s -C "$source" O="$output" olddefconfig

# A board's own configuration can select an option again, and so undo the lock. A later release can
# bring a new file system, partition table or place for the environment, so those go by an allowlist.
{
	sed -n 's/^# \(CONFIG_[A-Z0-9_]*\) is not set$/\1=y/p' locked.config
	grep -E '^CONFIG_(FS_[A-Z0-9]+|[A-Z]+_PARTITION|ENV_IS_IN_[A-Z0-9_]+)=y' .config |
		grep -Ev '^CONFIG_(FS_(EXT4|FAT|LOADER)|(DOS|EFI)_PARTITION)=' || :
} >forbidden
if grep -Fx -f forbidden .config >&2; then
	echo "build.sh: the board forces these options on" >&2
	exit 1
fi
# A board that cannot power off halts instead.
if grep -h '^CONFIG_' locked.config board.config | grep -v CMD_POWEROFF | grep -Fxv -f .config >&2; then
	echo "build.sh: the board cannot have these options" >&2
	exit 1
fi
make -s -C "$source" O="$output" -j "$(nproc)" "$@"
