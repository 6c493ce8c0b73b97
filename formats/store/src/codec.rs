//! The one encoding of the store's structures: fields in order, little-endian, with no padding.
//!
//! A list or a text starts with a 16-bit count, and an optional value with a byte of 0 or 1.

use alloc::string::String;
use alloc::vec::Vec;

use hk_abi::linux::Space;
use hk_abi::locked::WhenFull;

use crate::Error;

pub trait Codec: Sized {
    fn put(&self, out: &mut Vec<u8>);

    /// Reads a value off the front of `input`.
    fn take(input: &mut &[u8]) -> Result<Self, Error>;

    fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.put(&mut out);
        out
    }

    /// Reads a value that is the whole of `input`.
    fn decode(mut input: &[u8]) -> Result<Self, Error> {
        let value = Self::take(&mut input)?;
        if input.is_empty() { Ok(value) } else { Err(Error::Malformed("trailing bytes")) }
    }
}

/// Declares a struct whose encoding is its fields in order.
#[macro_export]
macro_rules! structure {
    ($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field_vis:vis $field:ident: $type:ty,)+
    }) => {
        $(#[$meta])*
        $vis struct $name {
            $($(#[$field_meta])* $field_vis $field: $type,)+
        }

        impl $crate::Codec for $name {
            fn put(&self, out: &mut $crate::codec::Output) {
                $($crate::Codec::put(&self.$field, out);)+
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::Error> {
                Ok(Self { $($field: $crate::Codec::take(input)?,)+ })
            }
        }
    };
}

/// Lets [`structure`] name a vector in crates with and without `std`.
#[doc(hidden)]
pub type Output = Vec<u8>;

/// Declares an enum whose encoding is a byte that names the variant, and then its value.
macro_rules! choice {
    ($(#[$meta:meta])* pub enum $name:ident {
        $($(#[$variant_meta:meta])* $variant:ident($type:ty) = $code:literal,)+
    }) => {
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* $variant($type),)+
        }

        impl $crate::Codec for $name {
            fn put(&self, out: &mut $crate::codec::Output) {
                match self {
                    $(Self::$variant(value) => {
                        out.push($code);
                        $crate::Codec::put(value, out);
                    })+
                }
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::Error> {
                match <u8 as $crate::Codec>::take(input)? {
                    $($code => Ok(Self::$variant($crate::Codec::take(input)?)),)+
                    _ => Err($crate::Error::Malformed("an unknown kind")),
                }
            }
        }
    };
}
pub(crate) use choice;

/// Encodes [`hk_abi::coded`] enums as one byte.
macro_rules! codes {
    ($($name:ty),+) => {$(
        impl $crate::Codec for $name {
            fn put(&self, out: &mut $crate::codec::Output) {
                out.push(*self as u8);
            }

            fn take(input: &mut &[u8]) -> Result<Self, $crate::Error> {
                let code = <u8 as $crate::Codec>::take(input)?;
                Self::from_code(code.into()).ok_or($crate::Error::Malformed("an unknown code"))
            }
        }
    )+};
}
pub(crate) use codes;

codes!(Space, WhenFull);

macro_rules! integers {
    ($($type:ty),+) => {$(
        impl Codec for $type {
            fn put(&self, out: &mut Vec<u8>) {
                out.extend_from_slice(&self.to_le_bytes());
            }

            fn take(input: &mut &[u8]) -> Result<Self, Error> {
                Codec::take(input).map(Self::from_le_bytes)
            }
        }
    )+};
}

integers!(u8, u16, u32, u64, i64);

impl<const N: usize> Codec for [u8; N] {
    fn put(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let (taken, rest) = input.split_first_chunk().ok_or(Error::Short)?;
        *input = rest;
        Ok(*taken)
    }
}

impl Codec for bool {
    fn put(&self, out: &mut Vec<u8>) {
        out.push(u8::from(*self));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        match u8::take(input)? {
            0 => Ok(false),
            1 => Ok(true),
            _ => Err(Error::Malformed("a flag that is neither 0 nor 1")),
        }
    }
}

impl<T: Codec> Codec for Option<T> {
    fn put(&self, out: &mut Vec<u8>) {
        self.is_some().put(out);
        self.iter().for_each(|value| value.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        bool::take(input)?.then(|| T::take(input)).transpose()
    }
}

impl<T: Codec> Codec for Vec<T> {
    fn put(&self, out: &mut Vec<u8>) {
        put_count(self.len(), out);
        self.iter().for_each(|item| item.put(out));
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        (0..u16::take(input)?).map(|_| T::take(input)).collect()
    }
}

impl Codec for String {
    fn put(&self, out: &mut Vec<u8>) {
        put_bytes(self.as_bytes(), out);
    }

    fn take(input: &mut &[u8]) -> Result<Self, Error> {
        let text = str::from_utf8(take_bytes(input)?);
        text.map(String::from).map_err(|_| Error::Malformed("text that is not UTF-8"))
    }
}

pub(crate) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_count(bytes.len(), out);
    out.extend_from_slice(bytes);
}

pub(crate) fn take_bytes<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Error> {
    let len = usize::from(u16::take(input)?);
    input.split_off(..len).ok_or(Error::Short)
}

fn put_count(count: usize, out: &mut Vec<u8>) {
    u16::try_from(count).expect("every list has a limit far below 65,536").put(out);
}

/// Reads a tag, whose last byte is a version. A later version is refused as such.
pub fn take_tag<const N: usize>(input: &mut &[u8], tag: [u8; N]) -> Result<(), Error> {
    let found = <[u8; N]>::take(input)?;
    match found[N - 1] {
        _ if found == tag => Ok(()),
        version if found[..N - 1] == tag[..N - 1] && version > tag[N - 1] => {
            Err(Error::Newer(version))
        }
        _ => Err(Error::Unrecognized),
    }
}
