#!/bin/bash
# What the incidents share: a busy web server at 192.0.2.10, and the rest of the Internet.
#
# The Internet is the user 2000, whom the settings leave out of the log, on addresses of the guest's
# own loopback. So the log shows only what a server would see of its visitors and its intruder.
set -eu

for address in 192.0.2.10 198.51.100.9 198.51.100.20 198.51.100.21 203.0.113.7; do
	ip address add "$address/32" dev lo
done
echo 'outside:x:2000:2000::/srv/outside:/bin/bash' >>/etc/passwd
install -d -o 2000 /srv/outside
install -d -o www-data /var/www/shop/uploads
mkdir -p /etc/systemd/system /var/tmp /run/php /run/sshd /var/lib/nginx /var/log/nginx /etc/cron.d /srv/secrets
echo 'payroll: alice 52000, bob 61000' >/srv/secrets/payroll.txt
chmod -R go= /srv/secrets

echo '<h1>Shop</h1>' >/var/www/shop/index.html
echo '<?php echo file_get_contents("index.html");' >/var/www/shop/cart.php
echo '<?php const PASSWORD = "shop-secret";' >/var/www/shop/config.php
cat >/var/www/shop/upload.php <<'PHP'
<?php move_uploaded_file($_FILES["photo"]["tmp_name"], "uploads/" . $_FILES["photo"]["name"]);
PHP
cat >/etc/php-fpm.conf <<'CONF'
[global]
error_log = /var/log/php-fpm.log
[shop]
user = www-data
listen = /run/php/shop.sock
listen.owner = www-data
pm = static
pm.max_children = 2
CONF
cat >/etc/nginx/nginx.conf <<'CONF'
user www-data;
events {}
http {
	access_log /var/log/nginx/access.log;
	server {
		listen 192.0.2.10:80;
		root /var/www/shop;
		location ~ \.php$ {
			include fastcgi.conf;
			fastcgi_pass unix:/run/php/shop.sock;
		}
	}
}
CONF
php-fpm8.2 -n -y /etc/php-fpm.conf
nginx

# Runs the script on standard input out on the Internet.
outside() {
	setpriv --reuid 2000 --regid 2000 --clear-groups env -C /srv/outside HOME=/srv/outside bash -eu
}

# Two visitors make a connection for each request: $1 for pages, and a fifth as many for PHP.
visit() {
	outside <<VISITS
curl -so /dev/null -H 'Connection: close' --interface 198.51.100.20 '192.0.2.10/?page=[1-$1]' >/dev/null &
curl -so /dev/null -H 'Connection: close' --interface 198.51.100.21 '192.0.2.10/cart.php?item=[1-$(($1 / 5))]' >/dev/null
wait
VISITS
}

# The intruder's own server takes what is sent to port 4444, and hands out a harmless program.
outside <<'INTRUDER'
mkdir -p www
cp /usr/bin/busybox www/tool
busybox httpd -p 198.51.100.9:8000 -h www
nc -dkl 198.51.100.9 4444 >received 2>&1 &
until ss -Hltn | grep -q :4444; do sleep 0.1; done
INTRUDER

# Makes a bundle for runc in the folder $1, with BusyBox for an image and the host's network.
# $2 is the JSON of its command, and $3 of its capabilities.
make_container() {
	mountpoint -q /sys/fs/cgroup || mount -t cgroup2 none /sys/fs/cgroup
	mkdir -p "$1"/rootfs/{bin,etc,tmp,mnt,www/cgi-bin}
	cp /usr/bin/busybox "$1/rootfs/bin/"
	chroot "$1/rootfs" /bin/busybox --install -s /bin
	echo 'root:x:0:0::/:/bin/sh' >"$1/rootfs/etc/passwd"
	cat >"$1/config.json" <<JSON
{
	"ociVersion": "1.0.2",
	"root": {"path": "rootfs"},
	"process": {
		"user": {"uid": 0, "gid": 0}, "cwd": "/", "env": ["PATH=/bin"], "args": $2,
		"capabilities": {"bounding": $3, "effective": $3, "permitted": $3}
	},
	"mounts": [
		{"destination": "/proc", "type": "proc", "source": "proc"},
		{"destination": "/dev", "type": "tmpfs", "source": "tmpfs"}
	],
	"linux": {
		"cgroupsPath": "/system.slice/docker-$(echo "$1" | sha256sum | cut -c-64).scope",
		"resources": {"devices": [{"allow": true, "access": "rwm"}]},
		"namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "uts"}, {"type": "ipc"}]
	}
}
JSON
}

# The log has this look-up, so a test can tell the set-up from what follows.
begin() {
	! test -e /begin
}
