//! The SMMUv3, with stage 2 alone.

use hk_platform::register::{AddressField, Frame, Readable, Writeable};
use hk_platform::setup::SmmuV3;
use hk_platform::smmu::{EVENT_BYTES, SMMU_EVENTQ_CONS, SMMU_EVENTQ_PROD};
use hk_platform::translation::AddressSize;
use hk_platform::{Bus, PAGE, Platform, Span, registers};
use tock_registers::fields::FieldValue;
use tock_registers::register_bitfields;
use zerocopy::IntoBytes;

use super::interface::{Assignment, Iommu, Smmus};
use crate::BootError;
use crate::tables::Arena;

registers! {
    SMMU_IDR0 @ 0x00, 4 [
        S2P OFFSET(0) NUMBITS(1) [],
        /// The upper bit of `TTF`.
        TTF_AArch64 OFFSET(3) NUMBITS(1) [],
        ATS OFFSET(10) NUMBITS(1) [],
        TTENDIAN OFFSET(21) NUMBITS(2) [BigOnly = 3],
        STALL_MODEL OFFSET(24) NUMBITS(2) [Forced = 2],
        ST_LEVEL OFFSET(27) NUMBITS(2) [TwoLevel = 1],
    ]
    SMMU_IDR1 @ 0x04, 4 [
        SIDSIZE OFFSET(0) NUMBITS(6) [],
        EVENTQS OFFSET(16) NUMBITS(5) [],
        QUEUES_PRESET OFFSET(29) NUMBITS(1) [],
        TABLES_PRESET OFFSET(30) NUMBITS(1) [],
    ]
    SMMU_IDR5 @ 0x14, 4 [
        OAS OFFSET(0) NUMBITS(3) [],
        GRAN4K OFFSET(4) NUMBITS(1) [],
    ]
    SMMU_CR0 @ 0x20, 4 [
        SMMUEN OFFSET(0) NUMBITS(1) [],
        EVENTQEN OFFSET(2) NUMBITS(1) [],
        CMDQEN OFFSET(3) NUMBITS(1) [],
        ATSCHK OFFSET(4) NUMBITS(1) [],
    ]
    SMMU_CR0ACK @ 0x24, 4 []
    SMMU_CR1 @ 0x28, 4 [
        QUEUE_IC OFFSET(0) NUMBITS(2) [WriteBack = 1],
        QUEUE_OC OFFSET(2) NUMBITS(2) [WriteBack = 1],
        QUEUE_SH OFFSET(4) NUMBITS(2) [Inner = 3],
        TABLE_IC OFFSET(6) NUMBITS(2) [WriteBack = 1],
        TABLE_OC OFFSET(8) NUMBITS(2) [WriteBack = 1],
        TABLE_SH OFFSET(10) NUMBITS(2) [Inner = 3],
    ]
    SMMU_CR2 @ 0x2c, 4 [
        RECINVSID OFFSET(1) NUMBITS(1) [],
        PTM OFFSET(2) NUMBITS(1) [],
    ]
    SMMU_GBPA @ 0x44, 4 [
        ABORT OFFSET(20) NUMBITS(1) [],
        Update OFFSET(31) NUMBITS(1) [],
    ]
    SMMU_IRQ_CTRL @ 0x50, 4 []
    SMMU_GERROR @ 0x60, 4 []
    SMMU_GERRORN @ 0x64, 4 []
    SMMU_STRTAB_BASE @ 0x80, 8 [ADDR OFFSET(6) NUMBITS(46) []]
    SMMU_STRTAB_BASE_CFG @ 0x88, 4 [
        LOG2SIZE OFFSET(0) NUMBITS(6) [],
        SPLIT OFFSET(6) NUMBITS(5) [],
        FMT OFFSET(16) NUMBITS(2) [Linear = 0, TwoLevel = 1],
    ]
    SMMU_CMDQ_BASE @ 0x90, 8 [
        LOG2SIZE OFFSET(0) NUMBITS(5) [],
        ADDR OFFSET(5) NUMBITS(47) [],
    ]
    SMMU_CMDQ_PROD @ 0x98, 4 []
    /// `RD` has the width that a queue of four commands gives it.
    SMMU_CMDQ_CONS @ 0x9c, 4 [RD OFFSET(0) NUMBITS(3) []]
    SMMU_EVENTQ_BASE @ 0xa0, 8 [
        LOG2SIZE OFFSET(0) NUMBITS(5) [],
        ADDR OFFSET(5) NUMBITS(47) [],
    ]
}

register_bitfields![u64,
    L1STD [
        Span OFFSET(0) NUMBITS(5) [],
        L2Ptr OFFSET(6) NUMBITS(46) [],
    ],
    STE0 [
        V OFFSET(0) NUMBITS(1) [],
        Config OFFSET(1) NUMBITS(3) [Stage2Only = 0b110],
    ],
    STE1 [SHCFG OFFSET(44) NUMBITS(2) [Incoming = 1]],
    STE2 [
        S2VMID OFFSET(0) NUMBITS(16) [Linux = 1, Log = 2, FirstReserving = 3],
        S2T0SZ OFFSET(32) NUMBITS(6) [],
        S2SL0 OFFSET(38) NUMBITS(2) [],
        S2IR0 OFFSET(40) NUMBITS(2) [WriteBack = 1],
        S2OR0 OFFSET(42) NUMBITS(2) [WriteBack = 1],
        S2SH0 OFFSET(44) NUMBITS(2) [Inner = 3],
        S2PS OFFSET(48) NUMBITS(3) [],
        S2AA64 OFFSET(51) NUMBITS(1) [],
        S2R OFFSET(58) NUMBITS(1) [],
    ]
];

/// `CMD_CFGI_ALL`, `CMD_TLBI_NSNH_ALL` and `CMD_SYNC`.
const FORGET_ALL: [[u64; 2]; 3] = [[0x04, 31], [0x30, 0], [0x46, 0]];
const COMMAND_BITS: u64 = 2;
const MAX_EVENT_BITS: u64 = 12;

/// A second-level table holds this many bits of the stream id: on PCI, one bus.
const SPLIT: u64 = 8;
const GROUP: u64 = 1 << SPLIT;
const ENTRY_BYTES: u64 = 64;

pub struct Driver(pub hk_board::Iommu);

impl Iommu for Driver {
    fn probe(&self, bus: &dyn Bus) -> hk_board::Iommu {
        let smmu = Frame { bus, base: self.0.registers.start };
        let (idr0, idr1, idr5) = (
            smmu.at(SMMU_IDR0).extract(),
            smmu.at(SMMU_IDR1).extract(),
            smmu.at(SMMU_IDR5).extract(),
        );
        let is_suitable = idr0.matches_all(SMMU_IDR0::S2P::SET + SMMU_IDR0::TTF_AArch64::SET)
            && !idr0.matches_any(&[SMMU_IDR0::TTENDIAN::BigOnly, SMMU_IDR0::STALL_MODEL::Forced])
            && (idr0.matches_all(SMMU_IDR0::ST_LEVEL::TwoLevel)
                || idr1.read(SMMU_IDR1::SIDSIZE) <= SPLIT)
            && idr1.matches_all(SMMU_IDR1::QUEUES_PRESET::CLEAR + SMMU_IDR1::TABLES_PRESET::CLEAR)
            && idr5.is_set(SMMU_IDR5::GRAN4K);
        let size = if is_suitable {
            AddressSize::decode(idr5.read(SMMU_IDR5::OAS))
        } else {
            AddressSize::default()
        };
        hk_board::Iommu { address_size: Some(size), ..self.0 }
    }

    fn enable(
        &self,
        hw: &dyn Platform,
        arena: &mut Arena,
        assignment: &Assignment,
        smmus: &mut Smmus,
    ) -> Result<(), BootError> {
        let smmu = Frame { bus: hw, base: self.0.registers.start };
        let wait = |ready: &dyn Fn() -> bool| {
            hw.wait_until(ready).then_some(()).ok_or(BootError::Stuck("SMMU", smmu.base))
        };
        let control = |bits: FieldValue<u64, SMMU_CR0::Register>| {
            smmu.at(SMMU_CR0).write(bits);
            wait(&|| smmu.at(SMMU_CR0ACK).get() == bits.value)
        };
        // While it is off it would otherwise pass all DMA.
        let bypass_settled = || wait(&|| !smmu.at(SMMU_GBPA).is_set(SMMU_GBPA::Update));
        bypass_settled()?;
        smmu.at(SMMU_GBPA).write(SMMU_GBPA::ABORT::SET + SMMU_GBPA::Update::SET);
        bypass_settled()?;
        control(SMMU_CR0::SMMUEN::CLEAR)?;
        // Its interrupts are writes to where an earlier owner said, and an old error stops a queue.
        smmu.at(SMMU_IRQ_CTRL).set(0);
        smmu.at(SMMU_GERRORN).set(smmu.at(SMMU_GERROR).get());

        let sizes = smmu.at(SMMU_IDR1).extract();
        let stream_bits = sizes
            .read(SMMU_IDR1::SIDSIZE)
            .min(assignment.stream_ids.next_power_of_two().ilog2().into());
        let event_bits = sizes.read(SMMU_IDR1::EVENTQS).min(MAX_EVENT_BITS);
        let streams = stream_table(hw, arena, stream_bits, assignment)?;
        let commands = arena.table(hw, PAGE)?.start;
        hw.write(commands, FORGET_ALL.as_bytes());
        let event_bytes = EVENT_BYTES * 2u64.pow(event_bits as u32);
        let events = Span::new(arena.table(hw, event_bytes)?.start, event_bytes);
        // The SMMU may not be coherent with the caches.
        hw.clean_and_invalidate(arena.used());

        smmu.at(SMMU_CR1).write(
            SMMU_CR1::QUEUE_IC::WriteBack
                + SMMU_CR1::QUEUE_OC::WriteBack
                + SMMU_CR1::QUEUE_SH::Inner
                + SMMU_CR1::TABLE_IC::WriteBack
                + SMMU_CR1::TABLE_OC::WriteBack
                + SMMU_CR1::TABLE_SH::Inner,
        );
        // It reports unknown streams, and ignores the CPUs' invalidations.
        smmu.at(SMMU_CR2).write(SMMU_CR2::RECINVSID::SET + SMMU_CR2::PTM::SET);
        smmu.at(SMMU_STRTAB_BASE).write(SMMU_STRTAB_BASE::ADDR.pointing_at(streams));
        let format = match stream_bits {
            ..=SPLIT => SMMU_STRTAB_BASE_CFG::FMT::Linear,
            _ => SMMU_STRTAB_BASE_CFG::FMT::TwoLevel + SMMU_STRTAB_BASE_CFG::SPLIT.val(SPLIT),
        };
        smmu.at(SMMU_STRTAB_BASE_CFG)
            .write(format + SMMU_STRTAB_BASE_CFG::LOG2SIZE.val(stream_bits));
        smmu.at(SMMU_CMDQ_BASE).write(
            SMMU_CMDQ_BASE::ADDR.pointing_at(commands) + SMMU_CMDQ_BASE::LOG2SIZE.val(COMMAND_BITS),
        );
        smmu.at(SMMU_EVENTQ_BASE).write(
            SMMU_EVENTQ_BASE::ADDR.pointing_at(events.start)
                + SMMU_EVENTQ_BASE::LOG2SIZE.val(event_bits),
        );
        smmu.at(SMMU_CMDQ_PROD).set(0);
        smmu.at(SMMU_CMDQ_CONS).set(0);
        smmu.at(SMMU_EVENTQ_PROD).set(0);
        smmu.at(SMMU_EVENTQ_CONS).set(0);

        control(SMMU_CR0::CMDQEN::SET)?;
        smmu.at(SMMU_CMDQ_PROD).set(FORGET_ALL.len() as u64);
        wait(&|| smmu.at(SMMU_CMDQ_CONS).read(SMMU_CMDQ_CONS::RD) == FORGET_ALL.len() as u64)?;
        // Without `ATSCHK`, a device that calls its addresses translated is believed.
        let ready = SMMU_CR0::CMDQEN::SET
            + SMMU_CR0::EVENTQEN::SET
            + SMMU_CR0::ATSCHK.val(smmu.at(SMMU_IDR0).read(SMMU_IDR0::ATS));
        control(ready)?;
        control(ready + SMMU_CR0::SMMUEN::SET)?;
        smmus.v3.push(SmmuV3 { base: smmu.base, events });
        Ok(())
    }
}

/// A linear table for up to one group of ids, and two levels for more. All groups that are wholly
/// Linux's share one second-level table, and so do all that are wholly the log controller's.
fn stream_table(
    bus: &dyn Bus,
    arena: &mut Arena,
    bits: u64,
    assignment: &Assignment,
) -> Result<u64, BootError> {
    let log_streams = &assignment.log_streams;
    let reserved_streams = assignment.reserved_streams.iter().map(|run| &run.ids);
    let group_table = |arena: &mut Arena, first: u64| {
        let table = arena.table(bus, GROUP * ENTRY_BYTES)?.start;
        for index in 0..GROUP {
            bus.write(
                table + index * ENTRY_BYTES,
                stream_entry(assignment, first + index).as_bytes(),
            );
        }
        Ok(table)
    };
    if bits <= SPLIT {
        return group_table(arena, 0);
    }
    let groups = 2u64.pow((bits - SPLIT) as u32);
    let first_level = arena.table(bus, 8 * groups)?.start;
    let (mut all_linux, mut all_log) = (None, None);
    for (group, ids) in (0..groups).map(|group| (group, Span::new(group * GROUP, GROUP))) {
        let known = if log_streams.iter().any(|streams| streams.covers(ids)) {
            &mut all_log
        } else if log_streams
            .iter()
            .chain(reserved_streams.clone())
            .any(|streams| streams.overlaps(ids))
        {
            &mut None
        } else {
            &mut all_linux
        };
        let table = *known.insert(known.map_or_else(|| group_table(arena, ids.start), Ok)?);
        bus.store(
            first_level + 8 * group,
            8,
            (L1STD::L2Ptr.pointing_at(table) + L1STD::Span.val(SPLIT + 1)).value,
        );
    }
    Ok(first_level)
}

fn stream_entry(assignment: &Assignment, id: u64) -> [u64; 4] {
    let size = assignment.address_size;
    let is_log = assignment.log_streams.iter().any(|streams| streams.contains(id));
    let first_vmid = STE2::S2VMID::Value::FirstReserving as u64;
    let (vmid, root) = match assignment.reserved_streams.iter().find(|run| run.ids.contains(id)) {
        _ if is_log => (STE2::S2VMID::Log, assignment.log_space),
        Some(run) => (STE2::S2VMID.val(first_vmid + run.number), run.root),
        None => (STE2::S2VMID::Linux, assignment.linux_space),
    };
    let shape =
        STE2::S2T0SZ.val(size.t0sz()) + STE2::S2SL0.val(size.sl0()) + STE2::S2PS.val(size.ps());
    let walks =
        STE2::S2IR0::WriteBack + STE2::S2OR0::WriteBack + STE2::S2SH0::Inner + STE2::S2AA64::SET;
    let translation = vmid + shape + walks + STE2::S2R::SET;
    [
        (STE0::V::SET + STE0::Config::Stage2Only).value,
        STE1::SHCFG::Incoming.value,
        translation.value,
        root,
    ]
}
