//! The encodings of a record's fields, each with a method that reads it and one that writes it.

pub mod read;
pub mod write;

use crate::records::*;

/// In place of a call's number: the number follows.
pub(crate) const LONG_CALL: u8 = 0xff;

/// An enum that takes one byte.
pub(crate) trait Coded: Sized {
    fn from_byte(byte: u8) -> Option<Self>;
    fn to_byte(self) -> u8;
}

macro_rules! coded_fields {
    ($($name:ident)+) => {$(
        impl Coded for $name {
            fn from_byte(byte: u8) -> Option<Self> {
                Self::from_code(byte)
            }

            fn to_byte(self) -> u8 {
                self as u8
            }
        }
    )+};
}

coded_fields!(CodeRole Denier GapCause Granularity Jump NetEvent Place Structure SystemEvent TraceTurn);
