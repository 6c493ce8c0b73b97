#!/bin/sh
# Makes the guest's root disk from unpacked packages, without running any Arm code. Run it under
# fakeroot: make-root.sh PACKAGE_FOLDER KERNEL_MODULES TREE IMAGE
set -eu
packages=$1 modules=$2 tree=$3 image=$4
umask 022

mkdir -p "$tree"
cd "$tree"
for folder in bin lib sbin; do
	mkdir -p usr/$folder
	ln -s usr/$folder $folder
done
for package in "$packages"/*.deb; do
	dpkg-deb --fsys-tarfile "$package" | tar -xp --keep-directory-symlink \
		--exclude=./usr/share/doc --exclude=./usr/share/man --exclude=./usr/share/locale
done
mkdir -p dev/pts home/alice lib/modules opt/hitchhiker opt/in usr/local/bin var/log
cp -R "$modules" lib/modules/

# The rest is what the packages' own scripts would have done.
ln -sf mawk usr/bin/awk
ln -sf nc.openbsd usr/bin/nc
ln -sf which.debianutils usr/bin/which
ln -sfn /run var/run
ln -sf /proc/mounts etc/mtab
ln -s ../local/bin/guest-init usr/sbin/poweroff
ln -s ../local/bin/guest-init usr/sbin/reboot
cp usr/share/base-files/profile etc/profile
printf '127.0.0.1 localhost guest\n::1 localhost\n' >etc/hosts
echo guest >etc/hostname

{
	sed 's/:\*:/:x:/' usr/share/base-passwd/passwd.master
	echo 'sshd:x:100:65534::/run/sshd:/usr/sbin/nologin'
	echo 'alice:x:1000:1000::/home/alice:/bin/bash'
} >etc/passwd
{
	cat usr/share/base-passwd/group.master
	echo 'alice:*:1000:'
} >etc/group
sed 's/:.*/:*:19000:0:99999:7:::/' etc/passwd >etc/shadow
chown 0:42 etc/shadow
chmod 640 etc/shadow
chown 1000:1000 home/alice

for service in auth account password session; do
	echo "$service required pam_unix.so" >etc/pam.d/common-$service
done
cp etc/pam.d/common-session etc/pam.d/common-session-noninteractive

mke2fs -q -t ext4 -O ^has_journal,^metadata_csum -E root_owner=0:0 -d . "$image" 4G
