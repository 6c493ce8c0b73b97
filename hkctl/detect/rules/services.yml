# What a server does once someone else controls it.
title: A service starts a shell
name: service_starts_shell
id: dcb6f7ba-6945-5370-bf26-9e6a49e9a6e8
description: >-
  A web or database server runs a command line, as a web shell or an injection makes it do.
tags: [attack.persistence, attack.t1505.003]
level: high
logsource: {product: linux, category: process_creation}
detection:
  shell:
    ImageName|expand: '%shells%'
    interpreter|exists: false
  usual_mail:
    CommandLine|re: '^\S+ -c (-- )?/usr/sbin/sendmail [-\w@. ]*$'
  usual_start:
    ParentImageName|expand: '%container_runtimes%'
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: shell and by_service and not 1 of usual_*
---
title: A service looks round the host
name: service_runs_discovery
id: 3648fafe-d076-545b-8c78-e7693744ea1f
description: A server runs the commands with which an intruder finds out where they are.
tags: [attack.discovery, attack.t1082]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [id, whoami, w, who, last, lscpu, netstat, ss, ifconfig, getcap, lsblk]
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: tool and by_service
---
title: A service runs a downloader
name: service_downloads
id: 507c863a-1926-5d94-a79c-0a13ffaac068
description: A server runs a program that fetches files, as for the next stage of an attack.
tags: [attack.command-and-control, attack.t1105]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName|expand: '%downloaders%'
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: tool and by_service
---
title: A service runs netcat or the like
name: service_runs_relay
id: cb8a45e7-4625-5733-8041-4b104f481215
description: A server runs a program that joins a network connection to a file or a shell.
tags: [attack.command-and-control, attack.t1095]
level: critical
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName|expand: '%relays%'
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: tool and by_service
---
title: A service runs sudo or su
name: service_gains_root
id: c6fd0dce-7c43-5ea3-95ba-50492a0562bc
description: A server asks for the rights of another user.
tags: [attack.privilege-escalation, attack.t1548.003]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [sudo, su, pkexec, doas]
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: tool and by_service
---
title: A service runs a compiler or a package manager
name: service_runs_compiler
id: 35cd5592-035f-57a9-9238-bbc0805b0d22
description: A server builds or installs software.
tags: [attack.defense-evasion, attack.t1027.004]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [gcc, 'gcc-*', cc, clang, make, apt, apt-get, dpkg, apk, pip, pip3]
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: tool and by_service
---
title: A service writes a script where it is served from
name: service_writes_script
id: c60b1a4a-0895-5d4f-9d9f-bdaa7918448d
description: A server puts code among its pages, as an upload of a web shell does.
tags: [attack.persistence, attack.t1505.003]
level: high
logsource: {product: linux, category: file_change}
detection:
  script:
    FilenameInRoot|startswith: [/var/www/, /srv/, /usr/share/nginx/, /var/lib/tomcat, /opt/]
    TargetFilename|endswith: [.php, .phtml, .phar, .php5, .jsp, .jspx, .war, .cgi, .pl, .htaccess]
  cgi:
    TargetFilename|contains: /cgi-bin/
  cache:
    TargetFilename|contains: [
      /cache/, /compiled/, /templates_c/, /storage/framework/, /work/Catalina/, /upgrade/]
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  content:
    Change|expand: '%content_changes%'
  condition: (script or cgi) and content and by_service and not cache
---
title: A service changes how the host starts or admits users
name: service_changes_system
id: deee6129-177c-598a-bc5e-23ba0ed30054
description: A server or one of its children writes to accounts, keys, scheduled jobs or programs.
tags: [attack.persistence, attack.t1543]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    - TargetFilename|expand: '%account_files%'
    - TargetFilename|expand: '%sudo_files%'
    - TargetFilename|expand: '%cron_files%'
    - TargetFilename|expand: '%unit_files%'
    - TargetFilename|startswith|expand: '%program_folders%'
    - TargetFilename: ['*/.ssh/authorized_keys*', /etc/ld.so.preload, '/etc/pam.d/*']
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and by_service
---
title: A service reads password hashes or private keys
name: service_reads_secret
id: 36b232b8-cae2-5a7d-97f5-b6ce99dd4ccb
description: A server opens secrets that it has no use for.
tags: [attack.credential-access, attack.t1003.008]
level: high
logsource: {product: linux, category: file_access}
detection:
  file:
    - TargetFilename|expand: '%password_files%'
    - TargetFilename: ['*/.ssh/id_*', '/etc/ssh/ssh_host_*_key']
  checker:
    - ImageName|expand: '%account_tools%'
    - ImageName: [sudo, su, unix_chkpwd, dovecot, auth, vsftpd, proftpd, saslauthd]
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: file and by_service and not checker
---
title: A service makes a file executable in a shared folder
name: service_marks_executable
id: e12cf260-53a1-521a-8bb8-e74c84e83a09
description: A server prepares a dropped file for running.
tags: [attack.defense-evasion, attack.t1222.002]
level: high
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [fchmodat, fchmodat2]
    a2|re: '[1357]\d\d$'
    ImageName: chmod
    path|startswith|expand: '%shared_folders%'
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  failed:
    ret|lt: 0
  condition: call and by_service and not failed
---
title: A service removes or rewrites a log
name: service_removes_log
id: 7cef0037-fd43-5859-a16b-6d9aa96f3bbd
description: A command that a server started deletes, empties or replaces a file of /var/log.
tags: [attack.defense-evasion, attack.t1070.002]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: /var/log/
    Change: [deleted, emptied, moved_in]
  server:
    - ImageName|expand: '%services%'
    - ImageName|fieldref: Listener
    - ImageName: rotatelogs
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  condition: file and by_service and not server
---
title: PostgreSQL starts a shell
name: database_starts_shell
id: a91a7e39-4385-569d-9961-3020c21a7cb6
description: COPY TO PROGRAM runs a command for whoever can send SQL. Archiving starts shells too.
tags: [attack.execution, attack.t1059.004]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  shell:
    ImageName|expand: '%shells%'
    ParentImageName: postgres
  archiving:
    CommandLine|contains: [pg_wal/, pg_xlog/, 'locale -a']
  condition: shell and not archiving
