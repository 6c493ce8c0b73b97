//! Why a boot stops, or goes on without a log.

use hk_board::{Obstacle, Span};

#[derive(Debug, thiserror::Error)]
pub enum BootError {
    #[error("this board cannot run the monitor: {0}")]
    Board(Obstacle),
    #[error("the boot CPU is not in the device tree")]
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
    #[error("there are no {0} free bytes of memory in a row")]
    NoMemory(u64),
    #[error("the board's memory map needs more translation tables than there is room for")]
    TooManyTables,
    #[error("the range {0} cannot be mapped")]
    Unmappable(Span),
    #[error("Linux's device tree is larger than 2 MiB")]
    LargeTree,
    #[error("no SMMUv3 with stage 2 guards this board's DMA; boot.allow_no_smmu accepts that")]
    NoSmmu,
    #[error("the board has no source of randomness; boot.allow_no_entropy accepts that")]
    NoEntropy,
    #[error("the SMMU does not answer")]
    SmmuStuck,
    #[error(
        "deadline_owner = \"monitor\" needs a GICv3 with an EL2 timer, and this board has none"
    )]
    NoOwnDeadline,
    #[error("there is no log controller at {0:#x}")]
    NoController(u64),
    #[error("the disk driver's template is malformed")]
    Template,
    #[error("the log disk: {0}")]
    Disk(hk_replay::Error),
    #[error("there is no log to write to, so Linux is not started")]
    NoLog,
}
