# The lists that the built-in rules name with `expand`. A file of exceptions can add to each.
vars:
  shells: [sh, ash, bash, csh, dash, fish, ksh, mksh, tcsh, zsh]
  interpreters: ['python*', 'perl*', 'ruby*', 'php*', 'lua*', node, nodejs, tclsh, gawk]
  downloaders: [curl, wget, aria2c, ftp, tftp, ftpget]
  relays: [nc, 'nc.*', ncat, netcat, socat, telnet]
  # They copy, show or pack any file that they are given.
  file_tools: [
    cat, tac, head, tail, less, more, grep, awk, mawk, sed, cut, strings, base64, xxd, od, dd, cp, scp,
    tar, zip, gzip, 7z, curl, wget, nc, 'nc.*', ncat, socat, vi, 'vim*', nano]

  # Servers. So is any other program that accepts connections, unless it is in `remote_control`.
  services: [
    nginx, apache2, httpd, lighttpd, caddy, 'php-fpm*', 'php-cgi*', fcgiwrap, 'uwsgi*', gunicorn,
    mysqld, mariadbd, redis-server, valkey-server, mongod, memcached, named]
  # Servers whose job is to run commands.
  remote_control: [
    sshd, sshd-session, dropbear, tailscaled, teleport, cockpit-ws, cockpit-tls, 'xrdp*', systemd,
    dockerd, containerd, crio, kubelet, k3s, lxd, incusd, nomad, salt-minion, gitlab-runner, nrpe,
    'zabbix_agent*', munin-node, exim4, cupsd, postgres]
  package_managers: [dpkg, apt, apt-get, aptitude, unattended-upgrade, rpm, dnf, yum, snapd, cloud-init, dkms]
  container_runtimes: [runc, crun, conmon, podman, dockerd, 'containerd*', crio, 'lxc*', systemd-nspawn]
  account_tools: [
    useradd, userdel, usermod, groupadd, groupdel, groupmod, passwd, chpasswd, chage, chfn, chsh,
    gpasswd, newusers, pwconv, grpconv, pwck, grpck, vipw, vigr, systemd-sysusers, unix_update,
    sshd, sshd-session, login]
  # Programs that are installed setuid or setgid root, and start others or become root fully.
  setuid_programs: [
    /usr/bin/sudo, '/usr/bin/sudo.*', /usr/bin/su, /usr/bin/doas, /usr/bin/pkexec, /usr/bin/newgrp,
    /usr/bin/mount, /usr/bin/umount, '/usr/bin/fusermount*', /usr/bin/passwd, /usr/bin/chfn,
    /usr/bin/chsh, /usr/bin/gpasswd, /usr/bin/at, /usr/bin/ntfs-3g, /usr/sbin/exim4,
    '/usr/sbin/mount.*', /usr/sbin/pppd, '/usr/lib/*/polkit-agent-helper-1',
    '/usr/lib/*/dbus-daemon-launch-helper', /usr/lib/snapd/snap-confine, /usr/lib/xorg/Xorg.wrap,
    /usr/lib/openssh/ssh-keysign, '/usr/libexec/lxc/lxc-user-nic']

  content_changes: [made, opened, emptied, written, linked, moved_in]
  removals: [deleted, emptied, moved_away]
  shared_folders: [/tmp/, /var/tmp/, /dev/shm/, /run/lock/]
  account_files: [/etc/passwd, /etc/shadow, /etc/group, /etc/gshadow]
  password_files: [/etc/shadow, /etc/shadow-, /etc/gshadow, /etc/security/opasswd]
  sudo_files: [/etc/sudoers, '/etc/sudoers.d/*', /etc/doas.conf, '/etc/polkit-1/rules.d/*']
  cron_files: [/etc/crontab, /etc/anacrontab, '/etc/cron.*/*', '/var/spool/cron/*']
  unit_files: [
    '/etc/systemd/system/*', '/etc/systemd/user/*', '/usr/lib/systemd/system/*',
    '/lib/systemd/system/*', '*/.config/systemd/user/*', '*/systemd/system-generators/*']
  program_folders: [/usr/bin/, /usr/sbin/, /bin/, /sbin/]
  # The kernel runs what these name, as root and outside any container.
  kernel_helpers: [
    '*/sys/kernel/core_pattern', '*/sys/kernel/modprobe', '*/sys/kernel/hotplug',
    '*/kernel/uevent_helper', '*/release_agent', '*/binfmt_misc/register']
  login_logs: [
    /var/log/auth.log, /var/log/secure, /var/log/syslog, /var/log/messages, /var/log/wtmp,
    /var/log/btmp, /var/log/lastlog, /var/log/audit/audit.log]
  # They remove or make logs as their job.
  log_keepers: [
    logrotate, savelog, systemd-journald, systemd-tmpfiles, rsyslogd, syslog-ng, auditd]
