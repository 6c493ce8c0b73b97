# Programs that are run in the ways that intruders run them.
title: A program runs from memory
name: program_from_memory
id: c0cbcbb3-b4e6-5886-ba20-d5fd78550cca
description: The program was never in a file, so nothing is left on the disk.
tags: [attack.defense-evasion, attack.t1620]
level: high
logsource: {product: linux, category: process_creation}
detection:
  memory:
    in_memory: true
  runtime:
    - ParentImageName|expand: '%container_runtimes%'
    - exe|endswith: [/runc, /crun]
  condition: memory and not runtime
---
title: A deleted program is started
name: deleted_program_runs
id: a1ded60c-b58a-5b6a-8f6b-4a79b4d5c4c6
description: The file was removed before it ran. An upgrade can cause this too.
tags: [attack.defense-evasion, attack.t1070.004]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  gone:
    deleted: true
  memory:
    in_memory: true
  condition: gone and not memory
---
title: A program runs from /dev/shm
name: program_from_shared_memory
id: f20208e1-f997-5715-bbbc-5e8e99a32a5b
description: Nothing is installed there, and what lies there leaves no trace on the disk.
tags: [attack.execution, attack.t1059]
level: high
logsource: {product: linux, category: process_creation}
detection:
  place:
    ImageInRoot|startswith: [/dev/shm/, /run/shm/, /dev/mqueue/]
  condition: place
---
title: A program runs from a shared folder
name: program_from_shared_folder
id: 192790e4-73bb-5de5-9fab-5a7f645c55a3
description: Anyone can write to these folders, so that is where programs are dropped.
tags: [attack.execution, attack.t1059]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  place:
    ImageInRoot|startswith: [/tmp/, /var/tmp/, /run/lock/]
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: place and not by_packages
---
title: A hidden program runs
name: hidden_program_runs
id: b98fd7fb-8243-58da-939f-fa80fc7c12db
description: >-
  The program's name starts with a dot, or it lies in a folder named only with dots and spaces.
tags: [attack.defense-evasion, attack.t1564.001]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  name:
    Image|re: '/\.[^/]*$|/\.[. ]+/'
  condition: name
---
title: A program poses as a kernel thread
name: program_poses_as_kernel_thread
id: b6654771-d051-5e23-aa15-523a91e75bcc
description: It takes a name that is overlooked in a list of processes.
tags: [attack.defense-evasion, attack.t1036.004]
level: high
logsource: {product: linux, category: process_creation}
detection:
  name:
    - ImageName|startswith: [kworker, kthread, ksoftirqd, kswapd, kdevtmpfs, rcu_, kauditd]
    - CommandLine|re: '^\[\w'
  test:
    ImageName: '['
  condition: name and not test
---
title: A download is piped into a shell
name: download_piped_to_shell
id: 8e39db56-0f4d-5507-a048-07d653cf544f
description: Code from the network runs without ever being a file. Some installers ask for this.
tags: [attack.execution, attack.t1059.004]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    CommandLine|contains: [curl, wget]
    CommandLine|re: '(curl|wget)\s[^|;]*\|\s*(sudo\s+)?(/\S*/)?((ba|da|z)?sh|python\d?|perl)(\s|$)'
  condition: command
---
title: An encoded command is decoded and run
name: encoded_command
id: b4e0e0fb-ce2c-5c0d-b3a8-3b88c44d0792
description: Base64 hides the command from filters and from the reader.
tags: [attack.defense-evasion, attack.t1140]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    - CommandLine|contains: base64
      CommandLine|re: 'base64\s+(-d|--decode)[^|;]*\|\s*(/\S*/)?(ba|da|z)?sh(\s|$)'
    - CommandLine|contains: ['exec(base64.b64decode', 'eval(base64_decode']
  condition: command
---
title: A command line opens a reverse shell
name: reverse_shell_command
id: a86d2795-b46c-528d-920b-4084d0db3394
description: It joins a shell to a network connection.
tags: [attack.execution, attack.t1059.004]
level: critical
logsource: {product: linux, category: process_creation}
detection:
  form_netcat:
    ImageName|expand: '%relays%'
    CommandLine|re|i: '\s-\w*[ec]\s*(/\S*/)?\w*sh\b|--(sh-)?exec|(exec|system):\W*(/\S*/)?\w*sh\b'
  form_shell:
    CommandLine|contains: [/dev/tcp/, /dev/udp/]
    CommandLine|re: 'sh -i|0[<>]&'
  form_pipe:
    CommandLine|contains|all: [mkfifo, 'sh -i']
  form_script:
    ImageName|expand: '%interpreters%'
    CommandLine|contains: [socket, fsockopen]
    CommandLine|re: dup2|pty.spawn|/bin/(ba)?sh
  condition: 1 of form_*
---
title: A shell takes its commands from a network connection
name: shell_on_socket
id: c9606ba7-8825-5116-81cb-75916f8498c8
description: A connection becomes the standard input of a shell or a script's interpreter.
tags: [attack.execution, attack.t1059.004]
level: critical
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: [dup3, dup2]
    a1: '0'
    remote|exists: true
  program:
    - ImageName|expand: '%shells%'
    - ImageName|expand: '%interpreters%'
  inetd:
    ImageName: [gunicorn, 'php-fpm*']
  condition: call and program and not inetd
---
title: A script gives a shell a terminal
name: terminal_upgrade
id: 1a16585f-5c0a-50bc-9c93-d43d19e38700
description: This is how a bare reverse shell is made interactive.
tags: [attack.execution, attack.t1059.006]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    - CommandLine|contains: pty.spawn(
    - ImageName: script
      CommandLine|endswith: 'sh /dev/null'
  condition: command
---
title: A cryptocurrency miner runs
name: miner_runs
id: 7cce4e56-1d1d-5f1e-83ea-452a08edc2ee
description: The program or its arguments are those of a miner.
tags: [attack.impact, attack.t1496]
level: high
logsource: {product: linux, category: process_creation}
detection:
  miner:
    - ImageName: ['xmrig*', 'xmr-stak*', minerd, 'cpuminer*', kinsing]
    - CommandLine|contains: ['stratum+tcp:', 'stratum+ssl:', 'stratum2+tcp:', --donate-level]
  condition: miner
---
title: A tool for attacks runs
name: attack_tool_runs
id: 17af35da-c230-59ee-89c3-6692dc280ce1
description: It scans, cracks passwords or looks for ways to root.
tags: [attack.discovery, attack.t1046]
level: high
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [
      masscan, zmap, hydra, john, hashcat, 'linpeas*', 'linenum*', 'pspy*', 'mimipenguin*',
      'linux-exploit-suggester*', sqlmap, fscan, 'lazagne*']
  condition: tool
---
title: A system's account gets an interactive shell
name: system_account_shell
id: 166f61f5-bb98-5bc6-9ee1-0fd4e5084ed2
description: Such accounts run services, and nobody logs in to them.
tags: [attack.persistence, attack.t1078.003]
level: high
logsource: {product: linux, category: process_creation}
detection:
  shell:
    ImageName|expand: '%shells%'
    User: [www-data, nobody, daemon, bin, sys, games, lp, mail, nginx, apache, redis, mysql]
    CommandLine|re: '^-|\s-i$'
  asked:
    AncestorName: [sudo, su, runuser]
  condition: shell and not asked
---
title: A command that shows who and where one is
name: discovery_command
id: 9da08469-8ce3-5f30-b05a-319dc70a3fe7
description: Harmless alone. It is counted for the next rule.
tags: [attack.discovery, attack.t1033]
level: informational
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [
      id, whoami, uname, hostname, w, who, last, ps, netstat, ss, ifconfig, lscpu, lsblk, getcap,
      arp]
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: tool and not by_packages
---
title: One process runs many commands to look round
name: discovery_burst
id: 0ddb89ef-5aff-5acb-bb42-0c366f001f95
description: A script or a person surveys the host.
tags: [attack.discovery, attack.t1082]
level: low
correlation:
  type: value_count
  rules: [discovery_command]
  group-by: [Computer, ParentProcessId]
  timespan: 1m
  condition: {field: ImageName, gte: 5}
---
title: A disk is overwritten
name: disk_wiped
id: 8fdb29ad-a9c7-589c-aac3-851ca7ea5915
description: A whole device is filled with zeros or noise.
tags: [attack.impact, attack.t1561.001]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [dd, shred]
    CommandLine|re: '(if=/dev/(zero|u?random).* of=|^\S*shred .*)/dev/(sd|vd|nvme|mmcblk)'
  condition: command
---
title: A ransom note is written
name: ransom_note
id: 23e452a1-8e76-5711-999b-2e9e68d40e2e
description: Ransomware leaves a file with such a name in each folder.
tags: [attack.impact, attack.t1486]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    Change: made
    TargetFilename|contains: [
      how_to_decrypt, how-to-decrypt, decrypt_instructions, restore_my_files, restore-my-files,
      recover_your_files]
  condition: file
