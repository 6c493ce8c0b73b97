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

// A MonitorHeader. x0: the Setup, or zero on a further CPU that the firmware starts in the realm.
.section .text.start, "ax"
.global _start
_start:
    b       1f
    .long   __is_realm
    .quad   __code_end - _start
    .quad   __file_end - _start

1:  cbz     x0, hk_spin_table_entry
    mov     x19, x0
    mov     x20, #0
    start_cpu
    bl      hk_relocate
    mov     x0, x19
    b       hk_boot

// A CPU that leaves a spin-table finds its index by its affinity. One that is not listed stays here.
.global hk_spin_table_entry
hk_spin_table_entry:
    bl      hk_take_el2
    adrp    x19, {setup}
    ldr     x19, [x19, :lo12:{setup}]
    ldr     x9, [x19, #{cpus}]
    ldr     x10, [x19, #{cpus} + 8]
    mrs     x11, mpidr_el1
    ldr     x12, ={affinity}
    and     x11, x11, x12
    mov     x0, #0
1:  ldr     x12, [x9], #8
    cmp     x12, x11
    b.eq    hk_cpu_entry
    add     x0, x0, #1
    cmp     x9, x10
    b.lo    1b
2:  wfi
    b       2b
.ltorg

// x0: the CPU's index.
.global hk_cpu_entry
hk_cpu_entry:
    mov     x20, x0
    adrp    x19, {setup}
    ldr     x19, [x19, :lo12:{setup}]
    start_cpu
    mov     x0, x19
    mov     x1, x20
    b       hk_run
