# Wiping traces, and switching defences off.
title: A log of logins or of the system is deleted or emptied
name: login_log_wiped
id: 9e2afe95-636a-5d4d-8f4a-ae6e5c2a0374
description: Only rotation has a reason to. `hkctl log --format raw` still has its lines.
tags: [attack.defense-evasion, attack.t1070.002]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%login_logs%'
    Change: [deleted, emptied, moved_away, moved_in]
  by_packages:
    LineageName|expand: '%package_managers%'
  by_log_keeper:
    LineageName|expand: '%log_keepers%'
  condition: file and not by_log_keeper and not by_packages
---
title: A log is deleted or emptied by hand
name: log_wiped
id: 58542778-3eeb-58f4-b1cc-774907f614bd
description: A shell or a general tool removes a file of /var/log.
tags: [attack.defense-evasion, attack.t1070.002]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: /var/log/
    Change: [deleted, emptied, moved_in]
  tool:
    - ImageName: [rm, unlink, shred, truncate, sed, dd, cp, mv, find, tee]
    - ImageName|expand: '%shells%'
  old:
    TargetFilename|re: '\.(\d+|gz|xz|old)$'
  by_packages:
    LineageName|expand: '%package_managers%'
  by_log_keeper:
    LineageName|expand: '%log_keepers%'
  condition: file and tool and not old and not by_log_keeper and not by_packages
---
title: The journal is told to drop nearly everything
name: journal_vacuumed
id: 5d2a0338-e144-55ea-948b-41fab1b45378
description: It keeps only seconds or bytes of its past.
tags: [attack.defense-evasion, attack.t1070.002]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: journalctl
    CommandLine|re: '--vacuum-(time[= ]\d+(s|m|min)?|size[= ]\d+[KB]?)(\s|$)'
  condition: command
---
title: A shell's history is wiped
name: history_wiped
id: 18ecf86c-621a-5e8c-a3f1-4a8ea0b37186
description: It is deleted, emptied or linked to nowhere.
tags: [attack.defense-evasion, attack.t1070.003]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|endswith: [/.bash_history, /.zsh_history, /.ash_history]
    Change: [deleted, emptied, linked]
  own:
    - ImageName|expand: '%shells%'
    - ImageName: userdel
  condition: file and not own
---
title: A file's times are set by hand
name: times_forged
id: a5866b31-f6e2-5a21-8281-e6ac12d56324
description: A changed file is made to look old.
tags: [attack.defense-evasion, attack.t1070.006]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: touch
    CommandLine|re: '\s(-\w*[rtd]|--reference|--date)'
  build:
    AncestorName: [make, cron, run-parts, savelog, mkinitramfs, apt.systemd.daily]
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: command and not by_packages and not build
---
title: A file is shredded
name: file_shredded
id: 6a80f3ae-ce2c-5e34-b36b-167e2a92a907
description: It is overwritten so that it cannot be recovered.
tags: [attack.defense-evasion, attack.t1070.004]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [shred, srm, wipe]
  by_log_keeper:
    LineageName|expand: '%log_keepers%'
  condition: tool and not by_log_keeper
---
title: Hidden file made in a shared folder
name: hidden_file_in_shared_folder
id: e668f78e-6f62-585a-afd8-eca41d8a6ad4
description: Tools and stolen data are often kept so.
tags: [attack.defense-evasion, attack.t1564.001]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    Change: [made, moved_in]
    FilenameInRoot|startswith|expand: '%shared_folders%'
    FilenameInRoot|re: '^(/var|/dev|/run)?/\w+/\.[^/]*$'
  usual:
    TargetFilename|re: '/\.(\w+-unix|X\d+-lock|s\.PGSQL\..*|org\.chromium\..*|java_pid\d+|#.*|.*\.sw.)$'
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: file and not usual and not by_packages
---
title: A plain file is made in /dev
name: file_hidden_in_dev
id: 1d8ab134-8dca-5b3b-b575-3d373515f061
description: Rootkits keep files among the devices, where nobody looks.
tags: [attack.defense-evasion, attack.t1564]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    Change: made
    TargetFilename|startswith: /dev/
    syscall: [open, openat, openat2, creat]
  usual:
    TargetFilename|startswith: [/dev/shm/, /dev/mqueue/, /dev/hugepages/]
  system:
    - ImageName: ['systemd*', udevadm, lvm, mdadm]
    - ImageName|expand: '%container_runtimes%'
  condition: file and not usual and not system
---
title: A file is made immutable, or mutable again
name: file_made_immutable
id: 6d535f85-005d-5b1e-90b4-6c039560796e
description: Even root then cannot remove it without noticing why.
tags: [attack.defense-evasion, attack.t1222.002]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: chattr
    CommandLine|re: '\s[-+=]\w*[ia]'
  condition: command
---
title: Something is mounted over a process's folder in /proc
name: process_hidden_by_mount
id: 86bff6cf-bba0-55f4-b18b-b783100b651e
description: ps and top then no longer show the process.
tags: [attack.defense-evasion, attack.t1564.013]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [mount, move_mount]
    path|re: '^/proc/\d+/?$'
  failed:
    ret|lt: 0
  condition: call and not failed
---
title: A logger or a security service is stopped
name: defence_stopped
id: cdd54fe5-3511-5b24-ab12-d178153c8cdc
description: What follows is meant to go unseen.
tags: [attack.defense-evasion, attack.t1562.001]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [systemctl, service, pkill, killall]
    CommandLine|re: '^\S*(pkill|killall)\s|\s(stop|disable|mask|kill)(\s|$)'
    CommandLine|contains: [
      auditd, rsyslog, syslog-ng, journald, apparmor, falco, wazuh, osquery, fail2ban, hitchhiker,
      hk-agent]
    CommandLine|re|neq: '\s-(SIG)?(HUP|USR\d)|--signal|\s-s\s'
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: command and not by_packages
---
title: The kernel's audit is switched off or emptied
name: audit_disabled
id: 25aaa347-fdda-53ae-ada5-5b7f47727fd1
description: auditd then records nothing. Hitchhiker goes on.
tags: [attack.defense-evasion, attack.t1562.012]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: auditctl
    CommandLine|re: '\s(-e\s*0|-D)(\s|$)'
  start:
    ParentImageName: [augenrules, systemd]
  condition: command and not start
---
title: SELinux or AppArmor is switched off
name: access_control_disabled
id: 6a2345bf-4e89-5486-b5fb-32eb5f8a4ce5
description: Confined programs are then free.
tags: [attack.defense-evasion, attack.t1562.001]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    - ImageName: setenforce
      CommandLine|endswith: [' 0', permissive]
    - ImageName: [aa-teardown, aa-disable]
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: command and not by_packages
---
title: The firewall is switched off or emptied
name: firewall_disabled
id: 5d0004f1-ed10-5d96-ba9c-91e84579135e
description: Any port can then be reached.
tags: [attack.defense-evasion, attack.t1562.004]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    - ImageName: ['iptables*', 'ip6tables*']
      CommandLine|re: '\s(-F|--flush)$'
    - ImageName: nft
      CommandLine|contains: flush ruleset
    - ImageName: ufw
      CommandLine|endswith: ' disable'
  start:
    ParentImageName: [systemd, ufw-init, netfilter-persistent]
  condition: command and not start
---
title: The clock is set by hand
name: clock_set_by_hand
id: 35c12863-40ac-5634-b18b-a8fa8477b929
description: Other logs then have false times. Hitchhiker's order is not affected.
tags: [attack.defense-evasion, attack.t1070.006]
level: low
logsource: {product: linux, service: hitchhiker}
detection:
  step:
    event: clock_step
    ImageName: [date, busybox]
  condition: step
