title: Password hashes opened by a general tool
id: 3b4645a3-05df-41c3-ab5e-aea9e7499b9b
status: experimental
description: A program that copies, packs or prints files opened the shadow file.
tags:
  - attack.t1003.008
logsource:
  product: linux
  category: file_access
detection:
  selection:
    FileName: [/etc/shadow, /etc/gshadow]
    Image|endswith: [/base64, /cat, /cp, /curl, /dd, /gzip, /head, /scp, /tail, /tar, /zip]
  condition: selection
level: high
