//! How the agent takes seals from the module, on a host with an external recorder.

use hk_abi::linux::Room;
use hk_abi::locked::Locked;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

/// The settings that the module would otherwise get from the monitor's handoff.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Attach {
    pub locked: Locked,
    /// The longest that a call waits for its acknowledgement.
    pub wait_millis: u64,
}

/// What the agent tells the module in an exchange.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct ToModule {
    /// The recorder has the seals up to this one.
    pub acknowledged: u64,
    /// An `hk_abi::linux::Space`.
    pub space: u64,
    pub room: Room,
    /// The `crate::GapCause` of records that find no space.
    pub cause: u64,
    /// The bits of [`link_flags`].
    pub flags: u64,
}

pub mod link_flags {
    /// The recorder answers in time, so waiting for it is worth while.
    pub const RESPONSIVE: u64 = 1;
    /// Seal every lane first, because the agent is about to end.
    pub const SEAL_ALL: u64 = 2;
    /// All is sent or spooled, so a shutdown can go on.
    pub const FINISHED: u64 = 4;
}

/// What the module answers in an exchange.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct FromModule {
    /// The length of the run of seals that it has put in the buffer.
    pub len: u64,
    /// The newest seal that it has made, and the newest that it has given out.
    pub sealed: u64,
    pub taken: u64,
    /// The newest seal for whose acknowledgement a call has waited.
    pub wanted: u64,
    pub now: u64,
    pub heartbeats: u64,
    /// It is 1 while a shutdown waits for [`link_flags::FINISHED`].
    pub is_stopping: u64,
}

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Exchange {
    pub to_module: ToModule,
    /// The address and the size of the agent's buffer.
    pub buffer: u64,
    pub capacity: u64,
    pub from_module: FromModule,
}
