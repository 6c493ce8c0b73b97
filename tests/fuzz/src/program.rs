//! What the agent reads: a program that is to be traced, and a kernel's BTF.

#[allow(dead_code)]
#[path = "../../../ebpf-collector/agent/src/btf.rs"]
mod btf;
#[path = "../../../ebpf-collector/agent/src/sites.rs"]
mod sites;

use std::io::Cursor;

use hk_record::collector::branch::Branch;
use zerocopy::IntoBytes;

use crate::Seeds;

pub fn check(bytes: &[u8]) {
    let found = sites::find(Cursor::new(bytes)).unwrap_or_default();
    // The module searches them by offset, and puts a breakpoint on each.
    assert!(found.is_sorted_by(|earlier, later| earlier.offset < later.offset));
    for site in found {
        assert!(bytes[site.offset as usize..].starts_with(site.word.as_bytes()));
        assert!(site.offset.is_multiple_of(4) && Branch::decode(site.word).is_some());
    }

    let mut types = btf::Types::default();
    if types.append(bytes).is_ok() {
        assert!(types.functions(&["port"]).values().all(|&id| (id as usize) < bytes.len()));
        // A member that is optional is never an error.
        types.offsets(&["sock.port?"]).unwrap();
    }
}

pub fn seeds() -> Seeds {
    // The header, three branches, a function's unwinding record, the sections' names, and the
    // headers of `.text`, `.eh_frame` and the names.
    let header =
        [0x01_0102_464c_457f, 0, 0x1_00b7_0003, 0, 0, 112, 64 << 32, 0x2_0003_0040_0000u64];
    let code = [0x3400_0040, 0x97ff_ffff, 0xd63f_0060, 0xd65f_03c0u32];
    let unwinding = [12, 1, -24, 16i32];
    let sections: [[u64; 8]; 3] = [
        [1 << 32, 6, 64, 64, 16, 0, 4, 0],
        [1 << 32 | 1, 2, 80, 80, 16, 0, 4, 0],
        [3 << 32, 0, 0, 96, 16, 0, 1, 0],
    ];
    let names = b"\0.eh_frame\0\0\0\0\0\0";
    let elf =
        [header.as_bytes(), code.as_bytes(), unwinding.as_bytes(), names, sections.as_bytes()];
    assert!(sites::find(Cursor::new(elf.concat())).unwrap().len() >= 3);

    // The header, a union with no name, the structure that has it, and a function.
    let words: [&[u32]; 4] = [
        &[0x01_eb9f, 24, 0, 60, 60, 11],
        &[0, 5 << 24 | 1, 4, 6, 0, 16],
        &[1, 4 << 24 | 1, 16, 0, 1, 64],
        &[6, 12 << 24, 0],
    ];
    vec![elf.concat(), [words.concat().as_bytes(), b"\0sock\0port\0"].concat()]
}
