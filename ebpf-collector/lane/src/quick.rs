//! The usual way of a call's records, on which the reader knows the thread and the file already.
//!
//! Nothing here calls a function before its last step, so it saves no registers. Whenever there is
//! more to do, a function writes nothing and returns false, and [`crate::calls`] does it all.

use hk_record::module::setup::NO_ARG;
use hk_record::module::setup::rule_flags::EXCLUDE_PATH;
use hk_record::{Body, MAX_CALL_BYTES, Slot};

use crate::calls::{Arguments, SystemCall};
use crate::ring::Straight;
use crate::threads::stay;
use crate::{Kernel, Pen};

impl<K: Kernel> Pen<K> {
    /// Lets later calls take the quick way, until the lane is sealed or the ring's end is near. The
    /// seal's summary must have a call in it already.
    #[inline(always)]
    pub(crate) fn open_quick_way(&mut self) {
        let (lane, state) = (self.held.lane, self.held.state());
        if state.quick_end <= lane.position.get() && !lane.counter_has_erratum {
            let lap = lane.position.get() & !lane.ring.mask;
            let last = (lap | lane.ring.mask).wrapping_sub(MAX_CALL_BYTES as u64);
            state.quick_end = state.unchecked_end.min(last);
            state.quick_origin = lane.ring.at(lap).wrapping_sub(lap as usize);
        }
    }

    #[inline(always)]
    fn lock_if_quick() -> Option<(Self, u64)> {
        let mut pen = Self::lock()?;
        let position = pen.held.lane.position.get();
        (position < pen.held.state().quick_end).then_some((pen, position))
    }

    /// # Safety
    /// [`Pen::lock_if_quick`] gave the position, and the record is a call's.
    #[inline(always)]
    unsafe fn sink_at(&mut self, position: u64) -> Straight {
        // SAFETY: below `quick_end`, any call's record ends before the ring does.
        unsafe { Straight::new(self.held.state().quick_origin.wrapping_add(position as usize)) }
    }

    #[inline(always)]
    fn finish(self, position: u64, sink: Straight, tag: u8) -> bool {
        self.held.lane.position.set(position.wrapping_add(sink.commit(tag)));
        self.close();
        true
    }
}

impl<A: Arguments> SystemCall<A> {
    /// Records the entry of a call that has one descriptor at most. Just before that, `on_rules`
    /// gets the rules of its file.
    #[inline(always)]
    pub fn record_entry_quickly<K: Kernel>(self, on_rules: impl FnOnce(u16)) -> bool {
        self.record_quickly::<K>(
            #[inline(always)]
            |pen, file, rules| {
                on_rules(rules);
                pen.held.state().caller = stay(K::current());
                Body::Enter { call: self.call, args: self.registers(), file }
            },
        )
    }

    /// Records the whole of a query that has one descriptor at most.
    #[inline(always)]
    pub fn record_query_quickly<K: Kernel>(self, ret: i64) -> bool {
        self.record_quickly::<K>(
            #[inline(always)]
            |_, file, _| Body::Query { call: self.call, args: self.registers(), file, ret },
        )
    }

    #[inline(always)]
    fn record_quickly<K: Kernel>(
        self,
        body: impl FnOnce(&mut Pen<K>, Option<Slot>, u16) -> Body<'static>,
    ) -> bool {
        let Some((mut pen, position)) = Pen::<K>::lock_if_quick() else { return false };
        if !K::is_recording() || !pen.held.state().threads.is_current(K::current(), false) {
            return false;
        }
        let (index, mut file, mut rules) = (self.recipe.fds[0], None, 0);
        if index != NO_ARG
            && let Ok(descriptor) = u32::try_from(self.argument(index) as i32)
        {
            file = K::known_slot_of_descriptor(&mut pen, descriptor);
            rules = pen.slot_rules(file);
            if file.is_none() || rules & EXCLUDE_PATH != 0 {
                return false;
            }
        }
        let body = body(&mut pen, file, rules);
        // SAFETY: both closures give a call's record.
        let mut sink = unsafe { pen.sink_at(position) };
        let (state, now) = (pen.held.state(), K::counter(false));
        let elapsed = state.elapsed.wrapping_add(now.wrapping_sub(state.counter));
        (state.counter, state.elapsed) = (now, 0);
        let tag = state.writer.write(&mut sink, &body, self.recipe.arg_count.into(), elapsed);
        pen.finish(position, sink, tag)
    }
}

/// Records the result of the current thread's call, whose entry has been written.
#[inline(always)]
pub fn record_return<K: Kernel>(ret: i64) -> bool {
    let Some((mut pen, position)) = Pen::<K>::lock_if_quick() else { return false };
    // So the entry is the lane's latest, and all of the call's records are in this seal.
    if pen.held.state().caller != stay(K::current()) {
        return false;
    }
    // SAFETY: it is a call's record.
    let mut sink = unsafe { pen.sink_at(position) };
    match pen.held.state().writer.write_return(&mut sink, ret, None) {
        Some(tag) => pen.finish(position, sink, tag),
        None => false,
    }
}
