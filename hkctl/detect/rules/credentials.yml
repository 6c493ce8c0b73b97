# Reading passwords, keys and tokens.
title: A general tool reads the password hashes
name: password_hashes_read
id: 4725a5ba-8a2e-58b6-822a-0228d7b16679
description: They can be cracked elsewhere. A backup reads them too.
tags: [attack.credential-access, attack.t1003.008]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|expand: '%password_files%'
  tool:
    - ImageName|expand: '%file_tools%'
    - ImageName|expand: '%shells%'
    - ImageName|expand: '%interpreters%'
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: file and tool and not by_packages
---
title: A general tool reads a private key
name: private_key_read
id: dbfffd59-5dff-5407-969b-f6aae132b1a3
description: With it, its thief can log in or pose as the host.
tags: [attack.credential-access, attack.t1552.004]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename: [
      '*/.ssh/id_*', '/etc/ssh/ssh_host_*_key', '/etc/ssl/private/*',
      '*/.gnupg/private-keys-v1.d/*']
  tool:
    ImageName|expand: '%file_tools%'
  public:
    TargetFilename|endswith: .pub
  condition: file and tool and not public
---
title: A general tool reads stored credentials
name: stored_credentials_read
id: c6973ba5-b6c6-500f-9fe8-bf12fc48226f
description: These files hold the keys to a cloud, a cluster, a registry or a database.
tags: [attack.credential-access, attack.t1552.001]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename: [
      '*/.aws/credentials', '*/.config/gcloud/*', '*/.azure/*', '*/.kube/config',
      '*/.docker/config.json', '*/.git-credentials', '*/.netrc', '*/.pgpass', '*/.my.cnf',
      '*/.vault-token', '*/wp-config.php', '*/.env']
  tool:
    ImageName|expand: '%file_tools%'
  own:
    ImageName: [curl, wget]
    TargetFilename|endswith: /.netrc
  condition: file and tool and not own
---
title: A general tool reads a folder of secrets
name: secrets_folder_read
id: c5603b66-67af-58c3-93f0-1923ec5e5f5c
description: It opens a file below a folder that is called secrets, or is refused.
tags: [attack.collection, attack.t1005]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|contains: /secrets/
  tool:
    ImageName|expand: '%file_tools%'
  in_container:
    container|exists: true
  condition: file and tool and not in_container
---
title: A search for passwords or keys
name: search_for_credentials
id: 9ede5309-008b-5dbe-95cd-e6dacf68d024
description: A whole tree is searched for what looks like a secret.
tags: [attack.credential-access, attack.t1552.001]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    - ImageName: [grep, egrep, rg]
      CommandLine|re: '\s-\w*[rR]'
      CommandLine|contains: [password, 'private key', aws_secret, api_key]
    - ImageName: find
      CommandLine|contains: [id_rsa, id_ed25519, id_ecdsa, .aws/credentials]
  condition: command
---
title: A general tool reads a shell's history
name: history_read
id: d9999fcb-a08a-596f-b3c2-d1385129210f
description: Passwords are often typed into commands.
tags: [attack.credential-access, attack.t1552.003]
level: low
logsource: {product: linux, category: file_access}
detection:
  file:
    TargetFilename|endswith: [/.bash_history, /.zsh_history, /.mysql_history, /.psql_history]
  tool:
    ImageName|expand: '%file_tools%'
  condition: file and tool
---
title: A general tool reads a process's memory
name: process_memory_read
id: 78eba031-1546-5704-b8e6-cf7b09dc2279
description: Passwords and keys lie there in the clear.
tags: [attack.credential-access, attack.t1003.007]
level: high
logsource: {product: linux, category: file_access}
detection:
  file:
    FilenameInRoot: ['/proc/*/mem', /proc/kcore]
  tool:
    ImageName|expand: '%file_tools%'
  condition: file and tool
---
title: A general tool reads another process's environment
name: environment_read
id: eb453f3b-5711-537e-b917-6268078b5f7b
description: Services are often given their secrets there.
tags: [attack.credential-access, attack.t1552]
level: medium
logsource: {product: linux, category: file_access}
detection:
  file:
    FilenameInRoot: '/proc/*/environ'
  tool:
    ImageName|expand: '%file_tools%'
  own:
    FilenameInRoot: [/proc/self/environ, /proc/1/environ]
  condition: file and tool and not own
---
title: A debugger is attached to a login program
name: login_program_traced
id: a264b55b-6a97-5c12-a54f-2d6975a3bcfc
description: It shows the passwords that users type.
tags: [attack.credential-access, attack.t1056]
level: high
logsource: {product: linux, category: process_creation}
detection:
  command:
    CommandLine|contains: [strace, ltrace, gdb, gcore]
    CommandLine|re: '\b(strace|ltrace|gdb|gcore)\s.*(pgrep|pidof)\s+(-\w+\s+)*(sshd|sudo|login)\b'
  condition: command
---
title: A link is made to the password hashes or to sudoers
name: secret_linked
id: 9fccd1a7-608c-55f7-bf66-2df37c4f492d
description: A privileged program can be led to read or write through it.
tags: [attack.credential-access, attack.t1555]
level: high
logsource: {product: linux, category: file_change}
detection:
  link:
    Change: linked
    SourceFilename: [/etc/shadow, /etc/gshadow, /etc/sudoers]
  tool:
    ImageName|expand: '%account_tools%'
  condition: link and not tool
---
title: Network traffic is captured
name: traffic_captured
id: 9bb49744-b7bb-567b-b3f4-7e79b1d4e94d
description: What is not encrypted can be read.
tags: [attack.credential-access, attack.t1040]
level: low
logsource: {product: linux, category: process_creation}
detection:
  tool:
    ImageName: [tcpdump, tshark, dumpcap, ngrep, dsniff, tcpflow]
  condition: tool
