//! Generates the kernel module's C header, and checks that the committed one is current.
//! `HK_UPDATE=1 cargo test -p hk-module` writes it.

use std::fmt::Debug;
use std::mem::offset_of;
use std::{env, fs};

use hk_abi::clock::Clock;
use hk_abi::linux::{self, Handoff, run_flags, seal_flags};
use hk_abi::locked::{self, Locked};
use hk_abi::{daemon, seal};
use hk_module::Ran;
use hk_module::directive::{self, Directive, Program};
use hk_module::setup::{self, Recipe, Rule, Setup, Start, call_flags, found_flags, rule_flags};
use hk_record::{self as record, file_flags, text_flags};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../guest-patches/module/formats.h");

const PREAMBLE: &str = "\
/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Generated from formats/ by `HK_UPDATE=1 cargo test -p hk-module`. Do not edit. */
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

c_types!(u8 => "u8", u16 => "u16", u32 => "u32", u64 => "u64", i32 => "s32");
c_types!(Clock => "struct hk_clock", Locked => "struct hk_locked");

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
    layout!(Handoff: version lanes pool lane_bytes relay settings_len clock locked space limits);
    let Locked { policy, deadline_nanos, lane_bytes, durability_nanos, .. } = Locked::DEFAULT;
    out += &format!(
        "\n#define HK_LOCKED_DEFAULT {{ .policy = {policy}, .deadline_nanos = {deadline_nanos}, \\\n\
         \t.lane_bytes = {lane_bytes}, .durability_nanos = {durability_nanos} }}\n"
    );

    constants!("RECORD_", record: VERSION);
    constants!("", record: TAG_FILE TAG_ARM32 HISTORY_SLOTS MAX_PIECE_BYTES MAX_ARGV_BYTES
        MAX_MESSAGE_BYTES MAX_PATH_BYTES MAX_GROUPS UNSET);
    constants!("FILE_", file_flags: DELETED MEMORY TRUNCATED);
    constants!("TEXT_", text_flags: TRUNCATED OMITTED);
    codes! {
        "RECORD": record::Tag,
        "DENIER": record::Denier,
        "HOOK": record::Hook,
        "CODE": record::CodeRole,
        "NET": record::NetEvent,
        "SYSTEM": record::SystemEvent,
        "GAP": record::GapCause,
        "PLACE": record::Place,
        "TRACE": record::TraceTurn,
    }

    constants!("DEVICE_", hk_module: NAME PREPARE START RUN_MANAGER IS_STARTED DIRECT);
    constants!("", setup: MAX_PROBES MAX_RULES MAX_RULE_PATH_BYTES MAX_EXCLUDED_USERS CALLS NO_ARG);
    constants!("FOUND_", found_flags: FTRACE_OFF AUDIT_OFF);
    constants!("RECIPE_", call_flags: QUERY CRITICAL EXCLUDED RETURNS_FD NEVER_RETURNS);
    constants!("RULE_", rule_flags: APP_LOG NOT_APP_LOG EXCLUDE_PATH EXCLUDE_PROGRAM OMIT_ARGV
        OMIT_MESSAGES NEVER_HOLD);
    codes! {
        "SPECIAL": setup::Special,
        "FIELD": setup::Field,
    }
    constants!("DIRECTIVE_", directive: VERSION MAX_PROGRAMS MAX_STEPS MAX_SECONDS MAX_EDGES);
    codes! {
        "PURPOSE": directive::Purpose,
    }
    layout!(Directive: version purpose program_count pid seconds edges policy_sha256 ordered);
    layout!(Program: sha256 calls step_count steps);
    layout!(Ran: outcome nanos);
    layout!(Setup: recipes rules rule_count hashes excluded_user_count reserved excluded_users
        offsets);
    layout!(Start: found link_count links);
    layout!(Recipe: flags special arg_count paths texts fds folders);
    layout!(Rule: flags len path);

    out + "\n#endif\n"
}

#[test]
fn the_committed_header_is_current() {
    if env::var_os("HK_UPDATE").is_some() {
        fs::write(PATH, generate()).unwrap();
    }
    let committed = fs::read_to_string(PATH).unwrap();
    assert!(committed == generate(), "formats.h is stale: HK_UPDATE=1 cargo test -p hk-module");
}
