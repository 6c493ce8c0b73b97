//! Reports the DMA that the IOMMUs have aborted. The loader has set them up, and their tables never
//! change.

use alloc::boxed::Box;
use alloc::vec::Vec;

use hk_platform::register::{Frame, Readable, Writeable};
use hk_platform::setup::{SmmuV2, SmmuV3};
use hk_platform::smmu::*;
use hk_platform::{Bus, PAGE, Span};

use crate::hardware::Hardware;
use crate::sealer::Sealer;
use crate::sync::Lock;
use crate::violation::Violation;

pub trait Iommu: Send {
    /// Reports the DMA that it has aborted since the last call.
    fn take_faults(&mut self, bus: &dyn Bus, report: &dyn Fn(Violation));
}

pub struct DmaFaults(pub Lock<Vec<Box<dyn Iommu>>>);

impl DmaFaults {
    /// Records the violations that cause no exit: aborted DMA, and the count of those that the rate
    /// limit left out.
    pub fn collect(&self, hw: &impl Hardware, sealer: &Sealer) {
        for iommu in self.0.lock().iter_mut() {
            iommu.take_faults(hw, &|violation| sealer.violation(hw, violation));
        }
        sealer.report_storm(hw);
    }
}

impl Iommu for SmmuV2 {
    /// A bank describes only the first fault since it was last cleared.
    fn take_faults(&mut self, bus: &dyn Bus, report: &dyn Fn(Violation)) {
        for index in 0..self.banks {
            let bank = self.bank(bus, index);
            let status = bank.at(SMMU_CB_FSR).extract();
            if status.read(SMMU_CB_FSR::FAULT) != 0 {
                let is_write = bank.at(SMMU_CB_FSYNR0).is_set(SMMU_CB_FSYNR0::WNR);
                let source = self.attributes(bus).at(SMMU_CBFRSYNRA.nth(index));
                report(Violation::Dma {
                    access: if is_write { "write" } else { "read" },
                    address: bank.at(SMMU_CB_FAR).get(),
                    stream: source.read(SMMU_CBFRSYNRA::StreamID),
                });
                bank.at(SMMU_CB_FSR).set(status.get());
            }
        }
    }
}

impl Iommu for SmmuV3 {
    /// An aborted transfer is many events, so each of its pages is reported once.
    fn take_faults(&mut self, bus: &dyn Bus, report: &dyn Fn(Violation)) {
        let smmu = Frame { bus, base: self.base };
        // An index has one bit more than the queue needs, to tell full from empty.
        let entries = self.events.len() / EVENT_BYTES;
        let producer = smmu.at(SMMU_EVENTQ_PROD).extract();
        let produced = producer.read(SMMU_EVENTQ_PROD::WR) % (2 * entries);
        let mut consumed = smmu.at(SMMU_EVENTQ_CONS).read(SMMU_EVENTQ_CONS::RD) % (2 * entries);
        let mut previous = None;
        while consumed != produced {
            let event = Frame { bus, base: self.events.start + consumed % entries * EVENT_BYTES };
            bus.clean_and_invalidate(Span::new(event.base, EVENT_BYTES));
            let stream = event.at(EVENT_SOURCE).read(EVENT_SOURCE::StreamID);
            let access =
                if event.at(EVENT_ACCESS).is_set(EVENT_ACCESS::RnW) { "read" } else { "write" };
            let address = event.at(EVENT_INPUT_ADDRESS).get();
            if previous.replace((stream, access, address / PAGE)) != previous {
                report(Violation::Dma { access, address, stream });
            }
            consumed = (consumed + 1) % (2 * entries);
        }
        let overflow = SMMU_EVENTQ_CONS::OVACKFLG.val(producer.read(SMMU_EVENTQ_PROD::OVFLG));
        smmu.at(SMMU_EVENTQ_CONS).write(SMMU_EVENTQ_CONS::RD.val(consumed) + overflow);
    }
}
