//! The SMMUv3: every DMA is aborted, except through one of two tables that never change.

use hk_board::Span;

use super::await_register;
use crate::PAGE;
use crate::boot::BootError;
use crate::hardware::{Hardware, Ipa};
use crate::log::Violation;
use crate::tables::TablePages;

const IDR0: u64 = 0x00;
const IDR1: u64 = 0x04;
const IDR5: u64 = 0x14;
const CR0: u64 = 0x20;
const CR0_ACK: u64 = 0x24;
const CR1: u64 = 0x28;
const CR2: u64 = 0x2c;
const GLOBAL_BYPASS: u64 = 0x44;
const INTERRUPT_CONTROL: u64 = 0x50;
const ERRORS: u64 = 0x60;
const ERRORS_SEEN: u64 = 0x64;
const STREAM_TABLE_BASE: u64 = 0x80;
const STREAM_TABLE_CONFIG: u64 = 0x88;
const COMMAND_BASE: u64 = 0x90;
const COMMAND_PRODUCER: u64 = 0x98;
const COMMAND_CONSUMER: u64 = 0x9c;
const EVENT_BASE: u64 = 0xa0;
const EVENT_PRODUCER: u64 = 0x1_00a8;
const EVENT_CONSUMER: u64 = 0x1_00ac;

const HAS_ATS: u64 = 1 << 10;
const ENABLE: u64 = 1;
const ENABLE_EVENTS: u64 = 1 << 2;
const ENABLE_COMMANDS: u64 = 1 << 3;
/// Without it, a device that calls its addresses translated is believed.
const CHECK_ATS: u64 = 1 << 4;
const BYPASS_ABORTS: u64 = 1 << 20;
const BYPASS_UPDATE: u64 = 1 << 31;
/// `CR1`: tables and queues are write-back and inner shareable.
const CACHEABLE: u64 = 0xd75;
/// `CR2`: report unknown streams, and ignore the CPUs' invalidations.
const REPORTING_AND_PRIVATE: u64 = 0b110;

/// Forget every configuration, forget every translation, and wait for both.
const FORGET_ALL: [[u64; 2]; 3] = [[0x04, 31], [0x30, 0], [0x46, 0]];
const COMMAND_BITS: u64 = 2;
/// The rest of the consumer's register is unknown while there is no error.
const COMMAND_INDEX: u64 = (2 << COMMAND_BITS) - 1;
const MAX_EVENT_BITS: u64 = 12;
const EVENT_BYTES: u64 = 32;
/// In both event indices: events were dropped.
const OVERFLOW: u64 = 1 << 31;

const MAX_STREAM_BITS: u64 = 20;
/// A second-level table holds this many bits of the stream id: on PCI, one bus.
const SPLIT: u64 = 8;
const ENTRY_BYTES: u64 = 64;

/// The roots of the two address spaces that devices have.
#[derive(Clone, Copy, Debug)]
pub struct DmaSpaces {
    /// Linux's RAM, without the pool, so that a flip never waits for the SMMU.
    pub linux: u64,
    /// The driver's buffers.
    pub log_disk: u64,
}

pub struct Smmu {
    base: u64,
    events: u64,
    event_bits: u64,
    consumed: u64,
}

impl Smmu {
    /// `None` if it cannot do what the monitor needs, and is left as it was.
    pub fn enable(
        hw: &impl Hardware,
        registers: Span,
        pages: &mut TablePages,
        spaces: DmaSpaces,
        log_streams: &[u32],
    ) -> Result<Option<Self>, BootError> {
        let base = registers.start;
        let [features, sizes, formats] = [IDR0, IDR1, IDR5].map(|id| hw.load(base + id, 4));
        if !is_suitable(features, sizes, formats) {
            return Ok(None);
        }
        let stream_bits = (sizes & 0x3f).clamp(SPLIT, MAX_STREAM_BITS);
        let event_bits = ((sizes >> 16) & 0x1f).min(MAX_EVENT_BITS);
        let wait = |register, ready: &dyn Fn(u64) -> bool| {
            await_register(hw, base + register, ready).then_some(()).ok_or(BootError::SmmuStuck)
        };
        let control = |bits| {
            hw.store(base + CR0, 4, bits);
            wait(CR0_ACK, &|acknowledged| acknowledged == bits)
        };

        // While it is off it would pass all DMA.
        let bypass_settled = || wait(GLOBAL_BYPASS, &|bypass| bypass & BYPASS_UPDATE == 0);
        bypass_settled()?;
        hw.store(base + GLOBAL_BYPASS, 4, BYPASS_ABORTS | BYPASS_UPDATE);
        bypass_settled()?;
        control(0)?;
        // Its interrupts are writes to where an earlier owner said, and an old error stops a queue.
        hw.store(base + INTERRUPT_CONTROL, 4, 0);
        hw.store(base + ERRORS_SEEN, 4, hw.load(base + ERRORS, 4));

        let streams = stream_table(hw, pages, stream_bits, spaces, log_streams)?;
        let commands = pages.take(hw, PAGE)?;
        hw.write(commands, zerocopy::IntoBytes::as_bytes(&FORGET_ALL));
        let events = pages.take(hw, (EVENT_BYTES << event_bits).max(PAGE))?;
        // It may not see the caches.
        hw.synchronise(pages.used());

        hw.store(base + CR1, 4, CACHEABLE);
        hw.store(base + CR2, 4, REPORTING_AND_PRIVATE);
        hw.store(base + STREAM_TABLE_BASE, 8, streams);
        hw.store(base + STREAM_TABLE_CONFIG, 4, 1 << 16 | SPLIT << 6 | stream_bits);
        hw.store(base + COMMAND_BASE, 8, commands | COMMAND_BITS);
        hw.store(base + EVENT_BASE, 8, events | event_bits);
        for index in [COMMAND_PRODUCER, COMMAND_CONSUMER, EVENT_PRODUCER, EVENT_CONSUMER] {
            hw.store(base + index, 4, 0);
        }
        control(ENABLE_COMMANDS)?;
        hw.store(base + COMMAND_PRODUCER, 4, FORGET_ALL.len() as u64);
        wait(COMMAND_CONSUMER, &|consumed| consumed & COMMAND_INDEX == FORGET_ALL.len() as u64)?;
        let ready =
            ENABLE_COMMANDS | ENABLE_EVENTS | if features & HAS_ATS != 0 { CHECK_ATS } else { 0 };
        control(ready)?;
        control(ready | ENABLE)?;
        Ok(Some(Self { base, events, event_bits, consumed: 0 }))
    }

    /// Reports the aborted DMA since the last call, a page of each transfer at a time.
    pub fn take_faults(&mut self, hw: &impl Hardware, mut report: impl FnMut(Violation)) {
        // An index has one bit more than the queue needs, to tell full from empty.
        let index_mask = (2 << self.event_bits) - 1;
        let produced = hw.load(self.base + EVENT_PRODUCER, 4);
        let mut previous = None;
        while self.consumed != produced & index_mask {
            let event = self.events + (self.consumed & (index_mask >> 1)) * EVENT_BYTES;
            hw.synchronise(Span::new(event, EVENT_BYTES));
            let [source, details, address] = [0, 8, 16].map(|word| hw.load(event + word, 8));
            let (stream, is_read) = ((source >> 32) as u32, details & 1 << 35 != 0);
            let transfer = Some((stream, is_read, address / PAGE));
            if transfer != previous {
                let access = if is_read { "read" } else { "write" };
                report(Violation::Dma { access, address: Ipa(address), stream });
            }
            previous = transfer;
            self.consumed = (self.consumed + 1) & index_mask;
        }
        hw.store(self.base + EVENT_CONSUMER, 4, self.consumed | produced & OVERFLOW);
    }
}

/// Whether it takes the tables and queues below, by `IDR0`, `IDR1` and `IDR5`.
fn is_suitable(features: u64, sizes: u64, formats: u64) -> bool {
    const STAGE_2_AARCH64_TWO_LEVELS: u64 = 1 | 1 << 3 | 1 << 27;
    const ALWAYS_STALLS: u64 = 1 << 25;
    const BIG_ENDIAN_ONLY: u64 = 3 << 21;
    const FIXED_ADDRESSES: u64 = 3 << 29;
    const SMALL_PAGES: u64 = 1 << 4;
    const OUTPUT_OF_40_BITS: u64 = 2;
    features & (STAGE_2_AARCH64_TWO_LEVELS | ALWAYS_STALLS) == STAGE_2_AARCH64_TWO_LEVELS
        && features & BIG_ENDIAN_ONLY != BIG_ENDIAN_ONLY
        && sizes & FIXED_ADDRESSES == 0
        && formats & SMALL_PAGES != 0
        && formats & 7 >= OUTPUT_OF_40_BITS
}

/// Gives the log disk's streams its space, and every other stream Linux's.
fn stream_table(
    hw: &impl Hardware,
    pages: &mut TablePages,
    stream_bits: u64,
    spaces: DmaSpaces,
    log_streams: &[u32],
) -> Result<u64, BootError> {
    let groups = 1 << (stream_bits - SPLIT);
    let top = pages.take(hw, (8 * groups).max(PAGE))?;
    let mut group_table = |group: Option<u64>| {
        let table = pages.take(hw, ENTRY_BYTES << SPLIT)?;
        for index in 0..1 << SPLIT {
            let is_log =
                group.is_some_and(|group| log_streams.contains(&((group << SPLIT | index) as u32)));
            let entry = if is_log {
                stream_entry(2, spaces.log_disk)
            } else {
                stream_entry(1, spaces.linux)
            };
            hw.write(table + index * ENTRY_BYTES, zerocopy::IntoBytes::as_bytes(&entry));
        }
        Ok(table | (SPLIT + 1))
    };
    let all_linux = group_table(None)?;
    for group in 0..groups {
        let has_log = log_streams.iter().any(|&stream| u64::from(stream) >> SPLIT == group);
        hw.store(top + 8 * group, 8, if has_log { group_table(Some(group))? } else { all_linux });
    }
    Ok(top)
}

fn stream_entry(vmid: u64, root: u64) -> [u64; 4] {
    const VALID_STAGE_2_ONLY: u64 = 0b1101;
    const KEEP_SHAREABILITY: u64 = 1 << 44;
    const AARCH64: u64 = 1 << 51;
    const RECORD_FAULTS: u64 = 1 << 58;
    let translation = crate::tables::STAGE_2_SHAPE << 32 | AARCH64 | RECORD_FAULTS;
    [VALID_STAGE_2_ONLY, KEEP_SHAREABILITY, translation | vmid, root]
}
