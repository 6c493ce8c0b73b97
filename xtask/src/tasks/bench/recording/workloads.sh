#!/bin/bash
# The benchmark's workloads, as functions. Each `run_` function takes a number of units, warms its
# caches up, and prints one line of `measure`. A server has a `serve_` function that starts it, and
# a `load_` function that puts its client's command for so many units into `load`.

port=8080
threads=1
as_alice=(setpriv --reuid 1000 --regid 1000 --clear-groups)

# Comes first, in each shell.
prepare() {
	mkdir -p /tmp/www /var/lib/nginx
	head -c 1024 /etc/login.defs >/tmp/www/index.html
	cat /usr/bin/bash >/tmp/sample
	# A task that wakes then waits for its turn, so a server and its client take turns alike each time.
	chrt --batch --pid 0 $$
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

# spread NAME UNITS JOBS COMMAND...: shares the units among jobs, and those among the CPUs. The
# command has the word UNITS in place of a job's share.
spread() {
	local name=$1 units=$2 jobs=$3
	shift 3
	# shellcheck disable=SC2016 # The inner shell expands it.
	measure "$name" "$units" bash -ec '
		for ((job = 0; job < $0; job++)); do taskset -c $((job % $1)) "${@:2}" & all+=($!); done
		for job in "${all[@]}"; do wait "$job"; done' "$jobs" "$(nproc)" "${@/UNITS/$((units / jobs))}"
}

call_everywhere() {
	taskset -c 0 repeat-call "$1" 1
	spread "$1" "$2" 16 repeat-call "$1" UNITS
}

run_flood() { spread flood "$1" "$(nproc)" repeat-call getpid UNITS; }
run_forks() { call_everywhere fork "$1"; }
run_threads() { call_everywhere thread "$1"; }
run_renames() { call_everywhere rename "$1"; }

run_requests() {
	serve_nginx
	load_web 64
	"${load[@]}" >/dev/null
	spread requests "$1" 16 ab -q -n UNITS -c 2 "$url"
	stop_serving
}

# Servers.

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

warm_up() {
	"serve_$1"
	"load_$1" $(($2 / 4))
	"${load[@]}" >/dev/null
}

# load_server NAME UNITS ROUNDS: the client shares the machine, and both are recorded.
load_server() {
	warm_up "$1" "$2"
	"load_$1" "$2"
	for _ in $(seq "$3"); do
		measure "$1" "$2" "${load[@]}"
	done
	stop_serving
}

# The same for a client on another machine. A line in /tmp/loaded ends each round.
await_load() {
	prepare
	# QEMU loses a forwarded connection that meets an earlier one in TIME_WAIT.
	echo 0 >/proc/sys/net/ipv4/tcp_max_tw_buckets
	warm_up "$1" "$2"
	[ -p /tmp/loaded ] || mkfifo /tmp/loaded
	for round in $(seq "$3"); do
		measure "$1" "$2" sh -c "echo round $round is open >&3; read -r _ </tmp/loaded" 3>&1
	done
	stop_serving
}

# load_from_outside NAME UNITS: that client.
load_from_outside() {
	threads=4
	"load_$1" "$2"
	# QEMU still loses a connection now and then, and ab would give up.
	[ "${load[0]}" != ab ] || load=(curl --silent --show-error --fail --parallel --parallel-immediate
		--parallel-max 32 --max-time 5 --retry 5 --header 'Connection: close' "$url?[1-$2]")
	"${load[@]}" >/dev/null
}

load_web() {
	url=http://127.0.0.1:$port/index.html
	load=(ab -q -n "$1" -c 32 "$url")
}

serve_nginx() {
	cat >/tmp/nginx.conf <<-END
		daemon off; user root; pid /tmp/nginx.pid; worker_processes auto; events {}
		http { access_log /var/log/access.log; server { listen $port; root /tmp/www; } }
	END
	serve nginx -c /tmp/nginx.conf -e /tmp/nginx.errors
}
load_nginx() { load_web "$1"; }

serve_apache() {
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
}
load_apache() { load_web "$1"; }

serve_uring() { serve uring-server $port /tmp/www/index.html; }
load_uring() { load_web "$1"; }

serve_redis() { serve redis-server --port $port --save '' --protected-mode no; }
load_redis() { load=(redis-benchmark -p "$port" -q -t "set,get" -d 32 -c 50 -n $(($1 / 2))); }

serve_memcached() { serve memcached -u root -l 0.0.0.0 -p $port; }
load_memcached() {
	load=(memcslap "--servers=127.0.0.1:$port" --test=set --concurrency=8 --execute-number=$(($1 / 8)))
}

# database DRIVER ARGUMENT...
database() {
	load=(sysbench oltp_read_write "--db-driver=$1" "--$1-host=127.0.0.1" "--$1-port=$port"
		--table-size=1000 --rand-seed=1 --time=0 "--threads=$threads" "${@:2}")
}

serve_mariadb() {
	rm -rf /tmp/database
	mkdir -p /tmp/database/sbtest
	serve mariadbd --no-defaults --user=root --datadir=/tmp/database --port=$port \
		--socket=/tmp/database.sock --skip-grant-tables --skip-name-resolve \
		--innodb-log-file-size=8M --innodb-buffer-pool-size=32M --innodb-flush-log-at-trx-commit=2
	database mysql prepare
	"${load[@]}" >/dev/null
}
load_mariadb() { database mysql --events="$1" run; }

serve_postgresql() {
	local programs
	programs=$(echo /usr/lib/postgresql/*/bin)
	"${as_alice[@]}" "$programs/initdb" --no-sync --no-locale --username sbtest /tmp/postgresql >/dev/null
	serve "${as_alice[@]}" "$programs/postgres" -D /tmp/postgresql -p $port -k /tmp -c synchronous_commit=off
	until "$programs/pg_isready" --quiet -h 127.0.0.1 -p $port; do sleep 0.5; done
	database pgsql --pgsql-db=postgres prepare
	"${load[@]}" >/dev/null
}
load_postgresql() { database pgsql --pgsql-db=postgres --events="$1" run; }

# Hosts on which little happens.

run_trickle() {
	serve_nginx
	measure trickle "$1" repeat-call fetch "$1"
	stop_serving
}

run_quiet() {
	mkdir -p /run/sshd /var/spool/cron/crontabs /var/spool/rsyslog
	ssh-keygen -q -t ed25519 -N '' -f /tmp/host-key
	{
		rsyslogd
		cron
		/usr/sbin/sshd -f /dev/null -h /tmp/host-key
	} </dev/null >/dev/null 2>&1
	serve_nginx
	sleep 60
	measure quiet "$1" sleep "$1"
	stop_serving
}

# Clients.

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
	client wget "$1" wget -q --no-cache -O /dev/null http://127.0.0.1:$port/index.html
	stop_serving
}

run_sqlite() {
	{
		echo 'pragma synchronous = off; drop table if exists t; create table t(a, b); create index i on t(a);'
		for batch in $(seq 100); do
			echo "insert into t select value * 7919 % 1009, hex(value) || $batch from generate_series(1, 100);"
			echo "select count(*), max(b) from t where a between $batch and $batch + 100;"
		done
	} >/tmp/work.sql
	client sqlite "$1" sqlite3 -bail /tmp/work.db '.read /tmp/work.sql'
}

run_octave() {
	LD_LIBRARY_PATH=/usr/lib/aarch64-linux-gnu/blas:/usr/lib/aarch64-linux-gnu/lapack \
		client octave "$1" octave-cli --norc --no-history --eval \
		'rand("seed", 1); a = rand(150); disp(norm(a * inv(a)) + sum(svd(a)) + median(sort(rand(1e5, 1))))'
}

run_compile() {
	printf '#include <%s.h>\n' stdio stdlib string math signal unistd >/tmp/program.c
	for number in $(seq 10); do
		echo "int f$number(const char *s) { int n = 0; while (*s) n += strlen(s++) % $number; return n; }"
	done >>/tmp/program.c
	echo 'int main(int count, char **words) { return printf("%d", f1(words[count - 1])); }' >>/tmp/program.c
	client compile "$1" gcc -O2 /tmp/program.c -o /tmp/program
}

run_container() {
	mkdir -p /tmp/bundle/rootfs/usr
	ln -s usr/{bin,lib} /tmp/bundle/rootfs
	mount --bind /usr /tmp/bundle/rootfs/usr
	runc spec --bundle /tmp/bundle
	sed -i 's/"terminal": true/"terminal": false/; s/"sh"/"true"/' /tmp/bundle/config.json
	client container "$1" runc run --bundle /tmp/bundle bench </dev/null
}

# Other recorders.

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

# Every call with its time, thread, user, arguments and result, and the paths of opens and execs.
start_bpftrace() {
	mount -t debugfs none /sys/kernel/debug
	BPFTRACE_PERF_RB_PAGES=8192 nice -n -10 bpftrace -B full -o /tmp/bpftrace.out -e '
		tracepoint:raw_syscalls:sys_enter /comm != "bpftrace"/ {
			printf("%llu %d %d %d %d %s %d %lx %lx %lx %lx %lx %lx\n", nsecs, pid, tid, uid, gid, comm, args->id,
				args->args[0], args->args[1], args->args[2], args->args[3], args->args[4], args->args[5]);
		}
		tracepoint:raw_syscalls:sys_exit /comm != "bpftrace"/ { printf("%d %ld\n", tid, args->ret); }
		tracepoint:syscalls:sys_enter_openat, tracepoint:syscalls:sys_enter_execve {
			printf("%d %s\n", tid, str(args->filename));
		}' </dev/null >/tmp/bpftrace.errors 2>&1 &
	tracer=$!
	until grep -qs ' grep ' /tmp/bpftrace.out; do
		kill -0 "$tracer" || { cat /tmp/bpftrace.errors >&2; exit 1; }
		sleep 0.5
	done
}

check_bpftrace() {
	kill "$tracer"
	wait "$tracer" || :
	! grep -h Lost /tmp/bpftrace.out /tmp/bpftrace.errors >&2
}
