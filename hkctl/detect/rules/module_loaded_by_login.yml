title: Kernel module loaded from a login session
id: f1cbbc3d-5aa4-4723-bfd5-f45e274a99bb
status: experimental
description: Modules normally load at boot or for a new device, with nobody logged in.
tags:
  - attack.t1547.006
logsource:
  product: linux
  service: auditd
detection:
  selection:
    type: SYSCALL
    syscall: [init_module, finit_module]
  no_login:
    auid: 4294967295
  condition: selection and not no_login
level: critical
