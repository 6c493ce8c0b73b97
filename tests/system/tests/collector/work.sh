#!/bin/bash
# What main.rs looks for. It prints a label and a hash each time that some code is as it will run.
set -eu

note() {
	echo "$1 $(sha256sum <"$2")"
}

mkdir -p /tmp/work/private /tmp/work/memory
cd /tmp/work
mount -t tmpfs in-memory memory

cp /usr/bin/true memory/program
note original memory/program
memory/program
sly-code poke memory/program
note poked memory/program
memory/program
printf x >>memory/program
note appended memory/program
memory/program

printf '#!/usr/bin/dash\n' >script
chmod +x script
note script script
note dash /usr/bin/dash
./script

note libc /usr/lib/aarch64-linux-gnu/libc.so.6
echo data >late
note late late
sly-code protect late
mkdir lower upper spare overlay
echo opened >lower/code
note opened lower/code
modprobe overlay
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=spare none overlay
exec 8<overlay/code
echo copied >overlay/code
sly-code map <&8
exec 8<&-
note module /opt/hitchhiker/hostile.ko
insmod /opt/hitchhiker/hostile.ko

useradd --uid 4321 newcomer
setpriv --reuid 4321 --regid 77 --groups 5,6 /usr/bin/id >/dev/null
setpriv --groups "$(seq -s, 300)" true
setpriv --reuid 4321 sly-code login
sly-code login

cp "$(command -v sly-code)" vanishing
./vanishing vanish

# shellcheck disable=SC2016
unshare --pid --fork dash -c 'kill -CONT $$'

deny-calls

touch private/secret private-not

echo 0 >/sys/devices/system/cpu/cpu1/online
# Linux waits only so long for a CPU to stop, and one that has not cannot be started.
until echo 1 >/sys/devices/system/cpu/cpu1/online; do sleep 1; done
taskset -c 1 repeat-call getpid 100
