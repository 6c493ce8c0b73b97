// The ways into Rust, and the way on to the monitor.

// Cleans and invalidates the loader's memory, by default all but its code. Changes x9 to x12.
.macro clean_data from=__code_end
    mrs     x9, ctr_el0
    ubfx    x9, x9, #{line_shift}, #{line_bits}
    mov     x12, #4
    lsl     x12, x12, x9
    adrp    x10, \from
    adrp    x11, __image_end
9:  dc      civac, x10
    add     x10, x10, x12
    cmp     x10, x11
    b.lo    9b
    dsb     sy
.endm

.text
hk_image_entry:
    mrs     x9, CurrentEL
    cmp     x9, #{at_el2}
    b.ne    2f                      // Rust says so on the console.
    bl      hk_take_el2
    // The loader now writes past the caches. The boot loader's dirty lines are cleaned first,
    // because one that was evicted later would overwrite those writes.
2:  clean_data
    bl      hk_relocate
    adrp    x9, __image_end
    mov     sp, x9
    b       {main}

// x0: the image's handle. x1: the system table. The firmware's MMU is on.
hk_efi_entry:
    bl      hk_relocate
    adrp    x9, __image_end
    mov     sp, x9
    b       {efi_main}

// Nothing writes to memory between the cleaning and the end of the caches.
.global hk_leave_firmware
hk_leave_firmware:
    mov     x14, x30
    msr     daifset, #0xf
    clean_data __image
    bl      hk_take_el2
    ret     x14

// x0: the Setup. x1: the monitor. Linux gets the loader's memory, where the boot's seed has been.
// For a monitor in the realm, x2 and x3: its memory. x4: the kernel. x5: Linux's device tree.
.global hk_leave
hk_leave:
    adrp    x10, __code_end
    adrp    x11, __image_end
1:  stp     xzr, xzr, [x10], #32
    stp     xzr, xzr, [x10, #-16]
    cmp     x10, x11
    b.lo    1b
    clean_data
    bl      hk_take_el2
    ic      iallu                   // The cache may predate the copy of the monitor's code.
    dsb     nsh
    isb
    cbnz    x3, 2f
    br      x1

2:  mov     x30, x4
    mov     x4, x0
    ldr     w0, ={conduit}
    mov     x7, #{start}
    .inst   0xd4000003              // smc #0
    cbnz    x0, 3f
    mov     x0, x5
    // The seed has been in the registers too.
.irp n,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29
    mov     x\n, #0
.endr
    br      x30
    // The firmware has said why on the console. Linux never runs without the monitor.
3:  ldr     w0, ={system_off}
    .inst   0xd4000003
    b       3b
.ltorg

.balign 2048
.global hk_vectors
hk_vectors:
.rept 16
    .balign 128
    b       hk_own_exception
.endr
