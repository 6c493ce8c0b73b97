//! The filter of a PCI host that is built on the DesignWare core, which Linux drives itself.
//!
//! Such a host has no ECAM. A region of its iATU points a window at one function at a time, and
//! each access through that window goes to the configuration filter. Linux gets the root port, the
//! link's controls, and regions within the host's own addresses. It does not get the core's DMA
//! engine, or what a vendor has put beside it, such as a table of stream ids.

use alloc::vec::Vec;

use hk_platform::pci::Function;
use hk_platform::pci::designware::*;
use hk_platform::register::{Frame, Readable, Writeable};
use hk_platform::{Bus, PAGE, Platform, Span, setup};

use super::own::Host;
use crate::filter::{Access, Filter, Report};
use crate::sync::Lock;
use crate::violation::Violation;

pub struct DesignWare {
    host: Host,
    dbi: Span,
    windows: Vec<Span>,
    /// The requester at which the first outbound region points the configuration window.
    target: Lock<Option<u64>>,
}

/// The registers of one region of the iATU.
struct Region<'a> {
    frame: Frame<'a>,
    is_inbound: bool,
    is_first: bool,
}

impl DesignWare {
    pub fn new(bus: &dyn Bus, setup::DesignWare { host, dbi, windows }: setup::DesignWare) -> Self {
        let host = Host { host, shared: Vec::new() };
        Self { host, dbi, windows: windows.read(bus), target: Lock::new(None) }
    }

    fn region<'a>(&self, dbi: Frame<'a>, access: Access) -> Option<Region<'a>> {
        let unrolled = UNROLLED_REGIONS.offset_of(access.bytes.start);
        if unrolled.is_none() && !VIEWPORT_REGION.covers(access.bytes) {
            return None;
        }
        let viewport = dbi.at(IATU_VIEWPORT).extract();
        let (offset, index, is_inbound) = match (unrolled, viewport.get() == u32::MAX.into()) {
            (Some(at), true) if REGION.contains(at % UNROLLED_STRIDE) => {
                let slot = at / UNROLLED_STRIDE;
                (UNROLLED_REGIONS.start + slot * UNROLLED_STRIDE, slot / 2, slot % 2 == 1)
            }
            (None, false) => (
                VIEWPORT_REGION.start,
                viewport.read(IATU_VIEWPORT::REGION_INDEX),
                viewport.is_set(IATU_VIEWPORT::INBOUND),
            ),
            _ => return None,
        };
        let frame = Frame { base: dbi.base + offset, ..dbi };
        Some(Region { frame, is_inbound, is_first: index == 0 && !is_inbound })
    }

    /// Emulates a store to a region's registers, and returns false if it is a violation. The region
    /// is off while it changes, and is checked as a whole when Linux turns it on again.
    fn program(&self, region: &Region<'_>, access: Access, target: &mut Option<u64>) -> bool {
        use IATU_REGION_CTRL_2::{DMA_BYPASS, REGION_EN};

        let control = region.frame.at(IATU_REGION_CTRL_2);
        control.set(0);
        target.take_if(|_| region.is_first);
        if !access.is_to(IATU_REGION_CTRL_2) {
            access.pass(region.frame);
            return true;
        }
        let wanted = access.stored(IATU_REGION_CTRL_2, 0);
        if !REGION_EN.is_set(wanted) {
            return true;
        }
        // The other bits invert the match, match a BAR, or make up a request's header.
        let is_plain = (REGION_EN::CLEAR + DMA_BYPASS::CLEAR).modify(wanted) == 0;
        let Some(requester) = self.check_region(region).filter(|_| is_plain) else { return false };
        control.set(wanted);
        // Reading it back makes the change take effect before the window is next used.
        control.get();
        *target = requester.or(*target);
        true
    }

    /// Checks a region, and returns `None` if it may not be turned on. Otherwise returns the
    /// requester that it points at, if it is a configuration region.
    fn check_region(
        &self,
        &Region { frame, is_inbound, is_first }: &Region<'_>,
    ) -> Option<Option<u64>> {
        use IATU_REGION_CTRL_1::TYPE::Value::*;
        use IATU_REGION_CTRL_1::{TD, TYPE};

        let control = frame.at(IATU_REGION_CTRL_1).get();
        let kind =
            TYPE.read_as_enum(control).filter(|_| (TYPE::CLEAR + TD::CLEAR).modify(control) == 0);
        let upper = frame.at(IATU_UPPER_BASE_ADDR).get() << u32::BITS;
        let (start, last) =
            (upper | frame.at(IATU_LWR_BASE_ADDR).get(), upper | frame.at(IATU_LIMIT_ADDR).get());
        let within = |span: &Span| span.contains(start) && span.contains(last);
        let lower = frame.at(IATU_LWR_TARGET_ADDR).get();
        let to = frame.at(IATU_UPPER_TARGET_ADDR).get() << u32::BITS | lower;
        match kind? {
            Memory if is_inbound => (to == start).then_some(None),
            _ if is_inbound => None,
            Memory | Io => self.windows.iter().any(within).then_some(None),
            // A function takes the bus number by which it is addressed, and with it its stream id.
            Configuration0 | Configuration1 => {
                let (host, requester) =
                    (&self.host.host, IATU_LWR_TARGET_ADDR::REQUESTER.read(lower));
                let is_own = host.requesters.contains(requester)
                    && to == IATU_LWR_TARGET_ADDR::REQUESTER.val(requester).value
                    && start == host.configuration.start;
                (is_first && is_own && within(&host.configuration)).then_some(Some(requester))
            }
        }
    }
}

impl Filter for DesignWare {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let host = &self.host.host;
        let window = Span::new(host.configuration.start, PAGE);
        if let Some(access) = access.within(window).filter(|_| access.bytes.len() <= 4) {
            let (target, function) = (self.target.lock(), Frame { bus: hw, base: window.start });
            return Some(self.host.access((*target)?, Function(function), access, report));
        }
        let access = access.within(self.dbi).filter(|_| access.bytes.len() <= 4)?;
        let (dbi, offset) = (Frame { bus: hw, base: self.dbi.start }, access.bytes.start);
        let mut target = self.target.lock();
        let is_allowed = match (self.region(dbi, access), access.value) {
            (Some(_), None) => return Some(access.pass(dbi)),
            (Some(region), Some(_)) => {
                let access = access.within(Span::new(region.frame.base - dbi.base, REGION.end))?;
                self.program(&region, access, &mut target)
            }
            (None, _)
                if offset < PAGE
                    && !VIEWPORT_REGION.contains(offset)
                    && !VIEWPORT_DMA.contains(offset) =>
            {
                return Some(access.pass(dbi));
            }
            // An honest kernel looks for a DMA engine, and clears what it does not use.
            (None, value) => value.unwrap_or(0) == 0,
        };
        if !is_allowed {
            let (segment, requester) = (host.segment, host.requesters.start);
            report(Violation::PciConfig { segment, requester, offset });
        }
        Some(0)
    }
}
