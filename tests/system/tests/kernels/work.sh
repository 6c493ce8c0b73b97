#!/bin/bash
# Reaches the parts of the kernel that change most between releases. Prints two hashes.
mkdir /tmp/work
cd /tmp/work || exit
cp /bin/true program
./program 'an argument'
: >old
mv old new
ln -s new link
rm new
echo 'a line for the log' >>/var/log/work.log
: </dev/udp/127.0.0.1/4000
module=$(modinfo -n dummy)
load-compressed "$module"
sha256sum program "$module" | cut -d ' ' -f 1
