#!/bin/bash
# The benchmark's workloads, as functions. Each takes a number of units, warms its caches up, and
# prints one line of `measure`. Clients and servers share the machine, and both are recorded.

port=8080
url=http://127.0.0.1:$port/index.html
mkdir -p /tmp/www
head -c 1024 /etc/login.defs >/tmp/www/index.html
cat /usr/bin/bash >/tmp/sample

serve() {
	"$@" >/tmp/server.log 2>&1 &
	server=$!
	until (: <>/dev/tcp/127.0.0.1/$port) 2>/dev/null; do
		kill -0 "$server" || { cat /tmp/server.log >&2; exit 1; }
		sleep 0.5
	done
}

stop_serving() {
	# nginx can miss a signal that comes just before it waits.
	while kill "$server" 2>/dev/null; do sleep 0.2; done
	wait "$server" || :
}

call() {
	repeat-call "$1" 1
	measure "$1" "$2" repeat-call "$1" "$2"
}

run_getpid() { call getpid "$1"; }
run_open() { call open "$1"; }
run_read() { call read "$1"; }
run_stat() { call stat "$1"; }
run_fork() { call fork "$1"; }
run_exec() { call exec "$1"; }

run_idle() { measure idle "$1" sleep "$1"; }

run_flood() {
	measure flood "$1" bash -c "for _ in \$(seq $(nproc)); do
		repeat-call getpid $(($1 / $(nproc))) & done; wait"
}

serve_nginx() {
	cat >/tmp/nginx.conf <<-END
		daemon off; user root; pid /tmp/nginx.pid; worker_processes auto; events {}
		http { access_log /var/log/access.log; server { listen $port; root /tmp/www; } }
	END
	mkdir -p /var/lib/nginx
	serve nginx -c /tmp/nginx.conf -e /tmp/nginx.errors
}

load_web() {
	ab -q -n 32 -c 32 $url >/dev/null
	measure "$1" "$2" ab -q -n "$2" -c 32 $url
	stop_serving
}

run_nginx() {
	serve_nginx
	load_web nginx "$1"
}

run_apache() {
	cat >/tmp/apache.conf <<-END
		LoadModule mpm_event_module /usr/lib/apache2/modules/mod_mpm_event.so
		LoadModule authz_core_module /usr/lib/apache2/modules/mod_authz_core.so
		ServerName guest
		Listen $port
		User www-data
		Group www-data
		PidFile /tmp/apache.pid
		DocumentRoot /tmp/www
		ErrorLog /tmp/server.log
		CustomLog /var/log/access.log "%h %l %u %t \"%r\" %>s %b"
	END
	serve apache2 -f /tmp/apache.conf -DFOREGROUND
	load_web apache "$1"
}

run_redis() {
	local load=(redis-benchmark -p "$port" -q -t "set,get" -d 32 -c 50)
	serve redis-server --port $port --save ''
	"${load[@]}" -n 50 >/dev/null
	measure redis "$1" "${load[@]}" -n $(($1 / 2))
	stop_serving
}

run_memcached() {
	local load=(memcslap "--servers=127.0.0.1:$port" --test=set --concurrency=8)
	serve memcached -u root -l 127.0.0.1 -p $port
	"${load[@]}" --execute-number=4 >/dev/null
	measure memcached "$1" "${load[@]}" --execute-number=$(($1 / 8))
	stop_serving
}

run_mariadb() {
	local load=(sysbench oltp_read_write --mysql-host=127.0.0.1 "--mysql-port=$port"
		--table-size=1000 --rand-seed=1 --time=0)
	rm -rf /tmp/database
	mkdir -p /tmp/database/sbtest
	serve mariadbd --no-defaults --user=root --datadir=/tmp/database --port=$port \
		--socket=/tmp/database.sock --skip-grant-tables --innodb-log-file-size=8M \
		--innodb-buffer-pool-size=32M --innodb-flush-log-at-trx-commit=2
	"${load[@]}" prepare >/dev/null
	"${load[@]}" --events=2 run >/dev/null
	measure mariadb "$1" "${load[@]}" --events="$1" run
	stop_serving
}

# Runs a command once to warm up, and then so many times.
client() {
	local name=$1 times=$2
	shift 2
	"$@" >/dev/null
	# shellcheck disable=SC2016 # The inner shell expands it.
	measure "$name" "$times" bash -ec 'for ((i = 0; i < $0; i++)); do "$@"; done' "$times" "$@"
}

run_7zip() { client 7zip "$1" 7zz a -txz -mx=1 -mmt=1 -an -so /tmp/sample; }
run_openssl() { client openssl "$1" openssl dgst -sha3-512 /tmp/sample{,,,}; }

run_wget() {
	serve_nginx
	client wget "$1" wget -q --no-cache -O /dev/null $url
	stop_serving
}

# Every call, with producers that wait rather than lose a record.
start_auditd() {
	mkdir -p /var/log/audit
	sed -i 's/^log_format.*/log_format = raw/; s/^log_group.*/log_group = root/
		s/^max_log_file_action.*/max_log_file_action = ignore/' /etc/audit/auditd.conf
	auditd </dev/null >/dev/null 2>&1
	auditctl -b 1024 --backlog_wait_time 60000 >/dev/null
	auditctl -a always,exit -F arch=b64 -S all
}

check_auditd() {
	auditctl -D >/dev/null
	auditctl -s | grep -qx 'lost 0'
}
