title: Secret opened by a general tool
id: 3b4645a3-05df-41c3-ab5e-aea9e7499b9b
status: experimental
description: A program that copies, packs or prints files opened password hashes or a secret.
tags:
  - attack.t1552.001
logsource:
  product: linux
  category: file_access
detection:
  selection:
    FileName: [/etc/shadow, /etc/gshadow, '*/.ssh/id_*', '*/secrets/*']
    Image|endswith: [/base64, /cat, /cp, /curl, /dd, /gzip, /head, /scp, /tail, /tar, /zip]
  condition: selection
level: high
