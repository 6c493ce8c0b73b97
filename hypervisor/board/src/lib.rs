//! What a device tree says about a board, for the monitor and for `hkctl doctor` alike.

#![no_std]
#![forbid(unsafe_code)]

extern crate alloc;

mod chosen;
mod devices;
mod discover;
mod flat;
mod linux_tree;
mod node;
mod span;

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

pub use chosen::Chosen;
pub use devices::{Device, Reason};
pub use dtoolkit::model::DeviceTree;
pub use flat::parse;
use hk_abi::MAX_CPUS;
pub use linux_tree::LinuxTree;
pub use node::Window;
pub use span::{Span, subtract};

/// Every translation table covers 512 GiB from one page, which all CPUs and SMMUs can walk.
pub const ADDRESS_LIMIT: u64 = 1 << 39;

#[derive(Clone, Debug, Default)]
pub struct Board {
    pub model: String,
    /// Empty in a tree that firmware has yet to complete.
    pub memory: Vec<Span>,
    /// The memory that firmware keeps.
    pub reserved: Vec<Span>,
    pub cpus: Vec<Cpu>,
    pub psci_by_smc: bool,
    pub console: Option<Uart>,
    pub gic: Option<Gic>,
    /// The first enabled SMMUv3.
    pub smmu: Option<Smmu>,
    /// The first enabled host with plain ECAM. Any other is among the devices.
    pub pci: Option<PciHost>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug)]
pub struct Cpu {
    /// The affinity fields of its MPIDR.
    pub affinity: u64,
    pub enable_method: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Uart {
    Pl011 { base: u64 },
    Ns16550 { base: u64, shift: u8, width: u8 },
}

#[derive(Clone, Debug)]
pub enum Gic {
    V2 {
        distributor: Span,
        cpu_interface: Span,
    },
    V3 {
        distributor: Span,
        redistributors: Vec<Span>,
        /// The interrupt id of the EL2 timer.
        timer: Option<u32>,
        /// The interrupt id by which the list registers ask for more.
        maintenance: Option<u32>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Smmu {
    pub registers: Span,
}

#[derive(Clone, Debug)]
pub struct PciHost {
    pub path: String,
    pub configuration: Span,
    pub root_bus: u8,
    pub windows: Vec<Window>,
    /// The stream id of requester 0, if the SMMUv3 translates every requester.
    pub first_stream: Option<u32>,
}

/// Why the monitor cannot run on a board, whatever the settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoPsci,
    EnableMethod(String),
    CpuCount(usize),
    NoGic,
    HighMemory,
}

impl Board {
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let mut methods = self.cpus.iter().filter_map(|cpu| cpu.enable_method.as_ref());
        let count = self.cpus.len();
        let obstacles = [
            (!self.psci_by_smc).then_some(Obstacle::NoPsci),
            methods.find(|&method| method != "psci").cloned().map(Obstacle::EnableMethod),
            (count == 0 || count > MAX_CPUS).then_some(Obstacle::CpuCount(count)),
            self.gic.is_none().then_some(Obstacle::NoGic),
            self.memory.iter().any(|bank| bank.end > ADDRESS_LIMIT).then_some(Obstacle::HighMemory),
        ];
        obstacles.into_iter().flatten().collect()
    }
}

impl Uart {
    pub fn base(self) -> u64 {
        let (Self::Pl011 { base } | Self::Ns16550 { base, .. }) = self;
        base
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoPsci => f.write_str("the firmware offers no PSCI 0.2 or later by SMC"),
            Self::EnableMethod(method) => {
                write!(f, "CPUs start by {method:?}, not PSCI, so Linux could start one at EL2")
            }
            Self::CpuCount(count) => write!(f, "{count} CPUs: the monitor runs 1 to {MAX_CPUS}"),
            Self::NoGic => f.write_str("the interrupt controller is neither a GICv2 nor a GICv3"),
            Self::HighMemory => f.write_str("there is memory above 512 GiB"),
        }
    }
}
