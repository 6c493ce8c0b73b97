//! PCI configuration space.

pub mod designware;
mod function;

use tock_registers::register_bitfields;

pub use self::function::{Bar, Function};
use crate::register::Register;
use crate::{Span, registers};

/// The unit of a bridge's memory windows.
pub const WINDOW_GRANULE: u64 = 1 << 20;
pub const HEADER_END: u64 = 0x40;
pub const EXTENDED_START: u64 = 0x100;

register_bitfields![u64,
    /// A requester id, which names a function within its segment.
    pub RID [
        FUNCTION OFFSET(0) NUMBITS(3) [],
        DEVICE OFFSET(3) NUMBITS(5) [],
        BUS OFFSET(8) NUMBITS(8) [],
    ]
];

/// The requester ids of these buses.
pub fn requesters(first_bus: u64, last_bus: u64) -> Span {
    let last = RID::BUS.val(last_bus) + RID::DEVICE::SET + RID::FUNCTION::SET;
    Span { start: RID::BUS.val(first_bus).value, end: last.value + 1 }
}

registers! {
    VENDOR_ID @ 0x00, 2 []
    DEVICE_ID @ 0x02, 2 []
    COMMAND @ 0x04, 2 [
        IO_SPACE OFFSET(0) NUMBITS(1) [],
        MEMORY_SPACE OFFSET(1) NUMBITS(1) [],
        BUS_MASTER OFFSET(2) NUMBITS(1) [],
        INTERRUPT_DISABLE OFFSET(10) NUMBITS(1) [],
    ]
    CLASS @ 0x0a, 2 [CODE OFFSET(0) NUMBITS(16) [HostBridge = 0x0600]]
    HEADER_TYPE @ 0x0e, 1 [
        LAYOUT OFFSET(0) NUMBITS(7) [Endpoint = 0, Bridge = 1],
        MULTI_FUNCTION OFFSET(7) NUMBITS(1) [],
    ]
    BAR @ 0x10, 4 [
        IO_SPACE OFFSET(0) NUMBITS(1) [],
        TYPE OFFSET(1) NUMBITS(2) [Wide = 0b10],
        ADDRESS OFFSET(4) NUMBITS(28) [],
    ]
    ROM @ 0x30, 4 [
        ENABLE OFFSET(0) NUMBITS(1) [],
        ADDRESS OFFSET(11) NUMBITS(21) [],
    ]
    CAPABILITIES_POINTER @ 0x34, 1 [OFFSET OFFSET(2) NUMBITS(6) []]
    INTERRUPT_PIN @ 0x3d, 1 []

    BUS_NUMBERS @ 0x18, 4 [
        PRIMARY OFFSET(0) NUMBITS(8) [],
        SECONDARY OFFSET(8) NUMBITS(8) [],
        SUBORDINATE OFFSET(16) NUMBITS(8) [],
    ]
    IO_WINDOW @ 0x1c, 2 [BASE OFFSET(4) NUMBITS(4) []]
    /// The prefetchable window is the next such register.
    MEMORY_WINDOW @ 0x20, 4 [
        BASE OFFSET(4) NUMBITS(12) [],
        LIMIT OFFSET(20) NUMBITS(12) [],
    ]
    PREFETCHABLE_BASE_UPPER @ 0x28, 4 []
    PREFETCHABLE_LIMIT_UPPER @ 0x2c, 4 []
    IO_WINDOW_UPPER @ 0x30, 4 []
    BRIDGE_CONTROL @ 0x3e, 2 [SECONDARY_BUS_RESET OFFSET(6) NUMBITS(1) []]

    CAPABILITY @ 0x00, 2 [
        ID OFFSET(0) NUMBITS(8) [VendorSpecific = 0x09, Express = 0x10],
        NEXT OFFSET(10) NUMBITS(6) [],
    ]
    EXPRESS_CAPABILITIES @ 0x02, 2 [
        PORT_TYPE OFFSET(4) NUMBITS(4) [RootPort = 4, DownstreamPort = 6],
        SLOT_IMPLEMENTED OFFSET(8) NUMBITS(1) [],
    ]
    DEVICE_CONTROL @ 0x08, 2 [MAX_PAYLOAD_SIZE OFFSET(5) NUMBITS(3) [Bytes128 = 0]]
    LINK_CAPABILITIES @ 0x0c, 4 [
        ASPM_SUPPORT OFFSET(10) NUMBITS(2) [],
        BANDWIDTH_NOTIFICATION OFFSET(21) NUMBITS(1) [],
    ]
    LINK_CONTROL @ 0x10, 2 [
        LINK_DISABLE OFFSET(4) NUMBITS(1) [],
        RETRAIN_LINK OFFSET(5) NUMBITS(1) [],
    ]
    SLOT_CONTROL @ 0x18, 2 []

    EXTENDED_CAPABILITY @ 0x00, 4 [
        ID OFFSET(0) NUMBITS(16) [AccessControl = 0x0d],
        NEXT OFFSET(22) NUMBITS(10) [],
    ]
    /// The control register is the next one, with the same fields.
    ACS_CAPABILITY @ 0x04, 2 [
        SOURCE_VALIDATION OFFSET(0) NUMBITS(1) [],
        TRANSLATION_BLOCKING OFFSET(1) NUMBITS(1) [],
        P2P_REQUEST_REDIRECT OFFSET(2) NUMBITS(1) [],
        P2P_COMPLETION_REDIRECT OFFSET(3) NUMBITS(1) [],
        UPSTREAM_FORWARDING OFFSET(4) NUMBITS(1) [],
    ]
}

pub const PREFETCHABLE_WINDOW: Register<MEMORY_WINDOW::Register> = MEMORY_WINDOW.nth(1);
pub const BRIDGE_ROM: Register<ROM::Register> = ROM.nth(2);

/// The addresses below 4 GiB that a value of [`MEMORY_WINDOW`] forwards.
pub fn window(register: u64) -> Span {
    let [base, limit] = [MEMORY_WINDOW::BASE, MEMORY_WINDOW::LIMIT].map(|end| end.read(register));
    Span { start: base * WINDOW_GRANULE, end: (limit + 1) * WINDOW_GRANULE }
}
