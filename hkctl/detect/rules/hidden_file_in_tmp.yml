title: Hidden file made in a shared folder
id: 0d01d85a-6da3-4de0-8a53-2eb0b3856e97
status: experimental
description: Intruders stage what they take under names that ls does not show.
tags:
  - attack.t1564.001
logsource:
  product: linux
  category: file_event
detection:
  selection:
    TargetFilename|re: '^/(tmp|var/tmp|dev/shm)(/.*)?/\.'
  display_server:
    TargetFilename|startswith: [/tmp/.X, /tmp/.ICE-unix]
  condition: selection and not display_server
level: medium
