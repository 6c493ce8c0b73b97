//! Back-pressure. A producer sleeps on its way back to user space, where it holds no lock.

use hk_abi::linux::{Outcome, Space, run_flags};

use crate::{Kernel, Lane, space, worker};

/// This is long enough for a slow disk, and short enough not to look like a lockup.
const RUN_FOR_ROOM_NANOS: u64 = 2_000_000_000;

/// What a held thread waits for: room in a CPU's lane, and on the disk unless it is exempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub cpu: usize,
    pub for_disk: bool,
}

impl Hold {
    pub fn is_over<K: Kernel>(self) -> bool {
        !K::is_recording()
            || match space::<K>() {
                Space::DropNew => true,
                Space::Block => !self.for_disk,
                _ => !K::recorder().lane(self.cpu).is_some_and(Lane::is_half_full::<K>),
            }
    }
}

/// Sleeps until the hold is over.
pub fn wait<K: Kernel>(hold: Hold) {
    if !hold.is_over::<K>() {
        worker::wake::<K>(true);
        K::sleep_held(hold);
    }
}

/// Whether one who has a long record to write had better wait for room first.
pub fn is_short_of_room<K: Kernel>() -> bool {
    K::recorder().lane(K::cpu()).is_some_and(Lane::is_half_full::<K>)
}

/// Runs one step of the consumer, as the last resort of one who cannot sleep and finds no room.
/// Returns false when it is time to give up.
pub fn run_for_room<K: Kernel>(since: &mut Option<u64>) -> bool {
    let now = K::uptime();
    let (outcome, _) = K::run_consumer(run_flags::ATOMIC);
    outcome != Outcome::Dead && now.wrapping_sub(*since.get_or_insert(now)) < RUN_FOR_ROOM_NANOS
}
