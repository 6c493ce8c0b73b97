//! The watchdog of the Raspberry Pi, which is its only way to reset or to power off.

use crate::register::{Frame, ReadWriteable, Writeable};
use crate::{Platform, psci, registers};

registers! {
    PM_RSTC @ 0x1c, 4 [
        WRCFG OFFSET(4) NUMBITS(2) [FullReset = 2],
        PASSWD OFFSET(24) NUMBITS(8) [Key = 0x5a],
    ]
    PM_RSTS @ 0x20, 4 [
        /// The even bits name the partition to boot from. The firmware halts if that is 63.
        PARTITION OFFSET(0) NUMBITS(11) [Halt = 0x555],
        PASSWD OFFSET(24) NUMBITS(8) [Key = 0x5a],
    ]
    PM_WDOG @ 0x24, 4 [
        TICKS OFFSET(0) NUMBITS(20) [],
        PASSWD OFFSET(24) NUMBITS(8) [Key = 0x5a],
    ]
}

/// Does what `SYSTEM_OFF` or `SYSTEM_RESET` would. Returns only if that fails, or `base` is zero.
pub fn end(hw: &dyn Platform, base: u64, function: u32) {
    if base == 0 {
        return;
    }
    let watchdog = Frame { bus: hw, base };
    if function == psci::SYSTEM_OFF {
        watchdog.at(PM_RSTS).modify(PM_RSTS::PASSWD::Key + PM_RSTS::PARTITION::Halt);
    }
    watchdog.at(PM_WDOG).write(PM_WDOG::PASSWD::Key + PM_WDOG::TICKS.val(10));
    watchdog.at(PM_RSTC).modify(PM_RSTC::PASSWD::Key + PM_RSTC::WRCFG::FullReset);
    hw.wait_until(&|| false);
}
