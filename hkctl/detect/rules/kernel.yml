# Code that enters the kernel, and the settings that let it.
title: A kernel module is loaded from outside the kernel's folders
name: module_from_odd_place
id: c0cf85dc-0b7e-5b07-b9af-0d4151221b5d
description: It was not installed with the kernel, and it can do anything.
tags: [attack.persistence, attack.t1547.006]
level: critical
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: finit_module
    path|exists: true
  installed:
    path|contains: /lib/modules/
  at_boot:
    ppid: 1
  failed:
    ret|lt: 0
  condition: call and not installed and not failed and not at_boot
---
title: Kernel module loaded from a login session
name: module_loaded_by_login
id: f1c8217c-1284-51ec-a0b2-728af38a0a1a
description: A person puts code into the kernel.
tags: [attack.persistence, attack.t1547.006]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [init_module, finit_module]
  by_packages:
    LineageName|expand: '%package_managers%'
  failed:
    ret|lt: 0
  in_login:
    LogonId|exists: true
  condition: call and in_login and not failed and not by_packages
---
title: A kernel module is removed from a login session
name: module_removed_by_login
id: 3f0d71d0-ea31-5f98-bed5-82e992ab0bbd
description: It may be one that guards or watches.
tags: [attack.defense-evasion, attack.t1562.001]
level: low
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: delete_module
  by_packages:
    LineageName|expand: '%package_managers%'
  failed:
    ret|lt: 0
  in_login:
    LogonId|exists: true
  condition: call and in_login and not failed and not by_packages
---
title: The modules that load at boot are changed
name: module_settings_changed
id: fd8d37f3-3440-56f5-bd03-e9a27bd4f87d
description: A module or an `install` command will run at each boot.
tags: [attack.persistence, attack.t1547.006]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: [/etc/modules, /etc/modprobe.d/, /usr/lib/modules/, /lib/modules/]
  tool:
    ImageName: [depmod, kmod]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not tool
---
title: An unknown program loads BPF code
name: bpf_loaded
id: 890cd17e-e42c-56ae-adfb-1da7f71e7180
description: BPF programs can hide processes and watch every call.
tags: [attack.defense-evasion, attack.t1014]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: bpf
    a0: '5'
  usual:
    ImageName: [
      'systemd*', hk-agent, bpftool, bpftrace, ip, tc, 'cilium*', 'calico*', falco, tracee,
      tetragon, snap-confine, NetworkManager]
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and not failed and not usual and not by_runtime
---
title: Another kernel is loaded
name: kernel_replaced
id: 57fdb1f0-a4f0-5bdc-8607-2a0bf61824ee
description: It can start with no reboot, and nothing has measured it.
tags: [attack.persistence, attack.t1542]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [kexec_load, kexec_file_load]
  crash_dumps:
    LineageName: [kdump-config, kdump-tools, kdumpctl]
  failed:
    ret|lt: 0
  condition: call and not failed and not crash_dumps
---
title: Physical or kernel memory is opened for writing
name: kernel_memory_opened
id: ae3314e6-cfdc-5953-977d-19f5148af092
description: The running kernel can be patched through it.
tags: [attack.defense-evasion, attack.t1014]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [/dev/mem, /dev/kmem, /dev/port]
    Change: [opened, emptied]
  server:
    ImageName: Xorg
  condition: file and not server
---
title: A program is set for the kernel to run
name: kernel_helper_changed
id: 605b9395-482d-5f89-ab7c-6bea642859ca
description: The kernel runs it as root, as when any process crashes.
tags: [attack.persistence, attack.t1546]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%kernel_helpers%'
  at_boot:
    ImageName: ['systemd*', sysctl, apport, update-binfmts]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not at_boot
---
title: The kernel starts a program from an odd place
name: kernel_runs_odd_program
id: 9b330eff-2755-537e-a6da-48b7257dfd18
description: Its helpers lie in the system's folders. This one runs as root, outside any container.
tags: [attack.privilege-escalation, attack.t1611]
level: critical
logsource: {product: linux, category: process_creation}
detection:
  helper:
    event: kernel_exec
  installed:
    Image|startswith: [/usr/, /sbin/, /bin/, /lib/, /init]
    Image|startswith|neq: [/tmp/, /var/, /dev/, /home/, /srv/, /run/]
  condition: helper and not installed
---
title: One of the kernel's defences is changed by hand
name: kernel_defence_lowered
id: f3e9ec4d-1a0f-5bcf-a841-55fab9d1a361
description: Random addresses, or the limits on tracing and on BPF, may be switched off.
tags: [attack.defense-evasion, attack.t1562.001]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [
      /proc/sys/kernel/randomize_va_space, /proc/sys/kernel/yama/ptrace_scope,
      /proc/sys/kernel/kptr_restrict, /proc/sys/kernel/unprivileged_bpf_disabled,
      /proc/sys/kernel/ftrace_enabled]
  by_packages:
    LineageName|expand: '%package_managers%'
  in_login:
    LogonId|exists: true
  condition: file and in_login and not by_packages
---
title: A disk is read past its file system
name: disk_read_raw
id: 96a37293-6313-5c1b-b293-0d2a7cc33e2f
description: Its files' permissions do not count there.
tags: [attack.defense-evasion, attack.t1006]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|startswith: [/dev/sd, /dev/vd, /dev/xvd, /dev/nvme, /dev/mmcblk, /dev/mapper/]
  tool:
    ImageName: [debugfs, strings, grep, xxd]
  condition: file and tool
