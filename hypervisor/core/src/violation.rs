//! What Linux tried and was refused, and how each kind is written to the log.

use hk_abi::Status;
use hk_abi::note::Field;
use hk_abi::note::Value::{Address, Number, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Memory {
        access: &'static str,
        address: u64,
        pc: u64,
    },
    Dma {
        access: &'static str,
        address: u64,
        stream: u64,
    },
    PciConfig {
        segment: u64,
        requester: u64,
        offset: u64,
    },
    Gic {
        address: u64,
    },
    ItsCommand {
        command: u64,
    },
    Register {
        address: u64,
    },
    FirmwareCall {
        function: u32,
    },
    Hypercall {
        function: u32,
        status: Status,
    },
    Trap {
        syndrome: u64,
        pc: u64,
    },
    /// An access to a device that the settings do not list. An honest driver does this too, so it
    /// is stored as a `system` record and is not counted.
    Unlisted {
        address: u64,
    },
}

impl Violation {
    /// Gives the event's name and its fields to `note`.
    pub fn describe<T>(self, cpu: usize, note: impl FnOnce(&str, &[Field<'_>]) -> T) -> T {
        let cpu = ("cpu", Number(cpu as u64));
        let (event, fields): (_, &[Field<'_>]) = match self {
            Self::Memory { access, address, pc } => (
                "memory_access",
                &[
                    ("access", Text(access)),
                    ("address", Address(address)),
                    ("pc", Address(pc)),
                    cpu,
                ],
            ),
            Self::Dma { access, address, stream } => (
                "dma",
                &[
                    ("access", Text(access)),
                    ("address", Address(address)),
                    ("device", Address(stream)),
                ],
            ),
            Self::PciConfig { segment, requester, offset } => (
                "pci_config",
                &[
                    ("segment", Number(segment)),
                    ("device", Address(requester)),
                    ("offset", Address(offset)),
                    cpu,
                ],
            ),
            Self::Unlisted { address } => ("unlisted_device", &[("address", Address(address))]),
            Self::Gic { address } => ("gic", &[("address", Address(address)), cpu]),
            Self::ItsCommand { command } => ("its_command", &[("command", Address(command)), cpu]),
            Self::Register { address } => ("held_register", &[("address", Address(address)), cpu]),
            Self::FirmwareCall { function } => {
                ("firmware_call", &[("function", Address(function.into())), cpu])
            }
            Self::Hypercall { function, status } => (
                "hypercall",
                &[("function", Address(function.into())), ("status", Text(status.name())), cpu],
            ),
            Self::Trap { syndrome, pc } => {
                ("trap", &[("syndrome", Address(syndrome)), ("pc", Address(pc)), cpu])
            }
        };
        note(event, fields)
    }
}
