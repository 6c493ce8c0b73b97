//! The Rust half of `hitchhiker.ko`. The C half, in `guest-patches/module`, registers these
//! functions with the kernel and tells them where its structures' members are.
//!
//! | Module | Job |
//! | --- | --- |
//! | [`linux`] | Reads the kernel's structures, and gives `hk-lane` its [`hk_lane::Kernel`] |
//! | [`hooks`] | Turns system calls and the probes' reports into records |
//! | [`guard`] | Keeps root from stopping the recording |
//! | [`link`] | Keeps seals for an external recorder, where there is no monitor |
//! | [`attest`] | Holds programs to a policy, and traces them |
//!
//! The invariants: no path leads to a panic, or the link fails; and the object names no kernel
//! structure, so one build serves every kernel.

#![no_std]

mod agent;
mod attest;
mod defer;
mod device;
mod enrichment;
mod guard;
mod hooks;
mod link;
mod linux;
mod monitor;
mod table;
mod threads;
mod users;

type Appender = hk_lane::Appender<linux::Linux>;
type Masked = hk_lane::sync::Masked<linux::Linux>;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Nothing defines this, so the module links only if no path leads here.
        safe fn a_path_can_panic() -> !;
    }
    a_path_can_panic()
}
