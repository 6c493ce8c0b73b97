//! The filter of PCI configuration space.
//!
//! Hiding the log controller is not enough. Linux could cut it off through a bridge above it, move
//! another BAR or window over it, or number a bus so that another device takes its stream id. So a
//! function is one of three things to Linux: hidden, a bridge that it shares with the log
//! controller, or its own.

mod designware;
mod own;
mod shared;
mod virtio;

use alloc::vec::Vec;

use hk_platform::pci::*;
use hk_platform::register::Readable;
use hk_platform::setup::PciHost;
use hk_platform::{Bus, PAGE, Platform, Span};

pub use self::designware::DesignWare;
use self::own::Host;
use super::{Access, Filter, Report};
use crate::sync::Lock;
use crate::violation::Violation;

/// The i6300ESB watchdog and the panic device, which end the machine with no drain.
const POWER_SWITCHES: [(u64, u64); 2] = [(0x8086, 0x25ab), (0x1b36, 0x0011)];

pub struct Pci {
    hosts: Vec<Host>,
    /// Keeps other writes from coming between a check and the write that it allows.
    one_at_a_time: Lock<()>,
}

enum View {
    Absent,
    Hidden,
    Shared,
    Own,
}

impl Pci {
    pub fn new(bus: &dyn Bus, hosts: Vec<PciHost>) -> Self {
        let hosts = hosts.into_iter().map(|host| Host { shared: host.shared.read(bus), host });
        Self { hosts: hosts.collect(), one_at_a_time: Lock::new(()) }
    }
}

impl Host {
    /// Emulates an access. Its offsets are within the configuration space of `function`.
    fn access(
        &self,
        requester: u64,
        function: Function<'_>,
        access: Access,
        report: Report<'_>,
    ) -> u64 {
        let is_allowed = match (self.view(requester, function), access.value) {
            (View::Absent | View::Hidden, None) => return u64::MAX,
            (View::Shared, None) => return shared::read(function, access),
            (View::Own, None) => return own::read(function, access),
            (View::Absent, Some(_)) => true,
            (View::Hidden, Some(_)) => false,
            (View::Shared, Some(_)) => shared::write(&self.host, function, access),
            (View::Own, Some(_)) => own::write(self, requester, function, access),
        };
        if !is_allowed {
            let segment = self.host.segment;
            report(Violation::PciConfig { segment, requester, offset: access.bytes.start });
        }
        0
    }

    fn view(&self, requester: u64, function: Function<'_>) -> View {
        if self.host.hidden.iter().any(|hidden| hidden.contains(requester)) {
            return View::Hidden;
        }
        if self.shared.iter().any(|bridge| bridge.requester == requester) {
            return View::Shared;
        }
        if !function.exists() {
            return View::Absent;
        }
        let identity = (function.at(VENDOR_ID).get(), function.at(DEVICE_ID).get());
        let is_known_layout = function.is_bridge()
            || function.at(HEADER_TYPE).matches_all(HEADER_TYPE::LAYOUT::Endpoint);
        // A switch sends a request straight to the port that has its address, unless both ports
        // send theirs up to the SMMU.
        let above =
            self.shared.iter().find(|above| above.secondary_bus == RID::BUS.read(requester));
        let reaches_log =
            || above.is_some_and(|above| above.isolates == 0 || !function.can_isolate());
        let escapes_smmu =
            self.host.is_translated != 0 && (reaches_log() || virtio::bypasses_smmu(function));
        if POWER_SWITCHES.contains(&identity) || !is_known_layout || escapes_smmu {
            View::Hidden
        } else {
            View::Own
        }
    }
}

impl Filter for Pci {
    fn access(&self, hw: &dyn Platform, access: Access, report: Report<'_>) -> Option<u64> {
        let address = access.bytes.start;
        let host = self.hosts.iter().find(|host| host.host.configuration.contains(address))?;
        let PciHost { configuration, requesters, .. } = host.host;
        let requester = requesters.start + (address - configuration.start) / PAGE;
        let function = host.host.function(hw, requester);
        let access =
            access.within(Span::new(function.base, PAGE)).filter(|_| access.bytes.len() <= 4)?;

        let _one_at_a_time = self.one_at_a_time.lock();
        Some(host.access(requester, function, access, report))
    }
}
