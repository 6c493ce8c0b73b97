# What happens in a container, and the ways out of one.
title: A container mounts a disk
name: container_mounts_disk
id: 0a8dbb9a-72e3-5f48-88ff-5f61cc498246
description: With the host's disk it has all of the host's files.
tags: [attack.privilege-escalation, attack.t1611]
level: critical
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: mount
    filesystem: ['ext?', xfs, btrfs, f2fs, vfat]
  in_container:
    container|exists: true
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and in_container and not by_runtime and not failed
---
title: A container makes a block device
name: container_makes_device
id: e0f428e1-32fc-5483-aca4-35294053802a
description: It can then read and write the host's disk.
tags: [attack.privilege-escalation, attack.t1611]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: mknodat
    a2|re: '^06\d{4}$'
  by_packages:
    LineageName|expand: '%package_managers%'
  in_container:
    container|exists: true
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and in_container and not by_runtime and not failed and not by_packages
---
title: A container sets a program for the kernel to run
name: container_sets_kernel_helper
id: 125a0815-191c-5ec6-aea8-aafc70d799a7
description: The kernel runs it as root on the host.
tags: [attack.privilege-escalation, attack.t1611]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%kernel_helpers%'
  emulators:
    TargetFilename|endswith: /binfmt_misc/register
    LineageName: [binfmt, 'qemu-binfmt*']
  in_container:
    container|exists: true
  content:
    Change|expand: '%content_changes%'
  condition: file and content and in_container and not emulators
---
title: A container changes how the host starts or admits users
name: container_changes_host
id: 7a564d6d-33eb-5c93-a796-f5f9e079c39a
description: It writes to the host's accounts, keys, units or scheduled jobs.
tags: [attack.privilege-escalation, attack.t1611]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    - TargetFilename|expand: '%account_files%'
    - TargetFilename|expand: '%sudo_files%'
    - TargetFilename|expand: '%cron_files%'
    - TargetFilename: [
        '/etc/systemd/system/*', '/root/.ssh/*', '/home/*/.ssh/*', /etc/ld.so.preload]
  own:
    - ImageName|expand: '%account_tools%'
    - ImageName: systemctl
  by_packages:
    LineageName|expand: '%package_managers%'
  in_container:
    container|exists: true
  content:
    Change|expand: '%content_changes%'
  condition: file and content and in_container and not by_packages and not own
---
title: A container reads the host's password hashes or keys
name: container_reads_host_secret
id: 7213ea7f-923b-5fe6-a552-0399f3dcbd03
description: The file is outside its own image.
tags: [attack.privilege-escalation, attack.t1611]
level: high
logsource: {product: linux, category: file_access}
detection:
  file:
    - TargetFilename|expand: '%password_files%'
    - TargetFilename: ['/root/.ssh/id_*', '/etc/ssh/ssh_host_*_key', '/etc/kubernetes/pki/*']
  tool:
    ImageName|expand: '%file_tools%'
  by_packages:
    LineageName|expand: '%package_managers%'
  in_container:
    container|exists: true
  condition: file and tool and in_container and not by_packages
---
title: A container enters other namespaces
name: container_enters_namespace
id: 1677a440-5941-5480-8975-9a53f7fe4ab9
description: With nsenter, a privileged container joins the host's.
tags: [attack.privilege-escalation, attack.t1611]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: nsenter
  in_container:
    container|exists: true
  condition: tool and in_container
---
title: A container changes its root with chroot
name: container_changes_root
id: cb117f54-db6c-5c94-8815-8d58fd3df9cd
description: This is how a mount of the host's files is entered.
tags: [attack.privilege-escalation, attack.t1611]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: chroot
  jail:
    ImageName: [sshd, sshd-session, sshd-auth, haproxy, named, unbound, vsftpd, dovecot, postfix]
  in_container:
    container|exists: true
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and in_container and not by_runtime and not failed and not jail
---
title: A container talks to the container runtime
name: container_uses_runtime
id: 3ed3b20d-bc26-527d-8e27-c4878edda217
description: Whoever can do that can start a privileged container. Some agents and proxies do.
tags: [attack.execution, attack.t1610]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: connect
    path|endswith: [/docker.sock, /containerd.sock, /crio.sock, /podman.sock]
  in_container:
    container|exists: true
  failed:
    ret|lt: 0
  condition: call and in_container and not failed
---
title: A container loads a kernel module
name: container_loads_module
id: 9c2dc7e6-838e-5a5f-b65d-dd30935609d2
description: The kernel is the host's.
tags: [attack.privilege-escalation, attack.t1611]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [init_module, finit_module]
  installed:
    path|startswith: [/usr/lib/modules/, /lib/modules/]
  in_container:
    container|exists: true
  failed:
    ret|lt: 0
  condition: call and in_container and not failed and not installed
---
title: A container opens a file by its handle
name: container_opens_by_handle
id: f1586dc1-567d-5d7a-8775-660c790e36b4
description: A handle can name any file of the file system, outside the container too.
tags: [attack.privilege-escalation, attack.t1611]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: open_by_handle_at
  init:
    ImageName: ['systemd*', ganesha.nfsd]
  in_container:
    container|exists: true
  failed:
    ret|lt: 0
  condition: call and in_container and not failed and not init
---
title: The container runtime is overwritten from a container
name: runtime_overwritten
id: 43a27d61-a845-5eac-88eb-d030d16886ca
description: The next container that starts then runs that code on the host.
tags: [attack.privilege-escalation, attack.t1611]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [/usr/bin/runc, /usr/sbin/runc, /usr/bin/crun]
    Change: [opened, emptied]
  by_packages:
    LineageName|expand: '%package_managers%'
  in_container:
    container|exists: true
  condition: file and in_container and not by_packages
---
title: A privileged container is started
name: privileged_container_started
id: edaa1a1d-7bd9-5620-97c4-03a588023a15
description: It has the host's devices, namespaces or root folder.
tags: [attack.execution, attack.t1610]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [docker, podman, nerdctl, ctr]
    CommandLine|re: '\s(run|create)\s(.*\s)?(--privileged|--pid[= ]host|--cap-add[= ](?i:(cap_)?sys_admin|all)|(-v|--volume)[= ]?/:)'
  condition: command
---
title: A shell with a terminal starts in a container
name: container_terminal
id: 91baf391-ab52-5650-81e0-e3c21a3eaa5a
description: A person is inside the container.
tags: [attack.execution, attack.t1609]
level: low
logsource: {product: linux, category: process_creation}
detection:
  shell:
    ImageName|expand: '%shells%'
    tty|exists: true
    AncestorName|expand: '%container_runtimes%'
    interpreter|exists: false
  in_container:
    container|exists: true
  condition: shell and in_container
---
title: A package manager runs in a container
name: container_installs_packages
id: 854f6e16-0d8a-583e-946b-b74881cb5eb2
description: A running container should stay as its image made it. Building an image does this too.
tags: [attack.execution, attack.t1072]
level: low
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [apt, apt-get, apk, dnf, yum, pip, pip3]
  in_container:
    container|exists: true
  condition: tool and in_container
---
title: A general tool reads a pod's token
name: service_account_token_read
id: 547ae45c-0cea-549b-a42d-e6e8bdc6ac2f
description: With it, its thief can talk to Kubernetes as the pod.
tags: [attack.credential-access, attack.t1528]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename: ['*/kubernetes.io/serviceaccount/*token', '*/kube-api-access-*/token']
  tool:
    ImageName|expand: '%file_tools%'
  condition: file and tool
