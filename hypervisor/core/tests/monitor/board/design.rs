//! What a fake board is made of.

use std::boxed::Box;
use std::vec::Vec;
use std::{format, vec};

use hk_board::{Board, Gic, GicV3, Iommu, Its, PciHost, Span, Streams, Window};

use super::pci::{Bus, Function};
use super::smmu_v2;

pub const DISTRIBUTOR: Span = Span::new(0x0800_0000, 0x1_0000);
pub const ITS: Span = Span::new(0x0808_0000, 0x2_0000);
pub const SMMU: Span = Span::new(0x0905_0000, 0x2_0000);
pub const REDISTRIBUTORS: Span = Span::new(0x2000_0000, 512 * 0x4_0000);
/// In the bus's addresses, which every host has alike. They are also the CPU's for the first host.
pub const PCI_WINDOW: Span = Span::new(0x1000_0000, 16 << 20);
/// Of all hosts together.
pub const ECAM: Span = Span::new(0x40_0000_0000, 16 * ECAM_BYTES);
pub const ECAM_BYTES: u64 = 256 << 20;
pub const RAM: Span = Span::new(0x4000_0000, 128 << 20);
pub const FIRMWARE: Span = Span::new(0x4100_0000, 1 << 20);
pub const FRAMEBUFFER: Span = Span::new(0x4120_0000, 1 << 20);

pub const MAINTENANCE_INTERRUPT: u32 = 25;
pub const TIMER_INTERRUPT: u32 = 26;
pub const CPUS: usize = 3;
pub const LOG_SLOT: u64 = 4;
pub const DEVICE_SLOT: u64 = 5;
pub const BRIDGE_SLOT: u64 = 6;

/// What becomes of a granule's bytes when it changes world.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Realm {
    KeepsBytes,
    Encrypts,
}

pub struct Design {
    /// If there is one, the image's monitor is the one for it.
    pub realm: Option<Realm>,
    pub cpus: usize,
    pub memory: Vec<Span>,
    /// The root bus of each PCI host. Each host has an SMMU of its own.
    pub hosts: Vec<Bus>,
    /// A GICv4, whose redistributors have four frames and whose ITS names them by address.
    pub virtual_lpis: bool,
    pub has_rndr: bool,
    pub kaslr_seed: Vec<u8>,
    pub smmu_v2: Option<smmu_v2::Smmu>,
    /// More steps for the disk driver's `initialise`.
    pub driver_steps: &'static str,
    /// Changes what the firmware says of the board.
    pub adjust: Box<dyn Fn(&mut Board)>,
}

impl Default for Design {
    fn default() -> Self {
        let root_bus = vec![
            Function::endpoint(LOG_SLOT),
            Function::endpoint(DEVICE_SLOT),
            Function::port(BRIDGE_SLOT, Vec::new()),
        ];
        Self {
            realm: None,
            cpus: CPUS,
            memory: vec![RAM],
            hosts: vec![root_bus],
            virtual_lpis: false,
            has_rndr: true,
            kaslr_seed: Vec::new(),
            smmu_v2: None,
            driver_steps: "",
            adjust: Box::new(|_| {}),
        }
    }
}

pub fn smmu(index: usize) -> u64 {
    SMMU.start + index as u64 * SMMU.len()
}

/// Where the CPU finds a host's window. All but the first are above 512 GiB.
pub fn window(host: usize) -> Span {
    Span::new(PCI_WINDOW.start + ((host as u64) << 42), PCI_WINDOW.len())
}

pub fn affinity(cpu: usize) -> u64 {
    let cpu = cpu as u64;
    (cpu / 256) << 32 | (cpu / 16 % 16) << 8 | (cpu % 16)
}

impl Design {
    pub fn redistributor(&self, cpu: usize) -> u64 {
        REDISTRIBUTORS.start + cpu as u64 * if self.virtual_lpis { 0x4_0000 } else { 0x2_0000 }
    }

    pub fn board(&self) -> Board {
        let host = |index: usize| PciHost {
            name: format!("/pcie{index}"),
            segment: index as u16,
            configuration: Span::new(ECAM.start + index as u64 * ECAM_BYTES, ECAM_BYTES),
            requesters: Span::new(0, 1 << 16),
            windows: vec![Window {
                is_low_memory: true,
                bus_address: PCI_WINDOW.start,
                span: window(index),
            }],
            streams: Some(Streams { iommu: index, ids: Span::new(0, 1 << 16) }),
        };
        let iommu =
            |index| Iommu { registers: Span::new(smmu(index), SMMU.len()), ..Iommu::default() };
        let mut board = Board {
            memory: self.memory.clone(),
            firmware_memory: vec![FIRMWARE],
            driver_memory: vec![FRAMEBUFFER],
            cpus: (0..self.cpus)
                .map(|cpu| hk_board::Cpu { affinity: affinity(cpu), other_start: None })
                .collect(),
            psci_by_smc: true,
            gic: Some(Gic::V3(GicV3 {
                distributor: DISTRIBUTOR,
                redistributors: vec![REDISTRIBUTORS],
                stride: None,
                timer: Some(TIMER_INTERRUPT),
                maintenance: Some(MAINTENANCE_INTERRUPT),
                its: vec![Its { registers: ITS, device_ids: 1 << 16 }],
            })),
            iommus: (0..self.hosts.len()).map(iommu).collect(),
            pci_hosts: (0..self.hosts.len()).map(host).collect(),
            ..Board::default()
        };
        (self.adjust)(&mut board);
        board
    }
}
