#!/bin/bash
# What the three stories share. Each is a harmless simulation, for the throw-away guest alone.
# Functions are called through jobs.sh, and quoted commands expand in other shells.
# shellcheck disable=SC2016,SC2317
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin LC_ALL=C
umask 022
cd /

W=/var/lib/fixture
pids=()
loads=()

die() {
    echo "FAIL: $*" >&2
    exit 1
}

# await COMMAND...: retries until the command succeeds.
await() {
    local end=$((SECONDS + 200))
    until "$@"; do
        [ "$SECONDS" -lt "$end" ] || die "timed out: $*"
        sleep 0.3
    done
}

# start NAME COMMAND...: starts a job in a process group of its own.
start() {
    local name=$1
    shift
    setsid timeout -k 2 900 "$@" </dev/null >"$W/$name.log" 2>&1 &
    pids+=("$!")
}

stop_jobs() {
    local pid
    for pid in "${pids[@]}"; do kill -- "-$pid" 2>/dev/null || true; done
    for pid in "${pids[@]}"; do wait "$pid" 2>/dev/null || true; done
}

# gate NAME: holds a job until BEGIN, so that its start is part of the set-up.
gate() {
    : >"$W/$1.ready"
    until [ -e "$W/go" ]; do sleep 0.5; done
}

# load FUNCTION PAUSE: repeats one kind of benign work until the incident is over.
load() {
    gate "$1"
    until [ -e "$W/stop" ]; do
        "$1"
        : >"$W/$1.ran"
        sleep "$2"
    done
}

# start_load FUNCTION PAUSE [PREFIX...]
start_load() {
    start "$1" "${@:3}" bash "$W/jobs.sh" load "$1" "$2"
    loads+=("$!")
    await test -e "$W/$1.ready"
}

end_load() {
    local pid
    : >"$W/stop"
    for pid in "${loads[@]}"; do wait "$pid" || die "the benign load failed"; done
}

# Writes this script's functions to a file, for jobs in other namespaces.
write_jobs() {
    {
        echo "set -eu; W=$W"
        declare -f
        echo '"$@"'
    } >"$W/jobs.sh"
}

# network NAME GUEST_ADDRESS PEER_ADDRESS: a namespace behind a veth pair.
network() {
    ip netns add "$1"
    ip link add "to-$1" type veth peer name eth0 netns "$1"
    ip addr add "$2/24" dev "to-$1"
    ip link set "to-$1" up
    ip -n "$1" -batch - <<EOF
link set lo up
addr add $3/24 dev eth0
link set eth0 up
route add default via $2
EOF
}

# listening PORT [SS_OPTION...]
listening() {
    [ -n "$(ss "${@:2}" -Hltn "sport = :$1")" ]
}

# program PATH: writes standard input to an executable file.
program() {
    cat >"$1"
    chmod 755 "$1"
}

# add_user NAME ID HOME SHELL HASH
add_user() {
    grep -qs "^$1:" /etc/group || echo "$1:x:$2:" >>/etc/group
    grep -qs "^$1:" /etc/passwd || echo "$1:x:$2:$2::$3:$4" >>/etc/passwd
    grep -qs "^$1:" /etc/shadow || echo "$1:$5:19000:0:99999:7:::" >>/etc/shadow
    chmod 640 /etc/shadow
}

# run COMMAND [TEXT]: types into the intruder's shell (descriptors 5 and 6).
# The command must succeed and print TEXT. Its output is left in $out.
run() {
    local line
    out=
    printf '%s; echo "status=$?"\n' "$1" >&6
    while IFS= read -r -t 200 line <&5; do
        if [[ $line =~ ^(.*)status=([0-9]+)$ ]]; then
            out+=${BASH_REMATCH[1]}
            [[ ${BASH_REMATCH[2]} == 0 && $out == *"${2-}"* ]] || die "$1: $out$line"
            return 0
        fi
        out+=$line$'\n'
    done
    die "no answer to $1: $out"
}

prepare() {
    if [ "$EUID" != 0 ] || [ "$(uname -m)" != aarch64 ] || ! grep -q '^alice:' /etc/passwd; then
        die "run this only as root in the throw-away guest"
    fi
    mkdir -p "$W" /run /var/log /var/tmp /tmp /usr/local/sbin /usr/local/lib
    trap failed EXIT
    chmod 1777 /tmp /var/tmp
    [ -e /var/run ] || ln -s /run /var/run
    [ -e /bin/sh ] || ln -s bash /bin/sh
    modprobe veth 2>/dev/null || true
    ip link set lo up
}
