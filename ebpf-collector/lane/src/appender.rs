//! Opens this CPU's lane for a thread's records: makes room, and says whose records follow.

use hk_abi::linux::Space;
use hk_abi::seal::{self, Kind, pid_bit};
use hk_record::collector::setup::rule_flags;
use hk_record::{Body, GapCause, MAX_MESSAGE_BYTES, SystemEvent};

use crate::lane::{LaneGuard, State, append, append_call};
use crate::pressure::{Hold, run_for_room};
use crate::shares::Verdict;
use crate::sync::Masked;
use crate::threads::residency;
use crate::{Account, Kernel, Lane, Task, gaps, space, worker};

/// What one appender may write beyond its own text: a thread, three files and two names.
const OPEN_BYTES: u64 = 48 * 1024;
/// How much is sealed without waiting for the timer.
const BATCH_BYTES: u64 = 64 * 1024;

/// What a lane is opened for. It fits one register.
#[derive(Clone, Copy)]
pub struct Request(u64);

impl Request {
    const COUNTED: u64 = 1 << 16;
    const UNFILTERED: u64 = 1 << 17;
    const VITAL: u64 = 1 << 18;
    const ANONYMOUS: u64 = 1 << 19;
    const FRAGMENT: u64 = 1 << 20;
    const GAP: u64 = Kind::Gap.bit() as u64;

    pub const fn new(kind: Kind) -> Self {
        Self(kind.bit() as u64)
    }

    pub const fn and(self, kind: Kind) -> Self {
        Self(self.0 | kind.bit() as u64)
    }

    /// Marks the records as an event by themselves, so their loss always counts in a gap. Any
    /// others are parts of a call, which counts once however many of its parts are lost.
    pub const fn counted(self) -> Self {
        Self(self.0 | Self::COUNTED)
    }

    /// Has the records written even for a thread that the settings exclude.
    pub const fn unfiltered(self) -> Self {
        Self(self.0 | Self::UNFILTERED)
    }

    /// Has the records written even when the disk is full.
    pub const fn vital(self) -> Self {
        Self(self.0 | Self::VITAL)
    }

    /// Marks the records as belonging to no thread.
    pub const fn anonymous(self) -> Self {
        Self(self.0 | Self::ANONYMOUS)
    }

    /// Marks the records as part of a call whose entry or query has the thread's description, so
    /// only the thread's id has to be right.
    pub const fn fragment(self) -> Self {
        Self(self.0 | Self::FRAGMENT)
    }

    /// Makes room for a text of this length.
    pub const fn with_text(self, bytes: usize) -> Self {
        Self(self.0 | (bytes as u64) << 32)
    }

    const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    const fn text_bytes(self) -> u64 {
        self.0 >> 32
    }
}

/// The right to write records into this CPU's lane. Interrupts are masked while it lives, so
/// nothing nests, and its holder must not sleep.
pub struct Appender<K: Kernel> {
    pub(crate) guard: LaneGuard<K>,
    /// It comes last, so that it is dropped after the lock.
    _masked: Masked<K>,
}

impl<K: Kernel> Appender<K> {
    /// Opens the lane for the current thread. `None` means that nothing is to be written.
    #[inline(always)]
    pub fn open(request: Request) -> Option<Self> {
        let mut appender = Self::lock()?;
        let task = (!request.has(Request::ANONYMOUS)).then(K::current);
        let end = appender.guard.lane.position.get().wrapping_add(request.text_bytes());
        let state = appender.guard.state();
        if end < state.unchecked_end
            && K::is_recording()
            && task.is_none_or(
                #[inline(always)]
                |task| state.threads.is_current(task, request.has(Request::FRAGMENT)),
            )
        {
            appender.begin(request);
            return Some(appender);
        }
        appender.prepare(task, request)
    }

    /// Opens the lane for a call's exit, if its entry is still unsealed there and the thread has
    /// not left the CPU. The exit then needs no time of its own: all of the call's records are in
    /// this lane, in their order.
    #[inline(always)]
    pub(crate) fn open_after_entry() -> Option<Self> {
        let mut appender = Self::lock()?;
        let (position, state) = (appender.guard.lane.position.get(), appender.guard.state());
        (state.caller == residency(K::current()) && position < state.unchecked_end)
            .then_some(appender)
    }

    /// Like [`Appender::open`], for another thread.
    pub fn open_for(task: K::Task, request: Request) -> Option<Self> {
        Self::lock()?.prepare(Some(task), request)
    }

    #[inline(always)]
    pub(crate) fn lock() -> Option<Self> {
        let masked = Masked::begin();
        Some(Self { guard: K::globals().own_lane(K::cpu())?.lock(), _masked: masked })
    }

    #[inline(always)]
    fn begin(&mut self, request: Request) {
        let now = K::counter(self.guard.lane.counter_has_erratum);
        let state = self.guard.state();
        state.kinds |= request.0 as u16;
        // An earlier appender may have written nothing, and then no record has its time yet.
        state.elapsed = state.elapsed.wrapping_add(now.wrapping_sub(state.counter));
        state.counter = now;
    }

    /// The slow path of opening the lane.
    #[inline(never)]
    fn prepare(mut self, task: Option<K::Task>, request: Request) -> Option<Self> {
        let (mut waiting_since, mut has_waited) = (None, false);
        let (space, is_half_full) = loop {
            if !K::is_recording() {
                return None;
            }
            let rules = task.map_or(0, |task| self.guard.identify(task));
            if rules & rule_flags::EXCLUDE_PROGRAM != 0 && !request.has(Request::UNFILTERED) {
                return None;
            }
            if let Some(task) = task.filter(|_| !request.has(Request::VITAL)) {
                let state = self.guard.state();
                if state.meters.is_dropped::<K>(state.threads.account_of(task.tid())) {
                    count_loss::<K>(Some(task), request, GapCause::DiskFull);
                    return None;
                }
            }
            // A switch between threads, in the middle of a seal, has room already.
            let end = self.guard.lane.position.get().wrapping_add(request.text_bytes());
            if end < self.guard.state().unchecked_end {
                break (Space::Enough, false);
            }
            let space = space::<K>();
            let is_full = space >= Space::Block;
            // A thread that is about to be held adds one call, for which the store keeps room.
            let is_held = space == Space::Block && task.is_some_and(|task| may_hold(task, rules));
            if !is_full || is_held || request.has(Request::VITAL) {
                if self.make_room(request.text_bytes()) {
                    break (space, self.guard.lane.is_half_full::<K>());
                }
                self.guard.state().gave_up_waiting |= has_waited;
            }
            if is_full || self.guard.state().gave_up_waiting {
                let cause = if is_full { K::full_cause() } else { GapCause::PoolFull };
                // Without a hold the thread would lose all its later calls too.
                if count_loss::<K>(task, request, cause)
                    && task == Some(K::current())
                    && (is_held || !is_full)
                {
                    hold::<K>(self.guard.lane, self.guard.state(), rules);
                }
                return None;
            }
            drop(self);
            worker::wake::<K>(true);
            has_waited = !run_for_room::<K>(&mut waiting_since);
            self = Self::lock()?;
        };

        let lane = self.guard.lane;
        self.begin(request);
        self.guard.state().meters.charge(lane.position.get());
        if lane.unsealed() == 0 {
            self.start_seal();
        }
        if let Some(task) = task {
            self.introduce(task);
            let account = self.guard.state().threads.account_of(task.tid());
            self.guard.state().is_crowded = self.is_slowed(account)
                || space == Space::Block
                || (is_half_full && self.guard.is_crowded_for(account));
        }
        let state = self.guard.state();
        state.gave_up_waiting = false;
        state.urgency = K::globals().urgency.reasons();
        // In these cases each record takes the slow path, so that each is checked.
        let is_weighed = space >= Space::Block
            || is_half_full
            || state.is_crowded
            || state.threads.current_rules() & rule_flags::EXCLUDE_PROGRAM != 0;
        state.unchecked_end =
            if is_weighed { 0 } else { lane.sealed.get().wrapping_add(BATCH_BYTES) };
        state.fast_end = state.fast_end.min(state.unchecked_end);
        Some(self)
    }

    /// Makes the account pay for what follows, and says so in the log if it is slowed.
    #[inline(always)]
    fn is_slowed(&mut self, account: Account) -> bool {
        let verdict = self.guard.state().meters.turn_to::<K>(account);
        if verdict == Verdict::SlowedAndUnreported {
            self.guard.state().kinds |= Kind::System.bit();
            self.write(&Body::System {
                event: SystemEvent::Slowed,
                value: account.uid(),
                text: b"",
            });
        }
        verdict != Verdict::Free
    }

    fn make_room(&mut self, text_bytes: u64) -> bool {
        // Each piece of a text has a length of two bytes.
        let needed = OPEN_BYTES + text_bytes + text_bytes / 512;
        let lane = self.guard.lane;
        if lane.unsealed().saturating_add(text_bytes) >= BATCH_BYTES {
            // A seal that fails shows as a lack of room.
            _ = self.guard.seal(0);
        }
        lane.room::<K>() >= needed + hk_abi::PAGE_BYTES as u64
            && lane.unsealed().saturating_add(needed) <= seal::MAX_BYTES as u64
    }

    fn start_seal(&mut self) {
        let (lane, state) = (self.guard.lane, self.guard.state());
        let (clock, start) = (K::clock(), lane.position.get());
        let mut sink = lane.ring.wrapping(start);
        let ticks = state.counter.wrapping_sub(clock.origin);
        let tag = state.writer.start(&mut sink, clock.scale, ticks);
        lane.position.set(sink.commit(start, tag));
        state.elapsed = 0;
        self.guard.arm_timer();
    }

    /// Writes a record. Inlined, it keeps only the code for its caller's type of record.
    #[inline(always)]
    pub fn write(&mut self, body: &Body<'_>) {
        let (lane, state) = (self.guard.lane, self.guard.state());
        append(lane, &mut state.writer, &mut state.elapsed, body);
    }

    /// Writes a call's record, in which only the first `arg_count` arguments can be other than zero.
    #[inline(always)]
    pub(crate) fn write_call(&mut self, arg_count: usize, body: &Body<'_>) {
        let (lane, state) = (self.guard.lane, self.guard.state());
        append_call(lane, &mut state.writer, &mut state.elapsed, body, arg_count);
    }

    /// Writes a record whose text is first copied into the lane's buffer, if `fill` gives one.
    pub fn write_from_buffer<'a>(
        &'a mut self,
        fill: impl FnOnce(&'a mut [u8; MAX_MESSAGE_BYTES]) -> Option<Body<'a>>,
    ) {
        let (lane, state) = (self.guard.lane, self.guard.state());
        if let Some(body) = fill(&mut state.text) {
            append(lane, &mut state.writer, &mut state.elapsed, &body);
        }
    }

    /// Marks the records that follow as belonging to no thread.
    pub fn disown(&mut self) {
        self.guard.state().threads.forget_current();
        self.guard.state().caller = 0;
        self.write(&Body::Switch { tid: 0 });
    }

    /// Names a process in the seal's summary, for a record that belongs to no thread.
    pub fn mention(&mut self, pid: u32) {
        self.guard.state().pids |= pid_bit(pid);
    }

    /// The [`rule_flags`] of the thread that the lane was opened for.
    pub fn thread_rules(&mut self) -> u16 {
        self.guard.state().threads.current_rules()
    }

    /// Holds the current thread on its way back to user space, if room is short.
    #[inline(always)]
    pub fn hold_if_crowded(&mut self) {
        if self.guard.state().is_crowded {
            core::hint::cold_path();
            let rules = self.thread_rules();
            hold::<K>(self.guard.lane, self.guard.state(), rules);
        }
    }

    /// Ends the writing, with a seal if each record is to have one.
    #[inline(always)]
    pub fn close(mut self) {
        if self.guard.state().urgency != 0 {
            core::hint::cold_path();
            self.seal_and_close();
        }
    }

    #[inline(never)]
    fn seal_and_close(mut self) {
        self.guard.seal_at_once();
    }
}

/// Counts records that cannot be written. Returns false if their call has been counted already.
fn count_loss<K: Kernel>(task: Option<K::Task>, request: Request, cause: GapCause) -> bool {
    let caller = task.filter(|_| !request.has(Request::COUNTED));
    let is_new = !request.has(Request::GAP) && caller.is_none_or(Task::note_loss);
    if is_new {
        gaps::count::<K>(cause, 1);
    }
    is_new
}

#[inline(never)]
fn hold<K: Kernel>(lane: &Lane, state: &mut State, rules: u16) {
    let account = state.threads.account_of(K::current().tid());
    // A slowed account waits for all that it has written, this last record included.
    state.meters.charge(lane.position.get());
    state.meters.flush::<K>();
    K::hold(Hold { cpu: lane.cpu(), account, for_disk: may_hold(K::current(), rules) });
}

/// Whether a full disk may hold the thread. If not, its records are counted as lost.
fn may_hold(task: impl Task, rules: u16) -> bool {
    rules & rule_flags::NEVER_HOLD == 0 && !task.is_bringing_up_network()
}
