title: Command that wipes a log
id: bcfc0c3d-1667-4ada-997f-fcbf63d044aa
status: experimental
description: A file under /var/log was named to a tool that empties or removes files.
tags:
  - attack.t1070.002
logsource:
  product: linux
  category: process_creation
detection:
  selection:
    Image|endswith: [/rm, /shred, /truncate, /unlink]
    CommandLine|contains: /var/log
  condition: selection
level: high
