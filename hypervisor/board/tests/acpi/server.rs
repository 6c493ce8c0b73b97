//! The ACPI tables of a server of our own making, laid out as those with two sockets are: many CPUs,
//! a segment and an SMMU for each PCI host, an ITS for each socket, and an RMR for the BMC.
//!
//! It shares no code with the reader. The offsets in its comments are the specification's.

#![allow(dead_code, reason = "several tests share this file")]

use hk_abi::inventory::Range;

pub const CPUS: u64 = 256;
pub const SEGMENTS: u64 = 8;
pub const UART: u64 = 0x1000_0260_0000;
pub const WATCHDOG: [u64; 2] = [0x1000_027c_0000, 0x1000_027d_0000];
pub const TIMER_FRAME: u64 = 0x1000_0272_0000;
pub const DOORBELL: u64 = 0x1000_0054_0010;
pub const READ_ACK: u64 = 0x1000_0055_0000;
pub const I2C: u64 = 0x1000_026b_0000;
/// Behind the first SMMU, with the stream id [`USB_STREAM`].
pub const USB: u64 = 0x1000_0300_0000;
pub const USB_STREAM: u32 = 0x1_0000;
/// The IORT leads it straight to an ITS.
pub const SATA: u64 = 0x1000_0301_0000;
/// The IORT does not name it.
pub const CRYPTO: u64 = 0x1000_0302_0000;
/// The BMC's function, 0001:02:00.0, must keep reaching these 2 MiB.
pub const BMC_MEMORY: u64 = 0x9000_0000;
pub const BMC_STREAM: u32 = 0x200;

pub fn ecam(segment: u64) -> u64 {
    0x33ff_f000_0000 + (segment << 42)
}

pub fn smmu(segment: u64) -> u64 {
    ecam(segment) - 0x1000_0000
}

pub fn its(socket: u64) -> u64 {
    0x1001_0004_0000 + (socket << 46)
}

/// Little-endian fields in a row.
macro_rules! bytes {
    ($($field:expr),* $(,)?) => { [$(&$field.to_le_bytes()[..]),*].concat() };
}

pub fn seal(table: &mut [u8]) {
    let len = table.len() as u32;
    table[4..8].copy_from_slice(&len.to_le_bytes());
    table[9] = table.iter().fold(table[9], |sum, &byte| sum.wrapping_sub(byte));
}

pub fn table(signature: &[u8; 4], revision: u8, body: &[u8]) -> Vec<u8> {
    let ids = b"EXAMPLTWO SOCK\x01\0\0\0TEST\x01\0\0\0";
    let mut table = [signature, &[0, 0, 0, 0, revision, 0][..], ids, body].concat();
    seal(&mut table);
    table
}

/// A 32-bit register in memory.
fn gas(address: u64) -> Vec<u8> {
    bytes![0u8, 32u8, 0u8, 3u8, address]
}

fn zeros(len: usize) -> Vec<u8> {
    vec![0; len]
}

fn fadt() -> Vec<u8> {
    let mut body = zeros(276 - 36);
    // At 112, the flag for reduced hardware. At 129, PSCI by SMC.
    (body[114 - 36], body[129 - 36]) = (0x10, 1);
    table(b"FACP", 6, &body)
}

fn madt() -> Vec<u8> {
    let mut body = zeros(8);
    // The last CPU is not there, but could be added.
    for cpu in 0..=CPUS {
        let flags: u32 = if cpu == CPUS { 8 } else { 1 };
        let mpidr = (cpu / 128) << 32 | (cpu % 128) << 16;
        body.extend(bytes![0xbu8, 80u8, 0u16, 0u32, cpu as u32, flags, 0u32, 23u32]);
        body.extend([zeros(32), bytes![25u32, 0u64, mpidr, 0u32]].concat());
    }
    body.extend(bytes![0xcu8, 24u8, 0u16, 0u32, 0x1001_0000_0000u64, 0u32, 3u32]);
    body.extend(bytes![0xdu8, 24u8, 0u16, 0u32, 0x1001_0002_0000u64, 0u64]);
    for socket in 0..2 {
        body.extend(bytes![0xeu8, 16u8, 0u16, its(socket) + 0x10_0000, 0x100_0000u32]);
        body.extend(bytes![0xfu8, 20u8, 0u16, 10 + socket as u32, its(socket), 0u32]);
    }
    table(b"APIC", 5, &body)
}

fn gtdt() -> Vec<u8> {
    let timers = bytes![!0u64, 0u32, 29u32, 0u32, 30u32, 0u32, 27u32, 0u32, 26u32, 0u32, !0u64];
    let watchdog = bytes![1u8, 28u16, 0u8, WATCHDOG[1], WATCHDOG[0], 92u32, 0u32];
    let block = bytes![0u8, 60u16, 0u8, TIMER_FRAME - 0x1_0000, 1u32, 20u32];
    let frame = [bytes![0u32, TIMER_FRAME, !0u64, 88u32], zeros(16)].concat();
    table(b"GTDT", 3, &[timers, bytes![2u32, 104u32, 28u32, 0u32], watchdog, block, frame].concat())
}

fn mcfg() -> Vec<u8> {
    let allocation = |segment| bytes![ecam(segment), segment as u16, 0u8, 255u8, 0u32];
    table(b"MCFG", 1, &[zeros(8), (0..SEGMENTS).flat_map(allocation).collect()].concat())
}

/// The first input, the number of ids, the first output, and the node that it goes to. With no
/// ids, it is a single mapping.
type Mapping = [u32; 4];

fn iort() -> Vec<u8> {
    let (mut nodes, mut count) = (Vec::<u8>::new(), 0u32);
    let mut node = |kind: u8, revision: u8, body: Vec<u8>, mappings: &[Mapping]| {
        let (offset, own) = (48 + nodes.len() as u32, 16 + body.len() as u32);
        let (len, first) = (own + 20 * mappings.len() as u32, own * mappings.len().min(1) as u32);
        nodes.extend(bytes![kind, len as u16, revision, count, mappings.len() as u32, first]);
        nodes.extend(body);
        for &[input, ids, output, to] in mappings {
            nodes.extend(bytes![input, ids.saturating_sub(1), output, to, u32::from(ids == 0)]);
        }
        count += 1;
        offset
    };
    let groups = [10u32, 11].map(|id| node(0, 1, bytes![1u32, id], &[]));
    let mut smmus = Vec::new();
    for segment in 0..SEGMENTS as u32 {
        let (group, first_id) = (groups[segment as usize / 4], (segment % 4) << 17);
        let body = [bytes![smmu(segment.into()), 0x11u32], zeros(36), bytes![1u32]].concat();
        // The second mapping is for the SMMU's own interrupts.
        let smmu = node(4, 5, body, &[[0, 1 << 17, first_id, group], [0, 0, 0xf_0000, group]]);
        let body = bytes![1u32, 0x300_0000u32, 1u32, segment, 48u32];
        // Firmware may cut one run of ids into several mappings.
        node(2, 3, body, &[[0x8000, 0x8000, 0x8000, smmu], [0, 0x8000, 0, smmu]]);
        node(5, 2, bytes![0x1000_0400_0000u64, 0u32, smmu, 0u64], &[]);
        smmus.push(smmu);
    }
    let component = |path: &[u8; 9]| [&bytes![0u32, 1u64, 48u8], &path[..], &[0, 0]].concat();
    node(1, 4, component(b"\\_SB.USB0"), &[[0, 0, USB_STREAM, smmus[0]]]);
    node(1, 4, component(b"\\_SB.SATA"), &[[0, 0, 0x8_0000, groups[0]]]);
    let rmr = bytes![0x14u32, 1u32, 28u32, BMC_MEMORY, 2u64 << 20, 0u32];
    node(6, 3, rmr, &[[0, 0, BMC_STREAM, smmus[1]]]);
    table(b"IORT", 5, &[bytes![count, 48u32, 0u32], nodes].concat())
}

pub fn tables() -> Vec<Vec<u8>> {
    let spcr = [bytes![3u32], gas(UART), zeros(28)].concat();
    let subspace = [bytes![1u8, 62u8, 0u32, 0u16, 0x8860_0000u64, 0x4000u64], gas(DOORBELL)];
    let pcct = [zeros(12), subspace.concat(), zeros(26)].concat();
    let source = [bytes![10u16], zeros(18), gas(0x8820_0000), zeros(32), gas(READ_ACK), zeros(16)];
    vec![
        fadt(),
        table(b"DSDT", 2, &[0xa3]),
        madt(),
        gtdt(),
        mcfg(),
        iort(),
        table(b"SPCR", 2, &spcr),
        table(b"PCCT", 2, &pcct),
        table(b"HEST", 1, &[bytes![1u32], source.concat()].concat()),
        table(b"SLIT", 1, &bytes![2u64, 10u8, 20u8, 20u8, 10u8]),
        table(b"EINJ", 1, &bytes![12u32, 0u64]),
    ]
}

/// Each host's low window, which its bus sees at 1 GiB.
pub fn low_window(segment: u64) -> u64 {
    0x3000_4000_0000 + (segment << 42)
}

pub fn inventory() -> Vec<Range> {
    let windows = (0..SEGMENTS).flat_map(|segment| {
        let (low, high) = (low_window(segment), low_window(segment) + (1 << 32));
        [
            format!("{segment}:00-ff {:x}-{:x}@0", low - 0x1_0000, low - 1),
            format!("{segment}:00-ff {low:x}-{:x}@40000000", low + 0xfff_ffff),
            format!("{segment}:00-ff {high:x}-{:x}", high + 0xff_ffff_ffff),
        ]
    });
    let devices = [(I2C, ""), (USB, "_SB.USB0"), (SATA, "_SB.SATA"), (CRYPTO, "_SB.CRYP")];
    let registers = devices.map(|(base, path)| format!("{base:x}-{:x} {path}", base + 0xffff));
    let windows = windows.map(|text| Range::parse_window(&text).unwrap());
    windows.chain(registers.map(|text| Range::parse_registers(&text).unwrap())).collect()
}
