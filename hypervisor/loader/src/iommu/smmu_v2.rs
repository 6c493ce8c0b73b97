//! The SMMUv1 and v2, with stage 2 alone.
//!
//! A stream reaches a context bank through the stream match register that fits it. Linux's
//! devices share the first bank, and the log controller has the second.

use hk_board::{IommuKind, StreamMatch};
use hk_platform::register::{Frame, ReadWriteable, Readable, Writeable};
use hk_platform::setup::SmmuV2;
use hk_platform::smmu::SMMU_CB_FSR;
use hk_platform::translation::AddressSize;
use hk_platform::{Bus, PAGE, Platform, registers};

use super::interface::{Assignment, Iommu, Smmus};
use crate::BootError;
use crate::tables::Arena;

registers! {
    SMMU_CR0 @ 0x00, 4 [
        GFRE OFFSET(1) NUMBITS(1) [],
        GCFGFRE OFFSET(4) NUMBITS(1) [],
        USFCFG OFFSET(10) NUMBITS(1) [],
        VMIDPNE OFFSET(11) NUMBITS(1) [],
        PTM OFFSET(12) NUMBITS(1) [],
        SMCFCFG OFFSET(21) NUMBITS(1) [],
    ]
    /// It turns the other ways of matching streams on.
    SMMU_CR2 @ 0x08, 4 []
    /// As the MMU-500 has it.
    SMMU_ACR @ 0x10, 4 [CACHE_LOCK OFFSET(26) NUMBITS(1) []]
    SMMU_IDR0 @ 0x20, 4 [
        NUMSMRG OFFSET(0) NUMBITS(8) [],
        EXIDS OFFSET(8) NUMBITS(1) [],
        NUMSIDB OFFSET(9) NUMBITS(4) [],
        EXSMRGS OFFSET(15) NUMBITS(1) [],
        SMS OFFSET(27) NUMBITS(1) [],
        S2TS OFFSET(29) NUMBITS(1) [],
    ]
    SMMU_IDR1 @ 0x24, 4 [
        NUMCB OFFSET(0) NUMBITS(8) [],
        NUMPAGENDXB OFFSET(28) NUMBITS(3) [],
        PAGESIZE OFFSET(31) NUMBITS(1) [],
    ]
    SMMU_IDR2 @ 0x28, 4 [
        IAS OFFSET(0) NUMBITS(4) [],
        OAS OFFSET(4) NUMBITS(4) [],
        PTFSv8_4kB OFFSET(12) NUMBITS(1) [],
        COMPINDEXS OFFSET(29) NUMBITS(1) [],
    ]
    SMMU_IDR7 @ 0x3c, 4 [MAJOR OFFSET(4) NUMBITS(4) []]
    SMMU_TLBIALLNSNH @ 0x68, 4 []
    SMMU_TLBIALLH @ 0x6c, 4 []
    SMMU_TLBGSYNC @ 0x70, 4 []
    SMMU_TLBGSTATUS @ 0x74, 4 [GSACTIVE OFFSET(0) NUMBITS(1) []]
    SMMU_SMR @ 0x800, 4 [
        ID OFFSET(0) NUMBITS(15) [],
        MASK OFFSET(16) NUMBITS(15) [],
        VALID OFFSET(31) NUMBITS(1) [],
    ]
    SMMU_S2CR @ 0xc00, 4 [
        CBNDX OFFSET(0) NUMBITS(8) [],
        TYPE OFFSET(16) NUMBITS(2) [Translate = 0, Fault = 2],
    ]

    /// This and the next are in the second page.
    SMMU_CBAR @ 0x000, 4 [
        VMID OFFSET(0) NUMBITS(8) [],
        TYPE OFFSET(16) NUMBITS(2) [Stage2 = 0],
    ]
    SMMU_CBA2R @ 0x800, 4 [VA64 OFFSET(0) NUMBITS(1) []]

    SMMU_CB_SCTLR @ 0x00, 4 [
        M OFFSET(0) NUMBITS(1) [],
        TRE OFFSET(1) NUMBITS(1) [],
        AFE OFFSET(2) NUMBITS(1) [],
        CFRE OFFSET(5) NUMBITS(1) [],
        HUPCF OFFSET(8) NUMBITS(1) [],
    ]
    /// As the MMU-500 has it.
    SMMU_CB_ACTLR @ 0x04, 4 [CPRE OFFSET(1) NUMBITS(1) []]
    SMMU_CB_TTBR0 @ 0x20, 8 []
    /// For 40 bits, an SMMUv1 reads the same `T0SZ` as minus eight. It reserves `PASize`, and the
    /// AArch64 format reserves `EAE`. Linux writes both to every SMMU, and so do we.
    SMMU_CB_TCR @ 0x30, 4 [
        T0SZ OFFSET(0) NUMBITS(6) [],
        SL0 OFFSET(6) NUMBITS(2) [],
        IRGN0 OFFSET(8) NUMBITS(2) [WriteBack = 1],
        ORGN0 OFFSET(10) NUMBITS(2) [WriteBack = 1],
        SH0 OFFSET(12) NUMBITS(2) [Inner = 3],
        PASize OFFSET(16) NUMBITS(3) [],
        EAE OFFSET(31) NUMBITS(1) [],
    ]
}

/// An SMMUv1 has only AArch32's long descriptors, which are the same as far as they reach.
const AARCH32_BITS: u64 = 40;

pub struct Driver(pub hk_board::Iommu);

impl Driver {
    fn global<'a>(&self, bus: &'a dyn Bus) -> Frame<'a> {
        Frame { bus, base: self.0.registers.start }
    }

    /// Where its pages are, with all its banks.
    fn layout(&self, bus: &dyn Bus) -> SmmuV2 {
        let (base, idr1) = (self.0.registers.start, self.global(bus).at(SMMU_IDR1).extract());
        let page_bytes = if idr1.is_set(SMMU_IDR1::PAGESIZE) { 16 * PAGE } else { PAGE };
        let global_pages = 2 << idr1.read(SMMU_IDR1::NUMPAGENDXB);
        let first_bank = base + global_pages * page_bytes;
        SmmuV2 { base, page_bytes, first_bank, banks: idr1.read(SMMU_IDR1::NUMCB) }
    }

    /// Leaves it on and aborting every transaction. While it is off it passes them all.
    fn abort_all(&self, bus: &dyn Bus, layout: &SmmuV2) {
        use SMMU_CR0::{GCFGFRE, GFRE, PTM, SMCFCFG, USFCFG, VMIDPNE};

        let global = self.global(bus);
        for index in 0..global.at(SMMU_IDR0).read(SMMU_IDR0::NUMSMRG) {
            global.at(SMMU_S2CR.nth(index)).write(SMMU_S2CR::TYPE::Fault);
            global.at(SMMU_SMR.nth(index)).write(SMMU_SMR::VALID::CLEAR);
        }
        // The firmware may have left streams in the extended groups, or in the compressed index.
        if global.at(SMMU_IDR0).is_set(SMMU_IDR0::EXSMRGS)
            || global.at(SMMU_IDR2).is_set(SMMU_IDR2::COMPINDEXS)
        {
            global.at(SMMU_CR2).set(0);
        }
        // It raises no interrupt, and ignores the CPUs' invalidations.
        let aborts = USFCFG::SET + SMCFCFG::SET + GFRE::SET + GCFGFRE::SET;
        global.at(SMMU_CR0).write(aborts + PTM::SET + VMIDPNE::SET);

        let is_mmu_500 = self.0.kind == IommuKind::Mmu500;
        if is_mmu_500 && global.at(SMMU_IDR7).read(SMMU_IDR7::MAJOR) >= 2 {
            global.at(SMMU_ACR).modify(SMMU_ACR::CACHE_LOCK::CLEAR);
        }
        for bank in (0..layout.banks).map(|index| layout.bank(bus, index)) {
            bank.at(SMMU_CB_SCTLR).set(0);
            bank.at(SMMU_CB_FSR).set(bank.at(SMMU_CB_FSR).get());
            // Its prefetcher has several errata.
            if is_mmu_500 {
                bank.at(SMMU_CB_ACTLR).modify(SMMU_CB_ACTLR::CPRE::CLEAR);
            }
        }
    }

    fn start_bank(&self, bus: &dyn Bus, layout: &SmmuV2, index: u64, root: u64, size: AddressSize) {
        use SMMU_CB_SCTLR::{AFE, CFRE, HUPCF, M, TRE};
        use SMMU_CB_TCR::{EAE, IRGN0, ORGN0, PASize, SH0, SL0, T0SZ};

        let (attributes, bank) = (layout.attributes(bus), layout.bank(bus, index));
        if self.0.kind != IommuKind::SmmuV1 {
            attributes.at(SMMU_CBA2R.nth(index)).write(SMMU_CBA2R::VA64::SET);
        }
        let vmid = SMMU_CBAR::VMID.val(1 + index);
        attributes.at(SMMU_CBAR.nth(index)).write(SMMU_CBAR::TYPE::Stage2 + vmid);
        let shape = T0SZ.val(size.t0sz()) + SL0.val(size.sl0()) + PASize.val(size.ps()) + EAE::SET;
        bank.at(SMMU_CB_TCR).write(shape + IRGN0::WriteBack + ORGN0::WriteBack + SH0::Inner);
        bank.at(SMMU_CB_TTBR0).set(root);
        // Without `HUPCF`, one device's fault would abort all the bank's DMA until it is collected.
        bank.at(SMMU_CB_SCTLR).write(M::SET + TRE::SET + AFE::SET + CFRE::SET + HUPCF::SET);
    }
}

impl Iommu for Driver {
    fn probe(&self, bus: &dyn Bus) -> hk_board::Iommu {
        let (global, layout) = (self.global(bus), self.layout(bus));
        let (idr0, idr2) = (global.at(SMMU_IDR0).extract(), global.at(SMMU_IDR2).extract());
        let is_v1 = self.0.kind == IommuKind::SmmuV1;
        let groups = idr0.read(SMMU_IDR0::NUMSMRG);
        let is_suitable = idr0.matches_all(SMMU_IDR0::S2TS::SET + SMMU_IDR0::SMS::SET)
            && (is_v1 || idr2.is_set(SMMU_IDR2::PTFSv8_4kB) && !idr0.is_set(SMMU_IDR0::EXIDS))
            && groups > 0
            && layout.banks > 0
            && layout.bank(bus, layout.banks).base <= self.0.registers.end;
        let unsuitable = hk_board::Iommu { address_size: Some(AddressSize::default()), ..self.0 };
        if !is_suitable {
            return unsuitable;
        }

        // Only a write shows which bits it really matches, and which of them it can mask.
        let last = global.at(SMMU_SMR.nth(groups - 1));
        let (saved, claimed) = (last.get(), (1 << idr0.read(SMMU_IDR0::NUMSIDB)) - 1);
        let [matched, maskable] = [SMMU_SMR::ID, SMMU_SMR::MASK].map(|field| {
            last.write(field.val(claimed));
            last.read(field)
        });
        last.set(saved);
        if matched & !maskable != 0 {
            return unsuitable;
        }
        let size = AddressSize::decode(idr2.read(SMMU_IDR2::IAS).min(idr2.read(SMMU_IDR2::OAS)));
        let bits = if is_v1 { size.bits.min(AARCH32_BITS) } else { size.bits };
        let ignored_bits = self.0.ignored_bits | !matched;
        hk_board::Iommu { address_size: Some(AddressSize { bits }), ignored_bits, ..self.0 }
    }

    fn enable(
        &self,
        hw: &dyn Platform,
        arena: &mut Arena,
        assignment: &Assignment,
        smmus: &mut Smmus,
    ) -> Result<(), BootError> {
        let (global, layout) = (self.global(hw), self.layout(hw));
        self.abort_all(hw, &layout);
        let log_streams = assignment.log_streams.iter();
        let log_streams =
            log_streams.flat_map(|&ids| StreamMatch::covering(ids, self.0.ignored_bits));
        let [log, linux] = StreamMatch::partition(log_streams);
        let banks = if log.is_empty() { 1 } else { 2 };
        let groups = global.at(SMMU_IDR0).read(SMMU_IDR0::NUMSMRG);
        if banks > layout.banks || (log.len() + linux.len()) as u64 > groups {
            return Err(BootError::SmallSmmu(layout.base));
        }

        // The SMMU may not be coherent with the caches.
        hw.clean_and_invalidate(arena.used());
        for (index, root) in (0..banks).zip([assignment.linux_space, assignment.log_space]) {
            self.start_bank(hw, &layout, index, root, assignment.address_size);
        }
        for register in [SMMU_TLBIALLH, SMMU_TLBIALLNSNH, SMMU_TLBGSYNC] {
            global.at(register).set(0);
        }
        if !hw.wait_until(&|| !global.at(SMMU_TLBGSTATUS).is_set(SMMU_TLBGSTATUS::GSACTIVE)) {
            return Err(BootError::Stuck("SMMU", layout.base));
        }
        let entries =
            linux.iter().map(|entry| (entry, 0)).chain(log.iter().map(|entry| (entry, 1)));
        for (index, (entry, bank)) in (0..).zip(entries) {
            let context = SMMU_S2CR::TYPE::Translate + SMMU_S2CR::CBNDX.val(bank);
            global.at(SMMU_S2CR.nth(index)).write(context);
            let streams = SMMU_SMR::ID.val(entry.id) + SMMU_SMR::MASK.val(entry.mask);
            global.at(SMMU_SMR.nth(index)).write(streams + SMMU_SMR::VALID::SET);
        }
        smmus.v2.push(SmmuV2 { banks, ..layout });
        Ok(())
    }
}
