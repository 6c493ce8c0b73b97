// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Linux's part of Hitchhiker. The hooks on system calls, and the probes through the kfuncs below,
 * write records into the pool; a timer has the monitor seal them; and a worker lends the daemon the
 * time to store them.
 */
#include "lane.h"

#include <linux/btf_ids.h>
#include <linux/module.h>

BTF_KFUNCS_START(kfunc_ids)
BTF_ID_FLAGS(func, hk_on_sched_process_fork)
BTF_ID_FLAGS(func, hk_on_sched_process_exec)
BTF_ID_FLAGS(func, hk_on_sched_process_exit)
BTF_ID_FLAGS(func, hk_on_path_init)
BTF_ID_FLAGS(func, hk_on_do_symlinkat)
BTF_ID_FLAGS(func, hk_on_sb_mount)
BTF_ID_FLAGS(func, hk_on_bprm_check_security, KF_SLEEPABLE)
BTF_ID_FLAGS(func, hk_on_mmap_file, KF_SLEEPABLE)
BTF_ID_FLAGS(func, hk_on_file_mprotect)
BTF_ID_FLAGS(func, hk_on_kernel_read_file, KF_SLEEPABLE)
BTF_ID_FLAGS(func, hk_on_kernel_post_load_data)
BTF_ID_FLAGS(func, hk_on_netlink_send)
BTF_ID_FLAGS(func, hk_on_socket_bind)
BTF_ID_FLAGS(func, hk_on_socket_connect)
BTF_ID_FLAGS(func, hk_on_inet_bind)
BTF_ID_FLAGS(func, hk_on_inet6_bind)
BTF_ID_FLAGS(func, hk_on_inet_stream_connect)
BTF_ID_FLAGS(func, hk_on_inet_dgram_connect)
BTF_ID_FLAGS(func, hk_on_inet_listen)
BTF_ID_FLAGS(func, hk_on_inet_accept)
BTF_ID_FLAGS(func, hk_on_inet_release)
BTF_ID_FLAGS(func, hk_on_skb_recv_udp)
BTF_ID_FLAGS(func, hk_on_socket_sendmsg, KF_SLEEPABLE)
BTF_ID_FLAGS(func, hk_on_io_uring_submit_req)
BTF_ID_FLAGS(func, hk_on_io_uring_complete)
BTF_ID_FLAGS(func, hk_on_io_write)
BTF_ID_FLAGS(func, hk_on_task_kill)
BTF_ID_FLAGS(func, hk_on_ptrace_access_check)
BTF_ID_FLAGS(func, hk_on_bpf)
BTF_ID_FLAGS(func, hk_on_bpf_prog)
BTF_ID_FLAGS(func, hk_on_proc_sys_write)
BTF_ID_FLAGS(func, hk_on_task_setscheduler)
BTF_ID_FLAGS(func, hk_on_sched_setaffinity)
BTF_ID_FLAGS(func, hk_on_cgroup_procs_write_start)
BTF_KFUNCS_END(kfunc_ids)

/* A later program could forge records with them, or pass them any address. */
static int refuse_once_started(const struct bpf_prog *program, u32 kfunc)
{
	return hk_started() ? -EACCES : 0;
}

static const struct btf_kfunc_id_set kfuncs = {
	.owner = THIS_MODULE,
	.set = &kfunc_ids,
	.filter = refuse_once_started,
};

/* There is no exit: the module stays until the machine stops. */
static int __init hk_init(void)
{
	int error = hk_monitor_init();

	if (error)
		return error;
	error = hk_lanes_init();
	if (error)
		goto leave_monitor;
	error = hk_worker_init();
	if (error)
		goto free_lanes;
	/* A raw tracepoint can call only the kfuncs that are for programs of every type. */
	error = register_btf_kfunc_id_set(BPF_PROG_TYPE_UNSPEC, &kfuncs) ?: hk_device_init();
	if (!error)
		return 0;

	hk_worker_exit();
free_lanes:
	hk_lanes_exit();
leave_monitor:
	hk_monitor_exit();
	return error;
}
module_init(hk_init);

MODULE_DESCRIPTION("Hitchhiker's flight recorder: the pool, its timer and the probes' kfuncs");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_SOFTDEP("pre: sha2-ce");
