//! Takes the SMMU, the GIC, the PCI host and the log controller, and shares out the rest.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::locked::{Bus as LogBus, DeadlineOwner, flags};
use hk_board::{Device, Gic, Reason, Span};

use super::{BootError, Plan};
use crate::devices::gic::GicFilter;
use crate::devices::pci::PciFilter;
use crate::devices::smmu::Smmu;
use crate::hardware::Hardware;

pub struct Guards {
    pub smmu: Option<Smmu>,
    pub gic: Option<GicFilter>,
    pub pci: Option<PciFilter>,
    /// The log controller's registers, if it is there.
    pub controller: Option<Span>,
    /// The root of Linux's stage 2.
    pub linux_space: u64,
    /// The nodes that Linux's device tree loses.
    pub withheld_paths: Vec<String>,
}

impl Plan<'_> {
    /// The private interrupts that the monitor keeps: its timer's, and the list registers'.
    pub fn own_interrupts(&self) -> Result<Option<[u32; 2]>, BootError> {
        let owner = self.table.locked.deadline_owner;
        match self.board.gic {
            _ if owner == DeadlineOwner::Kernel as u8 => Ok(None),
            Some(Gic::V3 { timer: Some(timer), maintenance: Some(maintenance), .. })
                if self.processor.has_gic_registers =>
            {
                Ok(Some([timer, maintenance]))
            }
            _ if owner == DeadlineOwner::Auto as u8 => Ok(None),
            _ => Err(BootError::NoOwnDeadline),
        }
    }

    /// `bar` is the log controller's BAR that its driver uses.
    pub(super) fn raise_guards(
        &mut self,
        hw: &impl Hardware,
        bar: u8,
    ) -> Result<Guards, BootError> {
        let locked = self.table.locked;
        let requester =
            u8::try_from(locked.controller).ok().filter(|_| locked.bus == LogBus::Pci as u8);
        let is_controller = |device: &Device| {
            locked.bus == LogBus::Platform as u8
                && device.registers.first().is_some_and(|span| span.start == locked.controller)
        };
        let platform_controller =
            self.board.devices.iter().find(|device| is_controller(device)).cloned();
        let first_stream = self
            .board
            .pci
            .as_ref()
            .and_then(|pci| Some(pci.first_stream? + (u32::from(pci.root_bus) << 8)));
        let log_streams = match &platform_controller {
            Some(device) => device.streams.clone(),
            None => first_stream
                .zip(requester)
                .map(|(first, id)| first + u32::from(id))
                .into_iter()
                .collect(),
        };

        let smmu = match self.board.smmu {
            Some(smmu) if self.board.pci.is_none() || first_stream.is_some() => {
                let spaces = self.dma_spaces(hw)?;
                Smmu::enable(hw, smmu.registers, &mut self.pages, spaces, &log_streams)?
            }
            _ => None,
        };
        if smmu.is_none() && !locked.has(flags::ALLOW_NO_SMMU) {
            return Err(BootError::NoSmmu);
        }

        let mut pci = self.board.pci.as_ref().map(|host| PciFilter::new(hw, host, smmu.is_some()));
        let controller = match (&mut pci, requester) {
            (Some(pci), Some(requester)) => pci.claim(hw, requester, bar),
            _ => platform_controller.and_then(|device| device.registers.first().copied()),
        };

        let own_interrupts = self.own_interrupts()?;
        let (gic, mut allowed) = match &self.board.gic {
            Some(Gic::V3 { distributor, redistributors, .. }) => {
                let own = own_interrupts.as_ref().map_or(&[][..], |own| own);
                let gic = GicFilter::new(hw, *distributor, redistributors, own);
                let unfiltered = gic.unfiltered();
                (Some(gic), unfiltered)
            }
            Some(Gic::V2 { distributor, cpu_interface }) => {
                (None, alloc::vec![*distributor, *cpu_interface])
            }
            None => (None, Vec::new()),
        };
        allowed.extend(pci.iter().flat_map(|pci| &pci.windows).map(|window| window.span));

        let (mut withheld, mut withheld_paths) = (Vec::from_iter(controller), Vec::<String>::new());
        for device in &self.board.devices {
            // With no SMMU at work, one more source of DMA changes nothing.
            let reason =
                device.withheld.filter(|&reason| smmu.is_some() || reason != Reason::UncheckedDma);
            let is_inside = |path: &String| {
                device.path.strip_prefix(path.as_str()).is_some_and(|rest| rest.starts_with('/'))
            };
            if reason.is_some() || is_controller(device) || withheld_paths.iter().any(is_inside) {
                withheld.extend(&device.registers);
                withheld_paths.push(device.path.clone());
            } else {
                allowed.extend(&device.registers);
            }
        }
        let linux_space = self.linux_space(hw, allowed, withheld)?;
        Ok(Guards { smmu, gic, pci, controller, linux_space, withheld_paths })
    }
}
