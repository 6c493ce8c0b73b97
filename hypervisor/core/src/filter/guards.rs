//! The pages that Linux shares with something that is not its own: a withheld device, or the bits
//! of a clock, reset, power or pin controller on which the monitor depends.

use alloc::vec::Vec;

use hk_platform::Platform;
use hk_platform::register::Frame;
use hk_platform::setup::Guard;

use super::{Access, Filter, Report};
use crate::violation::Violation;

pub struct Guards(pub Vec<Guard>);

impl Filter for Guards {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let guards = || self.0.iter().filter(|guard| guard.span.overlaps(access.bytes));
        if guards().find(|guard| guard.span.covers(access.bytes))?.is_blank != 0 {
            return Some(0);
        }
        let memory = Frame { bus: hw, base: 0 };
        let held = guards().fold(0, |held, guard| held | guard.held);
        let Some(wanted) = access.value.filter(|_| held != 0) else {
            return Some(access.pass(memory));
        };
        // `held` is a mask for a 32-bit word, so a store of any other size is dropped.
        let is_partial = held != u32::MAX && access.bytes.len() == 4;
        let held = if is_partial { held.into() } else { u64::MAX };
        let old = Access { value: None, ..access }.pass(memory);
        let allowed = wanted & !held | old & held;
        if is_partial {
            Access { value: Some(allowed), ..access }.pass(memory);
        }
        // An honest Linux turns on clocks that are on already, which is no attempt at a change.
        let is_masked = is_partial && guards().any(|guard| guard.has_write_mask != 0);
        if (wanted ^ old) & if is_masked { (wanted & held) >> 16 } else { held } != 0 {
            report(Violation::Register { address: access.bytes.start });
        }
        Some(0)
    }
}
