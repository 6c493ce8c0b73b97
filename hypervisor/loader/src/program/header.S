// The first page of the boot image, which makes it both an arm64 Image and an EFI program.

.section .text.start, "ax"
.global _start
_start:
    ccmp    x18, #0, #0xd, pl       // It does nothing, and its encoding starts with PE's "MZ".
    b       hk_image_entry
    .quad   0                       // text_offset
    .quad   16 << 20                // image_size
    .quad   0b1010                  // little-endian, 4 KiB pages, anywhere in memory
    .quad   0, 0, 0
    .ascii  "ARM\x64"
    .long   1f - _start

1:  .ascii  "PE\0\0"
    .short  0xaa64                  // Machine
    .short  2                       // NumberOfSections
    .long   0, 0, 0
    .short  3f - 2f                 // SizeOfOptionalHeader
    .short  0x206                   // Characteristics: executable, with no debug information

2:  .short  0x20b                   // Magic: PE32+
    .short  0
    .long   __code_end - 4f         // SizeOfCode
    .long   0, 0
    .long   hk_efi_entry - _start   // AddressOfEntryPoint
    .long   4f - _start             // BaseOfCode
    .quad   0                       // ImageBase
    .long   4096, 512               // SectionAlignment, FileAlignment
    .long   0, 0, 0, 0
    .long   16 << 20                // SizeOfImage
    .long   4f - _start             // SizeOfHeaders
    .long   0                       // CheckSum
    .short  10                      // Subsystem: EFI application
    .short  0x100                   // DllCharacteristics: NX_COMPAT
    .quad   0, 0, 0, 0
    .long   0
    .long   6                       // NumberOfRvaAndSizes
    .quad   0, 0, 0, 0, 0, 0

// A section has a name, a size and a place in memory, and a size and a place in the file.
3:  .ascii  ".text\0\0\0"
    .long   __code_end - 4f, 4f - _start
    .long   __code_end - 4f, 4f - _start
    .long   0, 0, 0
    .long   0x60000020              // Code, which is read and executed

// All the rest. `hkctl image` fills its sizes in.
.org {data_section}
    .ascii  ".data\0\0\0"
    .long   0, __code_end - _start
    .long   0, __code_end - _start
    .long   0, 0, 0
    .long   0xc0000040              // Data, which is read and written

.balign 4096, 0
4:
