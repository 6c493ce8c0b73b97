#!/bin/bash
# Functions for meddling.rs. Those that try something print what came of each try.
set -eu

worker=$(pgrep -x hitchhiker || true)
agent=$(pgrep -x hk-agent || true)
groups=/sys/fs/cgroup
tracing=/sys/kernel/tracing

try() {
	if eval "$1" >/dev/null; then echo worked; else echo refused; fi
}

# The tries that the collector refuses. The argument is a kernel thread.
meddle() {
	try 'sysctl kernel.ftrace_enabled=0'
	try "chrt --idle --pid 0 $1"
	try "taskset --pid 1 $1"
	try "echo $1 >$groups/cage/cgroup.procs"
	try "kill -STOP $1"
	try 'load-bpf override security_bpf'
	try 'load-bpf write-user'
}

before_recording() {
	mount -t tracefs none $tracing
	mount -t debugfs none /sys/kernel/debug
	mkdir $groups/cage
	meddle "$(pgrep -x khungtaskd)"
}

start_recording() {
	install -D /opt/in/probes.o /usr/lib/hitchhiker/probes.o
	insmod /opt/in/hitchhiker.ko
	/opt/in/hk-agent start </dev/null >/dev/console 2>&1
}

# Each step is followed by a program that only working probes can record with its arguments.
administer() {
	local step
	while read -r step; do
		eval "$step" >/dev/null
		/usr/bin/true "$step"
	done <<-STEPS
		sysctl --system
		sysctl kernel.ftrace_enabled=1 kernel.sched_rt_runtime_us=100000 kernel.bpf_stats_enabled=1
		sysctl kernel.sched_rt_runtime_us=950000 kernel.timer_migration=0
		echo 'filename_lookup bpf_lsm_*' >$tracing/set_ftrace_filter; echo function >$tracing/current_tracer
		echo 1 >$tracing/set_ftrace_pid; echo 0 >$tracing/tracing_on
		echo nop >$tracing/current_tracer; echo 'bpf_lsm_*' >$tracing/set_ftrace_notrace
		echo 1 >$tracing/events/raw_syscalls/enable; echo 0 >$tracing/events/enable
		echo 'p:look filename_lookup' >$tracing/kprobe_events; echo 1 >$tracing/events/kprobes/enable
		echo 0 >/sys/kernel/debug/kprobes/enabled
		echo 0 >$tracing/events/kprobes/enable; echo 1 >/sys/kernel/debug/kprobes/enabled
		load-bpf override security_file_open; load-bpf list
		load-bpf fill filename_lookup 'touch /tmp/crowded'
		chrt --pid $worker; taskset --pid $worker; chrt --fifo 50 taskset 1 true
		echo n >/proc/sysrq-trigger; echo 1000 >/proc/$worker/oom_score_adj
		echo 0 >/sys/devices/system/cpu/cpu1/online
		until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 1; done
	STEPS
}

# Leaves the worker no CPU. PID 1 outranks the hogs, so that scripts still run.
hog() {
	chrt --fifo --pid 99 1
	chrt --fifo --pid 99 $$
	for cpu in 0 1; do
		taskset --cpu-list $cpu chrt --fifo 98 dash -c 'while :; do :; done' >/dev/null 2>&1 &
		echo $! >>/tmp/hogs
	done
}

worker_switches() {
	grep ctxt_switches "/proc/$worker/status"
}

end_hogs() {
	xargs kill </tmp/hogs
	chrt --other --pid 0 1
}

# The argument is FROZEN or THAWED.
use_old_freezer() {
	[ -e /tmp/v1 ] || mount --mkdir -t cgroup -o freezer none /tmp/v1
	mkdir -p /tmp/v1/cage
	echo "$agent" >/tmp/v1/cage/cgroup.procs
	echo "$1" >/tmp/v1/cage/freezer.state
}

freeze_agent() {
	echo "$agent" >$groups/cage/cgroup.procs
	echo 1 >$groups/cage/cgroup.freeze
}

kill_agent() {
	echo 1 >$groups/cage/cgroup.kill
}

# Only kernel code can do this.
deafen() {
	for function; do
		echo "deafen hitchhiker:$function" >/proc/hostile
	done
}
