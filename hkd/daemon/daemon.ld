/* The addresses are those of hk_abi::daemon, less the stacks and heaps of src/memory.rs. */
MEMORY {
    image (rx) : ORIGIN = 0x10000000, LENGTH = 2M
    statics (rw) : ORIGIN = 0x20080000, LENGTH = 1536K
}

ENTRY(start)

SECTIONS {
    .text : { KEEP(*(.text.start)) *(.text .text.*) } > image
    .rodata : ALIGN(16) { *(.rodata .rodata.* .got .got.*) . = ALIGN(16); } > image

    .data : ALIGN(16) {
        data_start = .;
        *(.data .data.*)
        . = ALIGN(16);
        data_end = .;
    } > statics AT > image
    data_image = LOADADDR(.data);

    /* The monitor has zeroed it. */
    .bss (NOLOAD) : { *(.bss .bss.*) } > statics

    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .comment .note .note.*) }
}
