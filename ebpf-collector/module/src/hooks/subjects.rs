//! What a call acts on, from the kernel's own copy: paths, addresses, processes and groups.

use core::mem::MaybeUninit;

use hk_abi::seal::Kind;
use hk_lane::{Kernel, Request};
use hk_module::setup::Special;
use hk_module::setup::call_flags::CRITICAL;
use hk_module::setup::rule_flags::EXCLUDE_PATH;
use hk_record::{Address, Body, MAX_ARGS, MAX_GROUPS, MAX_PATH_BYTES, Slot};

use super::calls::{self, SystemCall};
use crate::device::setup;
use crate::linux::files::Descriptor;
use crate::linux::layout::{Path, Task, constant};
use crate::linux::{Linux, paths, sys};
use crate::{Pen, guard, users};

const AT_FDCWD: i32 = -100;
const SUBJECT: Request = Request::new(Kind::Syscall).fragment();

/// Opens the lane, if the thread is in a call that is recorded.
pub fn open(text_bytes: usize) -> Option<Pen> {
    calls::current().and_then(|_| open_in_call(text_bytes))
}

#[inline(never)]
fn open_in_call(text_bytes: usize) -> Option<Pen> {
    Pen::open(SUBJECT.with_text(text_bytes))
}

/// Closes the lane at a point that a critical call has yet to pass to take effect.
pub fn close(pen: Pen) {
    pen.close();
    if let Some(call) = calls::current().filter(|call| call.recipe.has(CRITICAL)) {
        call.seal_before_effect::<Linux>();
    }
}

fn record(body: &Body<'_>) {
    if let Some(mut pen) = open(0) {
        pen.write(body);
        close(pen);
    }
}

/// A path argument, and where it starts.
#[derive(Clone, Copy)]
pub struct Name<'a> {
    pub text: &'a [u8],
    pub folder: i32,
    /// Even a name with a slash at its start is below the folder.
    pub is_confined: bool,
}

impl Name<'_> {
    fn is_absolute(self) -> bool {
        self.text.first() == Some(&b'/') && !self.is_confined
    }

    fn descriptor(self) -> Option<u32> {
        (!self.is_absolute() && self.folder != AT_FDCWD).then_some(self.folder as u32)
    }

    /// The thread's root or its working folder. Interrupts must be masked.
    fn own_folder(self) -> Option<Path> {
        Some(Task::current().folders()?.folder(self.is_absolute()))
    }

    /// The slot of the folder that it starts from, unless that is the host's root.
    pub fn base(self, pen: &mut Pen) -> Option<Slot> {
        if let Some(descriptor) = self.descriptor() {
            return Linux::slot_of_descriptor(pen, descriptor);
        }
        let folder = self.own_folder()?;
        if self.is_absolute() && folder == paths::host_root() { None } else { pen.slot_of(folder) }
    }

    /// Whether the settings leave the call out, by this name's spelling.
    fn excludes(self, pen: &mut Pen, call: SystemCall) -> bool {
        // Neither a second path nor a way up may carry an excluded one's silence elsewhere.
        if setup().rules_in_use & u32::from(EXCLUDE_PATH) == 0
            || call.recipe.has(CRITICAL)
            || !call.recipe.paths.is_power_of_two()
            || self.text.array_windows().any(|pair| pair == b"..")
        {
            return false;
        }
        let file = self.descriptor().and_then(Descriptor::get);
        let folder = file.as_ref().map(|file| file.path()).or_else(|| self.own_folder());
        folder.is_some_and(|folder| pen.rules_of_name(folder, self.text) & EXCLUDE_PATH != 0)
    }

    fn write(self, pen: &mut Pen, call: SystemCall, arg: u8) {
        if self.text.ends_with(b"passwd") {
            users::note_touched();
        }
        let body = match self.excludes(pen, call) {
            true => Body::Excluded,
            false => Body::Name { arg, base: self.base(pen), name: self.text },
        };
        pen.write(&body);
    }
}

fn folder_of(call: SystemCall, path: u8) -> i32 {
    let has_folder = u32::from(call.recipe.folders) << 1 >> (path % 8) & 1 != 0;
    if has_folder { call.argument(path.wrapping_sub(1)) as i32 } else { AT_FDCWD }
}

fn indices(bits: u8) -> impl DoubleEndedIterator<Item = u8> {
    (0..MAX_ARGS as u8).filter(move |index| bits >> index & 1 != 0)
}

/// The argument that a lookup is for. A call looks up its own paths first, and in a fixed order.
fn argument_of_lookup(call: SystemCall, folder: i32) -> Option<u8> {
    let paths = call.recipe.paths;
    let unseen = paths & !call.arguments.paths_looked_up();
    if unseen == 0 || paths.is_power_of_two() {
        let index = unseen.trailing_zeros() as u8;
        return (call.argument(index) != 0).then_some(index);
    }
    let mut candidates = indices(unseen)
        .filter(|&index| folder_of(call, index) == folder && call.argument(index) != 0);
    let is_reversed = call.recipe.is(Special::MoveMount) && constant!(MOVE_MOUNT_IS_REVERSED) != 0;
    if is_reversed { candidates.next_back() } else { candidates.next() }
}

/// Called at the start of every lookup, before anything can come of it.
pub fn on_lookup<'a>(text: impl FnOnce() -> &'a [u8], folder: i32, flags: u32) {
    let Some(call) = calls::current() else { return };
    let Some(index) = argument_of_lookup(call, folder) else { return };
    call.arguments.note_looked_up(index);
    let Some(mut pen) = open_in_call(0) else { return };
    let is_confined = flags & constant!(LOOKUP_IN_ROOT) != 0;
    Name { text: text(), folder, is_confined }.write(&mut pen, call, index);
    pen.close();
    // An exec is sealed later, with its arguments.
    if call.recipe.has(CRITICAL) && !call.recipe.is(Special::Exec) {
        call.seal_before_effect::<Linux>();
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
        let Some(mut pen) = open_in_call(0) else { return };
        if call.recipe.paths >> arg & 1 != 0 {
            Name { text, folder: folder_of(call, arg), is_confined: false }
                .write(&mut pen, call, arg);
        } else {
            pen.write(&Body::Name { arg, base: None, name: text });
        }
        pen.close();
        if call.recipe.is(Special::DeleteModule) && text == hk_module::NAME.as_bytes() {
            guard::record_tamper(b"unload_module");
        }
    }
}

pub fn record_address(sockaddr: &[u8]) {
    record(&Body::Address(Address::parse(sockaddr)));
}

/// The caller may hold locks under which other CPUs cannot be waited for, so this never seals.
pub fn record_target(task: Task) {
    if let Some(mut pen) = open(0) {
        pen.write(&Body::Target { pid: task.group_id(), tid: task.id() });
        pen.close();
    }
}

#[inline(never)]
pub fn record_groups() {
    let groups = Task::current().credentials().groups();
    let len = (groups.count() as usize).min(MAX_GROUPS) * size_of::<u32>();
    if let Some(mut pen) = open(len) {
        // SAFETY: the list has so many ids, and only this thread could replace it.
        pen.write(&Body::Groups(unsafe { core::slice::from_raw_parts(groups.ids(), len) }.into()));
        pen.close();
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
