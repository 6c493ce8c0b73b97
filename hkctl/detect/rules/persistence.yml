# Ways to be run again. An administrator does most of these too, so they are seldom high.
title: A scheduled job is added or changed
name: cron_changed
id: 0fd6232c-64f7-5429-9321-215174e5973e
description: cron or at will run it, with no login.
tags: [attack.persistence, attack.t1053.003]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%cron_files%'
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A systemd unit is added or changed
name: unit_changed
id: fa311b7d-cdae-58cc-93b5-8582168fc54b
description: systemd will run it at each boot.
tags: [attack.persistence, attack.t1543.002]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|expand: '%unit_files%'
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: The keys that may log in by SSH are changed
name: ssh_key_added
id: d3a32965-6d54-5f79-8d55-967e86c31801
description: Whoever holds the new key's secret can come back.
tags: [attack.persistence, attack.t1098.004]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: ['*/.ssh/authorized_keys', '*/.ssh/authorized_keys2']
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: The SSH server's settings are changed
name: sshd_settings_changed
id: 2b97baac-684a-5347-95fd-1874ed7eac80
description: They say who may log in, and how.
tags: [attack.persistence, attack.t1556]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [/etc/ssh/sshd_config, '/etc/ssh/sshd_config.d/*', /etc/ssh/sshrc, '*/.ssh/rc']
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A shell's start-up file is changed
name: shell_profile_changed
id: 4a9af2c4-fc0a-58f1-a1b2-415fa300597e
description: It runs at each login.
tags: [attack.persistence, attack.t1546.004]
level: low
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [
      /etc/profile, '/etc/profile.d/*', /etc/bash.bashrc, '/etc/zsh/*', /etc/environment,
      '*/.bashrc', '*/.bash_profile', '*/.bash_login', '*/.bash_logout', '*/.profile', '*/.zshrc']
  new_home:
    LineageName: [useradd, adduser, mkhomedir_helper]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not new_home
---
title: A script that runs at boot or at login is changed
name: boot_script_changed
id: bb253eba-e249-547a-884a-0bb4b63bb2f8
description: It will run as root.
tags: [attack.persistence, attack.t1037.004]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [
      /etc/rc.local, '/etc/init.d/*', '/etc/rc?.d/*', '/etc/update-motd.d/*',
      '/etc/network/if-*.d/*', '/etc/xdg/autostart/*']
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A udev rule is added or changed
name: udev_rule_changed
id: 6227441d-f59c-58c1-a40d-fd25467d9a92
description: A rule can run a command as root whenever a device appears.
tags: [attack.persistence, attack.t1546.017]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: [/etc/udev/rules.d/, /usr/lib/udev/rules.d/]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A library is set to load into every program
name: preload_changed
id: 896329f1-0545-5b68-96af-3b988416f258
description: Rootkits hide files and processes in this way.
tags: [attack.persistence, attack.t1574.006]
level: critical
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: /etc/ld.so.preload
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: The dynamic loader's search path is changed
name: library_path_changed
id: c297d932-a877-51bd-be30-8fe2f5c76338
description: Programs may then load other libraries.
tags: [attack.persistence, attack.t1574.006]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [/etc/ld.so.conf, '/etc/ld.so.conf.d/*']
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A program is started with a library from a shared folder
name: preload_from_shared_folder
id: a64cdd9d-9975-5907-bbae-881232967132
description: LD_PRELOAD or LD_AUDIT names code that anyone could have put there.
tags: [attack.defense-evasion, attack.t1574.006]
level: high
logsource: {product: linux, category: process_creation}
detection:
  variable:
    - env.LD_PRELOAD|contains|expand: '%shared_folders%'
    - env.LD_AUDIT|contains|expand: '%shared_folders%'
  condition: variable
---
title: A login's checks are changed
name: pam_changed
id: 31db09c7-4667-5499-9543-122251318d78
description: PAM can be made to accept any password.
tags: [attack.credential-access, attack.t1556.003]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: /etc/pam.d/
  tool:
    LineageName: pam-auth-update
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not tool
---
title: A module of PAM or of the name service is replaced
name: login_module_replaced
id: b4a6046e-d7d1-5b65-8783-b8d7b2825b0d
description: Such a module sees every password. Only packages install them.
tags: [attack.credential-access, attack.t1556.003]
level: high
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename: [
      '/usr/lib/*security/pam_*.so', '/lib/*security/pam_*.so', '/usr/lib/*libnss_*.so*']
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: One of the system's programs is changed outside a package
name: system_program_changed
id: c4047ed9-ab5e-587e-8662-c3c06ca029b2
description: A program that everyone runs may now be another.
tags: [attack.persistence, attack.t1554]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith|expand: '%program_folders%'
  tool:
    ImageName: [update-alternatives, dpkg-divert]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not tool
---
title: The package manager's sources or hooks are changed
name: package_source_changed
id: c08555e6-27ef-5c4a-90b9-ce60ecb8c5b1
description: They decide what is installed as root, and can run commands.
tags: [attack.persistence, attack.t1546.016]
level: low
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: [
      /etc/apt/sources.list, /etc/apt/apt.conf, /etc/apt/trusted.gpg, /etc/dpkg/dpkg.cfg]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
---
title: A file in /boot is changed outside a package
name: boot_file_changed
id: c972a76d-5e1d-530e-8c6e-a75c18c377aa
description: The next boot may start other code.
tags: [attack.persistence, attack.t1542.003]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: /boot/
  tool:
    LineageName: [
      update-initramfs, update-grub, 'grub-*', bootctl, kernel-install, fwupd, 'hitchhiker*',
      hkctl, hk-agent, flash-kernel]
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages and not tool
---
title: A certificate authority is added
name: certificate_trusted
id: 8ce65c9a-226a-5d06-9597-41a950a6d84f
description: Its owner can pose as any server to this host.
tags: [attack.defense-evasion, attack.t1553.004]
level: medium
logsource: {product: linux, category: file_change}
detection:
  file:
    TargetFilename|startswith: /usr/local/share/ca-certificates/
  by_packages:
    LineageName|expand: '%package_managers%'
  content:
    Change|expand: '%content_changes%'
  condition: file and content and not by_packages
