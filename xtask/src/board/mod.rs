//! The machines that QEMU plays. Each says what it is made of and where its devices plug in, and
//! `launch` adds the software and the disks, which are the same on all of them.

mod kind;
mod model;
mod pcie;
pub(crate) mod rme;
pub(crate) mod sbsa;
pub(crate) mod soc;
pub mod tree;
mod trusted_firmware;
mod uefi;
mod virt;
mod vm;

pub use self::kind::{Board, LogPlace};
pub(crate) use self::model::{Device, Model};
use self::soc::Soc;
pub use self::tree::TreeEdit;

impl Board {
    /// The chip, if this is the model of a real board.
    pub(crate) fn soc(self) -> Option<&'static Soc> {
        match self {
            Self::Raspi4b => Some(&soc::RASPI4B),
            Self::Imx8mp => Some(&soc::IMX8MP),
            Self::Versal => Some(&soc::VERSAL),
            _ => None,
        }
    }

    pub(crate) fn model(&self) -> &dyn Model {
        match self {
            Self::Virt => &virt::Virt,
            Self::VirtPcie(place) => place,
            Self::VirtUefi => &uefi::VirtUefi,
            Self::Sbsa => &sbsa::Sbsa,
            Self::Rme => &rme::Rme,
            Self::Vm => &vm::Vm,
            Self::Raspi4b => &soc::RASPI4B,
            Self::Imx8mp => &soc::IMX8MP,
            Self::Versal => &soc::VERSAL,
        }
    }
}
