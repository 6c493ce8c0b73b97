#!/bin/bash
# Each function is one step. The tests in scenarios.rs say what it must leave in the log.
set -eu

io_uring() {
	uring-files
}

race() {
	rewrite-race
}

untouched() {
	untouched-string
}

children() {
	family
}

long_arguments() {
	# Six bytes each: the first list is just over 128 KiB, and the second is past any limit.
	long-argv /usr/bin/true 22000
	long-argv /usr/bin/false 50000 || true
}

old_abi() {
	/opt/in/old-abi
}

container() {
	local group
	group=/sys/fs/cgroup/docker-$(printf 'c0ffee%058d' 0).scope
	mkdir -p "$group" /tmp/jail/usr /tmp/jail/old
	ln -s usr/lib /tmp/jail/lib
	touch /tmp/jail/chrooted /tmp/jail/pivoted
	(
		echo 0 >"$group/cgroup.procs"
		unshare --pid --mount --fork bash -ec '
			mount --bind /tmp/jail /tmp/jail
			mount --bind /usr /tmp/jail/usr
			chroot /tmp/jail /usr/bin/cat /../chrooted
			pivot_root /tmp/jail /tmp/jail/old
			exec /usr/bin/cat /pivoted'
	)
}

relative() {
	relative-paths
}

hidden() {
	run-hidden memory
	run-hidden deleted
}

logins() {
	printf 'alice:right\nroot:secret\n' | chpasswd --crypt-method SHA256
	mkdir -p /run/sshd
	ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
	/usr/sbin/sshd -f /dev/null -h /etc/ssh/host_key -o UsePAM=yes -o LoginGraceTime=0
	until ss -Hltn 'sport = 22 and src 0.0.0.0/0' | grep -q .; do sleep 0.1; done
	for password in wrong right; do
		printf '#!/bin/sh\necho %s\n' $password >/run/password
		chmod +x /run/password
		SSH_ASKPASS=/run/password SSH_ASKPASS_REQUIRE=force ssh -q -tt -F /dev/null \
			-o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null \
			-o KexAlgorithms=curve25519-sha256 -o PreferredAuthentications=password \
			-o NumberOfPasswordPrompts=1 alice@127.0.0.1 \
			'echo secret | su -c "head -c 5 /etc/shadow" 2>/dev/null' </dev/null || echo refused
	done
}

log_lines() {
	log-lines
}

network() {
	loopback-peers 127.0.0.1
	loopback-peers ::1
}

hostile_names() {
	local name=$'/tmp/a\ntype=X "b\' \e[2J\xff\xe2\x80\xae'
	cp /usr/bin/touch "$name"
	"$name" "$name"
	/usr/bin/echo "$name" >>/var/log/hostile.log
}

tampering() {
	local agent
	agent=$(pgrep -x hk-agent)
	kill -KILL "$agent" || echo refused
	strace -p "$agent" || echo refused
	rmmod --force hitchhiker || echo refused
	detach-links
	test -d "/proc/$agent"
}

clock_step() {
	date --set '400 days ago'
}
