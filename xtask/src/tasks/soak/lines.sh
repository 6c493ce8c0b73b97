#!/bin/bash
# Writes numbered lines until the power is cut, or until the file /run/$SERIES appears. It prints
# each number once its line is written.
for ((number = 0; ; number++)); do
	[ -e "/run/$SERIES" ] && break
	echo "$SERIES $number" >/var/log/soak
	echo "$number"
	((number % 20)) || head -c 4000 /dev/urandom | base64 >/var/log/noise
done
