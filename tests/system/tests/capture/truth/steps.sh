#!/bin/bash
# Each function is one step. The tests in this folder say what it must leave in the log.
set -eu

links() {
	mkdir -p /tmp/real/inner
	cd /tmp
	ln -s real link
	ln -s real/inner deep
	touch real/victim real/closed
	chown 5:6 real/victim
	chmod 600 real/closed
	chmod 4755 link/victim
	stat link/victim >/dev/null
	ln link/victim link/hard
	mv link/hard link/moved
	ln -s victim link/soft
	mkdir deep/../made
	rmdir link/made
	rm link/victim
	setpriv --reuid 1000 sh -c 'cat link/closed; : >link/denied' 2>/dev/null || true
	odd-calls through_link
}

mounts() {
	mkdir -p /srv/volume /tmp/box/data /tmp/bound /tmp/private
	unshare -m sh -ec 'mount --bind /srv/volume /tmp/box/data; mkdir /tmp/box/data/made-inside'
	mount --bind /srv/volume /tmp/bound
	ln -s bound /tmp/to-bound
	echo x >/tmp/bound/on-host
	rm /tmp/to-bound/on-host
	unshare -m sh -ec 'mount -t tmpfs -o size=1m,noswap,nosuid none /tmp/private; touch /tmp/private/unseen'
	odd-calls new_mounts
}

overlays() {
	modprobe overlay
	mkdir -p /srv/{lower,upper,work} /tmp/merged
	echo old | tee /srv/lower/{read,written,private} >/dev/null
	unshare -m sh -ec '
		mount -t overlay -o lowerdir=/srv/lower,upperdir=/srv/upper,workdir=/srv/work none /tmp/merged
		cd /tmp/merged
		cat read written
		echo new >>written
		chmod 600 private
		mkdir folder'
}

renames() {
	mkdir -p /tmp/old/{bin,work}
	cp /usr/local/bin/odd-calls /tmp/old/bin
	cd /tmp/old/work
	../bin/odd-calls renamed
}

structures() {
	odd-calls structures
	date --set @2000000000 >/dev/null
}

network() {
	echo '0 0' >/proc/sys/net/ipv4/ping_group_range
	modprobe -a sctp vsock_loopback
	for step in handshakes multipath portless in_modules multishot names; do
		every-peer $step
	done
}

logs() {
	mkdir -p /mnt /srv/logs /srv/elsewhere /var/log/{shop,sudo-io}
	mount --bind /srv/logs /var/log/shop
	ln -s /srv/elsewhere /var/log/linked
	unshare -m sh -c 'echo order 17 refused >>/var/log/shop/shop.log'
	echo by a link >>/var/log/linked/app.log
	unshare -m sh -c 'mount --bind /var/log /mnt; echo by a volume >>/mnt/volume.log'
	echo no log >/srv/elsewhere/other
	# shellcheck disable=SC2129 # Each write opens the file anew.
	printf 'first\nFailed pass' >>/var/log/split.log
	/usr/bin/printf 'word for' >>/var/log/split.log
	printf ' admin\n' >>/var/log/split.log
	printf 'left over' >>/var/log/split.log
	echo afresh >/var/log/split.log
	echo typed >/var/log/sudo-io/ttyin
	echo packed | gzip >/var/log/old.log.gz
	head -c 5000 /usr/bin/true >/var/log/core
	/usr/bin/printf 'a stray \0 does not hide a line\n' >>/var/log/stray.log
}

kernel_log() {
	echo '<12>from a program' >/dev/kmsg
	echo h >/proc/sysrq-trigger
}

kernel_programs() {
	printf '#!/bin/sh\ntouch /tmp/helper-ran\n' >/tmp/helper
	chmod +x /tmp/helper
	echo '|/tmp/helper signal %s' >/proc/sys/kernel/core_pattern
	sh -c 'kill -SEGV $$' || true
	until [ -e /tmp/helper-ran ]; do sleep 0.1; done
	echo core >/proc/sys/kernel/core_pattern
}

variables() {
	local padding
	padding=$(printf '%100000s' '')
	A="$padding" LD_PRELOAD_NOT=1 TOKEN=not-for-the-log LD_PRELOAD=libc.so.6 \
		/usr/bin/true "$padding" "$padding"
	odd-calls doubled_variable
}

hashes() {
	modprobe -a loop squashfs
	mkdir -p /tmp/image /tmp/mounted
	for word in one two; do
		printf '#!/bin/sh\necho %s\n' $word >/tmp/image/run
		chmod +x /tmp/image/run
		sha256sum </tmp/image/run
		mksquashfs /tmp/image /tmp/$word.img -quiet -no-progress -all-time 1 -processors 1 -mem 64M
		mount -o loop /tmp/$word.img /tmp/mounted
		/tmp/mounted/run >/dev/null
		umount /tmp/mounted
	done
}

compiler() {
	odd-calls compile
}

cgroups() {
	local a b c
	printf -v a %064d 1
	printf -v b %064d 2
	printf -v c %064d 3
	enter() { mkdir -p "$1" && sh -c "echo \$\$ >$1/cgroup.procs && exec touch $2"; }
	mkdir /tmp/version-1
	mount -t cgroup -o none,name=systemd none /tmp/version-1
	enter "/sys/fs/cgroup/system.slice/docker-$a.scope/kubepods/cri-containerd-$b.scope" /tmp/in-nested
	enter "/tmp/version-1/docker/$c" /tmp/in-version-1
	enter /sys/fs/cgroup/system.slice/shop.service /tmp/in-service
}

own_accounts() {
	mkdir -p /tmp/jail/{usr,etc}
	ln -s usr/lib /tmp/jail/lib
	echo 'web:x:1000:1000::/:' >/tmp/jail/etc/passwd
	unshare --pid --mount --fork sh -ec '
		mount --bind /usr /tmp/jail/usr
		chroot --userspec 1000:1000 /tmp/jail /usr/bin/test -e /as-web || true
		chroot /tmp/jail /usr/bin/bash -c "
			echo db:x:1001:1001::/: >>/etc/passwd
			/usr/sbin/chroot --userspec 1001:1001 / /usr/bin/test -e /as-db" || true'
}

directory() {
	mkdir -p /var/lib/extrausers
	echo 'carol:x:5000:5000::/:/bin/sh' >/var/lib/extrausers/passwd
	echo 'passwd: files extrausers' >/etc/nsswitch.conf
	setpriv --reuid 5000 test -e /as-carol || true
}

accounts() {
	useradd --non-unique -u 0 eve -c 'no name' -s /bin/sh
}
