# shellcheck shell=bash
# Works Linux's own NVMe disk and igb on the board virt-pcie. Each function fails, or never returns,
# unless the device's interrupts arrive through the ITS on the CPU that it names.

# The interrupts so far on CPU $2, of the ITS's vectors whose names match $1.
interrupts() {
	awk -v name="$1" -v cpu="CPU$2" '
		NR == 1 { for (i = 1; i <= NF; i++) if ($i == cpu) column = i + 1 }
		/ITS-PCI-MSIX/ && $NF ~ name { sum += $column }
		END { print sum + 0 }' /proc/interrupts
}

# The sysfs folder of the device that driver $1 has.
device_of() {
	readlink -e /sys/bus/pci/drivers/"$1"/0*
}

use_disk() {
	local before
	until compgen -G '/dev/nvme*n1' >/dev/null; do sleep 0.1; done
	before=$(interrupts '^nvme' "$1")
	taskset -c "$1" dd if="$(echo /dev/nvme*n1)" of=/dev/null iflag=direct bs=4k count=16 status=none
	test "$(interrupts '^nvme' "$1")" -ge $((before + 16))
}

# The disk has a queue for each CPU. The card's vectors are moved to the CPU instead.
use_network() {
	local device card vector before received
	device=$(device_of igb)
	card=$(ls "$device/net")
	ip address replace 10.0.3.15/24 dev "$card"
	ip link set "$card" up
	for vector in "$device"/msi_irqs/*; do
		echo "$1" >"/proc/irq/${vector##*/}/smp_affinity_list"
	done
	before=$(interrupts "^$card-" "$1")
	received=$(<"/sys/class/net/$card/statistics/rx_packets")
	# QEMU's gateway answers ARP, and drops the datagram.
	until [ "$(interrupts "^$card-" "$1")" -gt "$before" ] &&
		[ "$(<"/sys/class/net/$card/statistics/rx_packets")" -gt "$received" ]; do
		ip neighbour flush dev "$card"
		echo >/dev/udp/10.0.3.2/9
	done
}

use_both() {
	local cpu
	modprobe -a nvme igb
	for cpu; do
		use_disk "$cpu"
		use_network "$cpu"
	done
}

rebind() {
	local address
	address=$(basename "$(device_of "$1")")
	echo "$address" >"/sys/bus/pci/drivers/$1/unbind"
	test ! -e "/sys/bus/pci/devices/$address/msi_irqs"
	echo "$address" >"/sys/bus/pci/drivers/$1/bind"
}

# Removes the root port above the device of driver $1, and with it all that is below.
remove_root_port() {
	local port
	port=$(device_of "$1" | cut -d/ -f1-7)
	echo 1 >"$port/remove"
	test ! -e "$port"
}

# Waits until CPU $1 has come back from idle state $2. QEMU returns at once from a state that should
# cut the power, and Linux counts that as a rejection.
idle_in() {
	local states=/sys/devices/system/cpu/cpu$1/cpuidle state before
	for state in "$states"/state*; do
		echo 1 >"$state/disable"
	done
	state=$states/state$2
	echo 0 >"$state/disable"
	before=$(cat "$state/usage" "$state/rejected")
	while [ "$(cat "$state/usage" "$state/rejected")" = "$before" ]; do sleep 0.1; done
}
