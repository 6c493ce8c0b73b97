//! What a call acts on, from the kernel's own copy: strings, structures, processes and groups.

use core::mem::MaybeUninit;

use hk_abi::seal::Kind;
use hk_lane::Request;
use hk_record::collector::setup::Special;
use hk_record::collector::setup::call_flags::CRITICAL;
use hk_record::{Body, MAX_GROUPS, MAX_PATH_BYTES, Structure};

use super::calls::{self, SystemCall};
use super::lookups::{Name, folder_of, indices};
use crate::linux::layout::{Iterator, Task};
use crate::linux::{Linux, sys};
use crate::{Appender, guard};

const SUBJECT: Request = Request::new(Kind::Syscall).fragment();

/// Opens the lane, if the thread is in a call that is recorded.
pub fn open(text_bytes: usize) -> Option<Appender> {
    calls::current().and_then(|_| open_in_call(text_bytes))
}

#[inline(never)]
pub fn open_in_call(text_bytes: usize) -> Option<Appender> {
    Appender::open(SUBJECT.with_text(text_bytes))
}

/// Closes the lane at a point that a critical call has yet to pass to take effect.
pub fn close(appender: Appender) {
    appender.close();
    if let Some(call) = calls::current().filter(|call| call.recipe.has(CRITICAL)) {
        call.seal_before_effect::<Linux>();
    }
}

#[inline(never)]
pub fn record(body: &Body<'_>) {
    if let Some(mut appender) = open(0) {
        appender.write(body);
        close(appender);
    }
}

pub fn record_string(arg: u8, name: &[u8]) {
    record(&Body::Name { arg, base: None, name });
}

pub fn on_symlink(content: &[u8]) {
    // The call has no path if it is io_uring's.
    if calls::current().is_some_and(|call| call.recipe.paths != 0) {
        record_string(0, content);
    }
}

/// At a call's exit, reads the string arguments that no hook has shown. The kernel has just read
/// them itself, so they are in memory.
#[inline(never)]
pub fn record_from_user_memory(call: SystemCall, arguments: u8) {
    let mut buffer = MaybeUninit::<[u8; MAX_PATH_BYTES - 1]>::uninit();
    for arg in indices(arguments) {
        let start = buffer.as_mut_ptr().cast();
        // SAFETY: the size is the buffer's, and the result is how much of that was written.
        let text = unsafe {
            let len = sys::hk_copy_string(start, call.argument(arg), size_of_val(&buffer));
            let Ok(len) = usize::try_from(len) else { continue };
            core::slice::from_raw_parts(start, len)
        };
        let Some(mut appender) = open_in_call(0) else { return };
        if call.recipe.paths >> arg & 1 != 0 {
            Name { text, folder: folder_of(call, arg), is_confined: false }.write(
                &mut appender,
                call,
                arg,
            );
        } else {
            appender.write(&Body::Name { arg, base: None, name: text });
        }
        appender.close();
        if call.recipe.is(Special::DeleteModule) && text == hk_record::collector::NAME.as_bytes() {
            guard::record_tamper(b"unload_module");
        }
    }
}

/// Records the kernel's copy of a structure.
pub fn on_structure(kind: Structure, bytes: &[u8]) {
    // Every other way to fork has its flags in a register.
    if kind != Structure::CloneFlags
        || calls::current().is_some_and(|call| call.recipe.is(Special::Clone))
    {
        record(&Body::Structure { kind, bytes });
    }
}

/// At a call's exit, reads a structure of which no hook sees the kernel's copy.
#[inline(never)]
pub fn record_structure_from_user_memory(kind: Structure, address: u64, len: usize) {
    let (mut text, mut buffer) = (Iterator::default(), [0; 32]);
    let len = len.min(buffer.len());
    sys::hk_text_of_buffer(&mut text, address, len);
    // SAFETY: the length is at most the buffer's.
    if unsafe { sys::hk_copy_text(&text, buffer.as_mut_ptr(), len) } == len {
        on_structure(kind, sys::first(&buffer, len));
    }
}

pub fn on_mount_option(key: &[u8], value: &[u8]) {
    // The helpers of network file systems pass what they read from a file of credentials.
    let is_secret = key.starts_with(b"pass") || matches!(key, b"secret" | b"key");
    if let Some(mut appender) = open(0) {
        appender.write(&Body::MountOption { key, value: if is_secret { &[] } else { value } });
        appender.close();
    }
}

/// Records the thread that a call acts on. The caller may hold locks under which other CPUs cannot
/// be waited for, so this never seals.
pub fn record_target(task: Task) {
    if let Some(mut appender) = open(0) {
        appender.write(&Body::Target { pid: task.group_id(), tid: task.id() });
        appender.close();
    }
}

#[inline(never)]
pub fn record_groups() {
    let groups = Task::current().credentials().groups();
    let len = (groups.count() as usize).min(MAX_GROUPS) * size_of::<u32>();
    if let Some(mut appender) = open(len) {
        // SAFETY: the list has so many ids, and only this thread could replace it.
        appender
            .write(&Body::Groups(unsafe { core::slice::from_raw_parts(groups.ids(), len) }.into()));
        appender.close();
    }
}

/// Called when a module comes, before any of its code has run, and when one goes.
#[unsafe(no_mangle)]
unsafe extern "C" fn hk_on_module(name: *const u8) {
    // SAFETY: it is the module's name.
    record(&Body::Module { name: unsafe { sys::string(name, MAX_PATH_BYTES) } });
    // This notifier may sleep, and comes before any of the module's code runs.
    crate::link::wait_for_code();
}
