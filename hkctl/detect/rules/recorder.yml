# What only a recorder outside the kernel can tell.
title: The collector is attacked
name: collector_attacked
id: 8fcfc445-281a-514a-9189-e28a99f3df71
description: Something tried to stop, blind or starve the recording.
tags: [attack.defense-evasion, attack.t1562.001]
level: critical
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: tamper
  condition: alarm
---
title: The kernel or a device reaches for the log
name: protected_memory_touched
id: e47550f2-a25d-518d-b292-ece7d8652aad
description: The monitor refused an access to sealed records, to itself or to the log disk.
tags: [attack.defense-evasion, attack.t1070]
level: critical
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: violation
    event: [memory_access, dma, hypercall, storm]
  condition: alarm
---
title: The monitor refuses the kernel something
name: monitor_refused
id: e837bc26-617c-5211-8614-140a0244b8b1
description: A driver can cause this, and so can code that looks for a way round the monitor.
tags: [attack.defense-evasion, attack.t1562.001]
level: medium
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: violation
    event|neq: [memory_access, dma, hypercall, storm]
  condition: alarm
---
title: The collector falls silent or is late
name: collector_silent
id: c77b6921-1cf0-572a-8ff2-ed13a56286e0
description: From here on, the kernel may be withholding records.
tags: [attack.defense-evasion, attack.t1562.006]
level: high
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: doubt
  own_rule:
    cause: kernel_changed
  condition: alarm and not own_rule
---
title: Records were wiped or forged before their seal
name: records_wiped
id: 3fdaf3b2-1de2-58ef-ad5a-868b99525910
description: Sealed bytes are no records. Only code in the kernel can do that.
tags: [attack.defense-evasion, attack.t1070]
level: critical
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: gap
    event: unreadable
  condition: alarm
---
title: Records were lost
name: records_lost
id: 0c824905-9c2d-5145-b350-8b8149b1a468
description: The pool or the disk was full. A flood can be meant to hide something.
tags: [attack.defense-evasion, attack.t1562.006]
level: medium
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: gap
    event|neq: unreadable
  condition: alarm
---
title: A kernel that was not measured takes over
name: second_kernel
id: 154d8173-d941-588d-900a-3ed5113d2232
description: A second collector registered in one boot, as after a kexec.
tags: [attack.persistence, attack.t1542]
level: critical
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: registered_again
  condition: alarm
---
title: A whole boot went unrecorded
name: boot_unrecorded
id: 1093b1e0-a94b-5a4e-befc-b078ab40e5f4
description: Linux ran, and the collector never started.
tags: [attack.defense-evasion, attack.t1562.001]
level: high
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: unrecorded_boot
  condition: alarm
---
title: The host stopped without warning
name: unclean_stop
id: bf4ca381-0423-5631-b83d-17e20dfab780
description: The power was cut or the host hung, so its last moments may be missing.
tags: [attack.impact, attack.t1529]
level: low
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: unclean_stop
  condition: alarm
---
title: The log disk does not match the TPM's count of boots
name: disk_rolled_back
id: 84c13aca-2123-583e-ac6f-6fdb33f45953
description: It may have been replaced by an older copy.
tags: [attack.defense-evasion, attack.t1070]
level: critical
logsource: {product: linux, category: alarm}
detection:
  alarm:
    Alarm: tpm_count
  condition: alarm
---
title: The kernel's code or read-only data is changed
name: kernel_code_changed
id: 3d83d438-b059-5735-8234-2c475aed61f9
description: The monitor saw a change that is none of the kernel's own patching. Later records may be false.
tags: [attack.defense-evasion, attack.t1014]
level: critical
logsource: {product: linux, service: hitchhiker}
detection:
  changed:
    event: kernel_changed
    origin: monitor
  condition: changed
---
title: The daemon refuses a key
name: administrator_refused
id: 58d59704-af45-5602-9cf1-3b840f0c3804
description: Someone tried to read or prune the log without the right to.
tags: [attack.credential-access, attack.t1110]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  refused:
    event: admin_denied
    origin|neq: linux
  condition: refused
