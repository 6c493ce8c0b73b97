//! The fast path of a call's records, on which the lane has described the thread and the file
//! already.
//!
//! Nothing here calls a function before its last step, so it saves no registers. Whenever there is
//! more to do, a function writes nothing and returns false, and [`crate::calls`] does it all.

use hk_record::collector::setup::NO_ARG;
use hk_record::collector::setup::rule_flags::EXCLUDE_PATH;
use hk_record::{Body, MAX_CALL_BYTES, Slot};

use crate::calls::{Arguments, SystemCall};
use crate::ring::Straight;
use crate::threads::residency;
use crate::{Appender, Kernel};

impl<K: Kernel> Appender<K> {
    /// Lets later calls take the fast path, until the lane is sealed or the ring's end is near. The
    /// seal's summary must have a call in it already.
    #[inline(always)]
    pub(crate) fn open_fast_path(&mut self) {
        let (lane, state) = (self.guard.lane, self.guard.state());
        if state.fast_end <= lane.position.get() && !lane.counter_has_erratum {
            let lap = lane.position.get() & !lane.ring.mask;
            let last = (lap | lane.ring.mask).wrapping_sub(MAX_CALL_BYTES as u64);
            state.fast_end = state.unchecked_end.min(last);
            state.fast_origin = lane.ring.at(lap).wrapping_sub(lap as usize);
        }
    }

    #[inline(always)]
    fn lock_if_fast() -> Option<(Self, u64)> {
        let mut appender = Self::lock()?;
        let position = appender.guard.lane.position.get();
        (position < appender.guard.state().fast_end).then_some((appender, position))
    }

    /// # Safety
    /// [`Appender::lock_if_fast`] gave the position, and the record is a call's.
    #[inline(always)]
    unsafe fn sink_at(&mut self, position: u64) -> Straight {
        // SAFETY: below `fast_end`, any call's record ends before the ring does.
        unsafe { Straight::new(self.guard.state().fast_origin.wrapping_add(position as usize)) }
    }

    #[inline(always)]
    fn finish(self, position: u64, sink: Straight, tag: u8) -> bool {
        self.guard.lane.position.set(position.wrapping_add(sink.commit(tag)));
        self.close();
        true
    }
}

impl<A: Arguments> SystemCall<A> {
    /// Records the entry of a call that has one descriptor at most. Just before that, `on_rules`
    /// gets the rules of its file.
    #[inline(always)]
    pub fn try_fast_entry<K: Kernel>(self, on_rules: impl FnOnce(u16)) -> bool {
        self.record_quickly::<K>(
            #[inline(always)]
            |appender, file, rules| {
                on_rules(rules);
                appender.guard.state().caller = residency(K::current());
                Body::Enter { call: self.call, args: self.registers(), file }
            },
        )
    }

    /// Records the whole of a query that has one descriptor at most.
    #[inline(always)]
    pub fn try_fast_query<K: Kernel>(self, ret: i64) -> bool {
        self.record_quickly::<K>(
            #[inline(always)]
            |_, file, _| Body::Query { call: self.call, args: self.registers(), file, ret },
        )
    }

    #[inline(always)]
    fn record_quickly<K: Kernel>(
        self,
        body: impl FnOnce(&mut Appender<K>, Option<Slot>, u16) -> Body<'static>,
    ) -> bool {
        let Some((mut appender, position)) = Appender::<K>::lock_if_fast() else { return false };
        if !K::is_recording() || !appender.guard.state().threads.is_current(K::current(), false) {
            return false;
        }
        let (index, mut file, mut rules) = (self.recipe.fds[0], None, 0);
        if index != NO_ARG
            && let Ok(descriptor) = u32::try_from(self.argument(index) as i32)
        {
            file = K::known_slot_of_descriptor(&mut appender, descriptor);
            rules = appender.slot_rules(file);
            if file.is_none() || rules & EXCLUDE_PATH != 0 {
                return false;
            }
        }
        let body = body(&mut appender, file, rules);
        // SAFETY: both closures give a call's record.
        let mut sink = unsafe { appender.sink_at(position) };
        let (state, now) = (appender.guard.state(), K::counter(false));
        let elapsed = state.elapsed.wrapping_add(now.wrapping_sub(state.counter));
        (state.counter, state.elapsed) = (now, 0);
        let tag = state.writer.write(&mut sink, &body, self.recipe.arg_count.into(), elapsed);
        appender.finish(position, sink, tag)
    }
}

/// Records the result of the current thread's call, whose entry has been written.
#[inline(always)]
pub fn record_return<K: Kernel>(ret: i64) -> bool {
    let Some((mut appender, position)) = Appender::<K>::lock_if_fast() else { return false };
    // So the entry is the lane's latest, and all of the call's records are in this seal.
    if appender.guard.state().caller != residency(K::current()) {
        return false;
    }
    // SAFETY: it is a call's record.
    let mut sink = unsafe { appender.sink_at(position) };
    match appender.guard.state().writer.write_return(&mut sink, ret, None) {
        Some(tag) => appender.finish(position, sink, tag),
        None => false,
    }
}
