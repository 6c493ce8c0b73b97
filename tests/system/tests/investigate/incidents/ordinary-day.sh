#!/bin/bash
# A day on which nothing is wrong. It follows server.sh.

echo 'alice ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/alice
ssh-keygen -q -t ed25519 -N '' -f /etc/ssh/host_key
outside <<<'ssh-keygen -q -t ed25519 -N "" -f key'
install -D -o alice /srv/outside/key.pub /home/alice/.ssh/authorized_keys
make_container /srv/job '["sh", "-c", "cat /etc/passwd; date >/tmp/done; sleep 600"]' '["CAP_KILL"]'

# Two releases of a package that does what Debian's do when they are installed.
mkdir -p /srv/repository /var/lib/dpkg /etc/apt/preferences.d
touch /var/lib/dpkg/status
for version in 1 2; do
	tree=/srv/tree$version
	mkdir -p $tree/{DEBIAN,usr/bin,usr/lib/systemd/system,etc/{cron.d,pam.d,sudoers.d,profile.d}}
	printf 'Package: ledger\nVersion: %s\nArchitecture: all\nMaintainer: none\nDescription: none\n' \
		$version >$tree/DEBIAN/control
	install -m 4755 /usr/bin/true $tree/usr/bin/ledger
	echo '[Service]' >$tree/usr/lib/systemd/system/ledger.service
	echo "# $version" | tee $tree/etc/{cron.d,pam.d,sudoers.d}/ledger $tree/etc/profile.d/ledger.sh >/dev/null
	cat >$tree/DEBIAN/postinst <<'SCRIPT'
#!/bin/sh -e
getent passwd ledger || useradd --system --shell /usr/sbin/nologin ledger
chmod u+s /usr/bin/ledger
ln -sf /usr/lib/systemd/system/ledger.service /etc/systemd/system/
ldconfig
modprobe dummy
SCRIPT
	chmod +x $tree/DEBIAN/postinst
	dpkg-deb -Znone --build $tree /srv/repository/ledger$version.deb >/dev/null
done
{
	dpkg-deb --field /srv/repository/ledger2.deb
	echo "Filename: ./ledger2.deb"
	echo "Size: $(stat -c %s /srv/repository/ledger2.deb)"
	echo "SHA256: $(sha256sum </srv/repository/ledger2.deb | cut -c-64)"
} >/srv/repository/Packages
outside <<<'busybox httpd -p 198.51.100.21:8000 -h /srv/repository'
echo 'deb [trusted=yes] http://198.51.100.21:8000 ./' >/etc/apt/sources.list

cat >/etc/logrotate.conf <<'CONF'
/var/log/nginx/*.log {
	rotate 1
	compress
	create 640 www-data adm
	postrotate
		kill -USR1 $(cat /run/nginx.pid)
	endscript
}
/var/log/php-fpm.log {
	rotate 1
	copytruncate
}
CONF
cat >/etc/cron.d/nightly <<'JOBS'
@reboot root /usr/sbin/logrotate -f /etc/logrotate.conf; /usr/sbin/logrotate -f /etc/logrotate.conf; tar -czf /var/backups/etc.tgz /etc; find /tmp -mtime +7 -delete; touch /run/nightly
JOBS
mkdir -p /var/spool/cron/crontabs /var/backups /var/lib/logrotate
begin

/usr/sbin/sshd -f /dev/null -h /etc/ssh/host_key -o UsePAM=yes -E /var/log/auth.log
modprobe -a overlay loop
sysctl -q kernel.kptr_restrict=1 net.ipv4.ip_forward=1 kernel.core_pattern=core
visit 200
cron
visit 300 &
outside <<'ADMINISTRATOR'
ssh -q -F /dev/null -i key -b 198.51.100.21 -o StrictHostKeyChecking=no -o KexAlgorithms=curve25519-sha256 \
	alice@192.0.2.10 bash -e <<'SESSION'
id; uname -a; uptime; df -h; ps aux; ss -ltn; sudo -l
sudo tail /var/log/nginx/access.log /var/log/auth.log
sudo dpkg -i /srv/repository/ledger1.deb
sudo apt-get update
sudo apt-get -y upgrade </dev/null
sudo useradd -m -s /bin/bash -G sudo bob
echo bob:winter2026 | sudo chpasswd --crypt-method SHA256
sudo install -D -o bob .ssh/authorized_keys /home/bob/.ssh/authorized_keys
sudo sed -i 's/^events.*/events { worker_connections 256; }/' /etc/nginx/nginx.conf
sudo nginx -s reload
curl -s 192.0.2.10
sudo runc run --detach --bundle /srv/job job </dev/null >/dev/null 2>&1
sudo runc exec job sh -c 'ps; ls /' </dev/null
sudo runc delete --force job
sudo sh -c 'echo "0 3 * * * root true" >/etc/cron.d/report'
sudo rm /var/log/php-fpm.log.1 || true
SESSION
ADMINISTRATOR
wait
until test -e /run/nightly; do sleep 0.5; done
