//! The decoder as a whole, on seals that are made here.

mod calls;
mod hostile;
mod resuming;

use std::convert::Infallible;

use hk_abi::note;
use hk_abi::seal::{ALIGN, Method, SealHeader};
use hk_record::{Body, Call, Encoder, File, Thread, UNSET};
use zerocopy::IntoBytes;

use crate::decode::Batch;
use crate::decode::decoder::Decoder;
use crate::decode::store_order::StoreOrder;
use crate::{Abi, Cursor, Event, Kind, Origin, text};

/// A log with one seal in each segment.
#[derive(Default)]
struct Log {
    boot: u64,
    generation: u32,
    sequence: u64,
    positions: [u64; 4],
    segments: Vec<(u64, Vec<u8>)>,
}

impl Log {
    /// Seals records on a lane, just after the last of them.
    fn seal(&mut self, lane: u16, records: &[(u64, Body<'_>)]) -> &mut Self {
        let sealed = records.last().map_or(0, |&(mono, _)| mono + 1);
        self.raw(lane, &encode(records), |header| header.sealed = sealed)
    }

    fn raw(&mut self, lane: u16, bytes: &[u8], change: impl FnOnce(&mut SealHeader)) -> &mut Self {
        self.sequence += 1;
        let position = &mut self.positions[usize::from(lane)];
        let mut header = SealHeader {
            len: bytes.len() as u32,
            origin: Origin::Linux as u8,
            method: Method::Copy as u8,
            lane,
            sequence: self.sequence,
            sealed: 1000,
            position: *position,
            generation: self.generation,
            ..SealHeader::default()
        };
        change(&mut header);
        if header.method == Method::Copy as u8 {
            *position += bytes.len() as u64;
        }
        let mut run = [header.as_bytes(), bytes].concat();
        run.resize(run.len().next_multiple_of(ALIGN), 0);
        self.segments.push((self.boot, run));
        self
    }

    fn note(&mut self, sealed: u64, name: &str, fields: &[note::Field<'_>]) -> &mut Self {
        let mut bytes = Vec::new();
        note::encode(Kind::System, name, fields, |piece| bytes.extend(piece));
        self.raw(0, &bytes, |header| {
            (header.origin, header.method, header.sealed) = (Origin::Monitor as u8, 0, sealed);
        })
    }

    fn batches(&self) -> impl Iterator<Item = Batch<'_>> {
        let batch = |(boot, seals)| Batch { boot, resume: 0, verified: true, seals };
        self.segments.iter().map(|(boot, run)| (*boot, &run[..])).map(batch)
    }

    fn in_time_order(&self) -> Vec<Event> {
        let mut decoder = Decoder::new(Default::default());
        self.batches().for_each(|batch| decoder.merge.push(batch));
        decoder.end();
        let mut events = Vec::from_iter(std::iter::from_fn(|| decoder.next()));
        events.iter_mut().for_each(|event| decoder.doubts.mark(event));
        events.sort_by_key(|event| (event.boot, event.mono));
        events
    }

    fn in_store_order(&self, after: Option<Cursor>) -> Vec<Event> {
        let mut order = StoreOrder::new(Default::default(), after, false);
        collect(|mut out| {
            self.batches().try_for_each(|batch| order.push(batch, &mut out))?;
            order.finish(&mut out)
        })
    }

    fn summaries(&self) -> Vec<String> {
        self.in_time_order().iter().map(text::summary).collect()
    }
}

type Sink<'a> = &'a mut dyn FnMut(Event) -> Result<(), Infallible>;

fn collect(read: impl FnOnce(Sink<'_>) -> Result<(), Infallible>) -> Vec<Event> {
    let mut events = Vec::new();
    let Ok(()) = read(&mut |event| {
        events.push(event);
        Ok(())
    });
    events
}

fn encode(records: &[(u64, Body<'_>)]) -> Vec<u8> {
    let mut encoder = Encoder::default();
    encoder.push(records[0].0, Body::Start);
    for &(mono, body) in records {
        encoder.push(mono, body);
    }
    encoder.take()
}

fn call(name: &str) -> Call {
    Call { number: hk_record::syscalls::by_name(Abi::Arm64, name).unwrap().0, arm32: false }
}

fn thread(tid: u32, exe: &str) -> Body<'_> {
    let (exe, cwd) = (exe.as_bytes(), b"/home");
    Body::Thread(Thread { tid, pid: tid, exe, cwd, auid: UNSET, ..Thread::default() })
}

fn file(slot: u8, path: &str) -> Body<'_> {
    Body::File(File { slot, path: path.as_bytes(), inode: 9, ..File::default() })
}

fn enter(name: &str, file: Option<u8>) -> Body<'static> {
    Body::Enter { call: call(name), args: [0; 6], file }
}

fn exit(name: &str, ret: i64) -> Body<'static> {
    Body::Exit { call: call(name), ret, file: None }
}

fn getpid(ret: i64) -> Body<'static> {
    Body::Query { call: call("getpid"), args: [0; 6], file: None, ret }
}

fn name(arg: u8, base: Option<u8>, name: &str) -> Body<'_> {
    Body::Name { arg, base, name: name.as_bytes() }
}
