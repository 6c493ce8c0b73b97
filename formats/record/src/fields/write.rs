//! Writes fields. It cannot panic.

use super::{Coded, LONG_CALL};
use crate::history::History;
use crate::records::*;
use crate::{Address, MAX_ARGS, MAX_PIECE_BYTES, TAG_ARM32, TAG_FILE, UNSET, VERSION};

/// The most that a number takes.
pub(crate) const NUMBER_BYTES: usize = 10;

/// Takes all of a record but its tag, which its caller stores last.
pub trait Sink {
    /// Where a byte goes that is known only after those behind it.
    type Place;

    fn reserve(&mut self) -> Self::Place;
    fn fill(&mut self, place: Self::Place, byte: u8);
    fn byte(&mut self, byte: u8);
    fn bytes(&mut self, bytes: &[u8]);
}

/// Writes fields, with a method for each encoding in the layout. All are inlined, so the sink stays
/// in registers.
pub(crate) struct FieldWriter<'a, S> {
    sink: &'a mut S,
    history: &'a mut History,
    arg_count: usize,
    pub tag_flags: u8,
    /// Later fields of the same record depend on these three.
    call: Call,
    auid: u32,
    has_more: bool,
}

impl<'a, S: Sink> FieldWriter<'a, S> {
    #[inline(always)]
    pub fn new(sink: &'a mut S, history: &'a mut History, arg_count: usize) -> Self {
        let call = Call::default();
        Self { sink, history, arg_count, tag_flags: 0, call, auid: UNSET, has_more: false }
    }

    #[inline(always)]
    pub fn time(&mut self, elapsed: u64) {
        self.number(elapsed.wrapping_add(1));
    }

    #[inline(always)]
    pub fn call(&mut self, call: Call) {
        self.call = call;
        self.tag_flags |= if call.arm32 { TAG_ARM32 } else { 0 };
        self.byte(call.number.min(LONG_CALL.into()) as u8);
        if call.number >= LONG_CALL.into() {
            core::hint::cold_path();
            self.number(call.number);
        }
    }

    /// A server goes from one connection to the next in the same steps, so the differences repeat
    /// where the slots do not, and then compress.
    #[inline(always)]
    pub fn slot(&mut self, slot: Slot) {
        let last = core::mem::replace(&mut self.history.slot, slot);
        self.byte(slot.wrapping_sub(last));
    }

    #[inline(always)]
    pub fn file(&mut self, file: Option<Slot>) {
        if let Some(slot) = file {
            self.tag_flags |= TAG_FILE;
            self.slot(slot);
        }
    }

    #[inline(always)]
    pub fn args(&mut self, args: [u64; MAX_ARGS]) {
        let place = self.sink.reserve();
        let mut changed = 0;
        let last = self.history.last_mut(self.call, VERSION);
        // The loop is written out, so that the arguments stay in registers.
        macro_rules! each {
            ($($index:literal)+) => {'done: {$(
                if $index >= self.arg_count {
                    break 'done;
                }
                if args[$index] != last[$index] {
                    put_signed(self.sink, args[$index].wrapping_sub(last[$index]) as i64);
                    last[$index] = args[$index];
                    changed |= 1 << $index;
                }
            )+}};
        }
        each!(0 1 2 3 4 5);
        self.sink.fill(place, changed);
    }

    #[inline(always)]
    pub fn auid(&mut self, auid: u32) {
        self.auid = auid;
        self.number(auid);
    }

    #[inline(always)]
    pub fn bytes_if_auid(&mut self, bytes: &[u8]) {
        if self.auid != UNSET {
            self.bytes(bytes);
        }
    }

    #[inline(always)]
    pub fn file_flags(&mut self, flags: u8) {
        self.has_more = flags & file_flags::MORE != 0;
        self.byte(flags);
    }

    #[inline(always)]
    pub fn bytes_if_more(&mut self, bytes: &[u8]) {
        if self.has_more {
            self.bytes(bytes);
        }
    }

    #[inline(always)]
    pub fn flag(&mut self, flag: bool) {
        self.byte(flag.into());
    }

    #[inline(always)]
    pub fn coded(&mut self, value: impl Coded) {
        self.byte(value.to_byte());
    }

    #[inline(always)]
    pub fn optional_signed(&mut self, number: Option<i64>) {
        self.flag(number.is_some());
        number.into_iter().for_each(|number| self.signed(number));
    }

    #[inline(always)]
    pub fn digest(&mut self, digest: Option<&[u8; 32]>) {
        self.bytes(digest.map_or(&[], |digest| digest));
    }

    #[inline(always)]
    pub fn text(&mut self, text: Text<'_>) {
        self.pieces(text.pieces);
        self.byte(text.flags);
    }

    #[inline(always)]
    pub fn pieces(&mut self, pieces: Pieces<'_>) {
        for mut rest in pieces {
            while !rest.is_empty() {
                let piece;
                (piece, rest) = rest.split_at_checked(MAX_PIECE_BYTES).unwrap_or((rest, &[]));
                self.bytes(piece);
            }
        }
        self.byte(0);
    }

    #[inline(always)]
    pub fn address(&mut self, address: Address<'_>) {
        if matches!(address, Address::None) {
            self.byte(0);
        }
        address.with_sockaddr(
            #[inline(always)]
            |family, rest| {
                self.number(size_of_val(&family) as u64 + rest.len() as u64);
                self.sink.bytes(&family.to_le_bytes());
                self.sink.bytes(rest);
            },
        );
    }

    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        self.number(bytes.len() as u64);
        self.sink.bytes(bytes);
    }

    #[inline(always)]
    pub fn signed(&mut self, number: impl Into<i64>) {
        put_signed(self.sink, number.into());
    }

    #[inline(always)]
    pub fn number(&mut self, number: impl Into<u64>) {
        put_number(self.sink, number.into());
    }

    #[inline(always)]
    pub fn byte(&mut self, byte: u8) {
        self.sink.byte(byte);
    }
}

/// A field's value, for [`Body::most_bytes`].
pub(crate) trait Field: Copy {
    /// The most bytes that the value takes, in any encoding.
    #[inline(always)]
    fn most_bytes(self) -> usize {
        NUMBER_BYTES + 1
    }
}

macro_rules! small_fields {
    ($($type:ty),+) => { $(impl Field for $type {})+ };
}

small_fields!(bool, u8, u16, u32, u64, i32, i64, Call, Option<Slot>, Option<i64>);
impl<T: Coded + Copy> Field for T {}

macro_rules! large_fields {
    ($($value:ident: $type:ty => $len:expr,)+) => {$(
        impl Field for $type {
            #[inline(always)]
            fn most_bytes(self) -> usize {
                let $value = self;
                NUMBER_BYTES + $len
            }
        }
    )+};
}

large_fields! {
    _args: [u64; MAX_ARGS] => MAX_ARGS * NUMBER_BYTES,
    _digest: Option<&[u8; 32]> => 32,
    bytes: &[u8] => bytes.len(),
    text: Text<'_> => text.pieces.most_bytes(),
    // A piece that is cut gets lengths of two bytes, and the others have theirs in `rest` already.
    pieces: Pieces<'_> => pieces.next.len() + pieces.next.len() / 512 + 2 * pieces.rest.len(),
    address: Address<'_> => match address {
        Address::Unix(bytes) | Address::Other { bytes, .. } => 2 + bytes.len(),
        Address::None | Address::Inet(_) => 24,
    },
}

#[inline(always)]
pub fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

#[inline(always)]
fn put_signed(sink: &mut impl Sink, number: i64) {
    put_number(sink, zigzag(number));
}

#[inline(always)]
fn put_number(sink: &mut impl Sink, mut number: u64) {
    while number >= 0x80 {
        sink.byte(number as u8 | 0x80);
        number >>= 7;
    }
    sink.byte(number as u8);
}
