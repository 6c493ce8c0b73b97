# Connections, and what leaves through them.
title: Connection from a shell or netcat
name: shell_connects_out
id: 9f717f65-6f9a-50d3-8c9a-917e8d200b1f
description: Such a connection can carry commands in, or any file out.
tags: [attack.command-and-control, attack.t1095]
level: medium
logsource: {product: linux, category: network_connection}
detection:
  connection:
    Initiated: true
    Protocol: tcp
  program:
    - ImageName|expand: '%shells%'
    - ImageName|expand: '%relays%'
  condition: connection and program
---
title: A program from a shared folder connects out
name: dropped_program_connects_out
id: bbbb2c62-4b40-5ee0-a0b4-842a980eb0f7
description: What was dropped there calls home.
tags: [attack.command-and-control, attack.t1071]
level: high
logsource: {product: linux, category: network_connection}
detection:
  connection:
    Initiated: true
  program:
    - ImageInRoot|startswith|expand: '%shared_folders%'
    - exe_in_memory: true
  local:
    DestinationIp|cidr: [127.0.0.0/8, '::1/128']
  by_packages:
    LineageName|expand: '%package_managers%'
  condition: connection and program and not local and not by_packages
---
title: A shell or netcat accepts a connection
name: shell_accepts
id: 1c4e1c9b-4924-5b3f-a10e-7ca053e3b6f5
description: It may be a way in with no login.
tags: [attack.command-and-control, attack.t1571]
level: medium
logsource: {product: linux, category: network_connection}
detection:
  connection:
    Initiated: false
    ImageName: [nc, 'nc.*', ncat, netcat, bash]
  condition: connection
---
title: A service's child or a container asks the cloud for credentials
name: metadata_service_asked
id: d2be45b6-4bb8-5ec3-9eb7-5baf947ef130
description: The metadata service gives the machine's own keys to whoever asks.
tags: [attack.credential-access, attack.t1552.005]
level: medium
logsource: {product: linux, category: network_connection}
detection:
  connection:
    Initiated: true
    DestinationIp: [169.254.169.254, 'fd00:ec2::254']
  tool:
    - ImageName|expand: '%downloaders%'
    - ImageName|expand: '%relays%'
  by_service:
    - LineageName|expand: '%services%'
    - Listener|neq|expand: '%remote_control%'
  in_container:
    container|exists: true
  condition: connection and tool and (by_service or in_container)
---
title: A mining pool's name is looked up
name: mining_pool_resolved
id: dca64ba0-96d7-5d9c-9dc5-bf8a4eb82345
description: A miner looks for its pool.
tags: [attack.impact, attack.t1496]
level: high
logsource: {product: linux, category: dns_query}
detection:
  name:
    QueryName|endswith: [
      supportxmr.com, minexmr.com, moneroocean.stream, nanopool.org, c3pool.com, hashvault.pro,
      2miners.com, herominers.com, nicehash.com]
  condition: name
---
title: A tunnel's or a drop site's name is looked up
name: drop_site_resolved
id: 3cb3063f-4e21-57bb-af01-3515c473a6db
description: These services carry commands and stolen data past firewalls.
tags: [attack.command-and-control, attack.t1102]
level: medium
logsource: {product: linux, category: dns_query}
detection:
  name:
    QueryName|endswith: [
      .ngrok.io, .ngrok-free.app, .trycloudflare.com, pastebin.com, transfer.sh, termbin.com,
      webhook.site, .oast.fun, .oastify.com, .onion]
  condition: name
---
title: A name with a very long label is looked up
name: long_name_resolved
id: 75ed4acc-0a9a-54b5-a9bd-de0d71926266
description: It is counted for the next rule.
tags: [attack.exfiltration, attack.t1048.003]
level: informational
logsource: {product: linux, category: dns_query}
detection:
  name:
    QueryName|re: '[^.]{40}'
  condition: name
---
title: A process looks up many long names
name: dns_tunnel
id: be3cfba1-c9be-5962-9d51-e3632d6d6d4d
description: Data seems to leave inside DNS questions.
tags: [attack.command-and-control, attack.t1071.004]
level: high
correlation:
  type: value_count
  rules: [long_name_resolved]
  group-by: [Computer, Image]
  timespan: 5m
  condition: {field: QueryName, gte: 50}
---
title: A tunnel to the outside is opened
name: tunnel_opened
id: d76f72be-6481-56dc-a49d-cacdca05c8a0
description: It lets the far side reach this host or its network.
tags: [attack.command-and-control, attack.t1572]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    - ImageName: [ssh, autossh]
      CommandLine|re: '\s-\w*[RD]\s*[\d*]'
    - ImageName: [chisel, ngrok, frpc, 'ligolo*', gs-netcat, iodine, 'dnscat*']
  condition: command
---
title: A file is uploaded with a command-line tool
name: file_uploaded
id: 62378282-3b93-5354-9180-820aafe173e7
description: curl or wget sends a whole file.
tags: [attack.exfiltration, attack.t1048]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName|expand: '%downloaders%'
    CommandLine|re: '\s(-T|--upload-file|--post-file)[ =]|\s(-d|--data\S*|-F|--form)\s+(\w+=)?@[^-]'
  condition: command
---
title: Secrets or home folders are packed into a shared folder
name: secrets_packed
id: 69aca6bb-3ffc-5937-94f3-806d1397bdc0
description: Data is gathered in one file before it is taken.
tags: [attack.collection, attack.t1560.001]
level: medium
logsource: {product: linux, category: process_creation}
detection:
  command:
    ImageName: [tar, zip, 7z, 7za]
    CommandLine|re: '^\S+\s+(-?\w*c\w*|--create|-\w*r|a)\s'
    CommandLine|contains|expand: '%shared_folders%'
    CommandLine|contains: [/etc, /home, /root, .ssh, secret, /var/lib/mysql, /var/www]
  condition: command
---
title: An unknown program opens a raw packet socket
name: packet_socket_opened
id: 361f3474-6bea-5a71-ba11-dcc75372080a
description: It sees all traffic, and can be woken with no open port.
tags: [attack.credential-access, attack.t1040]
level: medium
logsource: {product: linux, service: hitchhiker}
detection:
  call:
    syscall: socket
    a0: AF_PACKET
  usual:
    ImageName: [
      dhclient, dhcpcd, udhcpc, 'systemd*', NetworkManager, wpa_supplicant, tcpdump, dumpcap,
      arping, lldpd, keepalived, dnsmasq, ip]
  failed:
    ret|lt: 0
  condition: call and not failed and not usual
---
title: A connection is refused
name: port_refused
id: 6260fa9d-79b4-5403-aee9-d3dbff5b72eb
description: It is counted for the next rule.
tags: [attack.discovery, attack.t1046]
level: informational
logsource: {product: linux, category: network_connection}
detection:
  connection:
    Initiated: true
    error: [ECONNREFUSED, EHOSTUNREACH, ETIMEDOUT]
  condition: connection
---
title: A process tries many closed ports or hosts
name: port_scan
id: 1d147797-981d-5900-894b-b03df914f8c0
description: It is scanning.
tags: [attack.discovery, attack.t1046]
level: medium
correlation:
  type: value_count
  rules: [port_refused]
  group-by: [Computer, Image]
  timespan: 1m
  condition: {field: remote, gte: 50}
