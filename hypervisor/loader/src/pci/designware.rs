//! The DesignWare hosts. Their clocks may be off until Linux starts, so the loader leaves them alone.

use alloc::vec::Vec;

use hk_board::{Board, Plan};
use hk_platform::setup::{DesignWare, PciHost};
use zerocopy::FromZeros;

use crate::BootError;
use crate::lists::ListWriter;

/// What the filter has to know of each one that Linux keeps.
pub fn kept(
    lists: &mut ListWriter<'_>,
    board: &Board,
    plan: &Plan,
) -> Result<Vec<DesignWare>, BootError> {
    let is_kept = |host: &&hk_board::DesignWare| {
        plan.linux_devices.iter().any(|span| span.covers(host.configuration))
    };
    let describe = |host: &hk_board::DesignWare| {
        Ok(DesignWare {
            host: PciHost {
                configuration: host.configuration,
                segment: host.segment.into(),
                requesters: host.requesters,
                is_translated: (!plan.iommus.is_empty()).into(),
                ..PciHost::new_zeroed()
            },
            dbi: host.dbi,
            windows: lists.list(&host.windows)?,
        })
    };
    board.designware.iter().filter(is_kept).map(describe).collect()
}
