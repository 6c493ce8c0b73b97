// Entering a guest as if by a call, and the vectors by which the call returns.

.macro each_pair op
    \op     x2, x3, [x0, #16]
    \op     x4, x5, [x0, #32]
    \op     x6, x7, [x0, #48]
    \op     x8, x9, [x0, #64]
    \op     x10, x11, [x0, #80]
    \op     x12, x13, [x0, #96]
    \op     x14, x15, [x0, #112]
    \op     x16, x17, [x0, #128]
    \op     x18, x19, [x0, #144]
    \op     x20, x21, [x0, #160]
    \op     x22, x23, [x0, #176]
    \op     x24, x25, [x0, #192]
    \op     x26, x27, [x0, #208]
    \op     x28, x29, [x0, #224]
.endm

.macro each_callee_saved op
    \op     x19, x20, [sp, #16]
    \op     x21, x22, [sp, #32]
    \op     x23, x24, [sp, #48]
    \op     x25, x26, [sp, #64]
    \op     x27, x28, [sp, #80]
    \op     x29, x30, [sp, #96]
.endm

.text

// x0: the guest's Registers. Returns 0 after a trap and 1 after an interrupt.
.global hk_run_guest
hk_run_guest:
    str     x0, [sp, #-112]!
    each_callee_saved stp
    ldp     x1, x2, [x0, #248]
    msr     elr_el2, x1
    msr     spsr_el2, x2
    ldr     x30, [x0, #240]
    each_pair ldp
    ldp     x0, x1, [x0]
    eret
    dsb     nsh                     // Nothing past the eret runs, even speculatively.
    isb

// x1: the result. The guest's x0 and x1 are on the stack.
guest_exited:
    ldr     x0, [sp, #16]
    each_pair stp
    str     x30, [x0, #240]
    ldp     x2, x3, [sp], #16
    stp     x2, x3, [x0]
    mrs     x2, elr_el2
    mrs     x3, spsr_el2
    stp     x2, x3, [x0, #248]
    mov     x0, x1
    each_callee_saved ldp
    add     sp, sp, #112
    ret

.macro from_guest result
    .balign 128
    stp     x0, x1, [sp, #-16]!
    mov     x1, #\result
    b       guest_exited
.endm

.balign 2048
.global hk_vectors
hk_vectors:
.rept 8
    .balign 128
    b       hk_own_exception
.endr
// From AArch64, then from AArch32: a trap, an IRQ, an FIQ, an SError.
.rept 2
    from_guest 0
    from_guest 1
    from_guest 1
    from_guest 0
.endr
