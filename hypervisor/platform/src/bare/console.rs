//! The board's UART, which the monitor shares with Linux and only ever writes to.

use core::fmt::{self, Write};
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use hk_abi::clock::Clock;

use super::clock::counter;
use super::registers::*;
use crate::setup::Console;

/// Linux can stop the UART, and that must not stop the monitor.
const MAX_POLLS: u32 = 100_000;

/// A [`Console`], stored as two atomic words.
static CONSOLE: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

pub fn attach(console: Console) {
    let words: [u64; 2] = zerocopy::transmute!(console);
    CONSOLE.iter().zip(words).for_each(|(slot, word)| slot.store(word, Relaxed));
}

pub fn print(line: fmt::Arguments<'_>) {
    let mut console: Console =
        zerocopy::transmute!(CONSOLE.each_ref().map(|word| word.load(Relaxed)));
    if console.base != 0 {
        write!(console, "hitchhiker: {line}\r\n").ok();
    }
}

/// Lets the UART send what it holds, which the firmware's power-off would cut short.
pub fn flush() {
    const PART_OF_A_SECOND: u64 = 32;
    let end = counter() + CNTFRQ_EL0.get() / PART_OF_A_SECOND;
    while counter() < end {}
}

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let is_sent = |byte| (0..MAX_POLLS).any(|_| self.send(&Clock::default(), byte));
        text.bytes().all(is_sent).then_some(()).ok_or(fmt::Error)
    }
}
