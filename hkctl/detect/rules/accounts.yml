# Accounts, and logging in to them.
title: A user is added
name: user_added
id: d69ba3f3-ccc3-5128-b031-434f1095855f
description: An account tool reports a new user.
tags: [attack.persistence, attack.t1136.001]
level: medium
logsource: {product: linux, category: authentication}
detection:
  added:
    event: user_add
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: added and not by_packages
---
title: A user is given the id 0
name: root_twin_added
id: 7e844605-a6e6-545f-bb85-17611cade999
description: Such an account is root under another name.
tags: [attack.persistence, attack.t1136.001]
level: critical
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [useradd, usermod, adduser]
    CommandLine|re: '\s(-\w*u|--uid)[ =]?0+(\s|$)'
  condition: command
---
title: The list of accounts is changed without the account tools
name: account_file_edited
id: 242ca3a4-942e-566a-b736-bad659ca6e55
description: Something writes to /etc/passwd, /etc/shadow or the groups directly.
tags: [attack.persistence, attack.t1136.001]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%account_files%'
  tool:
    - ImageName|expand: '%account_tools%'
    - ParentImageName: [vipw, vigr]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not tool and not by_packages
---
title: A user joins a group that can become root
name: admin_group_joined
id: 829654cc-993a-58e1-995a-7a23e4b33fd2
description: Members of sudo, docker and the like control the host.
tags: [attack.persistence, attack.t1098.007]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [usermod, useradd, gpasswd, adduser]
    CommandLine|re: '[ ,G](sudo|wheel|admin|root|docker|lxd|disk|shadow)([ ,]|$)'
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: command and not by_packages
---
title: A user's password is changed
name: password_changed
id: 5bcfb7e6-b3ad-5bb1-93fb-a886c7ed66f9
description: It may lock the owner out, or open an account that had no password.
tags: [attack.persistence, attack.t1098]
level: low
logsource: {product: linux, category: authentication}
detection:
  changed:
    event: password_change
    result: success
  condition: changed
---
title: A user is deleted
name: user_deleted
id: 96b1a576-c211-5c39-b72c-4cd0d5ca2a32
description: An account tool reports that a user is gone.
tags: [attack.impact, attack.t1531]
level: low
logsource: {product: linux, category: authentication}
detection:
  deleted:
    event: user_delete
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: deleted and not by_packages
---
title: Root logs in from the network
name: root_logs_in
id: bf777741-58cc-5bba-b389-ff8e3c88aab6
description: Nothing says which person it was.
tags: [attack.initial-access, attack.t1078.003]
level: low
logsource: {product: linux, category: authentication}
detection:
  login:
    event: session_start
    account: root
    address|exists: true
    result: success
  condition: login
---
title: A system's account logs in from the network
name: system_account_logs_in
id: 65a50a4f-ad06-576c-baff-b2ff560161b0
description: Such accounts run services, and nobody logs in to them.
tags: [attack.initial-access, attack.t1078.003]
level: high
logsource: {product: linux, category: authentication}
detection:
  login:
    event: session_start
    account: [www-data, nobody, daemon, bin, sys, sync, games, lp, mail, news, mysql, redis]
    address|exists: true
    result: success
  condition: login
---
title: A login from the network fails
name: login_fails
id: 53ca29af-83f7-5959-8831-c138571009bf
description: It is counted for the rules below.
tags: [attack.credential-access, attack.t1110]
level: informational
logsource: {product: linux, category: authentication}
detection:
  login:
    event: authenticate
    address|exists: true
    result: failure
  condition: login
---
title: A login from the network succeeds
name: login_succeeds
id: 7c16bf8c-a6e1-58e6-bc37-2ff74807bf46
description: It starts the story of a session, and is counted for a rule below.
tags: [attack.initial-access, attack.t1078]
level: informational
logsource: {product: linux, category: authentication}
detection:
  login:
    event: session_start
    address|exists: true
    result: success
  condition: login
---
title: Many logins fail from one address
name: password_guessing
id: f229d96d-38ca-5def-bef9-6b2a79d6a918
description: Someone tries passwords.
tags: [attack.credential-access, attack.t1110.001]
level: medium
correlation:
  type: event_count
  rules: [login_fails]
  group-by: [Computer, address]
  timespan: 5m
  condition: {gte: 5}
---
title: One address tries many accounts
name: password_spraying
id: 29e61980-5b01-5653-87d4-b4a4b3a03314
description: Someone tries a password on each account in turn.
tags: [attack.credential-access, attack.t1110.003]
level: medium
correlation:
  type: value_count
  rules: [login_fails]
  group-by: [Computer, address]
  timespan: 30m
  condition: {field: account, gte: 5}
---
title: A login succeeds after many that failed
name: guessed_password
id: 7330f552-5c3b-5bc7-8d0e-8285fb6bc15c
description: The guessing from this address seems to have worked.
tags: [attack.credential-access, attack.t1110.001]
level: high
generate: true
correlation:
  type: temporal_ordered
  rules: [password_guessing, login_succeeds]
  group-by: [Computer, address]
  timespan: 30m
---
title: sudo or su refuses a user
name: sudo_refused
id: 609f43af-f6e1-542d-8a84-f554691b0431
description: The password was wrong, or the user has no such right.
tags: [attack.privilege-escalation, attack.t1548.003]
level: low
logsource: {product: linux, category: authentication}
detection:
  refused:
    event: [authenticate, command]
    result: failure
    ImageName: [sudo, su, doas]
  condition: refused
