// The first steps of a CPU at EL2. None needs a stack, and each changes only x9 to x13.

.text

// Where each program's vectors go for an exception at EL2. An access whose address is in x17 may be
// skipped after an external abort; anything else ends the machine.
.global hk_own_exception
hk_own_exception:
    mrs     x16, elr_el2
    cmp     x16, x17
    b.ne    {own_fault}
    mrs     x16, esr_el2
    ldr     x17, ={abort_fields}
    and     x16, x16, x17
    ldr     x17, ={external_abort}
    cmp     x16, x17
    b.ne    {own_fault}
    mrs     x16, elr_el2
    add     x16, x16, #4
    msr     elr_el2, x16
    eret

// Drops whatever an earlier program or a reset left in EL2's controls, and so turns the MMU off.
// Each program defines hk_vectors.
.global hk_take_el2
hk_take_el2:
    mov     x9, #{all_masked}
    msr     daif, x9
    msr     spsel, #1
    // The MMU goes off first: UEFI may run with HCR_EL2.E2H set, which changes what TCR_EL2 means.
    ldr     x9, ={reset}
    msr     sctlr_el2, x9
    isb
    mov     x10, #{no_traps}
    msr     hcr_el2, x10
    isb
    msr     sctlr_el2, x9           // Its layout depends on that bit too.
    adr     x9, hk_vectors
    msr     vbar_el2, x9
    isb
    ret

// Applies the program's relocations, and zeroes its BSS.
.global hk_relocate
hk_relocate:
    adr     x9, __image
    adr     x10, __relocations
    adr     x11, __relocations_end
1:  cmp     x10, x11
    b.hs    2f
    ldr     x12, [x10], #16         // All are R_AARCH64_RELATIVE: a place, a type, an addend.
    ldr     x13, [x10], #8
    add     x13, x13, x9
    str     x13, [x9, x12]
    b       1b
2:  adrp    x10, __bss
    adrp    x11, __free
3:  stp     xzr, xzr, [x10], #16
    cmp     x10, x11
    b.lo    3b
    ret

// x0: the root of an identity map that has the running program.
.global hk_enable_mmu
hk_enable_mmu:
    msr     ttbr0_el2, x0
    ldr     x9, ={attributes}
    msr     mair_el2, x9
    mrs     x10, id_aa64mmfr0_el1
    ubfx    x10, x10, #{range_shift}, #{range_bits}
    mov     x11, #{largest}
    cmp     x10, x11
    csel    x10, x10, x11, lo
    ldr     x9, ={translation}
    orr     x9, x9, x10, lsl #{ps_shift}
    msr     tcr_el2, x9
    isb
    tlbi    alle2                   // The TLB may still hold an earlier program's translations.
    ic      iallu                   // The cache may predate the daemon's and Linux's code.
    dsb     nsh
    isb
    ldr     x9, ={control}
    msr     sctlr_el2, x9
    isb
    ret
.ltorg
