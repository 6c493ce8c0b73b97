//! Every call into the monitor, and what stands in for each when there is none.

use core::arch::asm;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use hk_abi::clock::Clock;
use hk_abi::daemon::Context;
use hk_abi::linux::{
    Call, HANDOFF_BYTES, Handoff, Outcome, RELAY_BYTES, Room, SETTINGS_OFFSET, Space, run_flags,
    seal_flags,
};
use hk_abi::locked::{Locked, Policy};
use hk_abi::{MAX_CPUS, Status};
use hk_lane::pressure::run_for_room;
use hk_lane::{Kernel, Lane, Placement, Summary};
use hk_record::collector::link::ToModule;

use crate::link;
use crate::linux::cell::Late;
use crate::linux::layout::constant;
use crate::linux::sys::{self, log};
use crate::linux::{EBUSY, ENODEV, ENOMEM, EPERM, EPROTO, Linux, Result, check};

/// Without a monitor the pool is ordinary memory, and a seal goes to the [`link`] or is discarded.
static STAND_IN: Late<Handoff> = Late::zeroed();
static HANDOFF: AtomicPtr<Handoff> = AtomicPtr::new(null_mut());
static POOL: AtomicPtr<u8> = AtomicPtr::new(null_mut());
static NEEDS_LINK: AtomicBool = AtomicBool::new(false);

/// A member of the hand-off that never changes.
macro_rules! handoff {
    ($member:ident) => {
        // SAFETY: the hand-off is mapped before anything else of the module runs.
        unsafe { &(*HANDOFF.load(Relaxed)).$member }
    };
}

pub fn is_absent() -> bool {
    HANDOFF.load(Relaxed) == STAND_IN.as_ptr()
}

pub fn locked() -> &'static Locked {
    handoff!(locked)
}

pub fn clock() -> Clock {
    *handoff!(clock)
}

fn pool_bytes() -> usize {
    *handoff!(lanes) as usize * *handoff!(lane_bytes) as usize
}

fn live_limit(lane: u32) -> &'static AtomicU64 {
    // SAFETY: the word is mapped for good, and only ever read and written whole.
    unsafe {
        AtomicU64::from_ptr(&raw mut (*HANDOFF.load(Relaxed)).limits[lane as usize % MAX_CPUS])
    }
}

pub fn limit(lane: u32) -> u64 {
    live_limit(lane).load(Acquire)
}

pub fn space() -> Space {
    // SAFETY: the word is mapped for good.
    let code = unsafe { (&raw const (*HANDOFF.load(Relaxed)).space).read_volatile() };
    Space::from_code(code).unwrap_or(Space::Block)
}

pub fn room() -> Room {
    // SAFETY: the words are mapped for good.
    unsafe { (&raw const (*HANDOFF.load(Relaxed)).room).read_volatile() }
}

/// Whether the module was loaded for an external recorder, and the agent has not yet named one.
pub fn awaits_link() -> bool {
    NEEDS_LINK.load(Relaxed) && !link::is_attached()
}

/// Takes the agent's settings in place of the monitor's, before recording begins.
pub fn adopt(locked: &Locked) {
    // SAFETY: only the stand-in is written, and nothing depends on these until recording begins.
    unsafe { (&raw mut (*STAND_IN.as_ptr()).locked).write_volatile(*locked) };
    if locked.policy == Policy::Sync as u8 {
        Linux::globals().seal_each_record();
    }
}

/// Takes the agent's word on the store's room, in place of the daemon's.
pub fn publish(to_module: &ToModule) {
    // SAFETY: only the stand-in is written, and each word is read whole.
    unsafe {
        (&raw mut (*STAND_IN.as_ptr()).space).write_volatile(to_module.space);
        (&raw mut (*STAND_IN.as_ptr()).room).write_volatile(to_module.room);
    }
}

/// Lets a lane of the stand-in use the room before `position` again.
pub fn give_back(lane: u32, position: u64) {
    live_limit(lane).store(position + *handoff!(lane_bytes), Release);
}

/// Where `len` bytes of a lane's stream lie: up to the ring's end, and then from its start.
pub fn lane_bytes(lane: u32, position: u64, len: usize) -> [(*const u8, usize); 2] {
    let ring_bytes = *handoff!(lane_bytes) as usize;
    let ring = POOL.load(Relaxed).cast_const().wrapping_add(lane as usize * ring_bytes);
    let offset = position as usize & (ring_bytes - 1);
    let first = len.min(ring_bytes - offset);
    [(ring.wrapping_add(offset), first), (ring, (len - first).min(ring_bytes))]
}

fn hypercall<const N: usize>(
    call: Call,
    arguments: [u64; N],
) -> core::result::Result<[u64; 2], Status> {
    let argument = |index| arguments.get(index).copied().unwrap_or(0u64);
    let (status, first, second): (i64, u64, u64);
    let conduit = *handoff!(conduit);
    // SAFETY: there is a monitor, which changes only `x0` to `x3` and the pages that it shares.
    unsafe {
        asm!(
            "    cbnz  {conduit}, 2f",
            "    hvc   #0",
            "    b     3f",
            "2:  mov   x7, x0",
            "    mov   x0, {conduit}",
            "    .inst 0xd4000003", // smc #0, which the assembler takes only with EL3 enabled
            "3:",
            conduit = in(reg) conduit,
            inlateout("x0") call as i64 => status,
            inlateout("x1") argument(0) => first,
            inlateout("x2") argument(1) => second,
            inlateout("x3") argument(2) => _,
            in("x4") argument(3),
            in("x5") argument(4),
            in("x6") argument(5),
            out("x7") _,
            options(nostack),
        );
    }
    match Status::from_code(status) {
        Some(Status::Ok) => Ok([first, second]),
        other => Err(other.unwrap_or(Status::Unknown)),
    }
}

#[inline(always)]
pub fn seal(
    lane: u32,
    position: u64,
    flags: u64,
    summary: Summary,
) -> core::result::Result<u64, Status> {
    if is_absent() {
        return seal_without_monitor(lane, position, flags, summary);
    }
    let Summary { kinds, pids, wall_offset } = summary;
    let arguments = [lane.into(), position, flags, kinds.into(), pids, wall_offset as u64];
    hypercall(Call::Seal, arguments).map(|[next, _]| next)
}

#[inline(never)]
fn seal_without_monitor(
    lane: u32,
    position: u64,
    flags: u64,
    summary: Summary,
) -> core::result::Result<u64, Status> {
    if flags & seal_flags::MORE != 0 {
        return Err(Status::Busy);
    }
    if link::is_attached() {
        return link::seal(lane, position, summary);
    }
    give_back(lane, position);
    Ok(position)
}

pub fn start_generation() -> bool {
    if link::is_attached() {
        link::start_generation();
    }
    is_absent() || hypercall(Call::Generation, []).is_ok()
}

pub fn heartbeat() -> bool {
    if link::is_attached() {
        link::heartbeat();
    }
    !is_absent() && hypercall(Call::Heartbeat, []).is_ok_and(|[has_work, _]| has_work != 0)
}

pub fn watch(map: &hk_abi::kernel::Map) -> bool {
    hypercall(Call::Watch, [core::ptr::from_ref(map) as u64]).is_ok()
}

pub fn drain() {
    if !is_absent() {
        _ = hypercall(Call::Drain, []);
    }
}

/// Returns the outcome, and the nanoseconds after which an idle context is due again.
pub fn run_daemon(context: Context, flags: u64) -> (Outcome, u64) {
    let mut idle_nanos = 0;
    // The tests of a starved daemon put a kprobe on it, so the compiler must not look inside.
    let run = core::hint::black_box(hk_run_daemon as extern "C" fn(u64, u64, &mut u64) -> u64);
    let outcome = run(context as u64, flags, &mut idle_nanos);
    (Outcome::from_code(outcome).unwrap_or(Outcome::Dead), idle_nanos)
}

#[unsafe(no_mangle)]
extern "C" fn hk_run_daemon(context: u64, flags: u64, idle_nanos: &mut u64) -> u64 {
    if is_absent() {
        // Only the agent makes room, and one who keeps interrupts out cannot wait for it.
        let gives_up = link::is_attached() && flags & run_flags::ATOMIC != 0;
        return if gives_up { Outcome::Dead } else { Outcome::Idle } as u64;
    }
    let outcome;
    [outcome, *idle_nanos] =
        hypercall(Call::Run, [context, flags]).unwrap_or([Outcome::Busy as u64, 0]);
    outcome
}

/// Finds the monitor and maps the pool. Returns zero or a negative errno.
#[unsafe(no_mangle)]
extern "C" fn hk_attach_monitor(unprotected: bool, recorder: bool) -> i32 {
    let mut address = 0;
    let attached = match check(sys::hk_find_monitor(&mut address)) {
        // The wish counts only here, or the command line could turn protection off.
        Err(ENODEV) if unprotected || recorder => stand_in(recorder),
        Err(error) => {
            log(c"Linux was not started by the monitor, so nothing is recorded");
            Err(error)
        }
        Ok(()) => attach(address).inspect_err(|_| hk_detach_monitor()),
    };
    if attached.is_ok() && locked().policy == Policy::Sync as u8 {
        Linux::globals().seal_each_record();
    }
    attached.map_or_else(|error| -error, |()| 0)
}

fn stand_in(needs_link: bool) -> Result<()> {
    let hertz: u64;
    // SAFETY: nothing else of the module runs yet, and reading the register has no effect.
    let handoff = unsafe {
        asm!("mrs {}, cntfrq_el0", out(reg) hertz, options(nomem, nostack));
        &mut *STAND_IN.as_ptr()
    };
    // A virtual machine's counter need not start again at a reboot.
    let uptime_ticks = Linux::uptime() / 1_000_000 * hertz / 1000;
    handoff.locked = Locked::DEFAULT;
    handoff.lanes = sys::hk_cpu_count().min(MAX_CPUS as u32);
    handoff.lane_bytes = Locked::DEFAULT.lane_bytes.into();
    handoff.limits.fill(handoff.lane_bytes);
    handoff.clock = Clock::new(sys::hk_stable_counter().saturating_sub(uptime_ticks), hertz);
    HANDOFF.store(STAND_IN.as_ptr(), Relaxed);
    POOL.store(sys::hk_allocate(pool_bytes(), true).cast(), Relaxed);
    NEEDS_LINK.store(needs_link, Relaxed);
    if !needs_link {
        log(c"there is no monitor: records are captured and discarded");
    }
    if POOL.load(Relaxed).is_null() { Err(ENOMEM) } else { Ok(()) }
}

fn attach(address: u64) -> Result<()> {
    let cached = constant!(MEMREMAP_WB).into();
    // SAFETY: the firmware's description has the hand-off there.
    let handoff = unsafe { sys::memremap(address, HANDOFF_BYTES, cached) };
    if handoff.is_null() {
        return Err(ENOMEM);
    }
    HANDOFF.store(handoff.cast(), Relaxed);
    if *handoff!(version) != hk_abi::VERSION {
        log(c"the monitor and this module have different interfaces: install one release of both");
        return Err(EPROTO);
    }
    let start = *handoff!(pool);
    // SAFETY: the monitor has set these pages aside.
    let pool = unsafe { sys::hk_claim_pool(start, pool_bytes()) };
    if pool.is_null() {
        log(c"the pool cannot be mapped, or another driver has claimed it");
        return Err(EBUSY);
    }
    POOL.store(pool, Relaxed);
    let mut waiting_since = None;
    loop {
        match hypercall(Call::Register, [pool as u64]) {
            Ok(_) => return Ok(()),
            // After a kexec, what the last kernel left unsealed has to find room first.
            Err(Status::Busy) if run_for_room::<Linux>(&mut waiting_since) => {}
            Err(_) => {
                log(c"the monitor refused the pool's address");
                return Err(EPERM);
            }
        }
    }
}

/// Undoes [`hk_attach_monitor`] and [`hk_claim_lane`], when the module fails to load.
#[unsafe(no_mangle)]
extern "C" fn hk_detach_monitor() {
    let (handoff, pool) = (HANDOFF.load(Relaxed), POOL.load(Relaxed));
    // SAFETY: nothing else of the module runs now or later.
    unsafe {
        Linux::globals().lanes().for_each(|lane| sys::kvfree(core::ptr::from_ref(lane).cast()));
        if is_absent() {
            sys::kvfree(pool.cast());
        } else if !handoff.is_null() {
            if !pool.is_null() {
                sys::hk_release_pool(pool, (*handoff).pool, pool_bytes());
            }
            sys::memunmap(handoff.cast());
        }
    }
}

/// Runs on each CPU as it comes on line, before any task can.
#[unsafe(no_mangle)]
extern "C" fn hk_claim_lane(cpu: u32, counter_has_erratum: bool) -> i32 {
    if Linux::globals().lane(cpu as usize).is_some() {
        return 0;
    }
    let lane = if is_absent() { Ok([cpu.into(), 0]) } else { hypercall(Call::Lane, []) };
    let exists =
        |[number, _]: &[u64; 2]| *number < (*handoff!(lanes)).into() && cpu < MAX_CPUS as u32;
    let Some([number, position]) = lane.ok().filter(exists) else { return -ENODEV };
    let memory = sys::hk_allocate(size_of::<Lane>(), true);
    if memory.is_null() {
        return -ENOMEM;
    }
    let ring_bytes = *handoff!(lane_bytes);
    let ring = POOL.load(Relaxed).wrapping_add((number * ring_bytes) as usize);
    let (cpu, number) = (cpu as usize, number as u32);
    let placement = Placement { cpu, number, ring, ring_bytes, position, counter_has_erratum };
    // SAFETY: so large an allocation is whole pages, and the monitor gives this ring to this CPU.
    Linux::globals().add_lane(unsafe { Lane::init(memory.cast(), placement) });
    0
}

/// The text of the locked settings.
#[unsafe(no_mangle)]
extern "C" fn hk_settings(len: &mut usize) -> *const u8 {
    *len = *handoff!(settings_len) as usize;
    HANDOFF.load(Relaxed).cast::<u8>().wrapping_add(SETTINGS_OFFSET)
}

/// The physical address of the relay, or zero.
#[unsafe(no_mangle)]
extern "C" fn hk_relay(len: &mut usize) -> u64 {
    *len = RELAY_BYTES;
    *handoff!(relay)
}
