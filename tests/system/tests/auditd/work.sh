#!/bin/bash
# Runs stressors and a package's installation under auditd, each in a login of the user 4321.
# auditd's log ends up in /tmp/seen, with lists of the root disk's files from before and after.
set -eu
login=4321
mkdir -p /tmp/seen /var/log/audit /var/lib/dpkg/{info,updates}
touch /var/lib/dpkg/status
install -d -o alice /tmp/work
cd /tmp/work

sed -i 's/^flush.*/flush = none/; s/^max_log_file_action.*/max_log_file_action = ignore/
	s/^log_format.*/log_format = raw/' /etc/audit/auditd.conf
auditd
auditctl -b 65536 --backlog_wait_time 60000 >/dev/null
auditctl -a always,exit -F arch=b64 -S all -F auid=$login

list_files() {
	find /etc /usr /var -xdev -path /usr/lib/modules -prune -o \( -type d -o -links 1 \) \
		-printf '%i %p\n' >"/tmp/seen/$1"
}

recorded() (
	echo $login >/proc/self/loginuid
	exec "$@"
)

# Each word is a stressor, and how many operations it makes.
stress() {
	local user=$1 word options=()
	shift
	for word; do options+=("--${word%:*}" 1 "--${word%:*}-ops" "${word#*:}"); done
	recorded setpriv --reuid "$user" --regid "$user" --clear-groups \
		stress-ng --quiet --seed 1 --chdir-dirs 64 --dentries 16 --dir-dirs 64 --hdd-bytes 1M \
		--fallocate-bytes 1M --sendfile-size 4K --clone-max 4 --pthread-max 4 --zombie-max 4 \
		--exec-max 2 --open-max 64 --timeout 20 "${options[@]}"
}

list_files before
stress alice access:4 chdir:1 chmod:2 dentry:16 dir:64 fallocate:1 fcntl:2 flock:4 hdd:4 \
	mknod:8 open:64 rename:16 sendfile:2 utime:4
stress root chown:2 chroot:8 xattr:1
stress alice fork:4 vfork:4 exec:2 pthread:8 kill:8 session:2 zombie:4 daemon:2
stress root set:1 clone:8
stress alice sock:2 udp:16 sockabuse:1 sockdiag:1
stress root icmp-flood:8 rawudp:8
recorded dpkg --force-depends --install /opt/in/*.deb
list_files after

auditctl -m 'the last message'
until grep -q 'the last message' /var/log/audit/audit.log; do sleep 0.1; done
auditctl -s | grep -qx 'lost 0'
grep -aE '^type=(SYSCALL|PATH|CWD|EXECVE|SOCKADDR) ' /var/log/audit/audit.log >/tmp/seen/audit
