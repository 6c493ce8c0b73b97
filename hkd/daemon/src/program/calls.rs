//! The daemon's only way out: calls into the monitor, and the pages that it maps.

use alloc::string::String;
use alloc::vec::Vec;
use core::arch::asm;
use core::ops::Range;
use core::slice;
use core::sync::atomic::AtomicU64;

use hk_abi::daemon::{self, BootInfo, Call, Operation, Vitals};
use hk_abi::linux::{self, Handoff, Outcome, Room, Space};
use hk_abi::{Status, dump};
use hk_store::Denied;
use hk_store::layout::Region;
use hk_wire::Machine;
use hkd::engine::mailbox::{Mailbox, Request};
use hkd::engine::{CompressionQueue, Monitor, Ring};
use zerocopy::IntoBytes;

pub static MAILBOX: Mailbox = Mailbox::new();
pub static COMPRESSION_QUEUE: CompressionQueue = CompressionQueue::new();

fn call(call: Call, [first, second, third]: [u64; 3]) -> (Status, [u64; 7]) {
    let status: i64;
    let mut results = [0; 7];
    // SAFETY: the monitor keeps every other register, and writes only to the transfer pages.
    unsafe {
        asm!(
            "hvc #0",
            inout("x0") call as u64 => status,
            inout("x1") first => results[0],
            inout("x2") second => results[1],
            inout("x3") third => results[2],
            out("x4") results[3],
            out("x5") results[4],
            out("x6") results[5],
            out("x7") results[6],
            options(nostack),
        );
    }
    (Status::from_code(status).unwrap_or(Status::Unknown), results)
}

fn call_with(name: Call, bytes: &[u8]) -> Status {
    call(name, [bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64, 0]).0
}

/// Ends this context's step. With `Idle`, it wants to run again after `nanos`, or if that is zero,
/// only when there is new work.
pub fn yield_cpu(outcome: Outcome, nanos: u64) {
    call(Call::Yield, [outcome as u64, nanos, 0]);
}

/// Stops the daemon with `Refuse`, `Superseded` or `Panic`, and has the monitor print the reason.
pub fn end(how: Call, reason: &[u8]) -> ! {
    loop {
        call_with(how, reason);
    }
}

pub fn boot_info() -> &'static BootInfo {
    // SAFETY: the monitor maps it read-only, and changes it only while it restarts the daemon.
    unsafe { &*(daemon::BOOT_INFO as *const BootInfo) }
}

pub fn relay() -> &'static [AtomicU64; hk_wire::relay::WORDS] {
    // SAFETY: the pages are mapped for good. Linux writes them too, hence the atomics.
    unsafe { &*(daemon::RELAY as *const _) }
}

fn now() -> u64 {
    let counter;
    // SAFETY: reading the counter changes nothing.
    unsafe { asm!("mrs {}, cntvct_el0", out(reg) counter, options(nomem, nostack)) };
    boot_info().clock.nanos(counter)
}

/// The consumer's calls to the monitor. There is one of these, so the transfer pages have one
/// borrower.
pub struct ConsumerCalls;

impl Monitor for ConsumerCalls {
    fn now(&self) -> u64 {
        now()
    }

    fn pause(&mut self, outcome: Outcome) {
        yield_cpu(outcome, 0);
    }

    fn ring(&mut self) -> Ring {
        let (_, [released, staged, draining, ..]) = call(Call::Ring, [0; 3]);
        Ring { released, staged, draining: draining != 0 }
    }

    fn staged(&self, positions: Range<u64>) -> &[u8] {
        let start = daemon::STAGING + positions.start as usize % daemon::STAGING_BYTES;
        let len = daemon::STAGING_BYTES.min((positions.end - positions.start) as usize);
        // SAFETY: the ring is mapped twice in a row. Staged bytes stay as they are until
        // `release`, which cannot be called while this borrow lasts.
        unsafe { slice::from_raw_parts(start as *const u8, len) }
    }

    fn compression_queue(&self) -> Option<&'static CompressionQueue> {
        daemon::Context::compressors(boot_info().lanes).next().map(|_| &COMPRESSION_QUEUE)
    }

    fn release(&mut self, position: u64) {
        call(Call::Release, [position, 0, 0]);
    }

    fn note(&mut self, note: &[u8]) -> bool {
        call_with(Call::Note, note) == Status::Ok
    }

    fn transfer(&mut self) -> &mut [u8] {
        // SAFETY: the pages are mapped for good, and the engine borrows them only between
        // operations, when the disk leaves them alone.
        unsafe { slice::from_raw_parts_mut(daemon::TRANSFER as *mut u8, daemon::TRANSFER_BYTES) }
    }

    fn submit(&mut self, operation: Operation, block: u64, blocks: u64) -> Status {
        call(Call::Submit, [operation as u64, block, blocks]).0
    }

    fn poll(&mut self) -> Status {
        call(Call::Poll, [0; 3]).0
    }

    fn restarted_boot(&mut self) -> Option<u64> {
        Some(call(Call::Opened, [0; 3]).1[0]).filter(|&boot| boot != 0)
    }

    fn opened(&mut self, dump: Region, boot: u64) {
        call(Call::Opened, [dump.first, dump.blocks, boot]);
    }

    fn set_dump_key(&mut self, key: &dump::Key) {
        call_with(Call::DumpKey, key.as_bytes());
    }

    fn publish(&mut self, space: Space, room: Room) {
        call(Call::Space, [space as u64, room.left, room.capacity]);
    }

    fn entropy(&mut self) -> [u8; 32] {
        let (_, [first, second, third, fourth, ..]) = call(Call::Entropy, [0; 3]);
        zerocopy::transmute!([first, second, third, fourth])
    }
}

pub struct ManagerCalls;

impl hkd::manager::Daemon for ManagerCalls {
    fn call(&mut self, request: Request, payload: &[u8]) -> Result<Vec<u8>, Denied> {
        MAILBOX.call(request, payload, || yield_cpu(Outcome::Waiting, 0))
    }

    fn note(&mut self, note: &[u8]) -> bool {
        call_with(Call::Note, note) == Status::Ok
    }

    fn now(&self) -> u64 {
        now()
    }

    fn machine(&self) -> Machine {
        let vitals: Vitals = zerocopy::transmute!(call(Call::Vitals, [0; 3]).1);
        Machine::new(boot_info(), &vitals)
    }

    fn settings(&self) -> String {
        // SAFETY: the pages are mapped read-only, and this field and the text never change.
        let text = unsafe {
            let len = (*(daemon::HANDOFF as *const Handoff)).settings_len as usize;
            let start = (daemon::HANDOFF + linux::SETTINGS_OFFSET) as *const u8;
            slice::from_raw_parts(start, len.min(linux::MAX_SETTINGS_BYTES))
        };
        String::from_utf8_lossy(text).into()
    }

    fn heap_bytes(&self) -> u64 {
        crate::memory::allocated() as u64
    }
}
