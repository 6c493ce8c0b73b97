/* The file ends at __parts, where hkctl appends the parts. Working memory follows the room for
   them, and the Image header's size covers it all. */

ENTRY(_start)

SECTIONS
{
    . = 0;
    __image = .;
    .text : {
        KEEP(*(.text.start))
        *(.text .text.*)
    }
    . = ALIGN(4096);
    __code_end = .;

    .rodata : { *(.rodata .rodata.*) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .rela.dyn : ALIGN(8) {
        __relocations = .;
        *(.rela .rela.*)
        __relocations_end = .;
    }
    .data : {
        *(.got .got.*)
        *(.data .data.*)
        . = ALIGN(4096);
    }
    __parts = .;

    /* hk_abi::image::MAX_FILE_BYTES */
    . = __image + 6M;
    .bss (NOLOAD) : {
        __bss = .;
        *(.bss .bss.*)
        . = ALIGN(16);
        __bss_end = .;
    }
    .uninitialised (NOLOAD) : ALIGN(4096) { *(.uninitialised) }
    ASSERT(. <= __image + 16M, "the monitor's memory is larger than its Image header says")
    . = __image + 16M;
    __image_end = .;

    /DISCARD/ : { *(.dynamic .hash .gnu.hash .eh_frame .eh_frame_hdr .interp .comment) }
}
