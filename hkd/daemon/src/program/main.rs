//! The protected daemon: starts each context on a stack of its own.

#![no_std]
#![no_main]

extern crate alloc;

mod calls;
mod first_use;
mod memory;

use alloc::string::ToString;
use core::fmt::{self, Write};
use core::panic::PanicInfo;

use hk_abi::daemon::{Call, Context};
use hk_abi::linux::Outcome;
use hkd::engine::{Consumer, Refusal, StepResult};
use hkd::manager::Manager;

use crate::calls::{COMPRESSION_QUEUE, ConsumerCalls, MAILBOX, ManagerCalls};

core::arch::global_asm!(
    ".section .text.start, \"ax\"",
    ".global start",
    "start:",
    "adrp x1, {stack_tops}",
    "add x1, x1, :lo12:{stack_tops}",
    "ldr x1, [x1, x0, lsl #3]",
    "mov sp, x1",
    "b {main}",
    stack_tops = sym memory::STACK_TOPS,
    main = sym main,
);

extern "C" fn main(context: Context) -> ! {
    // SAFETY: nothing has run yet, and the monitor starts the others after the consumer.
    unsafe { memory::prepare(context) };
    match context {
        Context::Consumer => consume(),
        Context::Manager => manage(),
        _ => loop {
            calls::yield_cpu(
                if COMPRESSION_QUEUE.compress_one() { Outcome::More } else { Outcome::Idle },
                0,
            );
        },
    }
}

fn consume() -> ! {
    let mut consumer =
        Consumer::open(ConsumerCalls, calls::boot_info()).unwrap_or_else(|refusal| {
            let is_old = matches!(refusal, Refusal::OldImage { .. });
            let call = if is_old { Call::Superseded } else { Call::Refuse };
            calls::end(call, refusal.to_string().as_bytes())
        });
    loop {
        match consumer.step(&MAILBOX) {
            StepResult::More => calls::yield_cpu(Outcome::More, 0),
            StepResult::Idle(nanos) => calls::yield_cpu(Outcome::Idle, nanos.unwrap_or(0)),
        }
    }
}

fn manage() -> ! {
    let mut manager = Manager::new(ManagerCalls).expect("the consumer gives the host's identity");
    loop {
        let nanos = manager.serve(hk_wire::relay::Pages::new(calls::relay()));
        calls::yield_cpu(Outcome::Idle, nanos);
    }
}

/// A line that needs no heap, and drops what does not fit.
struct Line {
    bytes: [u8; 200],
    len: usize,
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for (place, byte) in self.bytes.iter_mut().skip(self.len).zip(text.bytes()) {
            *place = byte;
            self.len += 1;
        }
        Ok(())
    }
}

/// Reports the place of a panic and never its values, because Linux sees the console.
#[panic_handler]
fn panic(info: &PanicInfo<'_>) -> ! {
    let mut line = Line { bytes: [0; 200], len: 0 };
    if let Some(location) = info.location() {
        write!(line, "at {location}").ok();
    }
    calls::end(Call::Panic, &line.bytes[..line.len])
}
