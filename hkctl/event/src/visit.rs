//! Reads an event's fields, by the table in `field.rs`.

use std::sync::Arc;

use hk_record::syscalls::Abi;

use crate::field::with_table;
use crate::{Bytes, Event, Field, File, Key, Process, ValueRef, names};

macro_rules! define_readers {
    (
        computed |$event:ident| { $($computed:ident $c_name:literal $c_type:ident = $get:expr;)+ }
        described |$of:ident| { $($described:ident $d_name:literal $d_type:ident = $d_get:expr;)+ }
        process { $($process:ident $p_name:literal = $member:ident;)+ }
        stored { $($stored:ident $s_name:literal $s_type:ident;)+ }
        rare { $($rare:ident $r_name:literal $r_type:ident;)+ }
    ) => {
        impl Event {
            #[inline]
            pub fn get(&self, field: Field) -> Option<ValueRef<'_>> {
                let $event = self;
                match field {
                    $(Field::$computed => $get,)+
                    $(Field::$described => {
                        let $of = self.process.as_deref()?;
                        $d_get
                    })+
                    $(Field::$process => bytes(&self.process.as_ref()?.$member),)+
                    _ => self.field(field).map(Into::into),
                }
            }

            /// Shows `visitor` each field that the event has.
            #[inline]
            pub fn visit<'e>(&'e self, visitor: &mut impl Visitor<'e>) {
                let $event = self;
                $(if let Some(value) = $get {
                    visitor.field(Field::$computed, value);
                })+
                if let Some(process) = &self.process {
                    visitor.process(process);
                }
                for (key, value) in &self.fields {
                    match key {
                        &Key::Listed(field) => visitor.field(field, value.into()),
                        Key::Unlisted(name) => visitor.unlisted(name, value.into()),
                    }
                }
            }
        }

        impl Process {
            /// Shows `visitor` the fields that every event of this description has alike.
            #[inline]
            pub fn visit<'e>(&'e self, visitor: &mut (impl Visitor<'e> + ?Sized)) {
                let $of = self;
                $(if let Some(value) = $d_get {
                    visitor.field(Field::$described, value);
                })+
                $(if let Some(value) = bytes(&self.$member) {
                    visitor.field(Field::$process, value);
                })+
            }

            /// Its names and paths, other than `comm` and `exe`.
            pub(crate) fn names(&self) -> impl Iterator<Item = &Bytes> {
                [$(&self.$member,)+].into_iter().flatten()
            }

            pub(crate) fn names_mut(&mut self) -> impl Iterator<Item = &mut Bytes> {
                [$(&mut self.$member,)+].into_iter().flatten()
            }
        }
    };
}

with_table!(define_readers);

/// What [`Event::visit`] shows an event to.
pub trait Visitor<'e> {
    fn field(&mut self, field: Field, value: ValueRef<'e>);

    fn unlisted(&mut self, name: &'e str, value: ValueRef<'e>);

    /// Many events share one description, so a visitor may remember what it made of it.
    #[inline]
    fn process(&mut self, process: &'e Arc<Process>) {
        process.visit(self);
    }
}

#[inline]
fn word(word: &str) -> Option<ValueRef<'_>> {
    Some(ValueRef::Text(word.as_bytes()))
}

#[inline]
fn bytes(bytes: &Option<Bytes>) -> Option<ValueRef<'_>> {
    bytes.as_deref().map(ValueRef::Text)
}

#[inline]
fn end<'e>(
    inet: &'e Option<std::net::SocketAddr>,
    vsock: &'e Option<Bytes>,
) -> Option<ValueRef<'e>> {
    inet.as_ref().map(ValueRef::Endpoint).or(bytes(vsock))
}

#[inline]
fn number(number: impl Into<u64>) -> Option<ValueRef<'static>> {
    Some(ValueRef::Number(number.into()))
}

#[inline]
fn mark(set: bool) -> Option<ValueRef<'static>> {
    set.then_some(ValueRef::Flag(true))
}

/// The file, if the call found one and not just its name is known.
#[inline]
fn found(event: &Event) -> Option<&File> {
    event.file.as_deref().filter(|file| file.inode != 0)
}
