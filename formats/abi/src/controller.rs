//! Where the log disk's controller is.

use core::fmt;

pub use crate::locked::MAX_HOPS;
use crate::locked::{Bus, Locked};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Controller {
    Pci(PciPath),
    /// The physical address of a device's registers.
    Platform(u64),
}

/// A PCI function, as Linux's `pci=` option names one: `[segment:]bus:device.function`, and then
/// `/device.function` for each step down through a bridge. From a root bus, such a path does not
/// depend on how the buses are numbered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PciPath {
    pub segment: u16,
    pub bus: u8,
    /// The device and function, as in a requester id.
    pub devfn: u8,
    pub hop_count: u8,
    pub hops: [u8; MAX_HOPS],
}

impl PciPath {
    pub fn parse(text: &str) -> Option<Self> {
        let mut steps = text.split('/');
        let mut first = steps.next()?.rsplitn(3, ':');
        let mut path = Self {
            devfn: devfn(first.next()?)?,
            bus: u8::from_str_radix(first.next()?, 16).ok()?,
            segment: u16::from_str_radix(first.next().unwrap_or("0"), 16).ok()?,
            ..Self::default()
        };
        for step in steps {
            *path.hops.get_mut(usize::from(path.hop_count))? = devfn(step)?;
            path.hop_count += 1;
        }
        Some(path)
    }

    pub fn hops(&self) -> impl Iterator<Item = u8> {
        self.hops.into_iter().take(self.hop_count.into())
    }
}

fn devfn(text: &str) -> Option<u8> {
    let (device, function) = text.split_once('.')?;
    let device = u8::from_str_radix(device, 16).ok().filter(|&device| device < 32)?;
    Some(8 * device + function.parse::<u8>().ok().filter(|&function| function < 8)?)
}

impl fmt::Display for Controller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = match self {
            Self::Pci(path) => path,
            Self::Platform(address) => return write!(f, "{address:#x}"),
        };
        if path.segment != 0 {
            write!(f, "{:04x}:", path.segment)?;
        }
        write!(f, "{:02x}:{:02x}.{}", path.bus, path.devfn / 8, path.devfn % 8)?;
        path.hops().try_for_each(|hop| write!(f, "/{:02x}.{}", hop / 8, hop % 8))
    }
}

impl Locked {
    pub fn controller(&self) -> Controller {
        let [devfn, bus, low, high, ..] = self.controller.to_le_bytes();
        let (segment, Self { hop_count, hops, .. }) = (u16::from_le_bytes([low, high]), *self);
        match Bus::from_code(self.bus) {
            Some(Bus::Pci) => Controller::Pci(PciPath { segment, bus, devfn, hop_count, hops }),
            _ => Controller::Platform(self.controller),
        }
    }

    pub fn with_controller(self, controller: Controller) -> Self {
        match controller {
            Controller::Pci(PciPath { segment, bus, devfn, hop_count, hops }) => {
                let [low, high] = segment.to_le_bytes();
                let controller = u32::from_le_bytes([devfn, bus, low, high]).into();
                Self { bus: Bus::Pci as u8, controller, hop_count, hops, ..self }
            }
            Controller::Platform(controller) => Self {
                bus: Bus::Platform as u8,
                controller,
                hop_count: 0,
                hops: [0; MAX_HOPS],
                ..self
            },
        }
    }
}
