//! Why a boot stops, or goes on without a log.

use hk_board::Refusal;
use hk_platform::Span;

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error("this board cannot run the monitor: {0}")]
    Refused(Refusal),
    #[error(transparent)]
    Acpi(#[from] hk_board::acpi::Error),
    #[error("the firmware does not list the boot CPU")]
    UnlistedCpu,
    #[error("the boot image holds the monitor alone: make one with `hkctl image`")]
    NoParts,
    #[error("the boot image's settings are impossible")]
    Settings,
    #[error("the boot image has no {0}")]
    MissingPart(&'static str),
    #[error("REFUSED: the {0} does not match its SHA-256 in the boot image")]
    ChangedPart(&'static str),
    #[error("the loader named no kernel: /chosen needs a multiboot,kernel node")]
    NoKernel,
    #[error("the kernel is not an uncompressed arm64 Image on a 2 MiB boundary")]
    BadKernel,
    #[error("the {0} is not in free memory: firmware or the monitor keeps some of its place")]
    Misplaced(&'static str),
    #[error("the board needs more tables than there is room for")]
    TooManyTables,
    #[error("the range {0} cannot be mapped")]
    Unmappable(Span),
    #[error("Linux's device tree or ACPI tables take more than 2 MiB")]
    LargeTree,
    #[error("the {0} at {1:#x} does not answer")]
    Stuck(&'static str, u64),
    #[error("the SMMU at {0:#x} has too few registers to keep the log controller apart")]
    SmallSmmu(u64),
    #[error("the firmware has left LPIs on at {0:#x}, with tables that are not the monitor's")]
    LpisOn(u64),
    #[error("the monitor for granule protection {0}")]
    Realm(&'static str),
    #[error("the disk driver's template is malformed")]
    Template,
}
