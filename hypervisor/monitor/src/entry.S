// Each CPU's way from the loader or the firmware into Rust. The MMU is off.

// x19: the Setup. x20: the CPU's index. Its stack may be in another CPU's cache, so the MMU comes
// first.
.macro start_cpu
    bl      hk_take_el2
    ldr     x0, [x19, #{own_space}]
    bl      hk_enable_mmu
    ldr     x9, [x19, #{stacks}]
    mov     x10, #{stack_bytes}
    madd    x9, x20, x10, x9
    add     sp, x9, x10
.endm

// A MonitorHeader. x0: the Setup.
.section .text.start, "ax"
.global _start
_start:
    b       1f
    .long   0
    .quad   __code_end - _start
    .quad   __file_end - _start

1:  mov     x19, x0
    mov     x20, #0
    start_cpu
    bl      hk_relocate
    mov     x0, x19
    b       {boot}

// x0: the CPU's index.
.global hk_cpu_entry
hk_cpu_entry:
    mov     x20, x0
    adrp    x19, {setup}
    ldr     x19, [x19, :lo12:{setup}]
    start_cpu
    mov     x0, x19
    mov     x1, x20
    b       {run_linux}
