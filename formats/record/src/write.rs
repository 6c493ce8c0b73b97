//! The one writer of records, for the kernel module and for tests. It cannot panic.

use crate::fields::write::{FieldWriter, Sink, zigzag};
use crate::history::History;
use crate::records::*;
use crate::{VERSION, layout};

/// Writes one lane. All zeros are a valid writer.
#[derive(Clone, Debug, Default)]
pub struct Writer {
    history: History,
}

impl Writer {
    /// Writes the [`Body::Start`] that opens a seal, and returns its tag. `scale` is the
    /// nanoseconds of a tick times 2³², and `ticks` counts from the monitor's start.
    pub fn start(&mut self, sink: &mut impl Sink, scale: u64, ticks: u64) -> u8 {
        self.history.forget();
        let mut fields = FieldWriter::new(sink, &mut self.history, 0);
        fields.byte(VERSION);
        fields.number(scale);
        fields.number(ticks);
        fields.time(0);
        layout::START
    }

    /// Writes any other record, `elapsed` ticks after the last, and returns its tag. A call's
    /// arguments from `arg_count` on are written as zeros; one call always has the same count.
    #[inline(always)]
    pub fn write(
        &mut self,
        sink: &mut impl Sink,
        body: &Body<'_>,
        arg_count: usize,
        elapsed: u64,
    ) -> u8 {
        if let Body::Exit { call, ret, file } = *body
            && elapsed == 0
            && self.history.is_latest(call)
            && let Some(tag) = self.write_return(sink, ret, file)
        {
            return tag;
        }
        let mut fields = FieldWriter::new(sink, &mut self.history, arg_count);
        let tag = layout::write(body, &mut fields);
        fields.time(elapsed);
        tag | fields.tag_flags
    }

    /// Writes the [`Body::Exit`] of the seal's last call, at the time of the last record, and
    /// returns its tag. For the one result that has no such form it writes nothing.
    #[inline(always)]
    pub fn write_return(
        &mut self,
        sink: &mut impl Sink,
        ret: i64,
        file: Option<Slot>,
    ) -> Option<u8> {
        // Adding one keeps the record from ending in a zero.
        let result = zigzag(ret).checked_add(1)?;
        let mut fields = FieldWriter::new(sink, &mut self.history, 0);
        fields.file(file);
        fields.number(result);
        Some(layout::RETURN | fields.tag_flags)
    }
}
