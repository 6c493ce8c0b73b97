//! What the collector's parts tell each other: the kernel module, the probes and the agent.
//!
//! They are installed together, so these layouts may change with any release.

pub mod branch;
pub mod link;
pub mod parsing;
pub mod report;
pub mod setup;

use hk_abi::directive;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::collector::setup::Start;

/// The module's name, and its device's.
pub const NAME: &str = "hitchhiker";

/// The module's device, for root only.
///
/// - `read` gives the locked settings' text, which is empty without a monitor.
/// - `mmap` (shared, at offset 0) gives the `hk_abi::linux::RELAY_BYTES` of the relay.
/// - `poll` finds it readable when the consumer has run since the last [`RUN_MANAGER`] began.
///
/// Without a monitor, `mmap` and [`RUN_MANAGER`] fail with `ENODEV`.
pub const DEVICE: &str = "/dev/hitchhiker";

/// An ioctl that takes a [`setup::Setup`], hooks the system calls, and makes its caller the agent.
/// Only a boot's first setup counts. Its size does not fit in the number.
pub const PREPARE: u32 = ioctl::<()>(WRITE, 5);

/// An ioctl that follows [`PREPARE`], takes a [`Start`], and starts recording, once a boot. The
/// module keeps the probes attached from then on, and the calling process is neither recorded nor
/// open to signals. A positive result is a refusal, with a bit for each `crate::Hook` that
/// does not fire.
pub const START: u32 = ioctl::<Start>(WRITE, 1);

/// An ioctl that runs the daemon's manager on this CPU, wakes the consumer, and gives a [`Ran`].
pub const RUN_MANAGER: u32 = ioctl::<Ran>(READ, 2);

/// An ioctl without an argument. It returns 1 once recording has begun, and 0 before.
pub const IS_STARTED: u32 = ioctl::<()>(0, 3);

/// An ioctl of the agent's that takes a [`directive::Directive`] and the programs behind it.
pub const DIRECT: u32 = ioctl::<directive::Directive>(WRITE, 4);

/// An ioctl of the agent's that waits until the module has a file for it to parse.
pub const NEXT_QUESTION: u32 = ioctl::<parsing::Question>(READ, 6);

/// An ioctl of the agent's that gives the module what was parsed.
pub const ANSWER: u32 = ioctl::<parsing::Answer>(WRITE, 7);

/// An ioctl that makes the module keep its seals for an external recorder. It comes before
/// [`PREPARE`]. Later, it makes its caller the agent if the last one is gone.
pub const ATTACH: u32 = ioctl::<link::Attach>(WRITE, 16);

/// An ioctl of the agent's that passes on the recorder's progress, and takes the oldest seals.
/// After it, `poll` finds the device readable when there may be more.
pub const EXCHANGE: u32 = ioctl::<link::Exchange>(READ | WRITE, 17);

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Ran {
    /// An `hk_abi::linux::Outcome`, never `Interrupted`.
    pub outcome: u64,
    /// After `Idle`, when to run the manager again; zero for only when there is new work.
    pub nanos: u64,
}

const WRITE: u32 = 1;
const READ: u32 = 2;

const fn ioctl<Argument>(direction: u32, number: u32) -> u32 {
    direction << 30 | (size_of::<Argument>() as u32) << 16 | 0xb9 << 8 | number
}
