#!/bin/bash
# Each function is one step. Each container touches a file that is named after it.
set -eu

PODMAN=(podman --cgroup-manager cgroupfs --events-backend none)
AS_ALICE=(setpriv --reuid 1000 --regid 1000 --clear-groups --reset-env)

image() {
	modprobe overlay
	mkdir -p /tmp/image/{etc,usr/bin,tmp} /srv/volume /var/tmp
	chmod 1777 /srv/volume /tmp/image/tmp /var/tmp
	cp /bin/busybox /tmp/image/usr/bin
	ln -s busybox /tmp/image/usr/bin/touch
	ln -s usr/{bin,lib,sbin} /tmp/image
	printf 'root:x:0:0::/:\nweb:x:1000:1000::/:\n' >/tmp/image/etc/passwd
	tar -C /tmp/image -cf /tmp/image.tar .
}

rootful_podman() {
	"${PODMAN[@]}" import --quiet /tmp/image.tar localhost/shop:1
	"${PODMAN[@]}" run --rm --network none --name till --user web -v /srv/volume:/data \
		localhost/shop:1 touch /data/podman
	"${PODMAN[@]}" run --network none --name stall localhost/shop:1 touch /tmp/podman
	"${PODMAN[@]}" inspect --format '{{.Id}}' stall
}

rootless_podman() {
	echo alice:100000:65536 | tee /etc/subuid >/etc/subgid
	cd /home/alice
	"${AS_ALICE[@]}" "${PODMAN[@]}" import --quiet /tmp/image.tar localhost/shop:2
	"${AS_ALICE[@]}" "${PODMAN[@]}" run --network none --name own -v /srv/volume:/data \
		localhost/shop:2 touch /data/rootless /tmp/rootless
	"${AS_ALICE[@]}" "${PODMAN[@]}" inspect --format '{{.Id}}' own
}

real_docker() {
	# If dockerd started containerd itself, it would not wait long enough for an emulated one.
	setsid containerd >/dev/null 2>&1 </dev/null &
	until [ -S /run/containerd/containerd.sock ]; do
		kill -0 $!
		sleep 1
	done
	setsid dockerd --containerd /run/containerd/containerd.sock --iptables=false --bridge=none \
		--data-root /srv/docker >/tmp/dockerd.out 2>&1 </dev/null &
	until [ -S /var/run/docker.sock ] && docker version >/dev/null 2>&1; do
		kill -0 $! || { cat /tmp/dockerd.out >&2 && false; }
		sleep 1
	done
	docker import /tmp/image.tar shop:3
	docker run --network none --name counter -v /srv/volume:/data shop:3 touch /data/docker /tmp/docker
	docker inspect --format '{{.Id}}' counter
}

nested() {
	mkdir /srv/inner
	docker run --network none --name outer --privileged -v /usr:/usr:ro -v /etc/containers:/etc/containers:ro \
		-v /srv/inner:/var -v /srv/volume:/data -v /tmp/image.tar:/image.tar shop:3 sh -ec "
		mkdir -p /var/tmp
		${PODMAN[*]} import --quiet /image.tar localhost/shop:4
		${PODMAN[*]} run --network none --cgroups disabled --name inner -v /data:/deep localhost/shop:4 touch /deep/inner
		touch /data/outer
		${PODMAN[*]} inspect --format '{{.Id}}' inner"
}

# These annotations are the ones that containerd gives a container of Kubernetes.
kubernetes() {
	ctr run --rm --rootfs \
		--annotation io.kubernetes.cri.container-name=web --annotation io.kubernetes.cri.image-name=shop:5 \
		--annotation io.kubernetes.cri.sandbox-name=shop-0 --annotation io.kubernetes.cri.sandbox-namespace=sales \
		/tmp/image task /usr/bin/touch /tmp/kubernetes
}
