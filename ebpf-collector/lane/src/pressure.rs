//! Back-pressure. A producer sleeps on its way back to user space, where it holds no lock.

use hk_abi::linux::{Outcome, Space, run_flags};

use crate::sync::Masked;
use crate::{Account, Appender, Kernel, Task, shares, space, worker};

/// How long one who cannot sleep runs the consumer for room. It is long enough for a slow disk, and
/// short enough not to look like a lockup.
const RUN_FOR_ROOM_NANOS: u64 = 2_000_000_000;

/// What a held thread waits for: room in a CPU's lane, its account's turn, and room on the disk
/// unless it is exempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold {
    pub cpu: usize,
    pub account: Account,
    pub for_disk: bool,
}

impl Hold {
    pub fn is_over<K: Kernel>(self) -> bool {
        !K::is_recording()
            || match space::<K>() {
                Space::DropNew => true,
                Space::Block => !self.for_disk,
                _ => !self.is_crowded_out::<K>() && !shares::must_wait::<K>(self.account),
            }
    }

    fn is_crowded_out<K: Kernel>(self) -> bool {
        K::globals().lane(self.cpu).is_some_and(|lane| {
            let _masked = Masked::<K>::begin();
            lane.is_half_full::<K>() && lane.lock::<K>().is_crowded_for(self.account)
        })
    }
}

/// Sleeps until the hold is over.
pub fn wait<K: Kernel>(hold: Hold) {
    if !hold.is_over::<K>() {
        // Running the daemon early for a slowed account would only cost more of the disk.
        if hold.is_crowded_out::<K>() {
            worker::wake::<K>(true);
        }
        K::sleep_held(hold);
    }
}

/// What the current thread had better wait for before it writes a long record, or starts another
/// thread.
pub fn hold_due<K: Kernel>() -> Option<Hold> {
    let mut appender = Appender::<K>::lock()?;
    if !appender.guard.state().is_crowded && !appender.guard.lane.is_half_full::<K>() {
        return None;
    }
    let (cpu, account) = (appender.guard.lane.cpu(), K::current().account());
    let is_due =
        appender.guard.is_crowded_for(account) || appender.guard.state().meters.is_slowed(account);
    is_due.then_some(Hold { cpu, account, for_disk: false })
}

/// Runs one step of the consumer, as the last resort of one who cannot sleep and finds no room.
/// Returns false when it is time to give up.
pub fn run_for_room<K: Kernel>(since: &mut Option<u64>) -> bool {
    let now = K::uptime();
    let (outcome, _) = K::run_consumer(run_flags::ATOMIC);
    outcome != Outcome::Dead && now.wrapping_sub(*since.get_or_insert(now)) < RUN_FOR_ROOM_NANOS
}
