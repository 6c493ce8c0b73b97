#!/bin/bash
# One round of the soak's load. ROUND and the counts come from the task.
spread-getpid "$CALLS" >/dev/null
repeat-call open 200
repeat-call exec "$PROGRAMS"
(: >"/dev/tcp/127.0.0.1/9") 2>/dev/null || true
mkdir "/tmp/$ROUND"
cp /etc/passwd "/tmp/$ROUND/a"
mv "/tmp/$ROUND/a" "/tmp/$ROUND/b"
rm -r "/tmp/$ROUND"
# It does not compress, and so turns the ring.
head -c 900000 /dev/urandom | base64 >/var/log/noise
echo "round $ROUND" >/var/log/soak
