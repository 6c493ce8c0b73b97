# Ways to become root.
title: An unknown setuid program runs another as root
name: unknown_setuid_runs_program
id: 9615c266-fc29-5969-83a2-5019a501b003
description: A user has root through a program that is not one of the usual ways to it.
tags: [attack.privilege-escalation, attack.t1548.001]
level: high
logsource: {product: linux, category: process_creation}
detection:
  raised:
    euid: 0
    uid|gt: 0
  usual:
    exe|expand: '%setuid_programs%'
  condition: raised and not usual
---
title: An unknown program turns a user into root
name: unknown_program_becomes_root
id: d72e0dff-59e0-5f92-81d0-fc63bbad9aad
description: A user's process sets its real id to 0, outside sudo, su and their like.
tags: [attack.privilege-escalation, attack.t1068]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [setuid, setreuid, setresuid, setuid32, setreuid32, setresuid32]
    a0: '0'
    uid|gt: 0
    euid: 0
  usual:
    exe|expand: '%setuid_programs%'
  mapped:
    ImageName: [sshd, sshd-session, cron, atd, login, smbd, 'systemd*']
  in_container:
    container|exists: true
  failed:
    ret|lt: 0
  condition: call and not usual and not failed and not in_container and not mapped
---
title: A file is made setuid or setgid
name: setuid_bit_set
id: c62bceaa-c065-54af-8243-66b902ec2cfe
description: Whoever runs it gets the rights of its owner.
tags: [attack.privilege-escalation, attack.t1548.001]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call_by_name:
    syscall: [fchmodat, fchmodat2]
    a2|re: '^0(10)?[4-7]\d{3}$'
  call_by_descriptor:
    syscall: [fchmod, chmod]
    a1|re: '^0(10)?[4-7]\d{3}$'
  folder:
    mode|startswith: '004'
  by_packages:
    LineageName|expand: '%package_managers%'
  failed:
    ret|lt: 0
  condition: 1 of call_* and not failed and not by_packages and not folder
---
title: A shell is made setuid
name: setuid_shell_made
id: 8cd335ee-a933-508c-966d-f55067385e61
description: It gives root to anyone who finds it.
tags: [attack.privilege-escalation, attack.t1548.001]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [chmod, install]
    CommandLine|re: '(\+\w*s|[ m=]0?[467][0-7]{3})\s(.*[/ ])?(ba|da|z)?sh(\s|$)'
  condition: command
---
title: A file is given capabilities
name: file_capability_set
id: d707089a-adce-5851-b311-1fbddd3d35e5
description: Whoever runs it gets a part of the rights of root.
tags: [attack.privilege-escalation, attack.t1548]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [setxattr, lsetxattr, fsetxattr]
    name: security.capability
  by_packages:
    LineageName|expand: '%package_managers%'
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and not failed and not by_packages and not by_runtime
---
title: The rules of sudo or polkit are changed
name: sudoers_changed
id: b5468481-1c04-5608-bed3-aac8598b1d09
description: They say who may become root.
tags: [attack.privilege-escalation, attack.t1548.003]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%sudo_files%'
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A search for setuid programs
name: search_for_setuid
id: 33cc51a5-f074-5962-9961-868877709a25
description: This is the first step in looking for a way to root.
tags: [attack.discovery, attack.t1083]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    - ImageName: find
      CommandLine|re: '-perm\s+[-/+]?(0?[246]000|[ug]+[=+]s)'
    - ImageName: getcap
      CommandLine|contains: ' -r'
  scheduled:
    AncestorName: [cron, lynis, rkhunter, dpkg]
  condition: command and not scheduled
---
title: A tool that sudo allows is made to start a shell
name: shell_through_sudo_tool
id: 6d35f9bf-12d6-58ca-89e7-64de9fd7cad1
description: A right to run one program becomes a right to run anything.
tags: [attack.privilege-escalation, attack.t1548.003]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  shell:
    ImageName|expand: '%shells%'
    AncestorName: sudo
    ParentImageName: [
      find, awk, mawk, gawk, less, more, man, vi, 'vim*', nano, tar, zip, nmap, tcpdump]
    interpreter|exists: false
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: shell and not by_packages
---
title: pkexec is tricked into loading a module
name: pkexec_exploit
id: 6fbcec05-34f3-5b1c-8e6e-dc61eabe5890
description: A folder named GCONV_PATH=. is what the exploit of CVE-2021-4034 needs.
tags: [attack.privilege-escalation, attack.t1068]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|contains: GCONV_PATH=
  condition: file
---
title: A user makes a user namespace
name: user_namespace_made
id: 54c73eaf-cd06-588e-92b4-736e57894ae7
description: Inside it the user is root, which opens much of the kernel to attack.
tags: [attack.privilege-escalation, attack.t1068]
level: low
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: unshare
    a0|contains: CLONE_NEWUSER
    euid|gt: 0
  sandbox:
    ImageName: [bwrap, 'chrom*', 'firefox*', rootlesskit, buildah]
  by_runtime:
    - ImageName|expand: '%container_runtimes%'
    - comm|startswith: 'runc:['
  failed:
    ret|lt: 0
  condition: call and not failed and not by_runtime and not sandbox
---
title: A process takes control of one that it did not start
name: process_injected
id: e18b004b-c570-5cea-b4fd-2a0f5373300f
description: It attaches as a debugger would, or writes to its memory.
tags: [attack.privilege-escalation, attack.t1055.008]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call_attach:
    syscall: ptrace
    a0: ['16', '16902']
  call_write:
    syscall: process_vm_writev
  debugger:
    ImageName: [gdb, gdbserver, 'lldb*', strace, ltrace, criu]
  failed:
    ret|lt: 0
  condition: 1 of call_* and not failed and not debugger
---
title: A process's memory is opened for writing
name: process_memory_written
id: eb7c3031-c53b-5587-9d54-f32f21d55ca8
description: Through /proc, code can be put into a running program.
tags: [attack.privilege-escalation, attack.t1055.009]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    FilenameInRoot: '/proc/*/mem'
  debugger:
    ImageName: [gdb, gdbserver, 'lldb*', criu, rr]
  condition: file and not debugger
