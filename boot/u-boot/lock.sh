#!/bin/sh
# Makes U-Boot's control device tree require a key's signature, and takes away the prompt:
#   lock.sh PRIVATE_KEY FIT_SIGNED_WITH_IT CONTROL_DTB
# Only the public half of the key gets into the tree.
set -eu
key=$1 fit=$2 tree=$3
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT

# mkimage stores a public key only while it signs, and only from a certificate.
ln -s "$(realpath "$key")" "$work/hitchhiker.key"
openssl req -batch -new -x509 -subj /CN=hitchhiker -key "$key" -out "$work/hitchhiker.crt"
cp "$fit" "$work/fit"
mkimage -F -k "$work" -K "$tree" -r "$work/fit" >/dev/null
# Without this, U-Boot would accept any FIT.
[ "$(fdtget "$tree" /signature/key-hitchhiker required)" = conf ]

# U-Boot runs the built-in boot command with Ctrl-C off, and halts if that returns.
fdtput -p -t s "$tree" /config bootcmd bootd
fdtput -t u "$tree" /config bootsecure 1
