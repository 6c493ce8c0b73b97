//! Finds virtio devices whose DMA bypasses the SMMU, as it does unless they offer
//! `VIRTIO_F_ACCESS_PLATFORM`.

use hk_platform::pci::*;
use hk_platform::register::{Readable, Writeable};
use hk_platform::registers;

const VENDOR: u64 = 0x1af4;
/// A device with a lower id also has the legacy interface, which always bypasses the SMMU.
const FIRST_MODERN_DEVICE: u64 = 0x1040;

registers! {
    CFG_TYPE @ 3, 1 [TYPE OFFSET(0) NUMBITS(8) [Common = 1, Window = 5]]
    CFG_BAR @ 4, 1 []
    CFG_OFFSET @ 8, 4 []
    CFG_LENGTH @ 12, 4 []
    CFG_DATA @ 16, 4 []

    DEVICE_FEATURE_SELECT @ 0, 4 []
    /// The second word of the features.
    DEVICE_FEATURE @ 4, 4 [ACCESS_PLATFORM OFFSET(1) NUMBITS(1) []]
}

pub fn bypasses_smmu(function: Function<'_>) -> bool {
    // The loader turned every function off, so one that decodes has been through this check. Its
    // driver may be using the registers now, and could change the answer.
    let has_passed =
        || function.at(COMMAND).matches_any(&[COMMAND::MEMORY_SPACE::SET, COMMAND::IO_SPACE::SET]);
    function.at(VENDOR_ID).get() == VENDOR
        && !has_passed()
        && offers_access_platform(function) != Some(true)
}

/// Reads the feature through `VIRTIO_PCI_CAP_PCI_CFG`, the window in configuration space, which
/// needs no BAR.
fn offers_access_platform(function: Function<'_>) -> Option<bool> {
    let find = |kind| {
        let mut capabilities = function.capabilities(CAPABILITY::ID::VendorSpecific);
        capabilities.find(|&at| function.at(CFG_TYPE.after(at)).matches_all(kind))
    };
    let (common, window) = (find(CFG_TYPE::TYPE::Common)?, find(CFG_TYPE::TYPE::Window)?);
    let aim = |offset: u64| {
        function.at(CFG_BAR.after(window)).set(function.at(CFG_BAR.after(common)).get());
        function.at(CFG_LENGTH.after(window)).set(4);
        function
            .at(CFG_OFFSET.after(window))
            .set(function.at(CFG_OFFSET.after(common)).get() + offset);
        function.at(CFG_DATA.after(window))
    };
    aim(DEVICE_FEATURE_SELECT.offset).set(1);
    let is_offered = DEVICE_FEATURE::ACCESS_PLATFORM.is_set(aim(DEVICE_FEATURE.offset).get());
    // Left open, the window would turn a read of all configuration space into one of a register.
    function.at(CFG_LENGTH.after(window)).set(0);
    Some(is_offered && function.at(DEVICE_ID).get() >= FIRST_MODERN_DEVICE)
}
