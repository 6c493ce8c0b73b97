/* The loader and the monitor are each a position-independent flat file that ends at __file_end.
   Working memory follows at __file_room at the earliest, and ends within __memory_room. */

ENTRY(_start)

SECTIONS
{
    . = 0;
    __image = .;
    .text : {
        KEEP(*(.text.start))
        *(.text .text.*)
        __runtime = .;
        *(.runtime)
        __runtime_end = .;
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
    __file_end = .;

    . = MAX(., __image + __file_room);
    .bss (NOLOAD) : {
        __bss = .;
        *(.bss .bss.*)
    }
    . = ALIGN(4096);
    __free = .;
    ASSERT(. <= __image + __memory_room, "the program is larger than the room for it")
    . = __image + __memory_room;
    __image_end = .;

    /DISCARD/ : { *(.dynamic .hash .gnu.hash .eh_frame .eh_frame_hdr .interp .comment) }
}
