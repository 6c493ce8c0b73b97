//! The monitor's interfaces: its calls, and the memory that it shares with Linux, the daemon and
//! the boot image.
//!
//! The invariant: every layout is little-endian, has no padding, and is written only here.
//! `docs/formats/monitor.md` is the prose.

#![no_std]
#![forbid(unsafe_code)]

pub mod clock;
#[cfg(feature = "full")]
pub mod controller;
pub mod daemon;
#[cfg(feature = "full")]
pub mod directive;
pub mod dump;
#[cfg(feature = "full")]
pub mod image;
#[cfg(feature = "full")]
pub mod inventory;
pub mod kernel;
pub mod linux;
pub mod locked;
pub mod note;
pub mod seal;
#[cfg(feature = "full")]
pub mod signature_list;

/// The version of the calls and shared pages. It changes only when an old caller would break.
pub const VERSION: u32 = 2;

/// The unit of ownership in memory.
pub const PAGE_BYTES: usize = 4096;

/// The unit of transfer on the log disk.
pub const BLOCK_BYTES: usize = 4096;

/// The most CPUs that the monitor starts.
pub const MAX_CPUS: usize = 512;

/// Declares an enum whose numbers are part of a format, each with the name that users see.
#[macro_export]
macro_rules! coded {
    ($(#[$doc:meta])* pub enum $name:ident: $repr:ty {
        $($(#[$variant_doc:meta])* $variant:ident = $code:literal => $text:literal,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr($repr)]
        pub enum $name {
            $($(#[$variant_doc])* $variant = $code,)+
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)+];

            pub const fn from_code(code: $repr) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)+
                    _ => None,
                }
            }

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == name)
            }
        }
    };
}

coded! {
    /// What a call into the monitor leaves in `x0`. A refused call changes nothing.
    pub enum Status: i64 {
        Ok = 0 => "ok",
        /// The SMCCC's `NOT_SUPPORTED`.
        Unknown = -1 => "unknown",
        BadArgument = -3 => "bad_argument",
        /// The call does not apply now, such as a seal before registration.
        BadState = -4 => "bad_state",
        /// There is no room, or another CPU is doing the same: try again.
        Busy = -5 => "busy",
        /// The disk failed the operation after its retries.
        Failed = -6 => "failed",
    }
}
