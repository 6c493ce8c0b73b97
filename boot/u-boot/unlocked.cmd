# Starts Hitchhiker from a stock U-Boot, for trying it. Root can edit this script, and so can
# reboot without the monitor. It takes an image from `hkctl image --unsigned`.
#   mkimage -A arm64 -T script -d unlocked.cmd /boot/boot.scr
setenv disk ${devtype} ${devnum}:${distro_bootpart}
setenv folder ${prefix}hitchhiker
setenv fdt_high 0xffffffffffffffff

# Linux needs room at a multiple of 2 MiB. Most boards have some, for unpacking a kernel.
setenv kernel ${kernel_comp_addr_r}
setenv initramfs ${ramdisk_addr_r}
if test -z "${kernel}"; then
	setexpr blocks ${ramdisk_addr_r} + 1fffff
	setexpr blocks ${blocks} / 200000
	setexpr start ${blocks} * 200000
	setexpr end ${start} + 4000000
	setenv kernel 0x${start}
	setenv initramfs 0x${end}
fi

# The device tree is the firmware's, or else U-Boot's own. It is moved to where it can grow.
setenv tree ${fdt_addr}
if test -z "${tree}"; then
	setenv tree ${fdtcontroladdr}
fi
if test -n "${fdt_addr_r}" && fdt move ${tree} ${fdt_addr_r} 80000; then
	setenv tree ${fdt_addr_r}
fi

load ${disk} ${kernel_addr_r} ${folder}/bootargs.env
env import -t -r ${kernel_addr_r} ${filesize} bootargs
fdt addr ${tree}
fdt resize 2000
fdt set /chosen '#address-cells' <2>
fdt set /chosen '#size-cells' <2>

load ${disk} ${kernel} ${folder}/vmlinuz
fdt mknode /chosen module@0
fdt set /chosen/module@0 compatible multiboot,kernel multiboot,module
fdt set /chosen/module@0 reg <0 ${kernel} 0 0x${filesize}>

load ${disk} ${initramfs} ${folder}/initrd.img
fdt mknode /chosen module@1
fdt set /chosen/module@1 compatible multiboot,ramdisk multiboot,module
fdt set /chosen/module@1 reg <0 ${initramfs} 0 0x${filesize}>

load ${disk} ${kernel_addr_r} ${folder}/hitchhiker.img
booti ${kernel_addr_r} - ${tree}
