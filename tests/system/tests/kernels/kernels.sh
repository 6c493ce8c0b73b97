#!/bin/bash
# Functions for a guest on which the package is unpacked. The kernels that they install are never
# booted: each is the running kernel's configuration and a real module, under another name.

# Removes every kernel and every setting.
start_anew() {
	rm -rf /boot/*-9.* /boot/hitchhiker /lib/modules/9.* /var/lib/hitchhiker-link
	mkdir -p /boot/hitchhiker
	command_line quiet
}

command_line() {
	echo "bootargs=$*" >/boot/hitchhiker/bootargs.env
}

enrolled() {
	install -D /dev/null /var/lib/hitchhiker-link/enrolment
}

# kernel NAME MODULE [SED_SCRIPT]: MODULE is a file in /opt/in, or `none`. The script changes the
# kernel's configuration.
kernel() {
	local folder=lib/modules/$1/updates/dkms
	: >"/boot/vmlinuz-$1"
	sed "${3-}" /opt/in/config-* >"/boot/config-$1"
	mkdir -p "/$folder"
	[ "$2" = none ] || cp "/opt/in/$2" "/$folder/hitchhiker.${2#*.}"
	depmod "$1" 2>/dev/null
	(cd / && find "$folder" | cpio --quiet -o -H newc) >"/boot/initrd.img-$1"
}

# Gives these kernels the running kernel's image, and so its keys.
with_debians_keys() {
	for name; do
		ln -sf /opt/in/vmlinuz-* "/boot/vmlinuz-$name"
	done
}

# headers NAME [SED_SCRIPT]: gives the kernel the BTF that its headers have, changed by the script.
headers() {
	mkdir "/lib/modules/$1/build"
	LC_ALL=C sed "${2-}" /opt/in/vmlinux >"/lib/modules/$1/build/vmlinux"
}

# Prints the warnings of a command, and then the default kernel.
default_after() {
	"$@" 2>&1
	readlink /boot/hitchhiker/vmlinuz /boot/hitchhiker/initrd.img | xargs
}
