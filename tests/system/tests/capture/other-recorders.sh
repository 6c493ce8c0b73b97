#!/bin/bash
# Runs real programs under strace and auditd at once. Their reports end up in /tmp/seen.
set -eu
group=4321
mkdir -p /tmp/seen /tmp/work /var/log/audit
cd /tmp/work

sed -i 's/^flush.*/flush = none/; s/^max_log_file_action.*/max_log_file_action = ignore/
	s/^log_format.*/log_format = raw/' /etc/audit/auditd.conf
auditd
auditctl -b 65536 >/dev/null
auditctl -a always,exit -F arch=b64 -S all -F gid=$group

recorded() {
	strace -ff -o /tmp/seen/strace -qq -s 0 -e signal=none -e verbose=none \
		setpriv --regid $group --clear-groups "$@"
}

# shellcheck disable=SC2016 # The inner shell expands it.
recorded bash -ec '
	mkdir -p site/deep
	for page in 1 2 3; do echo "page $page" >site/deep/$page; done
	ln -s deep/1 site/index.html
	mv site/deep/2 site/two
	cat site/absent 2>/dev/null || sort site/two | wc -l >site/count'
recorded tar -czf site.tgz site
recorded tar -xf site.tgz --one-top-level=copy

cat >nginx.conf <<'END'
daemon off;
master_process off;
pid /tmp/work/nginx.pid;
events {}
http {
	access_log /var/log/access.log;
	server { listen 127.0.0.1:8080; root /tmp/work/site; }
}
END
recorded nginx -e stderr -c /tmp/work/nginx.conf &
until [ -s nginx.pid ]; do sleep 0.1; done
for page in index.html two absent; do
	printf 'GET /%s HTTP/1.0\r\n\r\n' $page | nc 127.0.0.1 8080 >/dev/null
done
# nginx misses a signal that comes just before it sleeps.
server=$(cat nginx.pid)
while kill -QUIT "$server" 2>/dev/null; do sleep 1; done
wait $!

for stressor in fcntl rename; do
	stressors+=("--$stressor" 1 "--$stressor-ops" 1)
done
recorded stress-ng --quiet --seed 1 "${stressors[@]}"

su alice -c true
auditctl -m 'the last message'
until grep -q 'the last message' /var/log/audit/audit.log; do sleep 0.1; done
