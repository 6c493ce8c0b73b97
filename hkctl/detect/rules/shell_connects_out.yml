title: Connection from a shell or netcat
id: c1a1c063-e794-4de5-8a98-1a16c82519b7
status: experimental
description: Reverse shells and quick uploads use these, and services seldom do.
tags:
  - attack.t1048
logsource:
  product: linux
  category: network_connection
detection:
  selection:
    Initiated: true
    Image|endswith: [/bash, /nc, /nc.openbsd, /nc.traditional, /ncat, /socat]
  name_lookup:
    DestinationPort: 53
  condition: selection and not name_lookup
level: high
