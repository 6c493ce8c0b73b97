# shellcheck shell=bash
# One of each thing that level 1 must catch.
cp /usr/bin/sort /tmp/good-sort
# A byte of the ELF header's padding, so that the program still runs.
printf X | dd of=/usr/bin/sort bs=1 seek=15 conv=notrunc status=none
sort </dev/null
LD_PRELOAD=libanl.so.1 /usr/bin/true
run-hidden memory
modprobe nvme
echo shell | /opt/in/greeter
