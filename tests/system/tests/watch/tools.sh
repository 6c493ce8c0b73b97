# shellcheck shell=bash
# perf and bpftrace at their usual work, and every function and tracepoint at once.
cd /tmp || exit
perf stat -e sched:sched_switch,raw_syscalls:sys_enter,task-clock -- ls / >/dev/null 2>counted
grep -q raw_syscalls:sys_enter counted
perf record -q -a -g -e cpu-clock --no-buildid --synth=no -- sleep 0.2 >/dev/null
test -s perf.data
bpftrace -q -c '/bin/cat /etc/passwd' -e '
	kprobe:vfs_*, kretprobe:vfs_read { @kprobes = count(); }
	kfunc:vfs_read, kretfunc:do_filp_open { @trampolines = count(); }
	tracepoint:syscalls:sys_enter_openat { @tracepoints = count(); }' >counts
test "$(grep -c '^@.*: [1-9]' counts)" = 3

cd /sys/kernel/tracing || exit
echo 0 >tracing_on
echo function >current_tracer
test "$(wc -l <enabled_functions)" -gt 30000
echo nop >current_tracer
echo 1 >events/enable
echo 0 >events/enable
