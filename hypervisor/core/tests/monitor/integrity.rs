//! The watch over the kernel's code, on a kernel of a few instructions.

use hk_abi::Status;
use hk_abi::kernel::Map;
use hk_abi::linux::Call;
use hk_abi::note::{Note, Value};
use hk_core::hardware::{Exit, Ipa, Registers, Va};
use hk_platform::Span;
use zerocopy::{FromZeros, IntoBytes};

use crate::board::*;

/// The kernel starts within one block, and ends within the next but one.
const IMAGE: Span = Span::new(KERNEL.start + 16 * PAGE, 4 << 20);
const CODE: u64 = 0xffff_8000_8001_0000;
const DATA: u64 = CODE + (2 << 20);
const MAP: u64 = CODE + IMAGE.len();
const FUNCTION: u64 = CODE + 0x108;
const PROBED: u64 = CODE + 0x208;
const LABEL: u64 = CODE + 0x300;
const HOOKS_LABEL: u64 = CODE + 0x304;

const NOP: u64 = 0xd503_201f;
const SAVE_LINK: u64 = 0xaa1e_03e9;
const KPROBE: u64 = 0xd420_0080;
const CALL: u64 = 0x9400_1000;
const JUMP_16: u64 = 0x1400_0004;
const POINTER: u64 = 0xffff_8000_8200_0000;
const READ_ONLY: u64 = 0b1111 | 1 << 6;

fn physical(address: u64) -> u64 {
    IMAGE.start + (address - CODE)
}

fn prepared(change: impl FnOnce(&mut Map)) -> Host {
    let host = Host::boot(|_| {});
    let pages = (CODE..=MAP).step_by(PAGE as usize);
    host.kernel_pages.borrow_mut().extend(pages.map(|page| (page, physical(page))));
    let put = |address, bytes: &[u8]| host.memory.borrow_mut().write(physical(address), bytes);
    for function in [FUNCTION, PROBED] {
        put(function - 8, [POINTER, NOP << 32 | SAVE_LINK].as_bytes());
    }
    // The table's two entries are its last.
    let table = [DATA, DATA + 16 * 1000];
    for (label, place) in [(LABEL, table[1] - 32), (HOOKS_LABEL, table[1] - 16)] {
        put(label, (NOP as u32).as_bytes());
        let distance = |to: u64, member: u64| to.wrapping_sub(place + member);
        put(place, [distance(label, 0) as u32, distance(label + 16, 4) as u32].as_bytes());
        put(place + 8, (distance(POINTER + 8 * (label - LABEL), 8) | 1).as_bytes());
    }
    let mut map = Map { kernel: [[CODE, DATA], [DATA, MAP]], ..Map::new_zeroed() };
    (map.jump_tables[0], map.vectors) = (table, [CODE; 8]);
    map.hooks[..2].copy_from_slice(&[PROBED, POINTER + 32]);
    change(&mut map);
    put(MAP, map.as_bytes());
    host
}

fn watched() -> Host {
    let host = prepared(|_| {});
    host.call(0, Call::Watch, &[MAP]).unwrap();
    host
}

/// Makes the exit that a store by the kernel would, and returns whether the store is done.
fn trap(host: &Host, address: u64, syndrome: u64, value: u64) -> bool {
    let mut linux = Registers::entering(0, value);
    let exit = Exit::Trap { syndrome, address: Ipa(0), virtual_address: Va(address) };
    host.monitor.handle(&Cpu(host, 0), &mut linux, exit).unwrap();
    linux.pc == 4
}

fn store(host: &Host, address: u64, width: u8, value: u64) {
    assert!(!host.for_linux(physical(address)).unwrap().writable);
    assert!(trap(
        host,
        address,
        DESCRIBED_ABORT | READ_ONLY | u64::from(width.ilog2()) << 22,
        value
    ));
    assert_eq!(host.load(physical(address), width), value);
}

/// The cause of each `kernel_changed`.
fn changes(host: &Host) -> Vec<String> {
    host.call(0, Call::Drain, &[]).unwrap();
    let stored = host.stored();
    let notes = stored.iter().filter_map(|(_, bytes)| Note::parse(bytes));
    let cause = |mut note: Note<'_>| match note.next() {
        Some(("cause", Value::Text(cause))) => cause.to_owned(),
        other => panic!("{other:?}"),
    };
    notes.filter(|note| note.event == "kernel_changed").map(cause).collect()
}

fn read_only(host: &Host) -> Vec<Span> {
    let around = (KERNEL.start..IMAGE.end + (4 << 20)).step_by(PAGE as usize);
    let is_read_only = |&page: &u64| {
        let found = host.for_linux(page).unwrap();
        assert!(found.address == page && found.executable);
        !found.writable
    };
    hk_platform::subtract(around.filter(is_read_only).map(|page| Span::new(page, PAGE)), &[])
}

#[test]
fn just_the_named_pages_are_read_only_until_another_kernel_registers() {
    let host = watched();
    assert_eq!(read_only(&host), [IMAGE]);
    assert_eq!(host.call(0, Call::Watch, &[MAP]), Err(Status::BadState));
    host.call(0, Call::Register, &[POOL_MAPPED_AT]).unwrap();
    assert_eq!(read_only(&host), []);
}

#[test]
fn a_map_that_leads_out_of_linuxs_memory_is_refused() {
    for page in [CODE, DATA + PAGE, MAP] {
        let host = prepared(|_| {});
        host.kernel_pages.borrow_mut().insert(page, host.layout.staging.start);
        assert_eq!(host.call(0, Call::Watch, &[MAP]), Err(Status::BadArgument));
        assert_eq!(read_only(&host), []);
    }
    for bounds in [[CODE + 1, DATA], [0, u64::MAX - 0xfff], [MAP, MAP + 2 * PAGE]] {
        let host = prepared(|map| map.module[0] = bounds);
        assert_eq!(host.call(0, Call::Watch, &[MAP]), Err(Status::BadArgument));
    }
}

#[test]
fn no_store_is_carried_out_beyond_linuxs_memory() {
    let host = watched();
    host.kernel_pages.borrow_mut().insert(MAP, host.layout.handoff.start);
    let exit = Exit::Trap {
        syndrome: DESCRIBED_ABORT | READ_ONLY,
        address: Ipa(0),
        virtual_address: Va(MAP),
    };
    let before = host.load(host.layout.handoff.start, 1);
    assert!(host.exit(0, exit, &[0xff]).is_err());
    assert_eq!((host.load(host.layout.handoff.start, 1), host.count("memory_access")), (before, 1));
}

#[test]
fn the_kernels_own_patching_is_no_change() {
    let host = watched();
    for (address, width, value) in [
        (LABEL, 4, JUMP_16),
        (LABEL, 4, NOP),
        (FUNCTION, 4, KPROBE),
        (FUNCTION - 8, 8, POINTER + 8),
        (FUNCTION + 4, 4, CALL),
        (FUNCTION + 4, 4, CALL + 1),
        (FUNCTION + 4, 4, NOP),
        (FUNCTION, 4, SAVE_LINK),
        (PROBED + 4, 4, CALL),
        (DATA, 8, 0),
    ] {
        store(&host, address, width, value);
    }
    assert_eq!((changes(&host), host.count("doubt")), (vec![], 0));
    assert_eq!(host.count("kernel_patched"), 4);
}

#[test]
fn what_only_looks_like_it_is_a_change() {
    for (stores, cause) in [
        (&[(LABEL, 4, JUMP_16 + 1)][..], "code"),
        (&[(LABEL, 4, CALL)], "code"),
        (&[(LABEL + 8, 4, JUMP_16)], "code"),
        (&[(FUNCTION + 4, 4, JUMP_16)], "code"),
        (&[(FUNCTION, 4, KPROBE), (FUNCTION, 4, JUMP_16)], "code"),
        (&[(FUNCTION, 8, POINTER)], "code"),
        (&[(FUNCTION + 4, 1, 0)], "code"),
        (&[(DATA, 4, KPROBE)], "data"),
        (&[(PROBED + 4, 4, CALL), (PROBED + 4, 4, NOP)], "hook"),
        (&[(HOOKS_LABEL, 4, JUMP_16)], "hook"),
    ] {
        let host = watched();
        stores.iter().for_each(|&(address, width, value)| store(&host, address, width, value));
        assert_eq!((changes(&host), host.count("doubt")), (vec![cause.into()], 1), "{stores:x?}");
    }
}

#[test]
fn a_store_that_is_not_described_costs_the_watch_one_page() {
    let (host, page) = (watched(), Span::new(physical(DATA), PAGE));
    assert!(!trap(&host, DATA, DESCRIBED_ABORT & !(1 << 24) | READ_ONLY, 0));
    assert_eq!(
        (read_only(&host), changes(&host)),
        (hk_platform::subtract([IMAGE], &[page]), vec!["data".into()])
    );
}

#[test]
fn a_flood_of_hooks_hides_no_change() {
    let host = watched();
    (0..1000).for_each(|index| store(&host, CODE + PAGE + 4 * index, 4, KPROBE));
    store(&host, DATA, 8, 1);
    assert_eq!((changes(&host).len(), host.count("kernel_patched")), (1, 64));
}

#[test]
fn a_kernel_that_only_pretends_to_be_replaced_is_found_by_its_heartbeat() {
    let host = watched();
    host.kernel_pages.borrow_mut().remove(&CODE);
    store(&host, DATA, 8, 1);
    assert_eq!(
        (changes(&host), host.count("kernel_replaced"), read_only(&host)),
        (vec![], 1, vec![])
    );
    host.call(0, Call::Heartbeat, &[]).unwrap();
    assert_eq!((changes(&host), host.count("doubt")), (vec!["data".into()], 1));
}

#[test]
fn a_page_that_is_mapped_elsewhere_is_found_once() {
    let host = watched();
    let pass = || {
        for _ in 0..5 {
            host.now.update(|now| now + 1_000_000_000);
            host.call(0, Call::Heartbeat, &[]).unwrap();
        }
        changes(&host)
    };
    assert!(pass().is_empty());
    host.kernel_pages.borrow_mut().insert(MAP - PAGE, physical(MAP));
    assert_eq!([pass(), pass()], [["mapping"]; 2]);
}

#[test]
fn only_the_kernels_own_vectors_are_allowed() {
    let host = watched();
    for (value, count) in [(CODE, 0), (CODE + 0x800, 1), (0, 2)] {
        host.monitor.vectors_moved(&Cpu(&host, 0), &Registers::entering(0, 0), [CODE, value], 1);
        assert_eq!(changes(&host).len(), count);
    }
}
