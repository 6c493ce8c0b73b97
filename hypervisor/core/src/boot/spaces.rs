//! The five address spaces. Each is an allowlist: what is not named here is not mapped.

use alloc::vec::Vec;

use hk_abi::daemon;
use hk_board::{ADDRESS_LIMIT, Gic, Span, subtract};

use super::{BootError, Plan};
use crate::devices::smmu::DmaSpaces;
use crate::disk::transfer_window;
use crate::hardware::{Bus, Ipa};
use crate::tables::{Access, Builder};

const OUT_OF_REACH: Span = Span { start: ADDRESS_LIMIT, end: u64::MAX };

impl Plan<'_> {
    /// The monitor's own. Of Linux's memory it has only what it measures or writes at boot.
    pub fn own_space(&mut self, bus: &impl Bus) -> Result<u64, BootError> {
        let Self { board, layout, image, .. } = self;
        let data = [image.span, layout.linux_tree, layout.memory, self.kernel];
        let data = data.into_iter().chain(self.chosen.initramfs).map(Span::pages);
        #[cfg(feature = "record")]
        let data = data.chain(subtract(board.memory.iter().copied(), &board.reserved));
        let mut devices: Vec<Span> =
            board.devices.iter().flat_map(|device| device.registers.clone()).collect();
        if let Some(Gic::V3 { distributor, redistributors, .. }) = &board.gic {
            devices.extend(redistributors.iter().chain([distributor]));
        }
        if let Some(pci) = &board.pci {
            devices.extend(pci.windows.iter().map(|window| window.span).chain([pci.configuration]));
        }
        let not_devices = [board.memory.as_slice(), &[OUT_OF_REACH]].concat();

        let mut space = Builder::new(bus, &mut self.pages)?;
        space.identity([image.code], Access::OWN_CODE)?;
        space.identity(subtract(data, &[image.code]), Access::OWN_DATA)?;
        space.identity(
            subtract(devices.into_iter().map(Span::pages), &not_devices),
            Access::OWN_DEVICE,
        )?;
        Ok(space.finish())
    }

    /// Linux's: its RAM, the pages that it shares, and `devices` less any page of `withheld`.
    pub(super) fn linux_space(
        &mut self,
        bus: &impl Bus,
        devices: Vec<Span>,
        withheld: Vec<Span>,
    ) -> Result<u64, BootError> {
        let ram = self.linux_ram();
        let protected = [self.image.span, self.layout.memory, OUT_OF_REACH];
        let holes: Vec<Span> =
            withheld.into_iter().map(Span::pages).chain(protected).chain(ram.clone()).collect();

        let mut space = Builder::new(bus, &mut self.pages)?;
        space.identity(ram, Access::RAM)?;
        space.map_pool(self.layout.pool)?;
        space.identity([self.layout.handoff], Access::READ_ONLY)?;
        space.identity([self.layout.relay], Access::DATA)?;
        space.identity(subtract(devices.into_iter().map(Span::pages), &holes), Access::DEVICE)?;
        Ok(space.finish())
    }

    pub(super) fn daemon_space(&mut self, bus: &impl Bus, code: Span) -> Result<u64, BootError> {
        let layout = self.layout;
        let mut space = Builder::new(bus, &mut self.pages)?;
        for (address, span, access) in [
            (daemon::IMAGE, code.pages(), Access::CODE),
            (daemon::RAM, layout.daemon_ram, Access::DATA),
            (daemon::STAGING, layout.staging, Access::READ_ONLY),
            (daemon::STAGING + daemon::STAGING_BYTES, layout.staging, Access::READ_ONLY),
            (daemon::TRANSFER, transfer_window(layout.dma), Access::DATA),
            (daemon::RELAY, layout.relay, Access::DATA),
            (daemon::HANDOFF, layout.handoff, Access::READ_ONLY),
            (daemon::BRIEF, layout.brief, Access::READ_ONLY),
        ] {
            space.map(Ipa(address as u64), span, access)?;
        }
        Ok(space.finish())
    }

    pub(super) fn dma_spaces(&mut self, bus: &impl Bus) -> Result<DmaSpaces, BootError> {
        let (ram, buffers) = (self.linux_ram(), alloc::vec![self.layout.dma]);
        let mut only = |spans: Vec<Span>| {
            let mut space = Builder::new(bus, &mut self.pages)?;
            space.identity(spans, Access::DATA)?;
            Ok(space.finish())
        };
        Ok(DmaSpaces { linux: only(ram)?, log_disk: only(buffers)? })
    }
}
