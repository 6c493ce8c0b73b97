//! The firmware's calls and results, by their names in PSCI and the SMC Calling Convention.

use tock_registers::register_bitfields;

register_bitfields![u32,
    pub FUNCTION_ID [
        /// From SMCCC 1.3 on, any caller may add this: it has no SVE state to keep.
        SVE_HINT OFFSET(16) NUMBITS(1) [],
        OWNER OFFSET(24) NUMBITS(6) [StandardService = 4],
        SMC64 OFFSET(30) NUMBITS(1) [],
    ],
    /// What `PSCI_FEATURES` says of `CPU_SUSPEND`.
    pub SUSPEND_FEATURES [
        OS_INITIATED OFFSET(0) NUMBITS(1) [],
    ]
];

/// The 64-bit form of a function id.
pub fn smc64(function: u32) -> u64 {
    FUNCTION_ID::SMC64::SET.modify(function).into()
}

pub const PSCI_VERSION: u32 = 0x8400_0000;
pub const CPU_SUSPEND: u32 = 0x8400_0001;
pub const CPU_OFF: u32 = 0x8400_0002;
pub const CPU_ON: u32 = 0x8400_0003;
pub const AFFINITY_INFO: u32 = 0x8400_0004;
pub const MIGRATE_INFO_TYPE: u32 = 0x8400_0006;
pub const SYSTEM_OFF: u32 = 0x8400_0008;
pub const SYSTEM_RESET: u32 = 0x8400_0009;
pub const PSCI_FEATURES: u32 = 0x8400_000a;
pub const SYSTEM_RESET2: u32 = 0x8400_0012;
pub const SYSTEM_OFF2: u32 = 0x8400_0015;
pub const TRNG_VERSION: u32 = 0x8400_0050;
pub const TRNG_FEATURES: u32 = 0x8400_0051;
pub const TRNG_RND: u32 = 0x8400_0053;
pub const FFA_VERSION: u32 = 0x8400_0063;
pub const EM_VERSION: u32 = 0x8400_00f0;
/// The function id of a hypercall to a monitor in the realm. It is in the range that the firmware
/// forwards to the realm manager.
pub const REALM_CONDUIT: u32 = 0xc400_018e;
pub const SMCCC_VERSION: u32 = 0x8000_0000;
pub const SMCCC_ARCH_FEATURES: u32 = 0x8000_0001;
/// The firmware's mitigations of speculation.
pub const SMCCC_ARCH_WORKAROUNDS: [u32; 3] = [0x8000_8000, 0x8000_7fff, 0x8000_3fff];

pub const SUCCESS: i64 = 0;
pub const NOT_SUPPORTED: i64 = -1;
pub const INVALID_PARAMETERS: i64 = -2;
pub const ALREADY_ON: i64 = -4;
pub const ON_PENDING: i64 = -5;
pub const INVALID_ADDRESS: i64 = -9;
