// The realm manager that Trusted Firmware-A loads. It is the same for every release: it waits for
// the loader, takes the monitor's memory into the realm, and then leaves every CPU to the monitor.
//
// It runs with the MMU off and with no stack. hypervisor/loader/src/realm.rs makes its calls.

#define CONDUIT 0xc400018e
#define PROBE 1
#define START 2

#define RMM_RMI_REQ_COMPLETE 0xc400018f
#define RMM_GTSI_DELEGATE 0xc40001b0
#define RMM_GTSI_UNDELEGATE 0xc40001b1
#define RMM_BOOT_COMPLETE 0xc40001cf
#define SVE_HINT 0x10000
#define NOT_PSCI 0xffe0

.macro firmware function
    ldr     w0, =\function
    smc     #0
.endm

// x1: the interface's version at power-on, and zero on a CPU that starts later.
.text
    cbnz    x1, 2f
    ldr     x9, monitor
    cbz     x9, 1f
    mov     x0, #0
    br      x9
    // The monitor must be in place before a second CPU runs, or it would miss that one.
1:  adr     x9, too_late
    str     x9, [x9]
2:  mov     x1, #0
    firmware RMM_BOOT_COMPLETE

// x0 to x7: a call of the normal world's.
serve:
    bic     w0, w0, #SVE_HINT
    tst     w0, #NOT_PSCI
    b.ne    1f
    smc     #0
    b       answer
1:  ldr     w9, =CONDUIT
    ldr     x10, too_late
    cmp     w0, w9
    ccmp    x10, #0, #0, eq
    b.ne    2f
    cmp     x7, #PROBE
    b.eq    probe
    cmp     x7, #START
    b.eq    start
2:  mov     x0, #-1

// x0 to x4: its results.
answer:
    mov     x5, x4
    mov     x4, x3
    mov     x3, x2
    mov     x2, x1
    mov     x1, x0
    firmware RMM_RMI_REQ_COMPLETE
    b       serve

// x1: a page of the caller's. Returns its first word, as the realm reads it.
probe:
    firmware RMM_GTSI_DELEGATE
    cbnz    x0, answer
    ldr     x9, [x1]
    firmware RMM_GTSI_UNDELEGATE
    mov     x1, x9
    b       answer

// x1: the monitor. x2, x3: the start and the end of its memory. x4: its argument. It answers.
start:
    mov     x9, x1
    mov     x1, x2
1:  firmware RMM_GTSI_DELEGATE
    cbnz    x0, answer
    add     x1, x1, #4096
    cmp     x1, x3
    b.lo    1b
    adr     x10, monitor
    str     x9, [x10]
    ic      iallu                   // The cache may predate the monitor's code.
    dsb     sy
    isb
    mov     x0, x4
    br      x9

.ltorg
.balign 8
monitor:
    .quad   0
too_late:
    .quad   0
