//! Hides the devices that AML names and the settings do not.
//!
//! Linux's drivers probe them in good faith, and an abort would end the boot. So their registers
//! read as zero and ignore writes, and the driver finds no device.

use alloc::vec::Vec;

use hk_platform::{Platform, Span};

use super::{Access, Filter, Report};
use crate::sync::Lock;
use crate::violation::Violation;

/// The most devices that are reported in one boot. Addresses within one `DEVICE_BYTES` count as one
/// device.
const MAX_NAMED: usize = 256;
const DEVICE_BYTES: u64 = 64 * 1024;

pub struct Unlisted {
    spans: Vec<Span>,
    named: Lock<Vec<u64>>,
}

impl Unlisted {
    pub fn new(spans: Vec<Span>) -> Self {
        Self { spans, named: Lock::new(Vec::with_capacity(MAX_NAMED)) }
    }

    fn is_first_access(&self, address: u64) -> bool {
        let (mut named, device) = (self.named.lock(), address / DEVICE_BYTES);
        let is_first_access = named.len() < MAX_NAMED && !named.contains(&device);
        named.extend(is_first_access.then_some(device));
        is_first_access
    }
}

impl Filter for Unlisted {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let address = access.bytes.start;
        self.spans.iter().find(|span| span.contains(address))?;
        if self.is_first_access(address) {
            hw.print(format_args!(
                "the settings list no device at {address:#x}, so Linux finds none"
            ));
            report(Violation::Unlisted { address });
        }
        Some(0)
    }
}
