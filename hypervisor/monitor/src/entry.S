// The arm64 Image header, and each CPU's way from the loader or the firmware into Rust.

.macro address register, symbol
    adrp    \register, \symbol
    add     \register, \register, :lo12:\symbol
.endm

// Whatever the loader or a reset left in EL2's controls goes.
.macro take_el2
    mov     x9, #{all_masked}
    msr     daif, x9
    msr     spsel, #1
    mov     x9, #{no_traps}
    msr     hcr_el2, x9
    ldr     x9, ={reset}
    msr     sctlr_el2, x9
    address x9, hk_vectors
    msr     vbar_el2, x9
    isb
.endm

.macro use_stack index
    address x9, {stacks}
    mov     x10, #{stack_bytes}
    madd    x9, \index, x10, x9
    add     sp, x9, x10
.endm

.section .text.start, "ax"
.global _start
_start:
    b       1f
    .long   0
    .quad   0                       // text_offset
    .quad   16 << 20                // image_size
    .quad   0b1010                  // little-endian, 4 KiB pages, anywhere in memory
    .quad   0, 0, 0
    .ascii  "ARM\x64"
    .long   0

    // x0: the device tree. The MMU is off.
1:  mrs     x9, CurrentEL
    cmp     x9, #{at_el2}
    b.ne    2f                      // Rust says so on the console.
    take_el2

    // The monitor now writes past the caches. The loader's dirty lines are cleaned first, because
    // one that was evicted later would overwrite those writes.
2:  mrs     x9, ctr_el0
    ubfx    x9, x9, #{line_shift}, #{line_bits}
    mov     x12, #4
    lsl     x12, x12, x9
    address x10, __code_end
    address x11, __image_end
3:  dc      civac, x10
    add     x10, x10, x12
    cmp     x10, x11
    b.lo    3b
    dsb     sy

    adr     x9, _start
    address x10, __relocations
    address x11, __relocations_end
4:  cmp     x10, x11
    b.hs    5f
    ldr     x12, [x10], #16         // All are R_AARCH64_RELATIVE: a place, a type, an addend.
    ldr     x13, [x10], #8
    add     x13, x13, x9
    str     x13, [x9, x12]
    b       4b

5:  address x10, __bss
    address x11, __bss_end
6:  stp     xzr, xzr, [x10], #16
    cmp     x10, x11
    b.lo    6b

    use_stack xzr
    b       {boot}

// x0: the CPU's index. Its stack may be in another CPU's cache, so the MMU comes first.
.global hk_cpu_entry
hk_cpu_entry:
    take_el2
    bl      hk_enable_mmu
    use_stack x0
    b       {cpu_started}

// Changes only x9 and x10.
.global hk_enable_mmu
hk_enable_mmu:
    address x10, {own_space}
    ldr     x9, [x10]
    msr     ttbr0_el2, x9
    ldr     x9, ={attributes}
    msr     mair_el2, x9
    ldr     x9, ={translation}
    msr     tcr_el2, x9
    isb
    tlbi    alle2                   // The TLB may still hold the loader's translations.
    ic      iallu                   // The cache may predate the daemon's and Linux's code.
    dsb     nsh
    isb
    ldr     x9, ={control}
    msr     sctlr_el2, x9
    isb
    ret
