// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Tells the Rust half where this kernel has each member that it reads, as absolute symbols that the
 * loader puts into its instructions. ebpf-collector/module/src/linux/layout.rs has the other side.
 */
#include "hitchhiker.h"

#include <linux/binfmts.h>
#include <linux/cgroup.h>
#include <linux/fdtable.h>
#include <linux/file.h>
#include <linux/filter.h>
#include <linux/fs_struct.h>
#include <linux/io.h>
#include <linux/kernel_read_file.h>
#include <linux/kmsg_dump.h>
#include <linux/namei.h>
#include <linux/security.h>
#include <linux/tty.h>
#include <linux/uprobes.h>
#include <net/af_unix.h>
#include <net/af_vsock.h>
#include <net/inet_sock.h>

#include <asm/vectors.h>

/* An instruction has twelve bits for the offset. */
#define PLACE(symbol, type, member, alignment)                                                    \
	static_assert(offsetof(struct type, member) < 4096 && !(offsetof(struct type, member) % (alignment))); \
	asm(".globl " symbol "\n.set " symbol ", %0"                                              \
	    : : "i"(offsetof(struct type, member)), "i"(alignment))
#define MEMBER(name, type, member) PLACE("hk_" #name "_%1", type, member, sizeof_field(struct type, member))
#define ADDRESS(name, type, member) PLACE("hk_" #name, type, member, 1)
#define VALUE(name, value) asm(".globl hk_" #name "\n.set hk_" #name ", %0" : : "i"((u64)(u32)(value)))
#define CONSTANT(name) asm(".globl hk_" #name "\n.set hk_" #name ", %0" : : "i"((u64)(u32)(name)))

static_assert(offsetof(struct cred, fsgid) - offsetof(struct cred, uid) == 7 * sizeof(kuid_t));
static_assert(offsetof(struct cred, euid) - offsetof(struct cred, uid) == 4 * sizeof(kuid_t));
static_assert(offsetof(struct path, dentry) == 8 && !offsetof(seqlock_t, seqcount));
static_assert(sizeof(struct iov_iter) <= 40 && sizeof(struct callback_head) == 16);
static_assert(TASK_COMM_LEN == 16 && sizeof_field(struct tty_struct, name) == 64);
static_assert(sizeof(struct kmsg_dump_iter) == 16 && offsetof(struct kmsg_dump_iter, next_seq) == 8);
static_assert(sizeof(struct uprobe_consumer) <= 48 && !offsetof(struct uprobe_consumer, handler));
static_assert(offsetof(struct uprobe_consumer, filter) == 16 && UPROBE_HANDLER_REMOVE == 1);
static_assert(sizeof(struct tracepoint_func) == 24 && offsetof(struct tracepoint_func, data) == 8);
static_assert(FMODE_WRITE == BIT(1) && FMODE_CREATED == BIT(20) && __O_TMPFILE == 020000000);

/* The Rust half calls these directly. */
#define SIGNATURE(function, type) static_assert(__same_type(function, type))
SIGNATURE(fget_raw, struct file *(unsigned int));
SIGNATURE(fput, void(struct file *));
SIGNATURE(uprobe_register, struct uprobe *(struct inode *, loff_t, loff_t, struct uprobe_consumer *));
SIGNATURE(uprobe_unregister_nosync, void(struct uprobe *, struct uprobe_consumer *));
SIGNATURE(memremap, void *(resource_size_t, size_t, unsigned long));
SIGNATURE(ktime_get_mono_fast_ns, u64(void));
SIGNATURE(copy_from_kernel_nofault, long(void *, const void *, size_t));
SIGNATURE(skb_copy_bits, int(const struct sk_buff *, int, void *, int));
SIGNATURE(kmsg_dump_rewind, void(struct kmsg_dump_iter *));
SIGNATURE(kmsg_dump_get_line, bool(struct kmsg_dump_iter *, bool, char *, size_t, size_t *));

static void __used define_symbols(void)
{
	MEMBER(task_cpu, task_struct, thread_info.cpu);
	MEMBER(task_thread_flags, task_struct, thread_info.flags);
	MEMBER(task_moves, task_struct, se.nr_migrations);
	MEMBER(task_flags, task_struct, flags);
	MEMBER(task_stack, task_struct, stack);
	MEMBER(task_ptrace, task_struct, ptrace);
	MEMBER(task_exit_code, task_struct, exit_code);
	MEMBER(task_seccomp_mode, task_struct, seccomp.mode);
	MEMBER(task_id, task_struct, pid);
	MEMBER(task_group_id, task_struct, tgid);
	MEMBER(task_pid_entry, task_struct, thread_pid);
	MEMBER(task_start_time, task_struct, start_time);
	MEMBER(task_exec_count, task_struct, self_exec_id);
	MEMBER(task_parent, task_struct, real_parent);
	MEMBER(task_leader, task_struct, group_leader);
	MEMBER(task_credentials, task_struct, real_cred);
	MEMBER(task_login_user, task_struct, loginuid);
	MEMBER(task_session, task_struct, sessionid);
	MEMBER(task_memory, task_struct, mm);
	MEMBER(task_folders, task_struct, fs);
	MEMBER(task_files, task_struct, files);
	MEMBER(task_process, task_struct, signal);
	MEMBER(task_cgroups, task_struct, cgroups);
	MEMBER(task_namespaces, task_struct, nsproxy);
	MEMBER(task_rings, task_struct, io_uring);
	ADDRESS(task_name, task_struct, comm);

	MEMBER(process_terminal, signal_struct, tty);
	MEMBER(process_pid_entry, signal_struct, pids[PIDTYPE_TGID]);

	ADDRESS(terminal_name, tty_struct, name);

	MEMBER(credentials_capabilities, cred, cap_effective);
	MEMBER(credentials_groups, cred, group_info);
	ADDRESS(credentials_ids, cred, uid);

	MEMBER(groups_count, group_info, ngroups);
	ADDRESS(groups_ids, group_info, gid);

	MEMBER(memory_program, mm_struct, exe_file);
	MEMBER(memory_users, mm_struct, mm_users);
	ADDRESS(memory_holders, mm_struct, mm_count);

	MEMBER(cgroups_unified, css_set, dfl_cgrp);
	ADDRESS(cgroups_links, css_set, cgrp_links);

	MEMBER(cgroup_level, cgroup, level);
	MEMBER(cgroup_node, cgroup, kn);

	MEMBER(cgroup_node_name, kernfs_node, name);

	MEMBER(namespaces_mounts, nsproxy, mnt_ns);

	MEMBER(namespace_inode, ns_common, inum);

	MEMBER(folders_working_entry, fs_struct, pwd.dentry);
	ADDRESS(folders_sequence, fs_struct, seq);
	ADDRESS(folders_root, fs_struct, root);
	ADDRESS(folders_working, fs_struct, pwd);

	MEMBER(files_users, files_struct, count);
	MEMBER(files_table, files_struct, fdt);

	MEMBER(file_table_len, fdtable, max_fds);
	MEMBER(file_table_files, fdtable, fd);

	MEMBER(file_mount, file, f_path.mnt);
	MEMBER(file_entry, file, f_path.dentry);
	MEMBER(file_entry_if_any, file, f_path.dentry);
	MEMBER(file_inode, file, f_inode);
	MEMBER(file_inode_if_any, file, f_inode);
	MEMBER(file_mode, file, f_mode);
	MEMBER(file_private, file, private_data);

	MEMBER(entry_hashed, dentry, d_hash.pprev);
	MEMBER(entry_parent, dentry, d_parent);
	MEMBER(entry_name, dentry, d_name.name);
	MEMBER(entry_name_hash_and_len, dentry, d_name.hash_len);
	MEMBER(entry_inode, dentry, d_inode);
	MEMBER(entry_file_system, dentry, d_sb);
	ADDRESS(entry_inode_member, dentry, d_inode);
	ADDRESS(entry_file_system_member, dentry, d_sb);

	MEMBER(step_text, qstr, name);
	MEMBER(step_len, qstr, len);

	MEMBER(inode_mode, inode, i_mode);
	MEMBER(inode_uid, inode, i_uid);
	MEMBER(inode_gid, inode, i_gid);
	MEMBER(inode_number, inode, i_ino);
	MEMBER(inode_generation, inode, i_generation);
	MEMBER(inode_file_system, inode, i_sb);
	ADDRESS(inode_file_system_member, inode, i_sb);

	MEMBER(file_system_device, super_block, s_dev);
	MEMBER(file_system_root, super_block, s_root);
	MEMBER(file_system_magic, super_block, s_magic);
	ADDRESS(file_system_mounts, super_block, s_mounts);

	MEMBER(mount_root, vfsmount, mnt_root);
	MEMBER(mount_file_system, vfsmount, mnt_sb);

	MEMBER(socket_sock, socket_alloc, socket.sk);
	MEMBER(socket_file, socket_alloc, socket.file);
	MEMBER(socket_operations, socket_alloc, socket.ops);
	ADDRESS(socket_inode, socket_alloc, vfs_inode);

	MEMBER(sock_family, sock, sk_family);
	MEMBER(sock_socket_type, sock, sk_type);
	MEMBER(sock_protocol, sock, sk_protocol);
	MEMBER(sock_peer_port, sock, sk_dport);
	MEMBER(sock_hosts, sock, sk_addrpair);
	MEMBER(sock_state, sock, sk_state);
	MEMBER(sock_error, sock, sk_err);
	MEMBER(sock_socket, sock, sk_socket);
	ADDRESS(sock_local_v6, sock, sk_v6_rcv_saddr);
	ADDRESS(sock_peer_v6, sock, sk_v6_daddr);

	MEMBER(sock_local_port, inet_sock, inet_sport);

	MEMBER(sock_unix_name, unix_sock, addr);
	MEMBER(sock_unix_peer, unix_sock, peer);

	ADDRESS(sock_local_vsock, vsock_sock, local_addr);
	ADDRESS(sock_peer_vsock, vsock_sock, remote_addr);

	MEMBER(registers_state, pt_regs, pstate);
	MEMBER(registers_pc, pt_regs, pc);
	MEMBER(registers_first_argument, pt_regs, orig_x0);
	MEMBER(registers_number, pt_regs, syscallno);
	ADDRESS(registers_stage, pt_regs, sdei_ttbr1);

	MEMBER(exec_file, linux_binprm, file);
	MEMBER(exec_interpreter, linux_binprm, interp);
	MEMBER(exec_name, linux_binprm, filename);
	MEMBER(exec_arguments, linux_binprm, p);
	MEMBER(exec_strings_end, linux_binprm, exec);
	MEMBER(exec_count, linux_binprm, argc);
	MEMBER(exec_memory, linux_binprm, mm);

	MEMBER(program_program_type, bpf_prog, type);
	MEMBER(program_attach_type, bpf_prog, expected_attach_type);
	MEMBER(program_extra, bpf_prog, aux);

	MEMBER(program_extra_target_name, bpf_prog_aux, attach_func_name);

	MEMBER(module_code, module, mem[MOD_TEXT].base);
	MEMBER(module_code_len, module, mem[MOD_TEXT].size);
	MEMBER(module_constants, module, mem[MOD_RODATA].base);
	MEMBER(module_constants_len, module, mem[MOD_RODATA].size);
	MEMBER(module_settled, module, mem[MOD_RO_AFTER_INIT].base);
	MEMBER(module_settled_len, module, mem[MOD_RO_AFTER_INIT].size);
	MEMBER(module_jumps, module, jump_entries);
	MEMBER(module_jump_count, module, num_jump_entries);
	MEMBER(module_symbols, module, core_kallsyms.symtab);
	MEMBER(module_symbol_count, module, core_kallsyms.num_symtab);
	MEMBER(module_names, module, core_kallsyms.strtab);

	MEMBER(tracepoint_users, tracepoint, funcs);
	ADDRESS(tracepoint_key, tracepoint, key);

	VALUE(KPTI_VECTORS_BELOW_TOP, -TRAMP_VALIAS);
	VALUE(REGISTERS_IN_STACK, THREAD_SIZE - sizeof(struct pt_regs));
	VALUE(INODE_BYTES, sizeof(struct inode));
	VALUE(CGROUP_ANCESTORS, offsetof(struct cgroup, ancestors));
	VALUE(PF_WITHOUT_CALLS, PF_KTHREAD | PF_USER_WORKER | PF_EXITING);
	/* The kernel keeps this name private. It is the mode of a thread that seccomp is killing. */
	VALUE(SECCOMP_MODE_DEAD, SECCOMP_MODE_FILTER + 1);
	VALUE(MOVE_MOUNT_IS_REVERSED, SINCE(6, 15));
	/* Newer kernels have one more purpose, for a compressed module. */
	VALUE(READING_ANY_MODULE, BIT(READING_MODULE) | BIT(READING_X509_CERTIFICATE + 1));
	CONSTANT(PAGE_SHIFT);
	CONSTANT(PF_KTHREAD);
	CONSTANT(PF_EXITING);
	CONSTANT(PF_IO_WORKER);
	CONSTANT(_TIF_SYSCALL_EMU);
	CONSTANT(_TIF_SIGPENDING);
	CONSTANT(TASK_FREEZABLE);
	CONSTANT(TASK_KILLABLE);
	CONSTANT(TASK_INTERRUPTIBLE);
	CONSTANT(MEMREMAP_WB);
	CONSTANT(LOOKUP_IN_ROOT);
	CONSTANT(FMODE_WRITER);
	CONSTANT(LOADING_MODULE);
	CONSTANT(LOCKDOWN_BPF_WRITE_USER);
	CONSTANT(BPF_PROG_TYPE_TRACING);
	CONSTANT(BPF_MODIFY_RETURN);
}
