//! Device registers with `tock-registers`' typed fields, reached through a [`Bus`].

use core::marker::PhantomData;

pub use tock_registers::RegisterLongName;
use tock_registers::fields::{Field, FieldValue};
pub use tock_registers::interfaces::{ReadWriteable, Readable, Writeable};

use crate::{Bus, Span};

/// Declares each register twice under one name: as a constant that says where it is in its frame,
/// and as a module with its fields, if it has any.
#[macro_export]
macro_rules! registers {
    (@one $(#[$doc:meta])* $name:ident $offset:literal $width:literal []) => {
        $(#[$doc])*
        pub const $name: $crate::register::Register<()> =
            $crate::register::Register::new($offset, $width);
    };
    (@one $(#[$doc:meta])* $name:ident $offset:literal $width:literal $fields:tt) => {
        ::tock_registers::register_bitfields![u64, pub $name $fields];
        $(#[$doc])*
        pub const $name: $crate::register::Register<$name::Register> =
            $crate::register::Register::new($offset, $width);
    };
    ($($(#[$doc:meta])* $name:ident @ $offset:literal, $width:literal $fields:tt)+) => {
        $($crate::registers!(@one $(#[$doc])* $name $offset $width $fields);)+
    };
}

/// Where a register with the fields `R` lies in its frame.
pub struct Register<R> {
    pub offset: u64,
    /// In bytes.
    pub width: u8,
    fields: PhantomData<R>,
}

impl<R> Clone for Register<R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R> Copy for Register<R> {}

impl<R> Register<R> {
    pub const fn new(offset: u64, width: u8) -> Self {
        Self { offset, width, fields: PhantomData }
    }

    /// One of an array of registers that starts with this one.
    pub const fn nth(self, index: u64) -> Self {
        self.after(index * self.width as u64)
    }

    /// This register in a structure that starts `offset` bytes into the frame.
    pub const fn after(self, offset: u64) -> Self {
        Self::new(offset + self.offset, self.width)
    }

    /// The offsets of its bytes.
    pub const fn bytes(self) -> Span {
        Span::new(self.offset, self.width as u64)
    }
}

/// One device's registers.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub bus: &'a dyn Bus,
    pub base: u64,
}

impl<'a> Frame<'a> {
    pub fn at<R>(self, register: Register<R>) -> Handle<'a, R> {
        Handle(self, register)
    }
}

/// A register of one device, which can be read and written.
pub struct Handle<'a, R>(Frame<'a>, Register<R>);

impl<R: RegisterLongName> Readable for Handle<'_, R> {
    type T = u64;
    type R = R;

    fn get(&self) -> u64 {
        self.0.bus.load(self.0.base + self.1.offset, self.1.width)
    }
}

impl<R: RegisterLongName> Writeable for Handle<'_, R> {
    type T = u64;
    type R = R;

    fn set(&self, value: u64) {
        self.0.bus.store(self.0.base + self.1.offset, self.1.width, value);
    }
}

/// A field that holds the upper bits of an address, each in its own place.
pub trait AddressField<R: RegisterLongName> {
    fn address(self, register: u64) -> u64;
    fn pointing_at(self, address: u64) -> FieldValue<u64, R>;
}

impl<R: RegisterLongName> AddressField<R> for Field<u64, R> {
    fn address(self, register: u64) -> u64 {
        self.read(register) << self.shift
    }

    fn pointing_at(self, address: u64) -> FieldValue<u64, R> {
        self.val(self.read(address))
    }
}
