//! What takes the monitor's place on a host with an external recorder.
//!
//! A seal only queues a header, and its bytes stay in their lane. The agent copies both out, and the
//! lane then has that room again. So a seal is as cheap as a flip, and a slow link slows producers
//! as a slow disk does.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use hk_abi::linux::Space;
use hk_abi::locked::Policy;
use hk_abi::seal::{self, HEADER_BYTES, Method, Origin, SealHeader};
use hk_abi::{MAX_CPUS, Status};
use hk_lane::seal::{seal_everything, seal_own};
use hk_lane::{Kernel, Summary, gaps};
use hk_record::GapCause;
use hk_record::collector::link::{Attach, Exchange, FromModule, ToModule, link_flags};

use crate::defer::{Work, defer};
use crate::linux::cell::Shared;
use crate::linux::heap::{read_from_user, write_to_user};
use crate::linux::layout::Task;
use crate::linux::{EALREADY, EINVAL, ENODEV, ENOMEM, Linux, Result, check, is_recording, sys};
use crate::threads::{self, Queue, Sleep};
use crate::{agent, device, monitor};

const MAX_HEADERS: u64 = 16 * 1024;
/// After so many heartbeats without the agent, nothing waits for it any more.
const MAX_MISSED_BEATS: u32 = 5;
/// Twice what the agent itself waits for the recorder in a shutdown.
const FINISH_MILLIS: u32 = 10_000;

struct Seals {
    /// A ring of [`MAX_HEADERS`], by sequence number.
    headers: *mut SealHeader,
    sealed: u64,
    taken: u64,
    generation: u32,
    /// Where each lane's last seal ended.
    ends: [u64; MAX_CPUS],
}

impl Seals {
    fn place(&self, sequence: u64) -> *mut SealHeader {
        self.headers.wrapping_add((sequence % MAX_HEADERS) as usize)
    }
}

static SEALS: Shared<Seals> = Shared::new(Seals {
    headers: core::ptr::null_mut(),
    sealed: 0,
    taken: 0,
    generation: 0,
    ends: [0; _],
});

static IS_ATTACHED: AtomicBool = AtomicBool::new(false);
static WAIT_MILLIS: AtomicU32 = AtomicU32::new(0);
static ACKNOWLEDGED: AtomicU64 = AtomicU64::new(0);
static WANTED: AtomicU64 = AtomicU64::new(0);
static IS_RESPONSIVE: AtomicBool = AtomicBool::new(false);
static IS_STOPPING: AtomicBool = AtomicBool::new(false);
static FULL_CAUSE: AtomicU8 = AtomicU8::new(GapCause::DiskFull as u8);
static HEARTBEATS: AtomicU64 = AtomicU64::new(0);
static MISSED_BEATS: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn is_attached() -> bool {
    IS_ATTACHED.load(Acquire)
}

/// Makes the module keep its seals for the agent. The caller has the device's lock.
pub fn attach(from: u64) -> Result<()> {
    let Attach { locked, wait_millis } = read_from_user(from)?;
    if !monitor::is_absent() {
        return Err(ENODEV);
    }
    if is_recording() {
        // The last agent's end is on record, and without a new one nothing more would be.
        let takes_over = is_attached() && agent::state() == agent::State::Gone;
        return takes_over.then(agent::appoint_current).ok_or(EALREADY);
    }
    if !is_attached() {
        let headers = sys::hk_allocate(MAX_HEADERS as usize * HEADER_BYTES, true);
        if headers.is_null() {
            return Err(ENOMEM);
        }
        SEALS.with(|seals| seals.headers = headers.cast());
    }
    // Zero would be a wait without end.
    WAIT_MILLIS.store((wait_millis as u32).max(1), Relaxed);
    monitor::adopt(&locked);
    IS_ATTACHED.store(true, Release);
    Ok(())
}

fn now() -> u64 {
    monitor::clock().nanos(sys::hk_stable_counter())
}

pub fn seal(lane: u32, end: u64, summary: Summary) -> core::result::Result<u64, Status> {
    let Summary { kinds, pids, wall_offset } = summary;
    SEALS.with(|seals| {
        if seals.sealed - seals.taken >= MAX_HEADERS {
            return Err(Status::Busy);
        }
        let position = core::mem::replace(&mut seals.ends[lane as usize % MAX_CPUS], end);
        seals.sealed += 1;
        let header = SealHeader {
            len: (end - position) as u32,
            origin: Origin::Linux as u8,
            method: Method::Sent as u8,
            lane: lane as u16,
            sequence: seals.sealed,
            sealed: now(),
            // The agent fills this in from the first record.
            opened: 0,
            position,
            generation: seals.generation,
            kinds,
            reserved: 0,
            pids,
            wall_offset,
        };
        // SAFETY: the place is in the ring, and the lock is held.
        unsafe { seals.place(seals.sealed).write(header) };
        Ok(end)
    })
}

pub fn start_generation() {
    SEALS.with(|seals| seals.generation += 1);
}

pub fn heartbeat() {
    HEARTBEATS.fetch_add(1, Relaxed);
    if MISSED_BEATS.fetch_add(1, Relaxed) >= MAX_MISSED_BEATS {
        let (space, cause) = (Space::DropNew as u64, GapCause::PoolFull as u64);
        apply(ToModule { space, cause, ..ToModule::default() });
    }
}

/// Why records are lost while there is no space.
pub fn full_cause() -> GapCause {
    GapCause::from_code(FULL_CAUSE.load(Relaxed)).unwrap_or(GapCause::DiskFull)
}

fn apply(to_module: ToModule) {
    ACKNOWLEDGED.fetch_max(to_module.acknowledged, Relaxed);
    IS_RESPONSIVE.store(to_module.flags & link_flags::RESPONSIVE != 0, Relaxed);
    if to_module.flags & link_flags::FINISHED != 0 {
        IS_STOPPING.store(false, Relaxed);
    }
    FULL_CAUSE.store(to_module.cause as u8, Relaxed);
    monitor::publish(&to_module);
    threads::wake(Queue::Acknowledged);
}

/// Takes the recorder's progress, and gives out the oldest seals. Only the agent calls this, and
/// from one thread.
pub fn exchange(address: u64) -> Result<()> {
    let mut exchange: Exchange = read_from_user(address)?;
    if !is_attached() {
        return Err(EINVAL);
    }
    MISSED_BEATS.store(0, Relaxed);
    apply(exchange.to_module);
    if exchange.to_module.flags & link_flags::SEAL_ALL != 0 {
        gaps::record::<Linux>();
        seal_everything::<Linux>();
    }
    // A wanted seal is made before it is wanted, so this order never names one that is not there.
    let (wanted, is_stopping) = (WANTED.load(Acquire), IS_STOPPING.load(Acquire).into());
    let (mut len, mut copied) = (0, None);
    let (sealed, taken) = loop {
        let (next, sealed, taken) = SEALS.with(|seals| {
            seals.taken = seals.taken.max(copied.unwrap_or(0));
            // SAFETY: the place is in the ring, and the lock is held.
            let next = (seals.taken < seals.sealed)
                .then(|| unsafe { seals.place(seals.taken + 1).read() });
            (next, seals.sealed, seals.taken)
        });
        let stored = |header: &SealHeader| seal::stored_bytes(header.len as usize) as u64;
        let Some(header) = next.filter(|header| len + stored(header) <= exchange.capacity) else {
            break (sealed, taken);
        };
        copy_out(&header, exchange.buffer + len)?;
        monitor::give_back(header.lane.into(), header.position + u64::from(header.len));
        (len, copied) = (len + stored(&header), Some(header.sequence));
    };
    Linux::wake_held();
    let heartbeats = HEARTBEATS.load(Relaxed);
    exchange.from_module =
        FromModule { len, sealed, taken, wanted, now: now(), heartbeats, is_stopping };
    write_to_user(address, &exchange)
}

fn copy_out(header: &SealHeader, to: u64) -> Result<()> {
    write_to_user(to, header)?;
    let (mut to, len) = (to + HEADER_BYTES as u64, header.len as usize);
    let padding = [0; seal::ALIGN];
    let [first, wrapped] = monitor::lane_bytes(header.lane.into(), header.position, len);
    for (from, len) in [first, wrapped, (padding.as_ptr(), len.wrapping_neg() % seal::ALIGN)] {
        // SAFETY: each piece lies in the lane or in the padding.
        check(unsafe { sys::hk_copy_to_user(to, from, len) })?;
        to += len as u64;
    }
    Ok(())
}

fn is_worth_waiting() -> bool {
    is_attached() && IS_RESPONSIVE.load(Relaxed) && !agent::is_agent(Task::current())
}

/// Sleeps until the recorder has the thread's records and all that is sealed, or the time is up.
pub fn wait() {
    if !is_worth_waiting() {
        return;
    }
    seal_own::<Linux>();
    let wanted = SEALS.with(|seals| seals.sealed);
    WANTED.fetch_max(wanted, Release);
    device::note_consumer_has_run();
    let is_over = || ACKNOWLEDGED.load(Relaxed) >= wanted || !IS_RESPONSIVE.load(Relaxed);
    threads::wait(Queue::Acknowledged, Sleep::Killable, Some(WAIT_MILLIS.load(Relaxed)), is_over);
}

/// Has the thread [`wait`] on its way back to user space. New privileges are of no use before then.
#[inline(never)]
pub fn wait_on_return() {
    if is_worth_waiting() {
        _ = defer(Work::Acknowledgement);
    }
}

/// Whether any call waits. Under the `deadline` policy, none does.
fn has_critical_calls() -> bool {
    monitor::locked().policy != Policy::Deadline as u8
}

/// Waits for the recorder before code is put into the kernel. The caller must be able to sleep.
pub fn wait_for_code() {
    if has_critical_calls() && is_worth_waiting() {
        seal_everything::<Linux>();
        wait();
    }
}

pub fn wait_for_privilege() {
    if has_critical_calls() {
        wait_on_return();
    }
}

/// Gives the agent the time to send or spool all that is sealed, before the machine stops.
pub fn finish() {
    if is_attached() && agent::state() == agent::State::Running {
        IS_STOPPING.store(true, Release);
        device::note_consumer_has_run();
        let is_over = || !IS_STOPPING.load(Relaxed);
        threads::wait(Queue::Acknowledged, Sleep::Killable, Some(FINISH_MILLIS), is_over);
    }
}
