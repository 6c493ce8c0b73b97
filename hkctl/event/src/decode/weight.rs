//! Roughly how much memory things keep alive, so that no log can make a reader hold too much.

use std::sync::Arc;

use crate::{Bytes, Event, Process, Value};

/// An allocation's header, its reference counts and the pointer to it.
const OVERHEAD: usize = 48;

pub(crate) fn of_argv(argv: &[Bytes]) -> usize {
    argv.iter().map(|argument| argument.len() + OVERHEAD).sum()
}

#[inline]
pub(crate) fn of_process(process: &Process) -> usize {
    let names = process.names().map(|name| name.len()).sum::<usize>();
    size_of::<Process>() + names + process.comm.len() + process.exe_path().map_or(0, <[u8]>::len)
}

#[inline]
pub(crate) fn of_event(event: &Event) -> usize {
    without_process(event) + event.process.as_deref().map_or(0, of_process)
}

/// Weighs events that are held together, and counts a process once for a run of its events.
#[derive(Default)]
pub struct SizeCounter {
    last: usize,
}

impl SizeCounter {
    #[inline]
    pub fn measure(&mut self, event: &Event) -> usize {
        let address = event.process.as_ref().map_or(0, |process| Arc::as_ptr(process).addr());
        match std::mem::replace(&mut self.last, address) == address {
            true => without_process(event),
            false => of_event(event),
        }
    }
}

#[inline]
fn without_process(event: &Event) -> usize {
    let texts = [event.path(), event.path2(), event.message.as_deref()];
    let field = |(_, value): &(_, Value)| match value {
        Value::Text(bytes) | Value::Binary(bytes) => bytes.len() + 2 * OVERHEAD,
        Value::Texts(texts) | Value::Pairs(texts) => of_argv(texts),
        _ => OVERHEAD,
    };
    size_of::<Event>()
        + texts.iter().flatten().map(|text| text.len()).sum::<usize>()
        + event.call.as_ref().and_then(|call| call.after.as_deref()).map_or(0, of_process)
        + event.argv.as_deref().map_or(0, of_argv)
        + event.fields.iter().map(field).sum::<usize>()
}
