//! Generates the C header of the test module in `tests/hostile`, and checks that the committed one is current.
//! `HK_UPDATE=1 cargo test -p hk-record` writes it.

use std::fmt::Debug;
use std::mem::offset_of;
use std::{env, fs};

use hk_abi::clock::Clock;
use hk_abi::linux::{self, Handoff, Room, run_flags, seal_flags};
use hk_abi::locked::{self, Locked};
use hk_abi::{daemon, seal};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/hostile/formats.h");

const PREAMBLE: &str = "\
/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Generated from formats/ by `HK_UPDATE=1 cargo test -p hk-record`. Do not edit. */
#ifndef HK_FORMATS_H
#define HK_FORMATS_H

#include <linux/build_bug.h>
#include <linux/stddef.h>
#include <linux/types.h>
";

trait CType {
    fn declare(name: &str) -> String;
}

macro_rules! c_types {
    ($($rust:ty => $c:literal),+) => {
        $(impl CType for $rust {
            fn declare(name: &str) -> String {
                format!("{} {name}", $c)
            }
        })+
    };
}

c_types!(u8 => "u8", u16 => "u16", u32 => "u32", u64 => "u64");
c_types!(Clock => "struct hk_clock", Locked => "struct hk_locked", Room => "struct hk_room");

impl<T: CType, const N: usize> CType for [T; N] {
    fn declare(name: &str) -> String {
        T::declare(&format!("{name}[{N}]"))
    }
}

fn member<S, T: CType>(name: &str, _: fn(&S) -> &T) -> String {
    format!("\t{};\n", T::declare(name))
}

/// `PoolFull` becomes `POOL_FULL`.
fn shout(variant: impl Debug) -> String {
    let mut name = String::new();
    for letter in format!("{variant:?}").chars() {
        if letter.is_uppercase() && !name.is_empty() {
            name.push('_');
        }
        name.push(letter.to_ascii_uppercase());
    }
    name
}

fn generate() -> String {
    let mut out = PREAMBLE.to_owned();

    macro_rules! constants {
        ($prefix:literal, $module:ident: $($name:ident)+) => {
            out += "\n";
            $(out += &format!("#define HK_{}{} {:?}\n", $prefix, stringify!($name), $module::$name);)+
        };
    }
    macro_rules! codes {
        ($($prefix:literal: $enum:ty,)+) => {$(
            out += "\n";
            for &variant in <$enum>::ALL {
                let (name, code) = (shout(variant), variant as i64);
                let code = if code > 0xffff { format!("{code:#x}") } else { code.to_string() };
                out += &format!("#define HK_{}_{name} {code}\n", $prefix);
            }
        )+};
    }
    macro_rules! layout {
        ($struct:ident: $($field:ident)+) => {
            let name = format!("struct hk_{}", stringify!($struct).to_lowercase());
            // A member that is missing or out of order fails here or in the C compiler.
            assert!([$(offset_of!($struct, $field)),+].is_sorted(), "{name} is out of order");
            out += &format!("\n{name} {{\n");
            $(out += &member(stringify!($field), |value: &$struct| &value.$field);)+
            out += &format!("}};\nstatic_assert(sizeof({name}) == {});\n", size_of::<$struct>());
        };
    }

    constants!("ABI_", hk_abi: VERSION PAGE_BYTES MAX_CPUS);
    constants!("", linux: COMPATIBLE HANDOFF_BYTES SETTINGS_OFFSET RELAY_BYTES HEARTBEAT_MILLIS);
    constants!("SEAL_", seal: MAX_BYTES);
    constants!("SEAL_", seal_flags: COPY);
    constants!("RUN_", run_flags: ATOMIC);
    codes! {
        "STATUS": hk_abi::Status,
        "CALL": linux::Call,
        "CONTEXT": daemon::Context,
        "OUTCOME": linux::Outcome,
        "SPACE": linux::Space,
        "KIND": seal::Kind,
        "POLICY": locked::Policy,
        "OWNER": locked::DeadlineOwner,
        "WHEN_FULL": locked::WhenFull,
    }
    layout!(Clock: origin scale);
    layout!(Locked: policy seal deadline_owner when_full bus hop_count flags deadline_nanos
        lane_bytes durability_nanos controller hops epoch_seconds epoch_bytes minimum_age_seconds
        image_version host_id vendor_calls);
    layout!(Room: left capacity);
    layout!(Handoff: version lanes pool lane_bytes relay settings_len clock locked space room limits
        conduit);

    out + "\n#endif\n"
}

#[test]
fn the_committed_header_is_current() {
    if env::var_os("HK_UPDATE").is_some() {
        fs::write(PATH, generate()).unwrap();
    }
    let committed = fs::read_to_string(PATH).unwrap();
    assert!(committed == generate(), "formats.h is stale: HK_UPDATE=1 cargo test -p hk-record");
}
