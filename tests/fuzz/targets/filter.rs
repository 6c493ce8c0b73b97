#![no_main]

use hk_fuzz::filter::{check, seeds};

libfuzzer_sys::fuzz_target!(init: hk_fuzz::sow(seeds()), |bytes: &[u8]| check(bytes));
