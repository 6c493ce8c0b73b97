#!/bin/bash
# Puts the recorder in an initramfs that dracut makes.

# With an external recorder there is no monitor, and hitchhiker-link.service starts the recording.
check() {
	[ ! -e /var/lib/hitchhiker-link/enrolment ]
}

installkernel() {
	# Left to itself, dracut takes only the modules that are loaded now. Either may be missing.
	hostonly='' instmods hitchhiker sha2-ce || true
}

install() {
	inst_simple /usr/sbin/hk-agent
	inst_simple /usr/lib/hitchhiker/probes.o
	# When it leaves the initramfs or shuts down, systemd spares a process whose name starts with @.
	ln -s hk-agent "${initdir:?}/usr/sbin/@hk-agent"
	inst_hook cmdline 00 /usr/lib/hitchhiker/start.sh
}
