# shellcheck shell=bash
# Each way in which an honest kernel patches itself.
mount -t tracefs none /sys/kernel/tracing
cd /sys/kernel/tracing || exit
toggle() {
	echo "$2" >"$1"
	/usr/bin/true
	echo "$3" >"$1"
}

# Static keys, among them those of tracepoints that the collector uses too.
toggle /proc/sys/kernel/sched_schedstats 1 0
toggle events/sched/enable 1 0
toggle events/raw_syscalls/enable 1 0

# Breakpoints at a function's start, inside one, and in the recorder's own module.
cat >kprobe_events <<'END'
p:start __arm64_sys_getpid
p:inside __arm64_sys_getppid+12
r:end __arm64_sys_getuid
p:module hitchhiker:hk_yield
END
echo 1 >events/kprobes/enable

# The function tracer, on those functions and on the ones that the collector's probes are on.
echo '__arm64_sys_get* bpf_lsm_task_* bpf_lsm_file_* :mod:hitchhiker' >set_ftrace_filter
toggle current_tracer function nop
toggle current_tracer function_graph nop
echo 0 >events/kprobes/enable
: >kprobe_events
: >set_ftrace_filter

modprobe dummy
rmmod dummy
toggle /sys/devices/system/cpu/cpu1/online 0 1
cd /
