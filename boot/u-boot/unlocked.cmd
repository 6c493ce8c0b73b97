# Starts Hitchhiker from a stock U-Boot, for trying it. Root can edit this script, and so can
# reboot without the monitor. It takes an image from `hkctl image --unsigned`.
#   mkimage -A arm64 -T script -d unlocked.cmd /boot/boot.scr
setenv disk ${devtype} ${devnum}:${distro_bootpart}
setenv folder ${prefix}hitchhiker
setenv kernel ${ramdisk_addr_r}
setexpr initramfs ${kernel} + 4000000
setenv fdt_high 0xffffffffffffffff

load ${disk} ${kernel_addr_r} ${folder}/bootargs.env
env import -t ${kernel_addr_r} ${filesize} bootargs
fdt addr ${fdt_addr}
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
fdt set /chosen/module@1 reg <0 0x${initramfs} 0 0x${filesize}>

load ${disk} ${kernel_addr_r} ${folder}/hitchhiker.img
booti ${kernel_addr_r} - ${fdt_addr}
